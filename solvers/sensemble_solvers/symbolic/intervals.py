"""Interval arithmetic on graphs: bounds on a node from bounds on its arguments.

A function of one argument is taken to be monotone unless it is listed here. Bounds are not rounded
outward, and they leave out any part of an argument that lies outside the function's domain.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .contraction import Contraction
from .graph import ONE, ZERO, Expr, apply, contract, number, where

_INFINITY = number(math.inf)
_LEAST_OF_GAMMA = 1.4616321449683623
_DOMAINS = {
    **dict.fromkeys(("sqrt", "log", "log2", "log10"), (0, math.inf)),
    **dict.fromkeys(("asin", "acos", "atanh"), (-1, 1)),
    "log1p": (-1, math.inf),
    "acosh": (1, math.inf),
}


class Interval(NamedTuple):
    low: Expr
    high: Expr

    @property
    def width(self) -> Expr:
        return self.high - self.low

    @property
    def has_zero(self) -> Expr:
        return (self.low <= 0) & (self.high >= 0)

    @property
    def sizes(self) -> "Interval":
        """The bounds on the absolute value."""
        return Interval(larger(larger(self.low, -self.high), ZERO), larger(-self.low, self.high))


def smaller(a: Expr, b: Expr) -> Expr:
    """`b` if either is NaN."""
    return where(a < b, a, b)


def larger(a: Expr, b: Expr) -> Expr:
    """`b` if either is NaN."""
    return where(a > b, a, b)


def hull(*points: Expr) -> Interval:
    distinct = list(dict.fromkeys(points))
    return Interval(functools.reduce(smaller, distinct), functools.reduce(larger, distinct))


def add(a: Interval, b: Interval) -> Interval:
    return Interval(a.low + b.low, a.high + b.high)


def multiply(a: Interval, b: Interval) -> Interval:
    return hull(*(x * y for x in a for y in b))


def select(condition: Interval, a: Interval, b: Interval) -> Interval:
    """The bounds on `where`."""
    if condition.low is condition.high:
        return _choose(condition.low, a, b)
    either = Interval(smaller(a.low, b.low), larger(a.high, b.high))
    sizes = condition.sizes
    return _choose(sizes.low, a, _choose(sizes.high, either, b))


def contracted(op: Contraction, args: Sequence[Interval]) -> Interval:
    """A product goes by the middles and the radii of its factors (Rump, BIT 39, 1999)."""
    if all(len(nest.sources) == 1 for nest in op.nests):
        return _rising(op)(*args)
    middles = [x.low if x.low is x.high else 0.5 * (x.low + x.high) for x in args]
    radii = [ZERO if x.low is x.high else 0.5 * x.width for x in args]
    terms = []
    for nest, places in op.terms(range(len(args))):
        sizes, own = [apply("abs", middles[at]) for at in places], [radii[at] for at in places]
        pairs = [(sizes[0] + own[0], own[-1]), (own[0], sizes[-1])] if own[1:] else [own]
        terms += [(nest, factors) for factors in pairs]
    middle, radius = apply(op, *middles), contract(terms)
    return Interval(middle - radius, middle + radius)


def bounds(node: Expr, args: Sequence[Interval]) -> Interval:
    if isinstance(node.op, Contraction):
        return contracted(node.op, args)
    if len(node.args) == 2 and node.args[0] is node.args[1]:
        if node.op == "multiply":
            return _power(args[0], Interval(number(2), number(2)))
        if node.op == "equal":  # The test for NaN.
            return Interval(*(apply("equal", end, end) for end in args[0]))
    if rule := _RULES.get(node.op):
        return rule(*args)
    x, *rest = args
    if domain := _DOMAINS.get(node.op):
        x = _clipped(x, *domain)
    return hull(*(apply(node.op, end, *(other.low for other in rest)) for end in x))


def _choose(condition: Expr, a: Interval, b: Interval) -> Interval:
    return Interval(where(condition, a.low, b.low), where(condition, a.high, b.high))


def _clipped(x: Interval, low: float, high: float) -> Interval:
    raised = [larger(end, number(low)) for end in x]
    return Interval(*(end if high == math.inf else smaller(end, number(high)) for end in raised))


def unbounded_if(condition: Expr, otherwise: Interval) -> Interval:
    return _choose(condition, Interval(-_INFINITY, _INFINITY), otherwise)


def _rising(op: str) -> Callable[..., Interval]:
    """In every argument."""
    return lambda *args: Interval(*(apply(op, *ends) for ends in zip(*args, strict=True)))


def _divide(a: Interval, b: Interval) -> Interval:
    quotients = hull(*(x / y for x in a for y in b))
    return quotients if b.low is b.high else unbounded_if((b.low < 0) & (b.high > 0), quotients)


def _power(x: Interval, n: Interval) -> Interval:
    if n.low is not n.high:
        return hull(*(base**exponent for base in _clipped(x, 0, math.inf) for exponent in n))
    exponent = n.low
    if exponent.number is not None and exponent.number > 0 and exponent.number % 2 == 0:
        return Interval(*(size**exponent for size in x.sizes))
    is_fraction = apply("floor", exponent) < exponent
    x = _choose(is_fraction, _clipped(x, 0, math.inf), x)
    ends, spans_zero = hull(*(end**exponent for end in x)), (x.low < 0) & (x.high > 0)
    through_zero = Interval(where(spans_zero, smaller(ZERO, ends.low), ends.low), ends.high)
    return unbounded_if(spans_zero & (exponent < 0), through_zero)


def _meets(x: Interval, phase: float, period: float) -> Expr:
    """Whether it holds `phase` plus a whole number of periods."""
    first, last = (apply("floor", (end - phase) * (1 / period)) for end in x)
    return first < last


def _wave(op: str, crest: float) -> Callable[[Interval], Interval]:
    def rule(x: Interval) -> Interval:
        low, high = hull(*(apply(op, end) for end in x))
        has_trough, has_crest = (_meets(x, at, 2 * math.pi) for at in (crest + math.pi, crest))
        return Interval(where(has_trough, -1, low), where(has_crest, 1, high))

    return rule


def _gamma(op: str) -> Callable[[Interval], Interval]:
    def rule(x: Interval) -> Interval:
        least = smaller(larger(number(_LEAST_OF_GAMMA), x.low), x.high)
        values = hull(*(apply(op, point) for point in (*x, least)))
        return unbounded_if((x.low < 0) & _meets(x, 0, 1), values)

    return rule


def _atan2(y: Interval, x: Interval) -> Interval:
    corners = hull(*(apply("atan2", up, across) for up in y for across in x))
    meets_cut = (x.low < 0) & (y.low < 0) & (y.high >= 0)
    return _choose(meets_cut, Interval(number(-math.pi), number(math.pi)), corners)


def _below(op: str) -> Callable[[Interval, Interval], Interval]:
    return lambda a, b: Interval(apply(op, a.high, b.low), apply(op, a.low, b.high))


def _equal(a: Interval, b: Interval) -> Interval:
    """Two values that move are equal for no time at all."""
    stay_equal = apply("equal", a.low, b.high) & apply("equal", a.high, b.low)
    return Interval(stay_equal, stay_equal)


def _opposite(truth: Interval) -> Interval:
    return Interval(~truth.sizes.high, ~truth.sizes.low)


_RULES: dict[str, Callable[..., Interval]] = {
    **{op: _rising(op) for op in ("add", "minimum", "maximum", "exp", "tanh")},
    **{op: _rising(op) for op in ("sigmoid", "softplus")},
    "subtract": lambda a, b: Interval(a.low - b.high, a.high - b.low),
    "negative": lambda x: Interval(-x.high, -x.low),
    "multiply": multiply,
    "divide": _divide,
    "pow": _power,
    "abs": lambda x: x.sizes,
    "cosh": lambda x: _rising("cosh")(x.sizes),
    "sin": _wave("sin", math.pi / 2),
    "cos": _wave("cos", 0),
    "tan": lambda x: unbounded_if(_meets(x, math.pi / 2, math.pi), _rising("tan")(x)),
    "atan2": _atan2,
    "gamma": _gamma("gamma"),
    "lgamma": _gamma("lgamma"),
    "where": select,
    "guarded": lambda has_zero, product: select(has_zero, Interval(ZERO, ZERO), product),
    "less": _below("less"),
    "less_equal": _below("less_equal"),
    "greater": lambda a, b: _below("less")(b, a),
    "greater_equal": lambda a, b: _below("less_equal")(b, a),
    "equal": _equal,
    "not_equal": lambda a, b: Interval(*(ONE - end for end in _equal(a, b))),
    "logical_and": lambda a, b: _rising("logical_and")(a.sizes, b.sizes),
    "logical_or": lambda a, b: _rising("logical_or")(a.sizes, b.sizes),
    "logical_not": _opposite,
}
