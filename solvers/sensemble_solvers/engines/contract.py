"""What every engine provides."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, final

from numpy.typing import NDArray

from ..compiler import watched
from ..devices import Transfers
from ..errors import JobError
from ..lowering import Task
from ..memo import Memo, Waiting
from ..problem import DELAYS, Batch
from ..records import Record
from ..result import Route
from ..spaces import HostSpace
from .capabilities import Declarations, refusal
from .control import noise

_COMPILER_BYTES, _BYTES_TO_COMPILE_AN_OPERATION = 150_000_000, 12_000


class Kernel(Protocol):
    def __call__(
        self,
        batch: Batch,
        report: Callable[[int], None],
        transfers: Transfers,
        into: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Solve a batch, and return `status`, `steps` and the arrays of `Problem.result_shapes`.

        If the problem has `shared` arrays, `shared_gradient` [entry] is summed over the members
        that did not fail, and added to that of `into`.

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


class Speed(NamedTuple):
    """What an engine is taken to cost on a kind of device, until jobs there correct it."""

    start: float
    """Seconds to load."""
    compile: float
    """Seconds for a small model."""
    call: float
    """Seconds for a batch, however small."""
    latency: float
    """Seconds for each evaluation of the rates, however few members there are."""
    throughput: float
    """Operations a second, once it is full."""
    width: int
    """The members that fill it."""


class Traced(NamedTuple):
    """A job as operations inside the caller's compiled JAX function."""

    solve: Callable[..., Mapping[str, Any]]
    """From the table and the data, a kernel's arrays. It must outlive the compiled function."""
    settings: AbstractContextManager[Any]
    """Trace it within these."""
    is_final: bool = True
    """False for a quick first try, after which an ordinary run must solve a job that failed."""


class Engine(Declarations):
    def __init__(self) -> None:
        self._kernels: Memo[Kernel] = Memo(capacity=64)

    @final
    def refusal(self, task: Task, device: str) -> JobError | None:
        """Why this engine could not run the task on such a device, wherever one exists."""
        return refusal(self, task, device, self.route(task, device).mode)

    def absence(self) -> str | None:
        """What must be installed first, if anything."""
        return None

    def may_have_accelerators(self) -> bool:
        """A quick look, which loads nothing."""
        return False

    @abstractmethod
    def describe(self) -> EngineInfo: ...

    @abstractmethod
    def speed(self, task: Task, device: str) -> Speed: ...

    @abstractmethod
    def working_bytes(self, task: Task, route: Route) -> int:
        """Roughly, beside the result."""

    def compiler_bytes(self, task: Task, route: Route) -> int:
        """Roughly, at the peak of a first compile."""
        passes = (2 if route.mode == "adjoint" else 1) + (route.method in self.stiff_methods)
        return _COMPILER_BYTES + _BYTES_TO_COMPILE_AN_OPERATION * passes * task.problem.code_size

    def environment(self) -> dict[str, str]:
        """Variables to set for a process that is started for this engine."""
        return {}

    def is_spent(self) -> bool:
        """Whether this process holds so much that it cannot free that it should be replaced."""
        return False

    def space(self, device: str, transfers: Transfers) -> HostSpace:
        return HostSpace(device, transfers)

    def hold(self, array: NDArray[Any], device: str, transfers: Transfers) -> Any:
        """The array on `device`, as this engine's kernels take it in a `Block`."""
        return array

    def join(self, parts: Sequence[Any]) -> Any:
        """Arrays from its kernels on a device, one after another, without leaving it."""
        raise NotImplementedError

    @abstractmethod
    def warm_up(self) -> None:
        """Load the compiler, ahead of the first job."""

    @abstractmethod
    def build(self) -> str:
        """The software and hardware behind the kernels. If it changes, their last digits may."""

    @abstractmethod
    def route(self, task: Task, device: str) -> Route:
        """Settle the method and the mode. They never depend on the members, and load nothing."""

    @abstractmethod
    def stiff_method(self, task: Task, device: str) -> str | None:
        """For the members on which `auto`'s explicit method crawls or fails."""

    def traced(
        self, task: Task, route: Route, methods: Sequence[str], is_wide: bool
    ) -> Traced | None:
        """None if JAX must call back for this job. `is_wide` says that the caller has float64."""
        return None

    def shapes(self, task: Task, route: Route) -> Mapping[str, int]:
        """The sizes that its kernels are compiled for, each by the job's field behind it."""
        return {}

    def is_compiled(self, task: Task, route: Route) -> bool:
        return self._key(task, route) in self._kernels

    def compile(self, task: Task, route: Route, waiting: Waiting) -> Kernel:
        """A kernel for any batch of the task, from a cache where possible."""

        def make() -> Kernel:
            with watched(lambda: waiting(False)):
                return self._make(task, route)

        return self._kernels.get(self._key(task, route), make, waiting)

    def _key(self, task: Task, route: Route) -> tuple[Any, ...]:
        kind = (route.method, route.mode, route.device, route.dtype)
        return (task.problem.fingerprint, *kind, *self.shapes(task, route).values())

    @abstractmethod
    def _make(self, task: Task, route: Route) -> Kernel: ...


def explicit_method(task: Task, high_order: str | None) -> tuple[str, list[str]]:
    """The job's method; for `auto`, `high_order` where that pays. With reasons."""
    if task.job.solver.method != "auto":
        return task.job.solver.method, []
    if task.problem.noise:
        return noise.method_for(task.problem.noise)
    if task.problem.recall:
        return "tsit5", ["tsit5: its dense output serves as the history"]
    if task.problem.has_roots or task.outline.inputs:
        return "tsit5", ["tsit5: its few stages take less work among roots and the kinks of inputs"]
    if task.problem.has_array_kinks:
        return "tsit5", ["tsit5: its few stages take less work among the kinks of arrays"]
    # In float32 the large weights of a high order cost the last digits that it would gain.
    if high_order and task.dtype == "float64":
        return high_order, [f"{high_order}: its high order takes less work"]
    return "tsit5", ["tsit5: its few stages take less work"]


def mode_by_size(task: Task, most_forward: int) -> tuple[str | None, list[str]]:
    """The job's mode; for `auto`, the adjoint past `most_forward` derivatives. With reasons."""
    mode, count = task.job.analysis.mode, len(task.problem.wrt)
    if task.problem.shared:
        return "adjoint", ["adjoint: it gives the gradient by shared arrays"] * (mode == "auto")
    if not count or mode != "auto":
        return mode if count else None, []
    if task.problem.recall:
        return "forward", [f"forward: {DELAYS} has no adjoint"]
    mode = "adjoint" if task.problem.objective and count > most_forward else "forward"
    return mode, [f"{mode}: the cheaper mode for this analysis with {count} in wrt"]
