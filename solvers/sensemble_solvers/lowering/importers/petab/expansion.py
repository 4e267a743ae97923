"""A job with a PEtab problem. Each of its members is solved once for each experiment."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .... import devices
from ....errors import JobError, quote, suggest
from ....formats.disk_cache import kept
from ....formats.extras import require
from ....formats.petab.description import Description
from ....formats.petab.files import FIELD
from ....formats.petab.reading import LIBRARIES, read_problem
from ....formats.petab.scales import TO_SCALE, unusable_nominals
from ....formats.sbml.document import LOCK
from ....problem import Block
from ....spec import Job, Loss, Solver, Time
from ....spec.sources import PetabFiles
from ...ensemble.members import Members
from ...layout import Layout, Shapes
from ...tolerances import lower_rtol
from ..origin import Origin
from . import imported
from .imported import input_for
from .phases import ATOL, REACH

_SHORT_REACH, _LEAST_REACH, _MOST_REACH = 1e3, 3e7, 1e11
"""In lifetimes of the fastest mode. The first is for float32 and for explicit methods."""
_WITH_NOISE = ["simulation", "noise"]
_SHORT_REST = (
    "An explicit method or float32 cannot follow a steady state for long, so derivatives along a"
    " slow mode may not have settled. Use float64, and leave solver.method on auto."
)


@dataclass(frozen=True)
class Experiments(Layout):
    is_plain = False
    count: int = field()
    times: Any = field()
    """Of the measurements, in the order of their table."""
    places: Any
    """The experiment, the save time and the output of each."""
    problem: Description
    simulates: bool
    """Whether the result has each measurement's simulated value."""
    has_rest: bool = field()
    noise: Any = None
    """If it is asked for: each measurement's output, or -1, and the number that -1 stands for."""

    @property
    def bounds(self) -> dict[str, tuple[float, float]]:
        """On the estimation scale."""
        with np.errstate(all="ignore"):
            estimated = self.problem.estimated.items()
            return {n: tuple(TO_SCALE[p.scale](np.array(p.bounds)).tolist()) for n, p in estimated}

    def spread(self, members: list[Block]) -> list[Block]:
        return [Block(block.array.repeat(self.count, axis=0)) for block in members]

    def rows(self, span: slice) -> Any:
        return np.tile(np.arange(self.count), span.stop - span.start)

    def outputs(self, inner: list[str]) -> list[str]:
        return _WITH_NOISE[: 2 if self.noise else 1]

    def shapes(self, inner: Shapes) -> Shapes:
        own: Shapes = {"y": (len(self.times), len(self.outputs([])))} if self.simulates else {}
        own |= {name: inner[name] for name in ("loss", "gradient") if name in inner}
        return own | {n: (*own["y"], inner[n][-1]) for n in inner if n == "jacobian"}

    def fold(self, arrays: dict[str, Any]) -> dict[str, Any]:
        own = {n: a.reshape(-1, self.count, *a.shape[1:]) for n, a in arrays.items()}
        found = {name: own[name].max(axis=1) for name in ("status", "method")}
        found["steps"] = own["steps"].sum(axis=1, dtype=np.int32)
        found |= {name: own[name].sum(axis=1) for name in ("loss", "gradient") if name in own}
        wanted = ("y", "jacobian") if self.simulates else ()
        return found | {name: self._measured(own[name]) for name in wanted if name in own}

    def _measured(self, array: Any) -> Any:
        """From `y` or `jacobian`, by experiment and save time."""
        simulated = array[:, *self.places]
        if not self.noise:
            return simulated[:, :, None]
        outputs, numbers = self.noise
        sigma, is_fixed = array[:, *self.places[:2], outputs], outputs < 0
        sigma[:, is_fixed] = numbers[is_fixed] if sigma.ndim == 2 else 0
        return np.stack([simulated, sigma], axis=2)


def import_problem(given: PetabFiles) -> imported.Experiments:
    return _imported(tuple(given.files.items()))


