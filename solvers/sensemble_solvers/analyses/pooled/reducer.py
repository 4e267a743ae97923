"""What the pooled analyses share. Members are reduced to sums, a block at a time.

A point is a member of the job. A design makes it several members of the kernel.
"""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from ... import devices
from ...engines import ENGINES
from ...errors import JobError
from ...lowering import Task
from ...lowering.ensemble.samples import REPLICATES
from ...progress import Monitor
from ...result import Result
from ...spaces import HostSpace
from ...spec import Job
from ...status import FIRST_FAILURE, Status
from ..protocol import Pooled, Spans
from ..selection import select, table_of
from ..solving import solve
from ..tally import Tally, total
from . import moments
from .moments import Moments

Sums = dict[str, Any]
_FEWEST_POINTS_AT_ONCE = 64
_BLOCK_BYTES_ON_A_DEVICE = 512_000_000
_MERGED_AT_ONCE = 4
_COUNTS = ("status_counts", "lost")
_SHARE_THAT_BIASES = 0.01
_MOST_VALUES_SHOWN = 8


class Reducer(Pooled):
    needs: ClassVar[tuple[str, ...]] = ("y",)
    """The kernel's arrays that `summing` takes, after `is_solved` [point]."""
    block_bytes: ClassVar[int] = 8_000_000
    """Of those arrays at once, on the host: few enough to stay in a cache."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.shape = task.solved_shapes["y"]
        self.cells = math.prod(self.shape)

    @abstractmethod
    def summing(self) -> Callable[..., Sums]:
        """For a space to apply. It is the same object for like jobs, so that it compiles once."""

    def merged(self, parts: Sequence[Mapping[str, Any]]) -> Sums:
        return moments.merged([Moments.among(part) for part in parts])._asdict()

    @abstractmethod
    def answer(self, sums: Sums, result: Result) -> dict[str, Any]:
        """Each [cell, ...]. Labels and warnings go into `result`."""

    @property
    def sums_for_a_cell(self) -> int:
        """About how many each replicate keeps."""
        return 32

    @classmethod
    def plain_job(cls, job: Job, dtype: str) -> Job:
        kind, plain = job.analysis.kind, super().plain_job(job, dtype)
        if job.records:
            reason = f"kind {kind} needs the same times for every member. Use model.doses and time."
            raise JobError("records", reason)
        return plain

    def check(self) -> None:
        if self.task.has_own_times:
            reason = f"kind {self.task.kind} needs the same times for every member. Give one list."
            raise JobError("time.save", reason)

    @property
    def result_bytes(self) -> int:
        """Those of the sums behind it, which are larger."""
        return 8 * REPLICATES * self.sums_for_a_cell * self.cells

    @property
    def _status_count(self) -> int:
        """An ordinary differential equation has none of the later ones."""
        task = self.task
        has_more = task.problem.kinds or any(event.is_delayed for event in task.outline.events)
        return len(Status) if has_more else Status.NOT_STEADY

    def run(self, span: slice, monitor: Monitor, result: Result) -> tuple[Sums, Tally]:
        task, design, each = self.task, self.design, self.width
        route, tallies = result.route, []
        space = ENGINES[route.engine].space(route.device, result.transfers)
        if not task.layout.is_plain or route.device.startswith("metal"):  # The sums need float64.
            space = HostSpace(route.device, result.transfers)
        room = self.block_bytes if devices.is_host(route.device) else _BLOCK_BYTES_ON_A_DEVICE
        numbers = len(task.members.names) + task.solved_numbers
        step = 1 << max(room // (8 * each * numbers), _FEWEST_POINTS_AT_ONCE).bit_length() - 1
        counting = monitor.counting(lambda solved: solved // each)

        def blocks() -> Iterator[Sums]:
            for first in range(span.start, span.stop, step):
                members = slice(first * each, min(first + step, span.stop) * each)
                arrays, found = solve(design, members, counting, result)
                tallies.append(found)
                given = [arrays[name] for name in ("status", *self.needs)]
                with np.errstate(all="ignore"):
                    sums = space.apply(_with_counts(self.summing(), each), *given)
                del arrays, given
                sums = {name: space.read(array) for name, array in sums.items()}
                yield sums | {name: np.roll(sums[name], first, axis=0) for name in Moments._fields}

        sums = self._all_merged(blocks())
        monitor.report("solving", span.stop)
        return sums, total(tallies)

    def conclude(self, result: Result, tally: Tally, spans: Spans) -> list[str]:
        sums = self._all_merged(spans(None))
        with np.errstate(all="ignore"):
            arrays = self.answer(sums, result)
        arrays["count"] = sums["taken"].sum(axis=(0, 1))
        result.arrays = {
            "t": self.task.times(slice(0)),
            **{
                name: np.array(array, order="C").reshape(*self.shape, *array.shape[1:])
                for name, array in arrays.items()
            },
            "status_counts": np.array(sums["status_counts"][: self._status_count], np.int64),
        }
        lost, size = int(sums["lost"][0]), self.task.members.size
        warnings = [self._left_out(result, tally, lost)] if lost else []
        if sums["status_counts"][Status.STOPPED] and arrays["count"].min() < size - lost:
            warnings.append(
                "Members that an event stopped are left out from then on, so later times speak only"
                " for the rest. The array count says how many those are."
            )
        return warnings

    def _all_merged(self, parts: Iterable[Mapping[str, Any]]) -> Sums:
        """As a tree, so that memory and a sketch's error grow as the logarithm of their number."""

        def merge(some: Sequence[Mapping[str, Any]]) -> Sums:
            if len(some) == 1:
                return dict(some[0])
            with np.errstate(all="ignore"):
                return self.merged(some) | {n: sum(part[n] for part in some) for n in _COUNTS}

        waiting: list[Mapping[str, Any]] = []
        for count, part in enumerate(parts, 1):
            waiting.append(part)
            while count % _MERGED_AT_ONCE == 0:
                waiting[-_MERGED_AT_ONCE:] = [merge(waiting[-_MERGED_AT_ONCE:])]
                count //= _MERGED_AT_ONCE
        return merge(waiting)

    def _left_out(self, result: Result, tally: Tally, lost: int) -> str:
        first = min(member for count, member in tally.failures or () if count)
        row = table_of(select(self.design, np.array([first]), result.transfers))[0]
        values = [f"{name} = {x:g}" for name, x in zip(result.labels.column, row, strict=True)]
        example = f" The first had {', '.join(values[:_MOST_VALUES_SHOWN])}." if values else ""
        size, points = self.task.members.size, "points of the sample have a member that failed, and"
        what = points if self.width > 1 else "members"
        note = f"{lost:,} of {size:,} {what} are left out at all times.{example}"
        if lost < _SHARE_THAT_BIASES * size:
            return note
        return (
            f"{note} That could bias the answer, which speaks only for values at which the model"
            " can be solved. Narrow the ranges, or cure the failures."
        )


@functools.lru_cache(maxsize=64)
def _with_counts(summing: Callable[..., Sums], each: int) -> Callable[..., Sums]:
    """A point is left out whole if any of its members failed, or its differences would mislead."""

    def sums(xp: Any, status: Any, *arrays: Any) -> Sums:
        is_solved = (status < FIRST_FAILURE.value).reshape(-1, each).all(axis=1)
        counts = xp.asarray([(status == code.value).sum() for code in Status])
        own = {"status_counts": counts, "lost": (~is_solved).sum(keepdims=True)}
        return summing(xp, is_solved, *arrays) | own

    return sums
