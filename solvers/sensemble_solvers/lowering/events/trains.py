"""A train of equal doses that can reach back for ever, or change with a row of the records.

Dose k arrives at first + k every, for each k below the count. In a steady state's run-in the train
goes through one period again and again. It counts the doses of that period, so that rounding can
neither lose one at the period's edge nor give it twice.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from ...symbolic.graph import ZERO, Expr, apply, stop_gradient, where
from ..frame import NEVER, Action, Frame
from .doses import SHORTEST_INFUSION, Dosing


class Course(NamedTuple):
    first: Expr
    every: Expr
    count: Expr  # type: ignore[assignment]
    amount: Expr
    duration: Expr
    """ZERO if no dose can be an infusion."""

    def is_bolus(self, frame: Frame) -> Expr:
        if self.duration is ZERO:
            return ~ZERO
        return self.duration <= SHORTEST_INFUSION * frame.slack_at(self.first)

    def counts_at(self, time: Expr, frame: Frame) -> tuple[Expr, Expr]:
        """The indices of the first dose that begins at that time or later, and of one that ends."""
        begun, ended = (
            apply("ceil", (time - self.first - late) / self.every) for late in (ZERO, self.duration)
        )
        return begun, where(self.is_bolus(frame), begun, ended)


class Laps(NamedTuple):
    """A train's part in a run-in."""

    takes_part: Expr
    doses: Expr
    """In one period."""
    limits: tuple[Expr, ...]
    """Variables: the counts of the doses begun and ended, as the period ends."""
    pace: Expr
    """The model's time for a unit of the clock, with its derivative."""


class Train(NamedTuple):
    course: Course
    shares: Mapping[Expr, Expr]
    """Whether each state is the one that is dosed."""
    begun: Expr
    ended: Expr
    """Both are variables."""
    laps: Laps | None

    @property
    def is_under_way(self) -> Expr:
        return (self.begun < self.course.count) | (self.ended < self.begun)

    def rewound(self) -> dict[Expr, Expr]:
        """At the end of a period."""
        assert self.laps
        back = where(self.laps.takes_part, self.laps.doses, 0)
        return {count: count - back for count in (self.begun, self.ended)}

    def dosing(self, frame: Frame, delay: Callable[[Expr], Expr] = lambda _: ZERO) -> Dosing:
        """`delay` gives the roundings by which something at a time comes later on the clock."""
        course, begun, ended = self.course, self.begun, self.ended
        is_bolus, is_live = course.is_bolus(frame), frame.is_live
        rate = where(is_bolus, 0, course.amount / where(is_bolus, 1, course.duration))
        cycles = self.laps.takes_part if self.laps else ZERO
        limits = self.laps.limits if self.laps else (ZERO, ZERO)

        def action(time: Expr, is_due: Expr, added: Expr, counts: dict[Expr, Expr]) -> Action:
            timer = where(is_due, self._clock(frame, time) + where(cycles, 0, delay(time)), NEVER)
            changes = {y: y + where(share, added, 0) for y, share in self.shares.items()}
            return frame.timed(timer, changes | counts, self._clock(frame, time))

        # What rounding moves an infusion's ends by is made up, which keeps the amount whole.
        time = course.first + begun * course.every
        begin = action(
            time,
            where(cycles, begun < limits[0], is_live & (begun < course.count)),
            where(is_bolus, course.amount, stop_gradient(rate * (frame.time - time))),
            {begun: begun + 1, ended: ended + is_bolus},
        )
        if course.duration is ZERO:
            return Dosing([begin], {})
        middle = self._clock(frame, time + where(is_bolus, course.duration / 2, 0))
        time = course.first + ended * course.every
        end = action(
            time + course.duration,
            (ended < begun) & where(cycles, ended < limits[1], is_live),
            stop_gradient(rate * (course.duration - (frame.time - time))),
            {ended: ended + 1},
        )
        runs = (ended < begun) & (is_live | cycles)
        rates = {y: where(runs & on, (begun - ended) * rate, 0) for y, on in self.shares.items()}
        return Dosing([begin._replace(moment=middle), end], rates)

    def _clock(self, frame: Frame, time: Expr) -> Expr:
        if not (own := frame.own_time):
            return time
        pace = where(self.laps.takes_part, self.laps.pace, 1) if self.laps else 1
        return own.anchor + (time - own.origin) / pace
