"""The numbers behind a problem's settings and its table."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import limits
from ..errors import JobError
from ..spec import Job, Model
from .curves import TablePacker
from .events.doses import is_on_timeline, pack_timeline
from .events.timetable import pack_run_in
from .importers.origin import Origin
from .model import noise
from .model.outline import DOSE_PARTS, EVENT_REPEATS, METRIC_PARTS, Outline
from .schedule import ROUNDING, Schedule


class Settings(NamedTuple):
    values: dict[str, float]
    table: NDArray[Any]
    warnings: list[str]
    own: dict[str, Any]
    """Those that differ by member."""


def lower_settings(
    job: Job, outline: Outline, schedule: Schedule, dtype: str, origin: Origin
) -> Settings:
    model = job.model
    if model.doses and schedule.direction < 0:
        raise JobError(
            "model.doses", "time runs backward, and doses only go forward. Use events with at."
        )
    if model.metrics and schedule.direction < 0:
        raise JobError(
            "model.metrics", "time runs backward, and metrics only go forward. Remove them."
        )
    delays = {f"model.events[{at}].delay": each.delay for at, each in enumerate(model.events)}
    if schedule.direction < 0 and (
        field := next((f for f in delays if delays[f] is not None), None)
    ):
        raise JobError(field, "time runs backward, and delays only go forward. Leave it out.")
    packer = TablePacker()
    curves: list[Any] = [
        (
            f"inputs.{name}",
            c.times,
            np.arange(len(c.times)) if isinstance(c.values, str) else c.values,
        )
        for name, c in model.inputs.items()
    ]
    curves += [(f"tables.{name}", c.x, c.values, c.slopes) for name, c in model.tables.items()]
    if (points := sum(len(knots) for _, knots, *_ in curves)) > limits.CURVE_POINTS:
        raise JobError(
            "model.inputs" if model.inputs else "model.tables",
            f"inputs and tables have {points:,} points in all and the limit is"
            f" {limits.CURVE_POINTS:,}. Thin them out.",
        )
    for curve in curves:
        packer.add_curve(*curve)
    if outline.dosed_states:
        listed = [dose for dose in model.doses if is_on_timeline(dose)]
        if len(listed) * len(outline.dosed_states) > limits.CURVE_POINTS:
            raise JobError(
                "model.doses",
                f"{len(listed):,} single doses times {len(outline.dosed_states):,} dosed states"
                f" pass the limit of {limits.CURVE_POINTS:,}. Write repeats with every.",
            )
        pack_timeline(packer, listed, outline.dosed_states, dtype, ROUNDING[dtype])

    values = {"start": schedule.first, "direction": schedule.direction, "rounding": ROUNDING[dtype]}
    values |= {"first time": schedule.start, "ties": 0, "scale": 0}
    for at, dose in enumerate(dose for dose in model.doses if not is_on_timeline(dose)):
        values |= {f"series {at} {part}": getattr(dose, part) for part in DOSE_PARTS}
    values |= {f"event {at}": event.at for at, event in enumerate(model.events)}  # type: ignore[misc]
    for at, event in enumerate(model.events):
        values |= {f"model.events[{at}].{part}": getattr(event, part) for part in EVENT_REPEATS}
    for name, compartment in model.compartments.items():
        values |= {f"model.compartments.{name}.{part}": value for part, value in compartment}
    if outline.regimen and not origin.subjects:
        pack_run_in(packer, schedule.first, schedule.start)
    for name, metric in model.metrics.items():
        values |= {f"model.metrics.{name}.{part}": getattr(metric, part) for part in METRIC_PARTS}
    values |= packer.settings | delays | _of_noise(job, schedule)  # type: ignore[arg-type]
    own = origin.subjects.pack(packer, job, outline.dosed_states, dtype) if origin.subjects else {}
    values = dict.fromkeys(own, 0.0) | values
    if len(table := packer.table()) > 2 ** np.finfo(dtype).nmant:
        raise JobError(
            "solver.dtype", "float32 cannot count so many doses and points. Use float64."
        )
    warnings = _missed(model, schedule) + _cut(model, schedule, origin) + _undosed(model, outline)
    return Settings(values, table, warnings, own)


def _of_noise(job: Job, schedule: Schedule) -> dict[str, float]:
    solver = job.solver
    if not job.model.noise:
        if solver.step:
            reason = "only a model with noise has a fixed step. To limit the steps, use max_step."
            raise JobError("solver.step", reason)
        return {}
    if not solver.step:
        raise JobError("solver.step", "it is missing, and a model with noise needs it. Add it.")
    if solver.verify:
        reason = "no second solve follows the same noise. Compare the statistics at half the step."
        raise JobError("solver.verify", reason)
    end = schedule.end or (None if schedule.is_stretched else float(np.nanmax(schedule.save)))
    if end and (steps := (end - schedule.start) / solver.step) > solver.max_steps:
        reason = f"it takes {steps:,.0f} steps, and solver.max_steps is {solver.max_steps:,}."
        raise JobError("solver.step", f"{reason} Raise one of them.")
    low, high = (np.random.SeedSequence(solver.seed).generate_state(2) >> 8).tolist()
    return dict(zip(noise.SETTINGS, (solver.step, low, high, 0, 0), strict=True))


def _missed(model: Model, schedule: Schedule) -> list[str]:
    start = schedule.start
    for section in ("doses", "events"):
        for index, entry in enumerate(getattr(model, section)):
            at, is_dose = entry.at, section == "doses"
            if is_dose and (entry.steady or getattr(model.compartments.get(entry.state), "lag", 0)):
                continue
            if isinstance(at, float) and (
                schedule.direction * (start - at) > ROUNDING["float64"] * max(abs(start), abs(at))
            ):
                return [
                    f"model.{section}[{index}] is at {at:g}, before the start at {start:g}."
                    " Whatever comes before the start is left out."
                ]
    return []


def _undosed(model: Model, outline: Outline) -> list[str]:
    dosed = {dose.state for dose in model.doses} if model.compartments else set()
    return [
        f"model.compartments.{name} is not used, since no dose goes into it."
        for name in model.compartments
        if name not in dosed and not (outline.regimen and name in outline.regimen.dosed)
    ]


def _cut(model: Model, schedule: Schedule, origin: Origin) -> list[str]:
    """Of the metrics whose windows reach outside the span."""
    if not model.metrics or schedule.is_stretched:
        return []
    save = origin.subjects.times if origin.subjects else schedule.save
    start, end = schedule.start, schedule.end or float(np.nanmax(save))
    slack = ROUNDING["float64"] * max(abs(start), abs(end))
    return [
        f"model.metrics.{name}.{part} is {time:g}, outside the span from {start:g} to {end:g}. The"
        " metric covers only what lies inside, and is 0 until its window opens."
        for name, metric in model.metrics.items()
        for part in ("from", "to")
        if isinstance(time := getattr(metric, part), float)
        and not start - slack <= time <= end + slack
    ][:1]
