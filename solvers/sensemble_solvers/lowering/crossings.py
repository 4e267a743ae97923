"""When a switch changes: at a time known in advance, or at a root that an engine must find."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..symbolic.derivatives import tangents
from ..symbolic.graph import (
    ONE,
    TIME,
    ZERO,
    Expr,
    apply,
    is_number,
    is_zero,
    substitute,
    symbols,
    walk,
    where,
)
from .frame import NEVER, Action, Frame
from .switches import Switch

_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Watch(NamedTuple):
    """See `Jumps.crossed` and `Jumps.ahead`."""

    crossed: Expr
    ahead: Expr


def is_timed(switch: Switch, moves: Callable[[Expr], bool]) -> bool:
    """Whether its argument is a straight line in time."""
    slope, at_zero = _line(switch.argument)
    return not (moves(slope) or moves(at_zero) or _hides_state(switch.argument, moves))


def _hides_state(x: Expr, moves: Callable[[Expr], bool]) -> bool:
    return any(node.op == "state" and moves(node) for node in walk([x]))


def _line(x: Expr) -> tuple[Expr, Expr]:
    return tangents([x], {TIME: ONE})[0], substitute([x], {TIME: ZERO})[0]


def timed_change(frame: Frame, switch: Switch, is_differentiated: Callable[[Expr], bool]) -> Action:
    cells, cell, x = switch.cells, switch.variable, switch.argument
    slope, at_zero = _line(x)
    side = apply("sign", slope * frame.direction)
    lower, upper = cells.edges(cell)
    time = (where(side > 0, upper, lower) - at_zero) / slope
    if is_differentiated(time) and not (switch.is_kink or switch.is_in_condition):
        # A change at the very start still happens, so its derivative is that of a later one.
        first = cells.of(x)
        is_on_edge = apply("equal", x, where(side > 0, *cells.edges(first)))
        frame.first_values[cell.index] = where(is_on_edge, cells.neighbour(first, -side), first)
    timer = where(is_zero(slope), NEVER, frame.direction * time)
    changes = {cell: cells.neighbour(cell, side)}
    return frame.timed(timer, changes, ZERO if switch.is_kink else time)


def found_changes(
    frame: Frame, switches: Sequence[Switch], velocities: Sequence[Expr]
) -> list[Action]:
    """A root moves by minus the derivative of the argument over its speed."""
    speeds = _speeds(switches, ONE, velocities)
    has_just_begun = apply("abs", TIME - frame.start) <= frame.slack_at(ONE)
    actions = []
    for switch, speed in zip(switches, speeds, strict=True):
        cells, cell, x = switch.cells, switch.variable, switch.argument
        # A ratio that starts as 0/0 gets its first value at once, whatever the parameters.
        is_fixed = is_zero(speed) | (has_just_begun & ~is_number(cell))
        moment = ZERO if switch.is_kink else where(is_fixed, 0, apply("hold", -1 / speed) * x)
        actions.append(Action(cells.is_left(cell, x), {cell: cells.of(x)}, moment))
    return actions


def watch(frame: Frame, switches: Sequence[Switch], states: int) -> Watch:
    crossed, ahead = ZERO, NEVER
    speeds = _speeds(switches, frame.direction, symbols("slope", states))
    for switch, speed in zip(switches, speeds, strict=True):
        lower, upper = switch.cells.edges(switch.variable)
        wait = (where(speed > 0, upper, lower) - switch.argument) / speed
        ahead = where(~is_zero(speed) & (wait < ahead), wait, ahead)
        crossed |= switch.cells.is_left(switch.variable, switch.argument)
    return Watch(crossed, ahead)


def pace(switches: Sequence[Switch], moves: Callable[[Expr], bool]) -> Expr:
    """The rate of an extra state, whose error keeps steps short beside the switches' waves."""
    nodes = walk(switch.argument for switch in switches)
    angles = {n.args[0]: None for n in nodes if n.op in ("sin", "cos", "tan") and moves(n)}
    total = ZERO
    for at, angle in enumerate(angles):
        total += (1 + at * _GOLDEN_RATIO % 1) * where(is_number(angle), apply("sin", angle), 0)
    return total


def _speeds(switches: Sequence[Switch], of_time: Expr, of_states: Sequence[Expr]) -> list[Expr]:
    seeds = dict(zip(symbols("state", len(of_states)), of_states, strict=True)) | {TIME: of_time}
    return tangents([switch.argument for switch in switches], seeds)
