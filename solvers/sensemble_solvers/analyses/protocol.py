"""What every kind of analysis provides: its lowering, its shapes, and how to run and conclude it.

A kernel knows only `solve`, `jacobian`, `vjp` and `gradient`. Any other kind is lowered to one of
them, and computes its own answer from what that kernel gives.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ..array_labels import EntryLabels
from ..errors import JobError
from ..lowering import Task
from ..lowering.model.entries import array_name
from ..memo import cached_property
from ..problem import SHARED_GRADIENT
from ..progress import Monitor
from ..result import Result
from ..spec import Job
from .tally import Tally

Arrays = dict[str, Any]
Shapes = dict[str, tuple[int, ...]]
Spans = Callable[[Sequence[str] | None], Iterator[Mapping[str, Any]]]
"""Gives the named arrays, or all, of each span in order."""
_COUNTER_BYTES = 6  # status, method and steps


class Analysis(ABC):
    is_pooled: ClassVar[bool] = False
    """It has one answer for the whole ensemble, and a span gives sums toward that."""
    minimises: ClassVar[bool] = False
    """It searches the loss on the host, and its kernel may give residuals in place of the loss."""

    def __init__(self, task: Task) -> None:
        self.task = task

    @classmethod
    def plain_job(cls, job: Job, dtype: str) -> Job:
        """The job that the kernel runs."""
        return job

    @classmethod
    def transformed(cls, task: Task) -> Task:
        """From the plain job's task, the one that is routed and solved."""
        return task

    def check(self) -> None:  # noqa: B027
        """Refuse what the plain job could run, but this kind cannot answer."""

    @abstractmethod
    def run(self, span: slice, monitor: Monitor, result: Result) -> tuple[Arrays, Tally]:
        """What it costs is added to `result`."""

    def conclude(self, result: Result, tally: Tally, spans: Spans) -> list[str]:
        """Finish `result` once every span has run, and give the warnings."""
        return []

    @property
    def shapes(self) -> Shapes:
        """One member's share of each array of the result that has the job's precision."""
        members = self.task.members
        return self.own_shapes() | ({"members": (len(members.names),)} if members.generated else {})

    def own_shapes(self) -> Shapes:
        return dict(self.task.solved_shapes)

    @property
    def shared_names(self) -> list[str]:
        """The arrays with an entry for each of the shared parameters' and no member axis."""
        return [SHARED_GRADIENT] * bool(self.task.outline.shared)

    @property
    def array_names(self) -> list[str]:
        return ["t", *self.shapes, "status", "steps", "method", *self.shared_names]

    @property
    def is_one_span(self) -> bool:
        """Whether its members cannot be run apart."""
        return False

    def real_bytes(self, names: Iterable[str]) -> int:
        """One member's share of these arrays."""
        shapes = self.shapes
        return sum(math.prod(shapes[name]) for name in names) * np.dtype(self.task.dtype).itemsize

    def whole_bytes(self, names: Sequence[str]) -> int:
        """Of these arrays, which may be shared ones."""
        task, own = self.task, [name for name in names if name not in self.shared_names]
        entries = len(EntryLabels(task.outline.shared, task.equations.shapes))
        shared = (len(names) - len(own)) * entries * np.dtype(task.dtype).itemsize
        return self.real_bytes(own) * task.members.size + shared

    @property
    def member_bytes(self) -> int:
        times = 8 * self.task.schedule.count * self.task.has_own_times
        return self.real_bytes(self.shapes) + times + _COUNTER_BYTES

    @property
    def result_bytes(self) -> int:
        return self.member_bytes * self.task.members.size + self.whole_bytes(self.shared_names)

    @cached_property
    def design(self) -> Task:
        """The task whose members are really solved: `width` for each of the job's."""
        return self.task

    @property
    def width(self) -> int:
        return 1

    @property
    def rounds(self) -> int:
        """About how many solves of each must follow one another."""
        return 1

    def as_last_solved(self, selected: Task, rows: NDArray[Any], spans: Spans) -> Task:
        """These `rows` of the design, with the numbers that the result speaks for."""
        return selected

    def require_values_for_wrt(self) -> None:
        task = self.task
        derived = {name for name, source in task.outline.states if source is not None}
        derived -= {*task.equations.initial_constants, *task.outline.varied}
        for name, label in zip(task.outline.wrt, task.origin.labels(task.outline.wrt), strict=True):
            if array_name(name) in derived or name == f"offset({label})":
                raise JobError(
                    "analysis.wrt",
                    f"{label!r} takes its value from an expression, and kind {task.kind} needs a"
                    " number for it. Give it one under ensemble, or list only what that expression"
                    " uses.",
                )


class Pooled(Analysis):
    """It keeps no array of members."""

    is_pooled = True

    @classmethod
    def plain_job(cls, job: Job, dtype: str) -> Job:
        if job.keep:
            reason = f"kind {job.analysis.kind} has no array of members to keep. Remove it."
            raise JobError("keep", reason)
        return with_kernel(job, "solve")

    @property
    def shapes(self) -> Shapes:
        return {}

    @property
    def member_bytes(self) -> int:
        return 1


def with_kernel(job: Job, kind: str, **fields: Any) -> Job:
    analysis = job.analysis.model_copy(update={"kind": kind, **fields})
    return job.model_copy(update={"analysis": analysis})
