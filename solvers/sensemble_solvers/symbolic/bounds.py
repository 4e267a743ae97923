"""Bounds on expressions over a stretch of the solution, as graphs.

A stretch has a `length` on the clock. At its far end are `time`, `state` and `slope`, and at its
near end `state_before` and `slope_before`. The cubic through these lies within the hull of its four
Bézier points, and each state lies within its `remainder` of that cubic. Affine expressions have
Bézier points of their own, so their terms cancel exactly. All else is interval arithmetic.
"""

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence

from . import intervals
from .contraction import Contraction
from .derivatives import product_rule, tangents
from .functions import rule_for
from .graph import (
    TIME,
    ZERO,
    Expr,
    Substitution,
    apply,
    evaluate,
    is_zero,
    symbol,
    twin,
    walk,
    where,
)
from .intervals import Interval, hull, larger, smaller

LENGTH = symbol("length")
_SLOPE_OF_REMAINDER = 384 * 3**0.5 / 216
"""The error of a Hermite cubic is at most M/384, and that of its slope M√3/216."""
_STILL = Interval(ZERO, ZERO)


class Motion:
    """Which expressions change between jumps."""

    def __init__(self, moving_states: Collection[Expr]) -> None:
        self.states = list(moving_states)
        self._moves = dict.fromkeys([TIME, *moving_states], True)
        self._is_affine: dict[Expr, bool] = {}

    def moves(self, root: Expr) -> bool:
        return evaluate([root], lambda _: False, lambda _, args: any(args), self._moves)[0]

    def is_affine(self, root: Expr) -> bool:
        """In the time and the states that move."""
        return evaluate([root], lambda _: True, self._stays_affine, self._is_affine)[0]

    def _stays_affine(self, node: Expr, args: list[bool]) -> bool:
        moving = [self.moves(arg) for arg in node.args]
        if isinstance(node.op, Contraction):
            return all(args) and all(sum(own) < 2 for _, own in node.op.terms(moving))
        keeps = {"multiply": not all(moving), "divide": not moving[-1]}
        keeps["where"] = keeps["guarded"] = not moving[0]
        is_linear = keeps.get(node.op, node.op in ("add", "subtract", "negative"))
        return not any(moving) or (is_linear and all(args))


def spread(root: Expr, sizes: Mapping[Expr, Expr]) -> Expr:
    """To first order, the most that `root` changes if each of these nodes changes by its size."""

    def push(node: Expr, moved: list[Expr]) -> Expr:
        if isinstance(node.op, Contraction):
            return product_rule(node.op, [apply("abs", arg) for arg in node.args], moved)
        if node.op == "where":
            return where(node.args[0], *moved[1:])
        if node.op == "guarded":
            return where(node.args[0], 0, moved[1])
        if node.op in ("minimum", "maximum"):
            return larger(*moved)
        if node.op == "past":  # It is about as uncertain as the state is now.
            return moved[0]
        if not (rule := rule_for(node)) or all(size is ZERO for size in moved):
            return ZERO
        total = ZERO
        for partial, size in zip(rule.partials(node, *node.args), moved, strict=True):
            term = apply("abs", partial) * size
            total += where(is_zero(size), 0, term) if rule.steep else term
        return total

    return evaluate([root], lambda _: ZERO, push, dict(sizes))[0]


