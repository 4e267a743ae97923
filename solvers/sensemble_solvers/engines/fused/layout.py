"""The table of 64-bit words through which a kernel gets its arguments.

It starts with `WORDS`. Then each array has three: its address, and its strides in bytes from
member to member and from entry to entry.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...problem import Batch, Problem


class Plan(NamedTuple):
    share: int
    max_steps: int
    tape_offset: int
    """In the workspace."""
    budget: int
    """The bytes that an adjoint may use there, beyond the least that it needs."""


ENTRY = "solve_members"
WORDS = ("size", "save_count", "table_length", "has_rows", *Plan._fields, "stop")
"""Threads take `share` members at a time by advancing `claimed`, until `stop` is set."""
SETTINGS = ("direction", "start", "rounding", "rtol", "patience")
_HEAD_WORDS = 32
_SHARED_BY_THREADS = {"claimed": 20, "done": 21}  # Away from `stop`, which every step reads.
WORDS_PER_ARRAY = 3


def word_position(name: str) -> int:
    return _SHARED_BY_THREADS.get(name) or WORDS.index(name)


def array_positions(problem: Problem) -> dict[str, int]:
    """`inputs` and `data` are the first of a run of arrays, one for each input or column."""
    names = ["settings", "atol", "ends", "longest_steps", "saves", "slots", "table", "rows"]
    names += ["status", "steps", *problem.result_shapes(0), "inputs"]
    positions = {name: _HEAD_WORDS + WORDS_PER_ARRAY * at for at, name in enumerate(names)}
    return positions | {"data": positions["inputs"] + WORDS_PER_ARRAY * problem.input_count}


class Table:
    """Keeps alive the arrays that its words point to."""

    def __init__(self, batch: Batch, results: dict[str, NDArray[Any]], plan: Plan) -> None:
        clock, has_rows = batch.clock, batch.rows is not None
        numbers = [clock.direction, clock.start, clock.rounding, batch.rtol, batch.patience]
        settings = np.array(numbers, batch.defaults.dtype)
        rows = np.ascontiguousarray(batch.rows.indices, np.int64) if batch.rows else settings
        self._arrays = [settings[None], batch.atol[None], clock.ends, clock.longest_steps]
        self._arrays += [clock.saves, clock.slots, batch.table, rows, *results.values()]
        self._batch = batch
        words = [batch.count, clock.saves.shape[1], len(batch.table), has_rows, *plan]
        words += [0] * (_HEAD_WORDS - len(words))
        for array in self._arrays:
            words += _describe(array)
        defaults = batch.defaults.ctypes.data
        columns = dict(zip(batch.varied, batch.member_columns(), strict=True))
        for index in range(len(batch.defaults)):
            if index in columns:
                words += _describe(columns[index])
            else:
                words += [defaults + index * batch.defaults.itemsize, 0, 0]
        for array in batch.data_columns():
            words += _describe(array)
        self.words = np.array(words, np.int64)
        self.address = self.words.ctypes.data

    @property
    def done(self) -> int:
        return int(self.words[word_position("done")])

    def words_pointing_into(self, array: NDArray[Any]) -> list[int]:
        first, places = array.ctypes.data, range(_HEAD_WORDS, len(self.words), WORDS_PER_ARRAY)
        return [at for at in places if first <= self.words[at] < first + array.nbytes]

    def stop(self) -> None:
        self.words[word_position("stop")] = 1


def _describe(array: NDArray[Any]) -> list[int]:
    """An array with one row serves every member."""
    member_stride = array.strides[0] if len(array) > 1 else 0
    return [array.ctypes.data, member_stride, array.strides[1] if array.ndim > 1 else 0]