@kept(8, *LIBRARIES)
def _imported(files: tuple[tuple[str, str], ...]) -> imported.Experiments:
    problem = read_problem(PetabFiles.model_construct(files=dict(files)))
    require("libsbml", FIELD)
    from .building import Builder

    with LOCK:
        return Builder(problem).build()


def expand_petab(
    job: Job, members: Members, dtype: str, is_fit: bool
) -> tuple[Job, Members, Origin]:
    assert isinstance(job.petab, PetabFiles)
    problem, analysis = read_problem(job.petab), job.analysis
    found, estimated = import_problem(job.petab), list(problem.estimated)
    has_noise = job.outputs == _WITH_NOISE
    has_outputs = job.outputs and not has_noise
    if analysis.kind == "vjp" or analysis.loss or analysis.data or has_outputs:
        raise JobError(
            "outputs" if has_outputs else "analysis",
            "a PEtab problem has its own observables, data and loss. Leave them out, and use any"
            " kind but vjp.",
        )
    for place, names in ((members.field, members.names), ("analysis.wrt", analysis.wrt or [])):
        if unknown := next((name for name in names if name not in estimated), None):
            reason = f"{quote(unknown)} is not estimated. {suggest(unknown, estimated)}"
            raise JobError(place, reason)
    wrt = [] if analysis.kind == "solve" else analysis.wrt or estimated
    if analysis.kind != "solve" and not wrt:
        raise JobError("analysis.kind", "the problem estimates no parameter. Use kind solve.")
    own: dict[str, Any] = {"wrt": [*map(input_for, wrt)] or None}
    if is_gradient := analysis.kind == "gradient":
        own |= {"loss": Loss.model_construct(sum=found.loss), "data": found.data}
    model, simulates = found.model, is_fit or not is_gradient
    unusable = unusable_nominals(problem)
    warnings = found.warnings + [why for n, why in unusable.items() if n not in members.names]
    if has_rest := REACH in model.parameters:
        model = model.model_copy(update={"parameters": model.parameters | _rest(job.solver, dtype)})
        warnings += [_SHORT_REST] * (bool(wrt) and _reaches_little(job.solver, dtype))
    outputs, noise = _with_noise(found) if has_noise else (found.outputs, None)
    parts = {
        "model": model,
        "time": Time.model_construct(start=found.start, save=found.saves),
        "outputs": outputs if simulates else outputs[:1],
        "analysis": analysis.model_copy(update=own),
    }
    if any(map(devices.is_resident, members.parts() if members.parts else ())):
        raise JobError("ensemble", "a PEtab problem's members are read on the host. Copy them.")
    times = np.array([each.time for each in problem.measurements])
    experiments = Experiments(
        len(found.saves), times, found.places, problem, simulates, has_rest, noise
    )
    members = replace(members, names=[*map(input_for, members.names)])
    shown = {input_for(name): name for name in estimated}
    origin = Origin(shown, found.columns, None, experiments, warnings)
    return job.model_copy(update=parts), members, origin


def _with_noise(found: imported.Experiments) -> tuple[list[str], Any]:
    """The kernel's outputs, and `Experiments.noise`."""
    names = dict.fromkeys([*found.outputs, *(s for s in found.sigmas if isinstance(s, str))])
    order: dict[Any, int] = {name: at for at, name in enumerate(names)}
    numbers = [math.nan if isinstance(s, str) else s for s in found.sigmas]
    return [*names], (np.array([order.get(s, -1) for s in found.sigmas]), np.array(numbers))


def _reaches_little(solver: Solver, dtype: str) -> bool:
    return dtype == "float32" or not solver.method.startswith(("auto", "rodas", "kvaerno"))


def _rest(solver: Solver, dtype: str) -> dict[str, float]:
    """The numbers by which a steady state is told. Its rounding may add up to about `rtol`."""
    reach = float(np.clip(2 * lower_rtol(solver, dtype) / math.ulp(1), _LEAST_REACH, _MOST_REACH))
    numbers = {REACH: _SHORT_REACH if _reaches_little(solver, dtype) else reach}
    return numbers | ({ATOL: solver.atol} if isinstance(solver.atol, float) else {})
