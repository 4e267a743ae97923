"""The greatest or least value of g(t, y) so far, and its time.

It lies at a jump or at a root of dg/dt, which is made a jump. So each jump compares the values on
its two sides with the record, and the map's derivative gives the record its motion.

In a stiff model f(t, y) is y's error times the fastest rate, and no slope to find roots of. So the
slopes s are states of their own, under the control of the error:

    ds/dt = (∂f/∂y) s + ∂f/∂t,    s⁺ = s⁻ + f⁺ - f⁻.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...symbolic.derivatives import is_steep, tangents
from ...symbolic.graph import (
    ONE,
    TIME,
    ZERO,
    Expr,
    Substitution,
    any_of,
    apply,
    moves,
    reachable,
    walk,
    where,
)
from ..frame import NEVER, Action, Frame
from .algebraic import Constraints
from .dynamics import Dynamics
from .firing import has_changed
from .switches import Latches, Switch


class Extreme(NamedTuple):
    measured: Expr
    sign: int
    """1 for the greatest, and -1 for the least."""
    record: Expr
    time: Expr | None
    window: Expr
    """All three are states, as outputs read them. This one is 1 between the next two times."""
    first: Expr | None
    last: Expr | None

    @property
    def is_open(self) -> Expr:
        return self.window > 0.5

    def noted(self, value: Expr, now: Expr) -> dict[Expr, Expr]:
        return {self.record: value} | ({self.time: now} if self.time else {})


class Extremes:
    def __init__(
        self, frame: Frame, dynamics: Dynamics, extremes: Sequence[Extreme], algebraic: set[Expr]
    ) -> None:
        """Adds the slopes' states. They have their rates once `watch` has run."""
        self._frame, self._dynamics, self._extremes = frame, dynamics, extremes
        rates = dynamics.by_state(dynamics.rates)

        def read_by(root: Expr) -> list[Expr]:
            return [node for node in walk([root]) if node in rates]

        measured = (y for each in extremes for y in read_by(each.measured))
        upstream = reachable(
            measured, lambda y: read_by(rates[y]) + [*algebraic] * (y in algebraic)
        )
        self._slopes = {
            y: dynamics.add_state(ONE)
            for y, rate in rates.items()
            if y in upstream - algebraic and _has_bounded_slopes(y, rate)
        }
        self._has_begun, self._is_solving = frame.variable(ZERO), ZERO
        self._waits = [frame.counter(e.last > frame.start if e.last else ONE) for e in extremes]
        self._opened = [frame.variable(ZERO) for _ in extremes]
        """The time until which each window is still opening."""
        self._is_midway = [frame.variable(ZERO) for _ in extremes]
        """Whether the last jump left a step in time of the measured expression still to come."""
        self.turns: list[Switch] = []
        self._comparisons: list[Expr] = []
        self._is_comparing = ZERO

    def watch(self, latches: Latches, constraints: Constraints | None) -> None:
        """Once the rates are latched."""
        dynamics, slopes = self._dynamics, self._slopes
        self._extremes = [e._replace(measured=latches.rate(e.measured)) for e in self._extremes]
        rates = dynamics.by_state(dynamics.rates)
        seeds = rates | slopes
        if constraints:
            seeds |= constraints.slopes(seeds)
            self._is_solving = constraints.is_solving > 0
        seeds[TIME] = ONE
        own = tangents([rates[y] for y in slopes], seeds)
        dynamics.rates = list((rates | dict(zip(slopes.values(), own, strict=True))).values())
        speeds = dict.fromkeys(tangents([each.measured for each in self._extremes], seeds))
        known = latches.switches
        for speed in filter(latches.moves, speeds):
            latches.sign(where(self._frame.is_live, speed, ONE))  # A run-in has no turns.
        self.turns = latches.switches[len(known) :]
        for switch in latches.switches:  # A record can be set at a kink, and moves with it.
            switch.is_kink = False
        gaps = {x for e in self._extremes for x in (e.measured - e.record, e.record - e.measured)}
        self._comparisons = [switch.variable for switch in known if switch.argument in gaps]

    def around(self, actions: Sequence[Action]) -> list[Action]:
        """A window closes before all else at its instant, and opens after all else."""
        frame, closings, openings = self._frame, [], []
        start = frame.time if frame.own_time else frame.start
        for each, waits, opened in zip(self._extremes, self._waits, self._opened, strict=True):
            first = each.first or frame.start
            changes = each.noted(each.measured, frame.time) | {each.window: ONE, waits: ZERO}
            changes[opened] = frame.time + 2 * frame.ties_at(TIME)
            timer = where(waits, apply("maximum", first, frame.start), NEVER)
            is_in_time = first >= start - (frame.slack if frame.own_time else 0)
            openings.append(frame.scheduled(timer, changes, where(is_in_time, first, 0)))
            if last := each.last:
                closings.append(
                    frame.scheduled(where(each.is_open, last, NEVER), {each.window: ZERO}, last)
                )
        return [*closings, *actions, *openings, Action(~self._has_begun, {}, ZERO)]

    def before_jump(self, after: dict[Expr, Expr]) -> None:
        """A reset must not renew the record, nor the jump where a rate compares a value with it."""
        self._is_comparing = any_of(has_changed(x, after[x]) for x in self._comparisons)
        for each, is_midway in zip(self._extremes, self._is_midway, strict=True):
            beats = self._counts(each) & ~self._is_comparing & ~is_midway
            beats &= ~self._frame.is_reset(after) & _beats(each, each.measured, each.record)
            for state, value in each.noted(each.measured, self._frame.time).items():
                after[state] = where(beats, value, after[state])
        after[self._has_begun] = ONE

    def after_jump(
        self, after: dict[Expr, Expr], afterwards: Substitution, steps: Mapping[Expr, Expr]
    ) -> None:
        """Once the model's own switches have followed. `steps` says if each timed one is due.

        A dose and a step of an input at one instant are one change. So are the rows at one time,
        for a window that opens among them.
        """
        rates = self._dynamics.by_state(self._dynamics.rates)
        for y, slope in self._slopes.items():
            new, is_live = afterwards([rates[y], self._frame.is_live])
            changed = slope if new is rates[y] else slope + (new - rates[y])
            changed = where(self._has_begun & self._frame.is_live, changed, new)
            after[slope] = where(is_live, changed, ZERO)
            afterwards.replace(slope, after[slope])
        for each, opened, is_midway in zip(
            self._extremes, self._opened, self._is_midway, strict=True
        ):
            has_more = any_of(steps[x] for x in walk([each.measured]) if x in steps)
            value, counts, has_more = afterwards([each.measured, self._counts(each), has_more])
            afterwards.replace(is_midway, has_more)
            is_opening = (self._frame.time <= opened) & has_changed(each.measured, value)
            beats = counts & ~self._is_comparing & ~has_more
            beats &= is_opening | _beats(each, value, after[each.record])
            for state, new in each.noted(value, *afterwards([self._frame.time])).items():
                afterwards.replace(state, where(beats, new, after[state]))

    def _counts(self, each: Extreme) -> Expr:
        return each.is_open & ~self._is_solving & self._frame.is_live


def _beats(each: Extreme, value: Expr, record: Expr) -> Expr:
    """NaN does, so that it is not lost."""
    return ~(value <= record if each.sign > 0 else value >= record)


def _has_bounded_slopes(y: Expr, rate: Expr) -> bool:
    """Or else the rate itself serves as the slope."""
    is_plain = y.size == 1 and not rate.has_arrays and "history" not in rate.kinds
    return is_plain and "state" in rate.kinds and not is_steep(filter(moves, walk([rate])))