class Stretch:
    """Slopes here are by the share of the stretch, which runs from 0 to 1."""

    def __init__(self, motion: Motion, direction: Callable[[], Expr], has_remainder: bool) -> None:
        self.motion, self._direction, self._has_remainder = motion, direction, has_remainder
        near = {y: twin("state_before", y) for y in motion.states}
        third = LENGTH * (1 / 3)
        inner = (
            {y: near[y] + third * twin("slope_before", y) for y in near},
            {y: y - third * twin("slope", y) for y in near},
        )
        self._points = [Substitution(point) for point in (near, *inner)]
        self._is_timed = False
        self._values: dict[Expr, Interval] = {}
        self._slopes: dict[Expr, Interval] = {}

    def before(self, root: Expr) -> Expr:
        """Its value at the near end."""
        return self._bezier(root, 1)[0]

    def end_size(self, root: Expr) -> Expr:
        """The larger of its magnitudes at the two ends."""
        return larger(apply("abs", self.before(root)), apply("abs", root))

    def error(self, root: Expr) -> Expr:
        """To first order, from the method's estimate of each state's `error`."""
        return spread(root, {y: apply("abs", twin("error", y)) for y in self.motion.states})

    def end_slopes(self, root: Expr) -> tuple[Expr, Expr]:
        seeds = {TIME: self._direction()} if "time" in root.kinds else {}
        near, far = (
            tangents([root], seeds | {y: twin(kind, y) for y in self.motion.states})[0]
            for kind in ("slope_before", "slope")
        )
        return LENGTH * self.before(near), LENGTH * far

    def values(self, root: Expr) -> Interval:
        """Too wide, where a symbol occurs twice, by an amount that goes as the length."""
        for node in self._unknown(root, self._values):
            if not self.motion.moves(node):
                self._values[node] = Interval(node, node)
            elif self.motion.is_affine(node):
                self._values[node] = _widened(hull(*self._bezier(node)), self._remainder(node))
            elif node.op == "past":
                self._values[node] = self.cubic(node)[0]
            else:
                self._values[node] = intervals.bounds(node, [self._values[x] for x in node.args])
        return self._values[root]

    def tight_values(self, root: Expr) -> Interval:
        """Exact where it is known to be monotone, and otherwise too wide by the length squared."""
        self.slopes(root)
        return self._values[root]

    def slopes(self, root: Expr) -> Interval:
        for node in self._unknown(root, self._slopes):
            values = self.values(node)
            if not self.motion.moves(node):
                self._slopes[node] = _STILL
            elif self.motion.is_affine(node):
                extra = _SLOPE_OF_REMAINDER * self._remainder(node)
                self._slopes[node] = _widened(_slopes_of(self._bezier(node)), extra)
            elif node.op == "past":
                self._slopes[node] = self.cubic(node)[1]
            else:
                self._slopes[node] = slopes = self._chain(node)
                if len({arg for arg in node.args if self.motion.moves(arg)}) > 1:
                    self._values[node] = _tightened(values, hull(self.before(node), node), slopes)
        return self._slopes[root]

    def cubic(self, root: Expr) -> tuple[Interval, Interval]:
        """The values and slopes of the cubic through its own ends, which may miss what it does."""
        near, (near_slope, far_slope) = self.before(root), self.end_slopes(root)
        points = [near, near + near_slope * (1 / 3), root - far_slope * (1 / 3), root]
        return hull(*points), _slopes_of(points)

    def _unknown(self, root: Expr, known: Mapping[Expr, Interval]) -> list[Expr]:
        """The nodes to bound, in order. Nothing within an affine one is needed."""
        nodes = walk([root], known)
        needed = {root}
        for node in reversed(nodes):
            if node in needed and not self.motion.is_affine(node) and node.op != "past":
                needed.update(node.args)
        return [node for node in nodes if node in needed]

    def _bezier(self, root: Expr, count: int = 3) -> list[Expr]:
        if "time" in root.kinds and not self._is_timed:
            self._is_timed = True
            for point, share in zip(self._points, (1, 2 / 3, 1 / 3), strict=True):
                point.replace(TIME, TIME - self._direction() * (share * LENGTH))
        return [*(point([root])[0] for point in self._points[:count]), root]

    def _remainder(self, affine: Expr) -> Expr:
        if not self._has_remainder:
            return ZERO
        return spread(affine, {y: twin("remainder", y) for y in self.motion.states})

    def _chain(self, node: Expr) -> Interval:
        slopes = [self._slopes[arg] for arg in node.args]
        if isinstance(node.op, Contraction):
            total = _STILL
            for nest, places in node.op.terms(range(len(slopes))):
                for moved in (at for at in places if slopes[at] != _STILL):
                    own = [
                        slopes[at] if at == moved else self.values(node.args[at]) for at in places
                    ]
                    total = intervals.add(total, intervals.contracted(Contraction([nest]), own))
            return total
        if node.op == "where":
            return intervals.select(self._values[node.args[0]], *slopes[1:])
        if node.op == "guarded":
            return intervals.select(self._values[node.args[0]], _STILL, slopes[1])
        if node.op in ("minimum", "maximum"):
            return hull(*slopes[0], *slopes[1])
        if not (rule := rule_for(node)):
            return _STILL
        partials = list(rule.partials(node, *node.args))
        if node.op == "pow":  # The usual rule divides by the base, which may be 0.
            partials[0] = node.args[1] * node.args[0] ** (node.args[1] - 1)
        total = _STILL
        for partial, slope in zip(partials, slopes, strict=True):
            if slope != _STILL:
                total = intervals.add(total, intervals.multiply(self.values(partial), slope))
        if node.op == "tan":  # It rises everywhere, and yet falls at each pole.
            return intervals.unbounded_if(self._values[node].high >= math.inf, total)
        return total


def _widened(bounds: Interval, by: Expr) -> Interval:
    return Interval(bounds.low - by, bounds.high + by)


def _slopes_of(points: Sequence[Expr]) -> Interval:
    low, high = hull(*(after - before for before, after in itertools.pairwise(points)))
    return Interval(3 * low, 3 * high)


def _tightened(values: Interval, ends: Interval, slopes: Interval) -> Interval:
    """To go beyond both its ends, a value must both rise and fall."""
    low, high = _widened(ends, apply("maximum", apply("minimum", slopes.high, -slopes.low), 0))
    return Interval(larger(low, values.low), smaller(high, values.high))
