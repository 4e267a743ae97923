"""Where the rows of the records lie on a kernel's clock, which never runs back.

The clock is TIME plus an offset. That grows at a reset whose TIME goes back, and by the length of
a steady state's run-in. It is 0 where a subject ends, so `t_final` and `time.end` are in TIME.
A change that follows an observation at its time comes a few roundings later.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..events.timetable import run_in_length

if TYPE_CHECKING:
    from ...formats.records import Study


class Clocks(NamedTuple):
    """All but `start` for each row."""

    at: Any
    offset: Any
    offset_before: Any
    run_in: Any
    """Its length. It ends `at` the row."""
    scale: Any
    """A clock that is smaller than this is moved by roundings of this."""
    moves: Any
    """By how many `tie`s the row was moved."""
    share: float
    start: float

    def tie(self, clock: Any, rows: Any) -> Any:
        return self.share * np.maximum(abs(clock), self.scale[rows])


def lay_out(study: "Study", differs: Any, rounding: float, start: float, has_end: bool) -> Clocks:
    """`differs` marks the rows whose covariates are not those of their subject's row before."""
    times, events, share = study.times, study.events, 4 * rounding
    order, counts = np.concatenate(study.rows), [*map(len, study.rows)]
    firsts, owner = np.cumsum([0, *counts[:-1]]), np.empty(len(times), int)
    owner[order] = np.repeat(np.arange(len(counts)), counts)

    def over_subject(reduction: np.ufunc, values: Any) -> Any:
        return reduction.reduceat(values[order], firsts)[owner]

    earlier, later = order[:-1], order[1:]
    steps = np.where(owner[earlier] == owner[later], times[later] - times[earlier], np.inf)
    moved = np.cumsum((steps == 0) & events.observes[earlier] & (~events.observes | differs)[later])
    moves, back, offset = np.zeros((3, len(times)))
    moves[later] = moved - np.maximum.accumulate(moved * (steps != 0))
    back[later] = np.maximum(-steps, 0)
    largest = over_subject(np.maximum, abs(times))
    each = largest / np.maximum(over_subject(np.add, events.is_steady.astype(int)), 1)
    run_in = events.is_steady * run_in_length(np.maximum(each, events.interval))
    added = over_subject(np.add, back + run_in)
    reach = (added + largest).max() + abs(start) if added.any() else 0.0
    scale = np.maximum(1e-3 * largest, max(abs(start), reach, 1e-30))
    gaps = run_in + np.where(back > 0, back + (moves.max() + 2) * share * scale, 0)
    for rows in study.rows if reach else ():
        seen = np.flatnonzero(events.observes[rows])
        total = np.cumsum(gaps[rows])
        offset[rows] = total - total[-1 if has_end or not len(seen) else seen[-1]]
    at = times + offset
    at += moves * share * np.maximum(abs(at), scale)
    before = offset - gaps
    return Clocks(at, offset, before, run_in, scale, moves, share, float(start + before.min()))
