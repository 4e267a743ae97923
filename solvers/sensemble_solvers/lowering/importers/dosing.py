"""The doses of the records, as the numbers of a timeline or of a timetable."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...formats.records.events import MODELLED_DURATION, MODELLED_RATE
from ...spec import Job
from ..events.timetable import Entry, Regimen
from .clocks import Clocks

if TYPE_CHECKING:
    from ...formats.records import Study

_SPARE_SLOTS = 3
_CONSTANT_CYCLE = 4
"""A constant infusion has any period. This many times the subject's span makes slow modes show."""


class GivenDose(NamedTuple):
    state: str
    amount: float
    at: float
    duration: float
    count: float = 1  # type: ignore[assignment]


def single_doses(
    study: "Study", clocks: Clocks, rows: Any, states: Sequence[str]
) -> list[GivenDose]:
    """Those of one subject. As in NONMEM, an additional dose comes after the rows at its time."""
    events, clock = study.events, clocks.at[rows]
    given = rows[events.doses[rows]]
    at = clocks.at[given]
    if (more := events.more[given].astype(int)).any():
        later = np.repeat(given, more)
        index = np.arange(1, len(later) + 1) - np.repeat(np.cumsum(more) - more, more)
        times = study.times[later] + events.interval[later] * index
        tie = clocks.tie(times, later)
        near = clock[np.searchsorted(clock, times + 4 * tie, "right") - 1]
        given = np.append(given, later)
        at = np.append(at, np.where(near >= times - tie, near + tie, times))
    amounts, rates = events.amount[given], events.rate[given]
    durations = np.divide(amounts, rates, out=events.duration[given], where=rates > 0)
    names = [states[int(place) - 1] for place in events.compartment[given].tolist()]
    return [*map(GivenDose, names, amounts.tolist(), at.tolist(), durations.tolist())]


def regimen_of(job: Job, study: "Study", states: Sequence[str]) -> Regimen | None:
    """None where a timeline will do, as no number of a dose depends on the member."""
    events = study.events

    def targets(rows: Any) -> tuple[str, ...]:
        return tuple(states[int(place) - 1] for place in np.unique(events.compartment[rows]))

    dosed = targets(events.doses)
    parts = [own for name, own in job.model.compartments.items() if name in dosed]
    has_own_time = bool((events.resets | events.is_steady).any())
    is_modelled = bool((events.doses & (events.rate < 0)).any())
    has_shares = any(own.bioavailability is not None for own in parts)
    has_lags = any(own.lag is not None for own in parts)
    if not (has_own_time or is_modelled or has_shares or has_lags):
        return None
    spare = job.solver.max_pending if "max_pending" in job.solver.model_fields_set else _SPARE_SLOTS
    is_open = has_lags or is_modelled or (has_shares and (events.rate > 0).any())
    return Regimen(
        dosed,
        targets(events.is_steady),
        max(_slots(study, spare if is_open else 0), default=0),
        has_infusions=bool((events.doses & ((events.rate != 0) | (events.duration > 0))).any()),
        has_own_time=has_own_time,
        has_sums=bool(events.is_added.any()),
    )


def _slots(study: "Study", spare: int) -> Iterator[int]:
    """For each occasion: how many rows are under way at once by their own numbers, and more."""
    events, times = study.events, study.times
    ends, anew = times + events.more * events.interval + events.known_duration, events.starts_anew
    for rows in study.rows:
        cuts = np.flatnonzero(anew[rows[1:]]) + 1
        for own in np.split(rows, cuts) if len(cuts) else [rows]:
            if len(given := own[events.doses[own]]) < 2:
                yield len(given)
                continue
            begins = times[given] - 1e-4 * abs(times[given])
            is_over = np.searchsorted(np.sort(ends[given]), begins)
            yield min(int((np.arange(1, len(given) + 1) - is_over).max()) + spare, len(given))


def timetables(
    study: "Study", clocks: Clocks, targets: Any, covariates: Sequence[Any], start: float
) -> Iterator[tuple[Any, Any]]:
    """For each subject: the clocks of its entries, and their numbers by column.

    `targets` has each row's place among the dosed states, and `covariates` have a value for each.
    """
    events, times, subjects = study.events, study.times, study.rows
    is_constant = events.is_steady & (events.interval == 0)
    every = events.interval.copy()
    for rows in subjects if is_constant.any() else ():
        every[rows[is_constant[rows]]] = _CONSTANT_CYCLE * np.ptp(times[rows]) or 1
    own = Entry(
        times,
        clocks.offset,
        events.starts_anew,
        clocks.run_in,
        events.doses,
        targets,
        events.amount,
        events.rate,
        events.duration,
        every,
        events.doses * ~is_constant * (events.more + 1),
        is_constant,
    )

    def stacked(entry: Entry, at: Any) -> Any:
        return np.stack(np.broadcast_arrays(at, *entry, *covariates), axis=1).astype(float)

    opening = stacked(Entry(start, 0, starts_anew=1), np.full(len(times), start))
    entries = np.stack(
        [stacked(own, clocks.at - clocks.run_in), stacked(Entry(times, clocks.offset), clocks.at)],
        1,
    )
    is_listed = np.column_stack([events.doses | events.resets, events.is_steady])
    for rows in subjects:
        table = np.concatenate([opening[rows[:1]], entries[rows][is_listed[rows]]])
        yield table[:, 0], table[:, 1:].T


def require_compartments(job: Job, study: "Study", states: Mapping[str, str]) -> list[str]:
    """For RATE -1 and -2. The warnings are of a rate or a duration that no dose takes."""
    events, warnings = study.events, []
    own = {dose.state for dose in job.model.doses}
    for place, (shown, name) in enumerate(states.items(), 1):
        compartment = job.model.compartments.get(name)
        into = events.doses & (events.compartment == place)
        for code, part in ((MODELLED_RATE, "rate"), (MODELLED_DURATION, "duration")):
            rows = into & (events.rate == code)
            is_given = getattr(compartment, part, None) is not None
            if rows.any() and not is_given:
                reason = f"RATE is {code}, for a {part} from the model, which has none."
                remedy = f"Give model.compartments: {{{shown}: {{{part}: ...}}}}."
                raise study.table.error(f"{reason} {remedy}", int(rows.argmax()))
            if is_given and into.any() and not rows.any() and name not in own:
                warnings.append(
                    f"model.compartments.{shown}.{part} is not used, since no dose into it has"
                    f" RATE {code}."
                )
    return warnings
