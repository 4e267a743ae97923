"""The runs of a delayed event that have fired and not yet acted, in a queue sorted by time."""

import itertools
from collections.abc import Callable, Mapping, Sequence

from ...status import Status
from ...symbolic.graph import TIME, ZERO, Expr, Substitution, apply, where
from ..frame import NEVER, Action, Frame


class PendingRuns:
    def __init__(
        self,
        frame: Frame,
        delay: Expr,
        values: Sequence[Expr],
        remember: Callable[[Expr], Expr],
        length: int,
    ) -> None:
        """`values` are read as it fires. `remember` gives a place for one number."""
        self._frame, self._delay, self._count = frame, delay, frame.variable(ZERO)
        self._time, self._values = TIME + delay, values
        self._columns = {
            x: [remember(ZERO) for _ in range(length)] for x in dict.fromkeys([self._time, *values])
        }

    def action(self, changes: Mapping[Expr, Expr]) -> Action:
        """That of the first in the queue, which then moves up."""
        heads = {value: self._columns[value][0] for value in self._values}
        time, own = self._columns[self._time][0], {y: heads.get(x, x) for y, x in changes.items()}
        for column in self._columns.values():
            own |= itertools.pairwise(column)
        own[self._count] = self._count - 1
        return self._frame.timed(where(self._count > 0, time, NEVER), own, time)

    def add(
        self, after: Mapping[Expr, Expr], afterwards: Substitution, fires: Expr, stays: Expr
    ) -> Expr:
        """Unless the queue `stays`, it is emptied. Returns the member's status."""
        count, (time, delay) = (
            where(stays, after[self._count], 0),
            afterwards([self._time, self._delay]),
        )
        times = [after.get(place, place) for place in self._columns[self._time]]
        is_ahead = [~fires | ((count > at) & (own <= time)) for at, own in enumerate(times)]
        for value, column in zip(
            afterwards(list(self._columns)), self._columns.values(), strict=True
        ):
            olds = [after.get(place, place) for place in column]
            for at, place in enumerate(column):
                behind = where(is_ahead[at - 1], value, olds[at - 1]) if at else value
                afterwards.replace(place, where(is_ahead[at], olds[at], behind))
        afterwards.replace(self._count, count + fires)
        is_valid = apply("logical_and", delay >= 0, delay < NEVER)
        status = where(count < len(times), Status.OK, Status.OUT_OF_ROOM)
        return where(fires, where(is_valid, status, Status.INVALID_INPUT), Status.OK)
