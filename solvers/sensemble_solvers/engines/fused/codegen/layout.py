"""The table of 64-bit words through which a kernel gets its arguments.

It starts with `WORDS` and `SETTINGS`. Then each array has three words: its address, and its strides
in bytes from member to member and from entry to entry. Both sides find them by name.
"""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....memo import cached_property
from ....problem import Batch, Block, Problem


class Plan(NamedTuple):
    share: int
    """Threads take this many members at a time by advancing `claimed`, until `stop` is set."""
    max_steps: int
    tape_start: int
    """An offset in the workspace on a CPU, and an address on a card."""
    tape_bytes: int
    """For each thread."""
    budget: int
    """How many of those lie beyond the least that the adjoint needs."""


ENTRY = "solve_members"
WORDS = ("size", "save_count", "table_length", "has_rows", *Plan._fields, "stop")
SETTINGS = ("direction", "origin", "start", "rounding", "rtol", "patience")
"""Real numbers in the job's precision, each at the start of its word."""
_HEAD_WORDS = 32
_POSITIONS = {name: at for at, name in enumerate((*WORDS, *SETTINGS))}
_POSITIONS |= {"claimed": 24, "done": 25}  # Threads write these, so they are far from the rest.
WORDS_PER_ARRAY = 3
_PLAN = slice(_POSITIONS[Plan._fields[0]], _POSITIONS[Plan._fields[-1]] + 1)
_FREE = frozenset({"members", "defaults", "patience"})


def word_position(name: str) -> int:
    return _POSITIONS[name]


def array_positions(problem: Problem) -> dict[str, int]:
    """`inputs` and `data` are the first of a run of arrays, one for each input or column."""
    names = ["atol", "ends", "longest_steps", "saves", "slots", "table", "rows"]
    names += ["common", "shared_sums"] * problem.has_arrays
    names += ["status", "steps", *problem.result_shapes(0), "inputs"]
    positions = {name: _HEAD_WORDS + WORDS_PER_ARRAY * at for at, name in enumerate(names)}
    return positions | {"data": positions["inputs"] + WORDS_PER_ARRAY * problem.input_count}


def word_count(problem: Problem) -> int:
    columns = problem.objective.data_count if problem.objective else 0
    return array_positions(problem)["data"] + WORDS_PER_ARRAY * columns


def result_types(problem: Problem, batch: Batch) -> dict[str, tuple[tuple[int, ...], Any]]:
    """The shape and the type of each array that a kernel fills."""
    shapes = problem.result_shapes(batch.clock.saves.shape[1])
    counters = {"status": ((batch.size,), np.int8), "steps": ((batch.size,), np.int32)}
    return counters | {n: ((batch.size, *s), batch.defaults.dtype) for n, s in shapes.items()}


