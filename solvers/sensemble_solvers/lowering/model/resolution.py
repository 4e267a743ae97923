"""Whether a step is too long to have seen what the rates do.

An error estimate knows the rates only at the stages. A narrow peak, a window between two fronts or
a pole can lie between them, and then the estimate is small and the step is wrong. Only a few
operations can make such a feature out of smooth states, so the argument of each is bounded over the
step, and may change only by so much of the operation's own scale.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from ...memo import cached_property
from ...symbolic.bounds import LENGTH, Motion, Stretch, spread
from ...symbolic.contraction import Contraction
from ...symbolic.derivatives import tangents
from ...symbolic.functions import RULES
from ...symbolic.graph import (
    ONE,
    TIME,
    ZERO,
    Expr,
    any_of,
    anywhere,
    apply,
    evaluate,
    is_finite,
    is_zero,
    number,
    substitute,
    walk,
    where,
)
from ...symbolic.intervals import larger, smaller
from ...symbolic.numeric import THRESHOLDS
from ..frame import Frame

_EXPONENTIALS = frozenset({"exp", "expm1", "sinh", "cosh"})
_FRONTS = frozenset({"tanh", "erf", "erfc", "ndtr", "atan", "sigmoid", "softplus"})
_WAVES = frozenset({"sin", "cos"})
_ALGEBRAIC = frozenset({"add", "subtract", "multiply", "divide", "negative", "pow", "sqrt"})
_SWITCHES = frozenset({*THRESHOLDS, "abs", "sign", "minimum", "maximum"})
_MOST_CHANGE = 8
"""Of a phase, and of an exponent or the argument of a front while that is near 0."""
_MOST_HIDDEN = 1.5
"""The logarithm of how far a peak may rise above both ends of the step."""
_MOST_RATIO = 3000
"""Between the largest and the smallest size of a denominator."""
_MOST_RATIO_IN_TIME = 2
"""For a term such as p/(1 + t), whose derivative may be too small for an adjoint's steps to see."""
_DEEPEST_TROUGH = 5
_LOW_POWER, _HIGH_POWER = 4, 30
_MOST_ALIASED = 10
"""In tolerances: what a wave may add in a step that spans more than one of its periods."""
_BLUR = 16
"""In units of the time's rounding: switches that are closer than this count as one."""
_UNDERFLOW = 745
_HOP = 1e-8
"""A step shorter than this share of the time so far may cross what could be a removable pole."""
_FIRST_HOP = 1e-14
"""As a share of the span: the step away from a singular start, such as that of log(t) at 0."""


def is_unresolved(
    frame: Frame, rates: Mapping[Expr, Expr], motion: Motion, varied: Collection[Expr]
) -> Expr:
    """`rates` go by state. `varied` has the inputs and the states that have derivatives."""
    tests = _Tests(frame, rates, motion, varied)
    found = {node: test for node in walk(rates.values()) if (test := tests.of(node)) is not ZERO}
    used = tests.conditions_of_use() if found else {}
    unresolved = dict.fromkeys(used.get(node, ZERO) & test for node, test in found.items())
    return any_of(unresolved) | tests.is_aliased() | tests.skips_a_pulse()


