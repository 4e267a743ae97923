"""Conditions that hold for an instant, such as `t == 7` or `mod(t, 24) == 0`.

Where a - b is a straight line in time, a == b is taken to hold from its root until a few roundings
later. The condition's other steps in time come well before or after that, on the side that gives
them their exact value at the root, so `mod(t, 2) == 0 and t < 6` does not fire at 6.
"""

from collections.abc import Callable
from typing import NamedTuple

from ...symbolic.derivatives import tangents
from ...symbolic.graph import ONE, TIME, ZERO, Expr, apply, evaluate, substitute, walk, where
from ...symbolic.numeric import EQUALITIES
from ..frame import Frame
from .switches import Latches

_WIDTH = 4
"""In units of the slack within which times are one instant."""
_MARGINS = {"less": -2, "greater_equal": -2, "greater": 2, "less_equal": 2}
_ROUNDINGS = {"floor": 2, "ceil": -2}
"""Both in widths."""


class _Line(NamedTuple):
    value: Expr
    sense: Expr
    """-1 if it falls as the solve goes on, and else 1."""
    width: Expr
    """By how much it changes while an equality holds."""


def with_instants(condition: Expr, frame: Frame, latches: Latches) -> Expr:
    """The condition with inequalities in place of each equality of the time."""

    def line_of(a: Expr, b: Expr) -> _Line | None:
        return _line(latches.condition(a - b), frame, latches.moves)

    if not any(node.op in EQUALITIES and line_of(*node.args) for node in walk([condition])):
        return condition

    def rewrite(node: Expr, args: list[Expr]) -> Expr:
        if node.op in _ROUNDINGS and (line := line_of(args[0], ZERO)):
            width = line.width + _WIDTH * frame.rounding * apply("abs", line.value)
            return apply(node.op, line.value + _ROUNDINGS[node.op] * width)
        if node.op == "sign" and (line := line_of(args[0], ZERO)):
            margin = _MARGINS["greater"] * line.width
            return (line.value > margin) - (line.value < -margin)
        if node.op not in (*EQUALITIES, *_MARGINS) or not (line := line_of(*args)):
            return apply(node.op, *args)
        if node.op in _MARGINS:
            return apply(node.op, line.value, _MARGINS[node.op] * line.width)
        rising = line.sense * line.value
        holds = (rising >= 0) & (rising <= line.width)
        return holds if node.op == "equal" else ~holds

    return evaluate([condition], lambda leaf: leaf, rewrite)[0]


def _line(x: Expr, frame: Frame, moves: Callable[[Expr], bool]) -> _Line | None:
    (slope,), (at_zero,) = tangents([x], {TIME: ONE}), substitute([x], {TIME: ZERO})
    if x.size > 1 or not moves(x) or moves(slope) or moves(at_zero):
        return None
    size = apply("maximum", apply("abs", at_zero), apply("abs", slope * frame.start))
    width = _WIDTH * frame.rounding * where(size > 0, size, apply("abs", slope))
    return _Line(x, where(slope * frame.direction < 0, -1, 1), apply("stop_gradient", width))
