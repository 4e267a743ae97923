"""What an engine can do on a kind of device, and the one place that refuses a job for it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from .. import devices, limits
from ..errors import JobError, quote, suggest
from ..lowering import Task
from ..problem import DELAYS, NOISE, Problem

_BOTH_PRECISIONS = ("float32", "float64")
_PLATFORMS = {"cpu": "the cpu", "gpu": "an NVIDIA card", "tpu": "a TPU", "metal": "Metal"}
_REMEDY = "Leave solver.engine on auto."


@dataclass(frozen=True)
class Capabilities:
    dtypes: tuple[str, ...] = _BOTH_PRECISIONS
    lu_dtypes: tuple[str, ...] = _BOTH_PRECISIONS
    """Those in which it can factorise a matrix, as its stiff methods must."""
    most_states: float = math.inf
    most_components: float = math.inf
    """States and their derivatives together."""
    most_discrete_variables: float = math.inf
    has_arrays: bool = False
    """It takes a model whose arrays are too large to unroll."""
    has_history: bool = False
    """It has room for each member's, which `delay` reads."""
    has_lanes: bool = False
    """Each of the host's threads solves several members in the time of one."""
    obstacle: str | None = None
    """What keeps this process from such a device altogether, with the remedy."""


class Declarations(ABC):
    """What an engine says of itself. Nothing outside an engine goes by its name."""

    name: ClassVar[str]
    methods: ClassVar[tuple[str, ...]]
    stiff_methods: ClassVar[tuple[str, ...]]
    unrolled_methods: ClassVar[tuple[str, ...]] = ()
    """Those that take no large arrays."""
    kinds: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """The methods that take each of `Problem.kinds`. It has none for a kind that is not listed."""
    modes: ClassVar[tuple[str, ...]]
    platforms: ClassVar[tuple[str, ...] | None] = ("cpu", "gpu")
    """None stands for any that JAX has."""
    second_opinions: ClassVar[tuple[str, ...]] = ()
    """The methods with which it verifies a job, the most accurate first."""
    concurrency: ClassVar[int] = 32
    """How many threads of one process may run its kernels at once."""
    reports_regularly: ClassVar[bool] = False
    """Its kernels report several times a second, however slow a member is."""
    compiles_quickly: ClassVar[bool] = False
    takes_held_data: ClassVar[bool] = True
    """A loss's data may come from `hold`, as a table and a cotangent always may."""
    has_sparse_lu: ClassVar[bool] = False
    is_pure_jax: ClassVar[bool] = False
    """Its traced solve has only JAX's own operations, and so can be exported to any device."""
    needs_own_process: ClassVar[bool] = False
    first_import: ClassVar[str | None] = None
    """A module that a process for this engine must import before any other."""
    accelerators_need: ClassVar[str] = ""
    """A sentence for someone whose accelerator it does not find."""

    @abstractmethod
    def capabilities(self, device: str) -> Capabilities:
        """They depend only on the kind of device, and asking loads nothing."""

    def can_factorise(self, task: Task) -> bool:
        """Whether its stiff methods can take the Jacobian of a model with large arrays."""
        return True

    def methods_for(self, problem: Problem) -> list[str]:
        """A method for noise takes no other model."""
        own = [m for m in self.methods if problem.noise or m not in self.kinds.get(NOISE, ())]
        return [m for m in own if all(m in self.kinds.get(kind, ()) for kind in problem.kinds)]

    def runs_on(self, device: str) -> bool:
        return self.platforms is None or devices.platform_of(device) in self.platforms


def refusal(engine: Declarations, task: Task, device: str, mode: str | None) -> JobError | None:
    """`mode` is the one that the engine would take."""
    return (
        _of_device(engine, task, device)
        or _of_method(engine, task)
        or _of_kinds(engine, task, device)
        or _of_arrays(engine, task, device)
        or _of_size(engine, task, device, mode)
    )


def _of_device(engine: Declarations, task: Task, device: str) -> JobError | None:
    can = engine.capabilities(device)
    platform, method = devices.platform_of(device), task.job.solver.method
    kind, elsewhere = _PLATFORMS.get(platform, platform), f"another device than {device}"
    if not engine.runs_on(device):
        own = " or ".join(_PLATFORMS[each] for each in engine.platforms or ())
        reason = f"{engine.name} runs on {own}, not on {device}. {_REMEDY}"
        return JobError("solver.device", reason)
    if can.obstacle:
        return JobError("solver.device", can.obstacle)
    if task.dtype not in can.dtypes:
        reason = f"{kind} has no {task.dtype}. Use {can.dtypes[0]}, or {elsewhere}."
        return JobError("solver.dtype", reason)
    if method in engine.stiff_methods and task.dtype not in can.lu_dtypes:
        reason = f"{kind} has no LU in {task.dtype}, which {method} needs."
        return JobError("solver.dtype", f"{reason} Use {can.lu_dtypes[0]}, or the cpu.")
    if (resident := task.operands.resident) and engine.needs_own_process:
        reason = (
            f"{engine.name} has a process of its own, which cannot reach {resident[0]} on"
            f" {device}. Leave solver.engine on auto, or give the array on the host."
        )
        return JobError("solver.engine", reason)
    return None


