"""When a switch changes: at a time known in advance, or at a root that an engine must find."""

from collections.abc import Callable, Mapping, Sequence

from ...symbolic.derivatives import tangents
from ...symbolic.graph import (
    ONE,
    TIME,
    ZERO,
    Expr,
    apply,
    is_number,
    is_zero,
    substitute,
    walk,
    where,
)
from ...symbolic.numeric import NOT_SMOOTH
from ..frame import NEVER, Action, Frame
from .switches import Switch


def is_timed(switch: Switch, moves: Callable[[Expr], bool]) -> bool:
    """Whether its argument is a straight line in time."""
    slope, at_zero = _line(switch.argument)
    has_kinks = any(node.op in NOT_SMOOTH and moves(node) for node in walk([switch.argument]))
    return not (moves(slope) or moves(at_zero) or has_kinks or _hides_state(switch.argument, moves))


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
    new = cells.neighbour(cell, side)
    action = frame.timed(timer, {cell: new}, time)
    return action._replace(is_kink=switch.is_kink, level=cells.level(cell, new))


def delay(speed: Expr) -> Expr:
    """The argument is 0 at its root, so no first derivative needs that of its speed."""
    return apply("stop_gradient", -1 / speed)


def found_change(frame: Frame, switch: Switch, speed: Expr) -> Action:
    """A root moves by minus the derivative of the argument over its speed."""
    cells, cell, x = switch.cells, switch.variable, switch.argument
    has_just_begun = apply("abs", TIME - frame.start) <= frame.slack_at(ONE)
    # A ratio that starts as 0/0 gets its first value at once, whatever the parameters.
    is_fixed = is_zero(speed) | (has_just_begun & ~is_number(cell))
    moment = where(is_fixed, 0, delay(speed) * (x - cells.crossed(cell, x)))
    is_left = cells.is_left(cell, x, frame.negligible)
    new = cells.entered(cell, x)
    return Action(
        is_left, {cell: new}, moment, is_kink=switch.is_kink, level=cells.level(cell, new)
    )


def speeds(switches: Sequence[Switch], of_time: Expr, of_states: Mapping[Expr, Expr]) -> list[Expr]:
    """Those of their arguments."""
    return tangents([switch.argument for switch in switches], {**of_states, TIME: of_time})
