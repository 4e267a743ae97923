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
    moves, back, run_in, offset, scale = np.zeros((5, len(times)))
    is_change, reach = ~events.observes | differs, 0.0
    for rows in study.rows:
        own, is_steady = times[rows], events.is_steady[rows]
        steps, largest = np.diff(own), abs(own).max()
        moved = np.cumsum((steps == 0) & events.observes[rows[:-1]] & is_change[rows[1:]])
        moves[rows[1:]] = moved - np.maximum.accumulate(moved * (steps != 0))
        back[rows[1:]], scale[rows] = np.maximum(-steps, 0), 1e-3 * largest
        if count := is_steady.sum():
            run_in[rows] = is_steady * run_in_length(max(largest / count, *events.interval[rows]))
        if added := (back[rows] + run_in[rows]).sum():
            reach = max(reach, added + largest + abs(start))
    scale = np.maximum(scale, max(abs(start), reach, 1e-30))
    gaps = run_in + np.where(back > 0, back + (moves.max() + 2) * share * scale, 0)
    for rows in study.rows if reach else ():
        seen = np.flatnonzero(events.observes[rows])
        total = np.cumsum(gaps[rows])
        offset[rows] = total - total[-1 if has_end or not len(seen) else seen[-1]]
    at = times + offset
    at += moves * share * np.maximum(abs(at), scale)
    before = offset - gaps
    return Clocks(at, offset, before, run_in, scale, moves, share, float(start + before.min()))
