"""Switches: the places where a rate has a kink or a jump, such as `where(y > 1, 0, k)`.

Each is latched: a discrete variable holds its value, so the rates are smooth within a step. The
moment that it should change is then a jump like any other. Those of whole arrays are left as they
are, to the control of the steps.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...symbolic.bounds import Motion
from ...symbolic.graph import NAN, ZERO, Expr, Substitution, apply, evaluate, is_number, walk, where
from ...symbolic.numeric import THRESHOLDS
from ..frame import Frame
from .breakpoints import Pieces
from .cells import Cells, Floors, Ranks, Signs

_OUTSIDE_DOMAIN: dict[str, Callable[..., Expr]] = {
    **dict.fromkeys(("sqrt", "log", "log2", "log10"), lambda x: x < 0),
    **dict.fromkeys(("asin", "acos", "atanh"), lambda x: apply("abs", x) > 1),
    "log1p": lambda x: x < -1,
    "acosh": lambda x: x < 1,
    "pow": lambda x, n: (x < 0) & (apply("floor", n) < n),
}
_KINKS = frozenset({"abs", "minimum", "maximum"})


@dataclass(eq=False)
class Switch:
    cells: Cells
    argument: Expr
    """It may use the variables of earlier switches."""
    variable: Expr
    is_kink: bool = True
    """The rates are certain to be continuous across it."""
    is_in_condition: bool = False


class Latches:
    def __init__(self, frame: Frame, motion: Motion) -> None:
        self._frame, self.motion, self.moves = frame, motion, motion.moves
        self._switches: dict[tuple[Cells, Expr], Switch] = {}
        self._latched: dict[Expr, Expr] = {}
        self._used_by: dict[Expr, Switch] = {}
        self._with_pieces = Substitution({})

    @property
    def switches(self) -> list[Switch]:
        return list(self._switches.values())

    def condition(self, root: Expr) -> Expr:
        latched = self._latch(root)
        for switch in self._switches_under(root).values():
            switch.is_kink, switch.is_in_condition = False, True
        return latched

    def rate(self, root: Expr) -> Expr:
        latched = self._latch(root)
        if found := self._switches_under(root):
            # A quotient can turn a kink into a jump, as in v/abs(v).
            divides = any(self.moves(divisor) for divisor in _divisors(walk([root])))
            for node, switch in found.items():
                switch.is_kink &= node.op in _KINKS and not divides
        return latched

    def sign(self, x: Expr) -> Expr:
        """Of an expression that is latched already."""
        return self._switch(apply("sign", x), Signs(), x)

    def _switches_under(self, root: Expr) -> dict[Expr, Switch]:
        if not self._used_by:
            return {}
        return {node: self._used_by[node] for node in walk([root]) if node in self._used_by}

    def _latch(self, root: Expr) -> Expr:
        return evaluate([root], lambda leaf: leaf, self._rewrite, self._latched)[0]

    def _rewrite(self, node: Expr, args: list[Expr]) -> Expr:
        if not any(map(self.moves, args)):
            return apply(node.op, *args)
        if node.size > 1:  # An event for each entry would cost more than the steps that it saves.
            return self._within_domain(node, args)
        x = args[0]
        match node.op:
            case op if op in THRESHOLDS:
                return apply(op, self._side(node, *args), 0)
            case "sign":
                return self._side(node, x, ZERO)
            case "abs":
                return self._side(node, x, ZERO) * x
            case "minimum" | "maximum":
                side = self._side(node, *args) * (1 if node.op == "minimum" else -1)
                return where(side <= 0, x, where(side > 0, args[1], NAN))
            case "floor":
                return self._switch(node, Floors(), x)
            case "ceil":
                return -self._switch(node, Floors(), -x)
            case "rank":
                return self._switch(node, Ranks(*args[1:]), x)
            case "piece":
                self._with_pieces.replace(node, cell := self._switch(node, Pieces(), x))
                return cell
            case "atan2" if self.moves(x):  # Carried on past its cut along the negative axis.
                side, angle = self._side(node, x, ZERO), apply("atan2", *args)
                return angle + where((args[1] < 0) & (side * angle < 0), 2 * math.pi * side, 0)
        return self._within_domain(node, args)

    def _within_domain(self, node: Expr, args: list[Expr]) -> Expr:
        """A step runs past a switch before it is cut back, and the switch may guard a domain."""
        value, live = apply(node.op, *args), node.args[0]
        if "history" in live.kinds:
            (live,) = self._with_pieces([live])
        if args[0] is live:
            return value
        if node.op == "where" and any(map(self._may_be_nan, walk(args[1:]))):
            return where(is_number(value), value, where(live, *args[1:]))
        if (outside := _OUTSIDE_DOMAIN.get(node.op)) and self.moves(args[0]):
            strays = outside(*args) & ~outside(live, *args[1:])
            return apply(node.op, where(strays, live, args[0]), *args[1:])
        return value

    def _may_be_nan(self, node: Expr) -> bool:
        is_whole_power = node.op == "pow" and (node.args[1].number or 0.5).is_integer()
        return node.op in ("divide", *_OUTSIDE_DOMAIN) and not is_whole_power and self.moves(node)

    def _side(self, node: Expr, a: Expr, b: Expr) -> Expr:
        """The sign of a - b. All comparisons of the two share one switch, and so change as one."""
        if (Signs(), b - a) in self._switches:
            return -self._switch(node, Signs(), b - a)
        return self._switch(node, Signs(), a - b)

    def _switch(self, node: Expr, cells: Cells, x: Expr) -> Expr:
        if (switch := self._switches.get((cells, x))) is None:
            switch = self._switches[cells, x] = Switch(cells, x, self._frame.variable(cells.of(x)))
        self._used_by[node] = switch
        return switch.variable


def _divisors(nodes: Sequence[Expr]) -> list[Expr]:
    powers = [n.args[0] for n in nodes if n.op == "pow" and not (n.args[1].number or 0) > 0]
    return powers + [node.args[1] for node in nodes if node.op == "divide"]
