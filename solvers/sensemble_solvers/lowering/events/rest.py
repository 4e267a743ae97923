"""Switches whose argument rests on an edge: it is exactly there, and its speed is 0.

Between jumps the solution is analytic. So such an argument either stays for good or leaves at once,
perhaps as slowly as t^7, where no search could tell its root from rounding. The switch therefore
sleeps through one very short step and then takes the side that it finds. That change moves with the
jump before it, which is what ended the rest.
"""

from collections.abc import Mapping, Sequence

from ...symbolic.graph import TIME, ZERO, Expr, Substitution, any_of, apply, is_zero, where
from ...symbolic.intervals import larger
from ..frame import NEVER, Action, Frame
from .crossings import speeds
from .firing import has_changed
from .switches import Switch


def sleep_time(frame: Frame) -> Expr:
    """A few instants, near 0 too."""
    return 8 * larger(frame.slack, frame.rounding * frame.span)


class Rest:
    def __init__(
        self, frame: Frame, switches: Sequence[Switch], rates: Mapping[Expr, Expr], cause: Expr
    ) -> None:
        self._frame, self._cause, self._rests = frame, cause, dict[Switch, Expr]()
        self._has_rested: dict[Switch, Expr] = {}
        """Whether it was at rest after the last jump, or has slept since one."""
        self.actions: list[Action] = []
        if not switches:
            return
        by_clock = {y: frame.direction * rate for y, rate in rates.items()}
        moving = dict(zip(switches, speeds(switches, frame.direction, by_clock), strict=True))
        for switch, speed in moving.items():
            self._rests[switch] = rests = _is_on_edge(switch) & is_zero(speed)
            self._has_rested[switch] = frame.variable(rests)
        self._soon = frame.direction * TIME + sleep_time(frame)
        self._alarm = frame.variable(where(any_of(self._has_rested.values()), self._soon, NEVER))
        changes = {
            switch.variable: where(self._has_rested[switch], _side(switch, speed), switch.variable)
            for switch, speed in moving.items()
        }
        wake = frame.timed(self._alarm, changes | {self._alarm: NEVER}, cause)
        stirs = any_of(has_changed(*pair) for pair in changes.items())
        self.actions.append(wake._replace(level=where(stirs, 0, NEVER)))

    def is_awake(self, switch: Switch) -> Expr:
        return ~(self._has_rested[switch] & (self._alarm < NEVER)) if self._rests else ~ZERO

    def amend(self, switch: Switch, change: Action) -> Action:
        """The end of a long chain can take more than one step to differ from 0."""
        if not self._rests:
            return change
        is_late = self._has_rested[switch] & apply("equal", *switch.cells.edges(switch.variable))
        moment = where(is_late, self._cause, change.moment)
        return change._replace(due=change.due & self.is_awake(switch), moment=moment)

    def after_jump(
        self, after: dict[Expr, Expr], afterwards: Substitution, acts: Expr, is_sequel: Expr
    ) -> None:
        """`acts` says whether an action is taken, and `is_sequel` if it only completes one."""
        if not self._rests:
            return
        rests, sleeps_on = afterwards(list(self._rests.values())), after[self._alarm] < NEVER
        for has_rested, now in zip(self._has_rested.values(), rests, strict=True):
            afterwards.replace(has_rested, now | (has_rested & sleeps_on))
        wakes = (self._alarm < NEVER) & ~sleeps_on
        if is_sequel is not ZERO:  # That of waking must not put it to sleep again.
            has_woken = self._frame.variable(ZERO)
            wakes |= has_woken & is_sequel
            afterwards.replace(has_woken, wakes)
        falls_asleep = acts & ~wakes & any_of(rests)
        afterwards.replace(self._alarm, where(falls_asleep, self._soon, after[self._alarm]))


def _is_on_edge(switch: Switch) -> Expr:
    edges = switch.cells.edges(switch.variable)
    return any_of(apply("equal", switch.argument, edge) for edge in edges)


def _side(switch: Switch, speed: Expr) -> Expr:
    """Its speed shows where it is going while rounding still holds it on the edge."""
    cells, cell, x = switch.cells, switch.variable, switch.argument
    lower, upper = cells.edges(cell)
    leaves = (apply("equal", x, upper) & (speed > 0)) | (apply("equal", x, lower) & (speed < 0))
    on_edge = where(leaves, cells.neighbour(cell, apply("sign", speed)), cell)
    return where(cells.is_left(cell, x), cells.of(x), on_edge)
