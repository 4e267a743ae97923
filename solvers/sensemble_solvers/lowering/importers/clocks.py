"""Where the rows of the records lie on a kernel's clock, which never runs back.

The clock is TIME plus an offset. That grows at a reset whose TIME goes back, and by the length of
a steady state's run-in. It is 0 at the start, so a subject's clock depends on its own rows alone.
A change that follows an observation at its time comes a few roundings later.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...errors import JobError, quote
from ..events.timetable import run_in_length
from ..occasions import Occasions

if TYPE_CHECKING:
    from ...formats.records import Study


class Clocks(NamedTuple):
    """All but `share` for each row."""

    at: Any
    offset: Any
    run_in: Any
    """Its length. It ends `at` the row."""
    scale: Any
    """A clock that is smaller than this is moved by roundings of this."""
    moves: Any
    """By how many `tie`s the row was moved."""
    share: float

    def tie(self, clock: Any, rows: Any) -> Any:
        return self.share * np.maximum(abs(clock), self.scale[rows])


def lay_out(study: "Study", differs: Any, rounding: float, start: float) -> Clocks:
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
    reach = np.where(added > 0, added + largest, 0) + abs(start)
    scale = np.maximum(1e-3 * largest, np.maximum(reach, 1e-30))
    gaps = run_in + np.where(
        back > 0, back + (over_subject(np.maximum, moves) + 2) * share * scale, 0
    )
    for rows in study.rows if added.any() else ():
        offset[rows] = np.cumsum(gaps[rows])
    at = times + offset
    at += moves * share * np.maximum(abs(at), scale)
    return Clocks(at, offset, run_in, scale, moves, share)


def own_ends(study: "Study", clocks: Clocks, start: float, end: float | None) -> tuple[Any, Any]:
    """The clock and the TIME at which each subject ends. `end` is in its last occasion."""
    times, observes, found = study.times, study.events.observes, []
    for label, (rows,) in study.subjects.items():
        if end is None:
            seen = rows[observes[rows]]
            found.append((clocks.at[seen[-1]], times[seen[-1]]) if len(seen) else (start, start))
            continue
        restarts = np.flatnonzero(np.diff(times[rows]) < 0) + 1
        last = rows[restarts.max(initial=0) :]
        is_late = times[last] > end + clocks.share * abs(end)
        if (is_late & observes[last]).any() or (is_late[0] and len(restarts)) or end < start:
            reason = f"it is {end:g}, and the records of ID {quote(label)} go on after that."
            raise JobError("time.end", f"{reason} End later, or leave it out.")
        row = last[~is_late][-1:]
        found.append((np.max([clocks.at[row], end + clocks.offset[row]]) if len(row) else end, end))
    return tuple(np.array(found, float).T)


def occasions_of(study: "Study", clocks: Clocks, start: float, ends: tuple[Any, Any]) -> Occasions:
    """A stretch for the start, for each row that changes the offset, and for the end."""
    order, counts = np.concatenate(study.rows), [*map(len, study.rows)]
    members, begins = np.arange(len(counts)), (clocks.at - clocks.run_in)[order]
    owner = members.repeat(counts)
    before = np.append(0, clocks.offset[order[:-1]] * (np.diff(owner) == 0))
    is_new = (clocks.offset[order] != before) & (begins < ends[0][owner])
    owner, rows = owner[is_new], order[is_new]
    sizes = np.bincount(owner, minlength=len(members))
    places = np.arange(len(rows)) - (np.cumsum(sizes) - sizes)[owner] + 1
    found = np.full((3, len(members), sizes.max() + 2), np.inf)
    found[:, :, 0] = [[start], [0], [start]]
    found[:, owner, places] = begins[is_new], clocks.offset[rows], study.times[rows]
    found[::2, members, sizes + 1] = ends
    return Occasions(*found)