class Strided(NamedTuple):
    """An array where the kernel can reach it. Strides are in bytes."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def words(self, first_row: int = 0) -> list[int]:
        """An array with one row serves every member."""
        member_stride = self.strides[0] if self.shape[0] > 1 else 0
        entry_stride = self.strides[1] if len(self.shape) > 1 else 0
        return [self.address + first_row * member_stride, member_stride, entry_stride]

    def as_one_row(self) -> "Strided":
        return Strided(self.address, (1, *self.shape), (0, *self.strides))


def on_host(array: NDArray[Any]) -> Strided:
    return Strided(array.ctypes.data, array.shape, array.strides)


def _sources(batch: Batch, results: Mapping[str, Any]) -> list[Any]:
    return [batch.defaults, *(block.array for block in batch.members), *results.values()]


class Table:
    """Keeps alive the arrays that its words point to. `locate` says where the kernel finds each."""

    def __init__(
        self,
        positions: Mapping[str, int],
        batch: Batch,
        results: Mapping[str, Any],
        plan: Plan,
        locate: Callable[[Any], Strided] = on_host,
    ) -> None:
        clock, self._locate = batch.clock, locate
        arrays = {"ends": clock.ends, "longest_steps": clock.longest_steps, "table": batch.table}
        arrays |= {"saves": clock.saves, "slots": clock.slots, "atol": batch.atol[None], **results}
        if batch.rows:
            rows = batch.rows.indices
            is_here = isinstance(rows, np.ndarray)
            arrays["rows"] = np.ascontiguousarray(rows, np.int64) if is_here else rows
        self._kept: object = arrays, batch
        self._batch, self._results, self._positions = batch, dict(results), positions

        words = [0] * positions["inputs"]
        head = plan._asdict() | {"size": batch.count, "has_rows": batch.rows is not None}
        head |= {"save_count": clock.saves.shape[1], "table_length": len(batch.table)}
        for name, value in head.items():
            words[_POSITIONS[name]] = value
        for name, array in arrays.items():
            words[positions[name] : positions[name] + WORDS_PER_ARRAY] = locate(array).words()
        columns = self._inputs(batch), self._columns(batch.data, 2)
        self.words = np.concatenate([words, *map(np.ravel, columns)], dtype=np.int64)
        self.address = self.words.ctypes.data

        reals = self.words.view(batch.defaults.dtype).reshape(len(self.words), -1)
        settings = {
            name: getattr(clock, name) for name in ("direction", "origin", "start", "rounding")
        }
        for name, number in (settings | {"rtol": batch.rtol, "patience": batch.patience}).items():
            reals[_POSITIONS[name], 0] = number

    def moved(self, batch: Batch, results: Mapping[str, Any], plan: Plan) -> "Table | None":
        """On the host, a quick copy for a batch that differs only in its inputs. Else None."""
        was = vars(self._batch)
        if batch.rows or batch.patience != self._batch.patience:
            return None
        if any(was[name] is not value for name, value in vars(batch).items() if name not in _FREE):
            return None
        words, sources = self.words.tolist(), _sources(batch, results)
        for array, (old, address, places) in zip(sources, self._sources, strict=True):
            if array is not old:
                if array.shape != old.shape or array.strides != old.strides:
                    return None
                shift = array.ctypes.data - address
                for at in places:
                    words[at] += shift
        words[_PLAN] = plan
        words[_POSITIONS["stop"]] = words[_POSITIONS["claimed"]] = words[_POSITIONS["done"]] = 0
        twin = object.__new__(Table)
        twin.words, twin._kept = np.array(words, np.int64), (results, batch)
        twin.address = twin.words.ctypes.data
        return twin

    @cached_property
    def _sources(self) -> list[tuple[Any, int, list[int]]]:
        """Each array that `moved` may replace, its address, and the words that point into it."""
        batch, first = self._batch, self._positions["inputs"]
        words = [first + WORDS_PER_ARRAY * at for at in range(len(batch.defaults))]
        columns = iter([words[at] for at in batch.varied])
        places = [[word for at, word in enumerate(words) if at not in batch.varied]]
        for array, _ in batch.members:
            places.append(list(itertools.islice(columns, math.prod(array.shape[1:]))))
        places += [[self._positions[name]] for name in self._results]
        arrays = _sources(batch, self._results)
        return [(a, a.ctypes.data, own) for a, own in zip(arrays, places, strict=True)]

    def __getitem__(self, name: str) -> int:
        return int(self.words[_POSITIONS[name]])

    def __setitem__(self, name: str, value: int) -> None:
        self.words[_POSITIONS[name]] = value

    def address_positions(self) -> list[int]:
        """On a CPU the first two are no addresses, but small numbers."""
        arrays = range(_HEAD_WORDS, len(self.words), WORDS_PER_ARRAY)
        return [_POSITIONS["tape_start"], _POSITIONS["stop"], *arrays]

    def words_pointing_into(self, array: NDArray[Any]) -> list[int]:
        first, places = array.ctypes.data, self.address_positions()[2:]
        return [at for at in places if first <= self.words[at] < first + array.nbytes]

    def _inputs(self, batch: Batch) -> NDArray[Any]:
        address, (count,), (stride,) = self._locate(batch.defaults)
        words = np.zeros((count, WORDS_PER_ARRAY), np.int64)
        words[:, 0] = address + stride * np.arange(count)
        words[batch.varied] = self._columns(batch.members, 1)
        return words

    def _columns(self, blocks: list[Block], axes: int) -> NDArray[Any]:
        """A column has `axes` axes. A block may lack the members' axis, or add one of columns."""
        found = [np.empty((0, WORDS_PER_ARRAY), np.int64)]
        for array, first_row in blocks:
            block = self._locate(array)
            block = block.as_one_row() if len(block.shape) < axes else block
            count = block.shape[axes] if len(block.shape) > axes else 1
            address, *strides = block.words(first_row)
            found.append(np.tile([address, strides[0], strides[1] * (axes > 1)], (count, 1)))
            found[-1][:, 0] += block.strides[-1] * np.arange(count)
        return np.concatenate(found)
