"""What every engine provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from numpy.typing import NDArray

from ..devices import Transfers
from ..errors import JobError, quote, suggest
from ..lowering import Task
from ..problem import Batch
from ..records import Record
from ..result import Route
from .memo import Waiting


class Kernel(Protocol):
    def __call__(
        self,
        batch: Batch,
        report: Callable[[int], None],
        transfers: Transfers,
        into: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Solve a batch, and return `status`, `steps` and the arrays of `Problem.result_shapes`.

        It reports the members done, and stops soon if that raises. For a batch with `rows`, it
        returns the arrays `into`, of an earlier call, with those rows replaced.
        """


@dataclass(frozen=True)
class EngineInfo(Record):
    """What an engine offers on this machine. If it is not `available`, `detail` says why."""

    name: str
    available: bool
    devices: list[str]
    methods: list[str]
    modes: list[str]
    detail: str


class Engine(ABC):
    name: ClassVar[str]
    methods: ClassVar[tuple[str, ...]]
    modes: ClassVar[tuple[str, ...]]
    concurrency: ClassVar[int] = 32
    """How many threads of one process may run its kernels at once."""
    reports_regularly: ClassVar[bool] = False
    """Its kernels report several times a second, however slow a member is."""
    needs_own_process: ClassVar[bool] = False
    first_import: ClassVar[str | None] = None
    """A module that a process for this engine must import before any other."""

    def refusal(self, task: Task) -> JobError | None:
        """Why this engine cannot run the task, as far as shows without loading a compiler."""
        method, mode = task.job.solver.method, task.job.analysis.mode
        if method not in ("auto", *self.methods):
            reason = f"{self.name} has no method {quote(method)}. {suggest(method, self.methods)}"
            return JobError("solver.method", reason)
        if task.problem.wrt and mode not in ("auto", *self.modes):
            reason = f"{self.name} has no {mode} mode. Leave mode or solver.engine on auto."
            return JobError("analysis.mode", reason)
        if task.job.analysis.kind == "jacobian" and mode == "adjoint":
            reason = "a whole Jacobian is computed forward. Leave mode on auto, or use kind vjp."
            return JobError("analysis.mode", reason)
        return None

    @abstractmethod
    def describe(self) -> EngineInfo: ...

    def environment(self) -> dict[str, str]:
        """Variables to set for a process that is started for this engine."""
        return {}

    def is_spent(self) -> bool:
        """Whether this process holds so much that it cannot free that it should be replaced."""
        return False

    def hold(self, array: NDArray[Any], device: str, transfers: Transfers) -> Any:
        """The array on `device`, as this engine's kernels take a resident table."""
        return array

    @abstractmethod
    def warm_up(self) -> None:
        """Load the compiler, ahead of the first job."""

    @abstractmethod
    def build(self) -> str:
        """The software and hardware behind the kernels. If it changes, their last digits may."""

    @abstractmethod
    def route(self, task: Task) -> Route:
        """Settle whatever the job left on `auto`. The choice never depends on the members."""

    @abstractmethod
    def stiff_method(self, task: Task) -> str:
        """For the members on which `auto`'s explicit method crawls or fails."""

    @abstractmethod
    def compile(self, task: Task, route: Route, waiting: Waiting) -> Kernel:
        """A kernel for any batch of the task, from a cache where possible."""


def method_by_tolerance(task: Task, high_order: str, up_to: float) -> tuple[str, list[str]]:
    """The job's method; for `auto`, `high_order` where rtol is at most `up_to`. With reasons."""
    if task.job.solver.method != "auto":
        return task.job.solver.method, []
    if task.problem.has_roots or task.outline.inputs:
        return "tsit5", ["tsit5: its few stages take less work among roots and the kinks of inputs"]
    if task.rtol <= up_to:
        return high_order, [f"{high_order}: its high order takes less work at rtol {task.rtol:g}"]
    return "tsit5", [f"tsit5: its few stages take less work at rtol {task.rtol:g}"]


def mode_by_size(task: Task, most_forward: int) -> tuple[str | None, list[str]]:
    """The job's mode; for `auto`, the adjoint past `most_forward` derivatives. With reasons."""
    mode, count = task.job.analysis.mode, len(task.problem.wrt)
    if not count or mode != "auto":
        return mode if count else None, []
    mode = "adjoint" if task.problem.objective and count > most_forward else "forward"
    return mode, [f"{mode}: the cheaper mode for this analysis with {count} in wrt"]