class _Tests:
    """Each is false where its bounds are NaN."""

    def __init__(
        self, frame: Frame, rates: Mapping[Expr, Expr], motion: Motion, varied: Collection[Expr]
    ) -> None:
        self._frame, self._rate_of, self._motion = frame, rates, motion
        self._rates = list(rates.values())
        self._stretch = Stretch(motion, lambda: frame.direction, has_remainder=False)
        self._varied = varied
        self._driven = {y for y in motion.states if motion.moves(rates[y])}

    def of(self, node: Expr) -> Expr:
        moves = self._motion.moves
        if node.op not in RULES or not moves(node) or node in self._in_hidden_layers:
            return ZERO
        first, last = node.args[0], node.args[-1]
        if node.op in _EXPONENTIALS:
            return self._exponent(first)
        if node.op in _FRONTS:
            bounds = self._stretch.values(first)
            return self._too_long(first, bounds.width > _MOST_CHANGE + 20 * bounds.sizes.low)
        if node.op == "divide":
            return any_of(self._pole(first, factor) for factor in self._factors(last))
        if node.op in ("sqrt", "log"):
            return self._corner(first)
        if node.op != "pow":
            return ZERO
        if moves(last):
            return self._exponent(last * apply("log", first))
        poles = ZERO
        if _may_be_negative(last):
            poles = (last < 0) & any_of(self._pole(ONE, factor) for factor in self._factors(first))
        return poles | self._crest(first, last) | ((last < 1) & self._corner(first))

    def is_aliased(self) -> Expr:
        """Whether the stages sample a wave that matters too rarely to estimate its error."""
        frame, states = self._frame, self._motion.states
        rates = [self._rate_of[y] for y in states]
        if not self._fast_waves(rates, ZERO):
            return ZERO
        sizes = [frame.atol(y) + frame.rtol * apply("abs", y) for y in states]
        found = self._ripples(rates, sizes, number(_MOST_CHANGE))
        if seeds := self._seeds(rates):  # An adjoint has no estimate for each derivative.
            phase = _MOST_CHANGE * frame.rtol ** (1 / 8)
            found |= self._ripples(tangents(rates, seeds), map(frame.atol, states), phase)
        return found & self._can_shrink

    def skips_a_pulse(self) -> Expr:
        """No step stops at the switches of an array, so an entry may pass only one at a time."""
        if not (gaps := self._timed_gaps()):
            return ZERO
        last, found, blur = dict[int, Expr](), ZERO, _BLUR * self._frame.slack
        for gap in gaps:
            (low, high), near = self._stretch.values(gap), self._stretch.before(gap)
            crosses, moment = near * gap < 0, LENGTH * near / (near - gap)
            other = last.get(gap.size, -ONE)
            is_second = crosses & (other >= 0) & (apply("abs", moment - other) > blur)
            found |= anywhere(is_second | ((low < 0) & (high > 0) & (near * gap > 0)))
            last[gap.size] = where(crosses, moment, other)
        return found & (blur < LENGTH) & ~self._is_hop

    def _timed_gaps(self) -> list[Expr]:
        """For each switch of an array that follows the time, what is 0 where it turns."""
        gaps: dict[Expr, None] = {}
        for node in walk(rate for rate in self._rates if rate.has_arrays):
            if node.size == 1 or node.op not in _SWITCHES or node in self._in_hidden_layers:
                continue
            a, b = (*node.args, ZERO)[:2]
            moving = sum(map(self._motion.moves, (a, b)))
            is_level = moving == 1 or (moving and node.op in THRESHOLDS)
            if is_level and b - a not in gaps and self._is_clock(node):
                gaps[b if a is ZERO else a - b] = None
        return list(gaps)

    def _ripples(self, rates: Sequence[Expr], tolerances: Iterable[Expr], phase: Expr) -> Expr:
        waves = self._fast_waves(rates, phase)
        return any_of(
            LENGTH * ripple > _MOST_ALIASED * tolerance
            for rate, tolerance in zip(rates, tolerances, strict=True)
            if (ripple := spread(rate, waves)) is not ZERO
        )

    def _fast_waves(self, rates: Sequence[Expr], phase: Expr) -> dict[Expr, Expr]:
        """Each sine or cosine of the time, and whether it goes through more than `phase`."""
        return {
            node: self._stretch.values(node.args[0]).width > phase
            for node in walk(rates)
            if node.op in _WAVES and self._motion.moves(node) and self._is_clock(node)
        }

    def conditions_of_use(self) -> dict[Expr, Expr]:
        """For each node, whether a rate reads it, and not only a branch that is not taken."""
        rates, motion = self._rates, self._motion
        used = dict.fromkeys(rates, ONE)
        for node in reversed(walk(rates)):
            if node not in used or not motion.moves(node):
                continue
            conditions = [ONE] * len(node.args)
            if node.op == "where" and not motion.moves(test := node.args[0]):
                conditions[1:] = ~is_zero(test), is_zero(test)
            elif node.op == "where" and len(set(node.args[0].args)) == 1:  # A stand-in for NaN.
                conditions = [ZERO, ONE, ZERO]
            elif node.op == "guarded" and not motion.moves(has_zero := node.args[0]):
                conditions[1] = is_zero(has_zero)
            elif node.op == "multiply":
                conditions = [
                    ONE if motion.moves(x) else self._counts(x) for x in reversed(node.args)
                ]
            for arg, condition in zip(node.args, conditions, strict=True):
                if (use := used[node] & condition) is not ZERO:
                    is_moved = isinstance(node.op, Contraction) or use.size > arg.size
                    use = anywhere(use) if is_moved else use
                    before = used.get(arg, ZERO)
                    used[arg] = (
                        ONE if ONE in (before, use) else use if use is before else before | use
                    )
        return used

    def _exponent(self, x: Expr) -> Expr:
        """Far from 0 an exponential is a tail, which matters only beside a huge factor."""
        bounds, ends = self._stretch.tight_values(x), larger(self._stretch.before(x), x)
        distance = bounds.sizes.low
        is_long = (bounds.width > _MOST_CHANGE + distance) | (bounds.high > ends + _MOST_HIDDEN)
        return self._too_long(x, is_long & (distance < _UNDERFLOW))

    def _too_long(self, x: Expr, is_long: Expr) -> Expr:
        """Bounds say nothing where `x` starts from infinity, so that step is kept very short."""
        if not self._motion.is_affine(x):
            is_far = is_finite(x) & (_FIRST_HOP * self._frame.span < LENGTH)
            is_long = where(is_finite(self._stretch.before(x)), is_long, is_far)
        return is_long & self._can_shrink

    def _corner(self, x: Expr) -> Expr:
        """sqrt(u² + e²) is |u| with a rounded corner, and a few of those add up to a pulse."""
        moving = [arg for arg in x.args if self._motion.moves(arg)]
        if x.op != "add" or len(moving) != 1 or not (_is_square(*moving) and self._is_clock(x)):
            return ZERO
        ends = smaller(self._stretch.before(x), x)
        return (ends > _DEEPEST_TROUGH * self._stretch.values(x).low) & ~self._is_hop

    def _crest(self, base: Expr, n: Expr) -> Expr:
        """A high power makes a pulse of each crest of its base, as in sin(t)^100."""
        if n.number is not None and n.number <= _LOW_POWER:
            return ZERO
        if self._motion.is_affine(base):  # A rising and a falling one make a pulse together.
            is_high = n > _HIGH_POWER if self._is_clock(base) else ZERO
            return ZERO if is_high is ZERO else is_high & self._exponent(n * apply("log", base))
        crest = self._stretch.tight_values(base).sizes.high
        ends = self._stretch.end_size(base)
        return (n * (crest - ends) > _MOST_HIDDEN * crest) & ~self._is_hop

    def _pole(self, numerator: Expr, x: Expr) -> Expr:
        """Near a zero of `x`, which is a factor of the denominator."""
        outermost = self._outermost(x)
        if outermost <= _EXPONENTIALS:  # As 1 + exp(v) or 1 - exp(v), whose exponent is tested.
            return ZERO
        bounds, near = self._stretch.values(x), self._stretch.before(x)
        least, most = bounds.sizes
        is_fine = self._varied and self._is_clock(x) and self._motion.is_affine(x)
        ratio = _MOST_RATIO_IN_TIME if is_fine else _MOST_RATIO
        ends = smaller(apply("abs", near), apply("abs", x))
        is_long = (most > ratio * least) | (ends > _DEEPEST_TROUGH * least)
        is_long &= is_finite(near) & ~is_zero(near)
        if not outermost & {"state", "time"} or x in walk([numerator]):  # As in sin(x)/x.
            is_long &= ~bounds.has_zero
        if self._motion.moves(numerator):
            is_long &= self._counts(numerator) | ~is_zero(self._stretch.before(numerator))
        return is_long & (self._saturates(numerator, x) | ~self._is_hop)

    def _saturates(self, numerator: Expr, x: Expr) -> Expr:
        """Whether the quotient is like s/(K + s) or K/(K + s), whose pole is always real."""
        own = {node for node in walk([x]) if node.op == "state" and self._motion.moves(node)}
        shared = [part for part in self._factors(numerator) if not own.isdisjoint(walk([part]))]
        if not self._motion.moves(numerator) and own and x not in self._within_functions:
            shared = [x]
        if not (shared and all(map(self._motion.is_affine, shared))):
            return ZERO
        return ~is_zero(substitute([x], dict.fromkeys(own, ZERO))[0])

    @cached_property
    def _in_hidden_layers(self) -> set[Expr]:
        """After a matrix product of curved values, bounds are many times too wide to be of use."""
        found: set[Expr] = set()
        for node in walk(rate for rate in self._rates if rate.has_arrays):
            nests = node.op.nests if isinstance(node.op, Contraction) else ()
            is_dense = any(nest.sources[1:] and not nest.target.table for nest in nests)
            if (is_dense and not self._motion.is_affine(node)) or not found.isdisjoint(node.args):
                found.add(node)
        return found

    @cached_property
    def _within_functions(self) -> set[Expr]:
        """The zero of any of these may be cancelled from afar, as in 1/x * sin(x)."""
        functions = (n for n in walk(self._rates) if n.op in RULES and n.op not in _ALGEBRAIC)
        return set(walk(functions))

    def _counts(self, factor: Expr) -> Expr:
        """Whether it, or a derivative of it, differs from 0."""
        return ~is_zero(factor) | ~is_zero(spread(factor, self._seeds([factor])))

    def _seeds(self, roots: Sequence[Expr]) -> dict[Expr, Expr]:
        return {x: ONE for x in walk(roots) if x in self._varied and not self._motion.moves(x)}

    def _is_clock(self, x: Expr) -> bool:
        """Whether it moves only with the time, and with states of constant speed."""
        return self._driven.isdisjoint(walk([x]))

    @property
    def _is_hop(self) -> Expr:
        return (_HOP * apply("abs", TIME - self._frame.start) >= LENGTH) | ~self._can_shrink

    @property
    def _can_shrink(self) -> Expr:
        return 4 * self._frame.slack < LENGTH

    def _factors(self, root: Expr) -> Iterator[Expr]:
        """The moving parts whose zeros are its own."""
        pending, seen, moves = [root], set(), self._motion.moves
        while pending:
            if (node := pending.pop()) in seen or not moves(node):
                continue
            seen.add(node)
            if node.op in ("multiply", "negative", "sqrt"):
                pending += node.args
            elif node.op == "divide" or (node.op == "pow" and not moves(node.args[1])):
                pending.append(node.args[0])
            else:
                yield node

    def _outermost(self, root: Expr) -> frozenset[str]:
        """The moving symbols and functions that it is an algebraic expression of."""

        def own(node: Expr, args: Sequence[frozenset[str]] = ()) -> frozenset[str]:
            if not self._motion.moves(node):
                return frozenset()
            if node.op == "pow" and self._motion.moves(node.args[1]):
                return frozenset({"exp"})
            is_open = node.op in _ALGEBRAIC or node.op in ("where", "guarded")
            is_open |= isinstance(node.op, Contraction)
            return frozenset[str]().union(*args) if is_open else frozenset({node.op})

        return evaluate([root], own, own)[0]


def _may_be_negative(n: Expr) -> bool:
    return n.number is None or n.number < 0


def _is_square(x: Expr) -> bool:
    return x.args[0] is x.args[1] if x.op == "multiply" else x.op == "pow" and x.args[1].number == 2
