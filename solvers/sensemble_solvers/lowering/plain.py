"""From a job to its task, in the order that each step needs the last."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .. import devices
from ..errors import JobError
from ..spec import Job
from ..symbolic.parser import names_in
from .arrays import Operands, TensorSource, require_shape
from .ensemble.draws import Draws, with_effects
from .ensemble.members import lower_members
from .events.timetable import run_in_length
from .importers.clocks import occasions_of, own_ends
from .importers.expansion import expand
from .importers.origin import Origin
from .model.compartments import unused_nonmem_names, with_infusions_as_series
from .model.declarations import declare
from .model.equations import Equations, constant_value, lower_equations
from .model.outline import Outline, outline
from .model.values import hides_pi, lower_values
from .occasions import Occasions
from .schedule import Schedule, lower_schedule, require_resolution
from .settings import lower_settings
from .simulation import draws_effects, each_once, repeats_study, replicates_of, with_random_names
from .task import Task
from .tolerances import lower_atol, lower_rtol


def lower_plain(
    given: Job, tensors: TensorSource | None, plain_job: Callable[[Job, str], Job], is_fit: bool
) -> Task:
    """`plain_job` takes the precision too, and gives the job with a kind that kernels know.

    The task of a job with records has each subject once, whatever its replicates.
    """
    operands = Operands(tensors)
    given = _with_constant_end(given)
    declared = declare(given.model, operands)
    once = each_once(given)
    members = lower_members(None if given.links else once.ensemble, declared.shapes, operands)
    dtype = members.dtype if given.solver.dtype == "auto" else given.solver.dtype
    job = given if given.links else plain_job(once, dtype)
    if is_drawn := draws_effects(given) and not given.links:
        members = with_random_names(members, given, declared.shapes)
    unused = unused_nonmem_names(job)
    job, members, origin = expand(job, members, dtype, is_fit, given.analysis.kind)
    origin = replace(origin, warnings=origin.warnings + unused) if unused else origin
    studies = replicates_of(given) if repeats_study(given) else 1
    if is_drawn:
        members = with_effects(
            members, Draws.of(given, 1 if given.records else replicates_of(given))
        )
    rows = members.size if origin.layout.is_plain else origin.layout.count
    named = {
        name: operands.resolve(each, f"analysis.data.{name}")
        for name, each in (job.analysis.data or {}).items()
    }
    data_shapes = {name: tuple(x.shape[2:]) for name, x in named.items() if x.shape[2:]}
    job = with_infusions_as_series(job)
    found = outline(job, members, declared, data_shapes, is_fit, origin.subjects)
    has_run_ins = bool(found.regimen and found.regimen.steadily_dosed)
    if has_run_ins and dtype == "float32":
        raise JobError("solver.dtype", "a steady state of dosing needs float64. Set it so.")
    equations = lower_equations(found)
    schedule = _schedule(job, found, origin, rows, operands)
    _require_fixed_saves(found, equations, schedule)
    _require_forward(equations, schedule)
    rtol = lower_rtol(job.solver, dtype, job.time.steady or has_run_ins)
    require_resolution(schedule, dtype, rtol)
    shapes = {name: declared.shapes.get(name, ()) for name in job.model.states}
    atol = lower_atol(job.solver, dtype, shapes)
    atol = atol + [min(atol)] * (equations.problem.state_count - len(atol))
    data_rows = rows if job.analysis.cotangent is None else rows * studies
    data = _data(job, named, data_rows, schedule.count, len(equations.outputs), operands)
    settings = lower_settings(job, found, schedule, dtype, origin)
    defaults, held = lower_values(job.model, declared, found, equations, operands)
    if resident := operands.resident:
        _require_device(job, *resident)
    parts = (found, equations, members, schedule, settings)
    return Task(job, *parts, defaults, held, data, dtype, rtol, atol, operands, origin, given)


def _schedule(
    job: Job, outline: Outline, origin: Origin, rows: int, operands: Operands
) -> Schedule:
    """The run-in of a model's own steady doses lies on the clock before the start."""
    time, start = job.time, job.time.start
    if not (outline.regimen and outline.regimen.has_own_time):
        return lower_schedule(time, rows, operands)
    if subjects := origin.subjects:
        schedule = lower_schedule(time.model_copy(update={"end": None}), rows, operands)
        assert not isinstance(time.end, str)
        ends = own_ends(subjects.study, subjects.clocks, start, time.end)
        return replace(
            schedule,
            end=time.end,
            ends=None if time.end is None else ends[0],
            occasions=occasions_of(subjects.study, subjects.clocks, start, ends),
        )
    schedule = lower_schedule(time, rows, operands)
    end = float(np.nanmax(schedule.save)) if schedule.end is None else schedule.end
    periods = (dose.every for dose in job.model.doses if isinstance(dose.every, float))
    early = start - float(run_in_length(max(abs(end), abs(start), *periods)))
    occasions = Occasions(*np.reshape([early, 0, start], (3, 1, 1)))
    return replace(schedule, early=early, occasions=occasions)


def _require_device(job: Job, field: str, device: str) -> None:
    if (asked := devices.canonical(job.solver.device)) not in ("auto", device):
        raise JobError(
            "solver.device",
            f"the job asks for {asked}, but {field} is on {device}. Leave solver.device on auto,"
            " or move the array.",
        )


def _with_constant_end(job: Job) -> Job:
    """Such as `2*pi`."""
    model, end = job.model, job.time.end
    if not isinstance(end, str) or set(names_in(end, "time.end")) - {"pi"} or hides_pi(model):
        if isinstance(end, str) and job.records:
            raise JobError("time.end", "records have their own times. Leave the expression out.")
        return job
    time = job.time.model_copy(update={"end": constant_value(end, "time.end", False)})
    return job.model_copy(update={"time": time})


def _require_fixed_saves(outline: Outline, equations: Equations, schedule: Schedule) -> None:
    """Only a save at the end has the derivative of its own motion."""
    reads_saves = outline.kind != "gradient" or outline.terms
    if schedule.is_stretched and schedule.count > 2 and reads_saves and equations.end_moves:
        raise JobError(
            "time.save.count",
            "these times would move with the end, which has a derivative. List fixed times, or"
            " leave the end's parameters out of wrt.",
        )


def _require_forward(equations: Equations, schedule: Schedule) -> None:
    if schedule.direction < 0 and (equations.problem.recall or equations.problem.noise):
        reason = (
            f"it runs backward, and a model with {equations.problem.kinds[0]} only goes forward."
        )
        raise JobError("time", f"{reason} End after the start.")


def _data(
    job: Job, named: dict[str, Any], members: int, times: int, outputs: int, operands: Operands
) -> list[Any]:
    per_member = {"member": members, "time": times}
    if job.analysis.cotangent is not None:
        cotangent = operands.resolve(job.analysis.cotangent, "analysis.cotangent")
        require_shape(cotangent, "analysis.cotangent", per_member | {"output": outputs})
        return [cotangent]
    for name, column in named.items():
        own = {f"axis {at}": length for at, length in enumerate(column.shape[2:])}
        for_all = {"1": 1, "time": times} | own if own else {"time": times}
        require_shape(column, f"analysis.data.{name}", for_all, per_member | own)
    return [x.reshape(x.shape[0], times, -1) if x.shape[3:] else x for x in named.values()]
