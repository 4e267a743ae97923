"""Doses, as timed actions and infusion rates. They only ever run forward in time.

Single doses of plain numbers share one timeline in the table, so a list of any length is one
action. Each other entry counts the doses that it has begun and ended.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...spec import Dose
from ...symbolic.graph import ONE, ZERO, Expr, apply, is_finite, where
from ..curves import Stretch, TablePacker
from ..frame import NEVER, Action, Frame

TIMELINE = "doses"
SHORTEST_INFUSION = 4
"""In units of the rounding of its time. A shorter one is a bolus."""


class Dosing(NamedTuple):
    actions: list[Action]
    infusions: dict[Expr, Expr]
    """What it adds to the rates of states."""


def is_on_timeline(dose: Dose) -> bool:
    numbers = (dose.amount, dose.at, dose.duration)
    return dose.every is None and not any(isinstance(value, str) for value in numbers)


def timeline(frame: Frame, states: Mapping[int, Expr], lag: Expr, share: Expr) -> Dosing:
    """Each state has a column of boluses that end a cell, and one of rates within a cell.

    These `states`, by their places, get a `share` of each dose after a `lag`.
    """
    stretch, start = Stretch(frame, TIMELINE), frame.start - lag
    at_start = stretch.cell(start - frame.slack_at(frame.start))
    passed = frame.counter(at_start - (stretch.upper_edge(at_start - 1) >= start))
    changes = {y: y + share * stretch.column(2 * at, passed) for at, y in states.items()}
    action = frame.scheduled(stretch.upper_edge(passed) + lag, changes | {passed: passed + 1}, lag)
    rates = {y: share * stretch.column(2 * at + 1, passed) for at, y in states.items()}
    return Dosing([action], rates)


def pack_timeline(
    packer: TablePacker, doses: Sequence[Any], states: Sequence[str], dtype: str, rounding: float
) -> None:
    rows = [(d.at, d.duration or 0, 0 if d.count == 0 else d.amount) for d in doses]
    begins, durations, amounts = np.array(rows, float).T
    with np.errstate(all="ignore"):
        # The rate follows from the times as they are rounded, which keeps the amount whole.
        begins, ends = (t.astype(dtype).astype(float) for t in (begins, begins + durations))
        infused = ends - begins > SHORTEST_INFUSION * rounding * abs(begins)
        rates = np.where(infused, amounts / (ends - begins), 0)
    ends = np.where(infused, ends, begins)
    knots = np.unique([begins, ends])
    first, last = np.searchsorted(knots, [begins, ends])
    targets, columns = np.array([dose.state for dose in doses]), []

    def running(weights: np.ndarray) -> np.ndarray:
        opened, closed = (np.bincount(at + 1, weights, len(knots) + 1) for at in (first, last))
        return np.cumsum(opened - closed)

    for state in states:
        own = targets == state
        columns.append(np.bincount(first, amounts * (own & ~infused), len(knots) + 1))
        columns.append(np.where(running(own & infused) > 0, running(rates * own), 0))
    packer.add(TIMELINE, knots, columns)


def series(frame: Frame, state: Expr, parts: Mapping[str, Expr]) -> Dosing:
    """`parts` has the fields of a dose that were given, as expressions of the inputs."""
    amount, at = parts["amount"], parts["at"]
    every, duration = parts.get("every"), parts.get("duration")
    count = parts.get("count", NEVER if every else ONE)
    frame.requirements += [is_finite(part) for part in parts.values()]
    frame.requirements += [count >= 0, apply("equal", count, apply("floor", count))]
    frame.requirements += [every > 0] if every else []

    def time_of(index: Expr) -> Expr:
        return at + index * every if every else at

    def counter(first_time: Expr) -> Expr:
        """It starts past the doses that came before the start."""
        late = frame.start - frame.slack_at(first_time) - first_time
        missed = apply("ceil", late / every) if every else late > 0
        return frame.counter(apply("minimum", apply("maximum", missed, 0), count))

    begun = counter(at)
    next_time = where(begun < count, time_of(begun), NEVER)
    if duration is None:
        changes = {state: state + amount, begun: begun + 1}
        return Dosing([frame.scheduled(next_time, changes, time_of(begun))], {})
    frame.requirements.append(duration >= 0)
    ended = counter(at + duration)
    return _infusions(frame, state, amount, duration, time_of, next_time, begun, ended)


def _infusions(
    frame: Frame,
    state: Expr,
    amount: Expr,
    duration: Expr,
    time_of: Callable[[Expr], Expr],
    next_time: Expr,
    begun: Expr,
    ended: Expr,
) -> Dosing:
    is_bolus = duration <= SHORTEST_INFUSION * frame.slack_at(time_of(ZERO))
    rate = where(is_bolus, 0, amount / duration)
    # What rounding moves an infusion's ends by is made up, which keeps the amount whole.
    early = apply("stop_gradient", rate * (frame.time - time_of(begun)))
    late = apply("stop_gradient", rate * (duration - (frame.time - time_of(ended))))
    begin = frame.scheduled(
        next_time,
        {state: state + where(is_bolus, amount, early), begun: begun + 1},
        time_of(begun) + where(is_bolus, duration / 2, 0),
    )
    end_time = time_of(ended) + duration
    end = frame.scheduled(
        where(~is_bolus & (ended < begun), end_time, NEVER),
        {state: state + late, ended: ended + 1},
        end_time,
    )
    return Dosing([begin, end], {state: (begun - ended) * rate})