def _of_method(engine: Declarations, task: Task) -> JobError | None:
    method, mode = task.job.solver.method, task.job.analysis.mode
    if method not in ("auto", *engine.methods):
        reason = f"{engine.name} has no method {quote(method)}. {suggest(method, engine.methods)}"
        return JobError("solver.method", reason)
    if task.problem.has_derivatives and mode not in ("auto", *engine.modes):
        reason = f"{engine.name} has no {mode} mode. Leave mode or solver.engine on auto."
        return JobError("analysis.mode", reason)
    if task.job.analysis.kind == "jacobian" and mode == "adjoint":
        reason = "a whole Jacobian is computed forward. Leave mode on auto, or use kind vjp."
        return JobError("analysis.mode", reason)
    return None


def _of_kinds(engine: Declarations, task: Task, device: str) -> JobError | None:
    problem, method = task.problem, task.job.solver.method
    kinds = " and ".join(problem.kinds) or f"a model without {NOISE}"
    if not (methods := engine.methods_for(problem)):
        return JobError("solver.engine", f"{engine.name} has no method for {kinds}. {_REMEDY}")
    if method not in ("auto", *methods):
        reason = f"{method} is not for {kinds}. Use {', '.join(methods)} or auto."
        return JobError("solver.method", reason)
    if problem.recall and not engine.capabilities(device).has_history:
        return JobError("solver.device", f"{DELAYS} runs only on the cpu so far. Use that.")
    if problem.recall and problem.has_derivatives and task.job.analysis.mode == "adjoint":
        return JobError("analysis.mode", f"{DELAYS} has no adjoint yet. Leave mode on auto.")
    kept = len(problem.recall.states) * (1 + len(problem.wrt)) if problem.recall else 0
    if kept > limits.DELAYED_COMPONENTS:
        reason = f"{DELAYS} would keep {kept:,} states and derivatives, and the limit is"
        return JobError("analysis.wrt", f"{reason} {limits.DELAYED_COMPONENTS:,}. List fewer.")
    if noise := problem.noise:
        needs = {"sra1": (noise.is_additive, "that depends on no state")}
        needs["milstein"] = noise.commutes, "whose sources commute"
        if method in needs and not needs[method][0]:
            reason = f"{method} is for noise {needs[method][1]}. Use euler, or auto."
            return JobError("solver.method", reason)
    return None


def _of_arrays(engine: Declarations, task: Task, device: str) -> JobError | None:
    method = task.job.solver.method
    if not task.problem.has_arrays:
        return None
    if not engine.capabilities(device).has_arrays:
        reason = (
            f"{engine.name} unrolls arrays on {device}, and this model's are too large for that."
        )
        return JobError("solver.engine", f"{reason} {_REMEDY}")
    if method in engine.unrolled_methods:
        reason = f"{method} needs arrays unrolled, and this model's are too large for that."
        return JobError("solver.method", f"{reason} Leave solver.method on auto.")
    if method in engine.stiff_methods and not engine.can_factorise(task):
        reason = f"{method} on {engine.name} cannot factorise a Jacobian so large and so dense."
        return JobError("solver.method", f"{reason} Leave solver.method on auto.")
    return None


def _of_size(engine: Declarations, task: Task, device: str, mode: str | None) -> JobError | None:
    problem, can = task.problem, engine.capabilities(device)
    discrete = len(problem.jumps.initial) if problem.jumps else 0
    for count, most, what in (
        (problem.state_count, can.most_states, "states"),
        (components(task, mode), can.most_components, "states and derivatives"),
        (discrete, can.most_discrete_variables, "variables for doses, events and switches"),
    ):
        if count > most:
            reason = f"{engine.name} takes at most {most} {what}, not {count:,},"
            return JobError("solver.engine", f"{reason} on {device}. {_REMEDY}")
    return None


def components(task: Task, mode: str | None) -> int:
    """The states, and the derivatives that a solve carries beside them."""
    problem = task.problem
    return problem.state_count * (4 if mode == "adjoint" else 1 + len(problem.wrt))
