"""The operations and their derivatives. A new function is one row of `RULES`.

A row's name is the function's name in expressions, in the array API and in the C library. One that
those lack also has a row in `special.py`, which writes it out, and in `numeric.py`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .graph import ONE, ZERO, Expr, apply, as_expr, is_zero, where


@dataclass(frozen=True)
class Rule:
    partials: Callable[..., Sequence[Expr]]
    """From the value and the arguments, the derivative by each argument."""
    arity: int = 1
    steep: bool = False
    """The slope can be infinite where the value is finite, as for sqrt at 0."""
    overflows: bool = False
    """The value can be infinite for moderate arguments."""
    saturates: bool = False
    """The value can be finite, and flat, where an argument is infinite."""


def is_small_power(exponent: float | None) -> bool:
    """Whether products and one square root give this power."""
    return exponent is not None and abs(exponent) <= 16 and (2 * exponent).is_integer()


def _power_partials(value: Expr, x: Expr, n: Expr) -> tuple[Expr, Expr]:
    if is_small_power(n.number):
        return n * x ** (n - 1), ZERO
    # Dividing saves a second pow; the limit at 0 involves only n, so it is computed once.
    at_zero = where(is_zero(n), 0, n * ZERO ** (n - 1))
    return (
        where(is_zero(x), at_zero, n * value / x),
        where(is_zero(value), 0, value * apply("log", x)),
    )


def _atan2_partials(_: Expr, y: Expr, x: Expr) -> tuple[Expr, Expr]:
    squared = x * x + y * y
    return x / squared, -y / squared


def _sqrt(x: Expr) -> Expr:
    return apply("sqrt", x)


def _bell(x: Expr, rate: float) -> Expr:
    """exp(-rate x^2), scaled to an area of 1."""
    return math.sqrt(rate / math.pi) * apply("exp", -rate * x * x)


def _hazard_partials(value: Expr, x: Expr) -> tuple[Expr]:
    # Far out, value - x cancels, and its continued fraction does not.
    fraction = functools.reduce(lambda rest, k: k / (x + rest), range(10, 0, -1), ZERO)
    return (value * where(x > 16, fraction, value - x),)


_ARITHMETIC = {
    "add": Rule(lambda v, a, b: (ONE, ONE), 2),
    "subtract": Rule(lambda v, a, b: (ONE, -ONE), 2),
    "multiply": Rule(lambda v, a, b: (b, a), 2),
    "divide": Rule(lambda v, a, b: (1 / b, -v * (1 / b)), 2, overflows=True, saturates=True),
    "negative": Rule(lambda v, x: (-ONE,)),
}
_IN_DERIVATIVES = {
    # The normal density over its upper tail, and derivative n + 1 of lgamma for a fixed n.
    "normal_hazard": Rule(_hazard_partials, saturates=True),
    "polygamma": Rule(lambda v, x, n: (apply("polygamma", x, n + 1), ZERO), 2, overflows=True),
}
RULES = {
    **_ARITHMETIC,
    **_IN_DERIVATIVES,
    "pow": Rule(_power_partials, 2, steep=True, overflows=True, saturates=True),
    "abs": Rule(lambda v, x: (apply("sign", x),)),
    "sign": Rule(lambda v, x: (ZERO,)),
    "floor": Rule(lambda v, x: (ZERO,)),
    "ceil": Rule(lambda v, x: (ZERO,)),
    "sqrt": Rule(lambda v, x: (0.5 / v,), steep=True),
    "exp": Rule(lambda v, x: (v,), overflows=True, saturates=True),
    "expm1": Rule(lambda v, x: (apply("exp", x),), overflows=True, saturates=True),
    "log": Rule(lambda v, x: (1 / x,), overflows=True),
    "log1p": Rule(lambda v, x: (1 / (1 + x),), overflows=True),
    "log2": Rule(lambda v, x: (1 / math.log(2) / x,), overflows=True),
    "log10": Rule(lambda v, x: (1 / math.log(10) / x,), overflows=True),
    "erf": Rule(lambda v, x: (2 / math.sqrt(math.pi) * apply("exp", -x * x),), saturates=True),
    "erfc": Rule(lambda v, x: (-2 * _bell(x, 1),), saturates=True),
    "ndtr": Rule(lambda v, x: (_bell(x, 0.5),), saturates=True),
    "log_ndtr": Rule(lambda v, x: (apply("normal_hazard", -x),), saturates=True),
    "gamma": Rule(lambda v, x: (v * apply("polygamma", x, 0),), overflows=True),
    "lgamma": Rule(lambda v, x: (apply("polygamma", x, 0),), overflows=True),
    "sin": Rule(lambda v, x: (apply("cos", x),)),
    "cos": Rule(lambda v, x: (-apply("sin", x),)),
    "tan": Rule(lambda v, x: (1 + v * v,)),
    "asin": Rule(lambda v, x: (1 / _sqrt((1 - x) * (1 + x)),), steep=True),
    "acos": Rule(lambda v, x: (-1 / _sqrt((1 - x) * (1 + x)),), steep=True),
    "atan": Rule(lambda v, x: (1 / (1 + x * x),), saturates=True),
    "atan2": Rule(_atan2_partials, 2, steep=True),
    "sinh": Rule(lambda v, x: (apply("cosh", x),), overflows=True),
    "cosh": Rule(lambda v, x: (apply("sinh", x),), overflows=True),
    "tanh": Rule(lambda v, x: ((1 - v) * (1 + v),), saturates=True),
    "sigmoid": Rule(lambda v, x: (v * apply("sigmoid", -x),), saturates=True),
    "softplus": Rule(lambda v, x: (apply("sigmoid", x),), saturates=True),
    "asinh": Rule(lambda v, x: (1 / _sqrt(x * x + 1),)),
    "acosh": Rule(lambda v, x: (1 / _sqrt((x - 1) * (x + 1)),), steep=True),
    "atanh": Rule(lambda v, x: (1 / ((1 - x) * (1 + x)),), overflows=True),
}
_POLYNOMIAL_POWER = Rule(_power_partials, 2)
_UNWRITTEN = {
    "saltation": Rule(lambda v, x, moment, shift: (ONE, shift, ZERO), 3, steep=True),
    "guarded": Rule(lambda v, has_zero, product: (ZERO, ONE), 2, saturates=True),
}


def rule_for(node: Expr) -> Rule | None:
    """None for selections, and for operations that are flat wherever they are continuous."""
    if node.op == "pow" and (n := node.args[1].number) and n > 0 and n.is_integer():
        return _POLYNOMIAL_POWER
    return _UNWRITTEN.get(node.op) or RULES.get(node.op)


@dataclass(frozen=True)
class Function:
    """What an expression can call."""

    build: Callable[..., Expr]
    arity: int = 1
    takes_more: bool = False


def _extreme(op: str) -> Function:
    return Function(lambda *args: functools.reduce(functools.partial(apply, op), args), 2, True)


def _reciprocal(name: str, of: str) -> dict[str, Function]:
    return {
        name: Function(lambda x: 1 / apply(of, x)),
        f"a{name}": Function(lambda x: apply(f"a{of}", 1 / x)),
    }


FUNCTIONS = {
    **{
        name: Function(functools.partial(apply, name), rule.arity)
        for name, rule in RULES.items()
        if name not in _ARITHMETIC | _IN_DERIVATIVES
    },
    "where": Function(where, 3),
    "mod": Function(lambda a, b: a - b * apply("floor", a / b), 2),
    "relu": Function(lambda x: apply("maximum", 0, x)),
    "min": _extreme("minimum"),
    "max": _extreme("maximum"),
    **_reciprocal("sec", "cos"),
    **_reciprocal("csc", "sin"),
    **_reciprocal("cot", "tan"),
    **_reciprocal("sech", "cosh"),
    **_reciprocal("csch", "sinh"),
    **_reciprocal("coth", "tanh"),
}
FUNCTIONS |= {
    f"arc{name[1:]}": function
    for name, function in FUNCTIONS.items()
    if name[0] == "a" and name != "abs"
}
FUNCTIONS["ln"] = FUNCTIONS["log"]


def call(name: str, *args: Expr | float) -> Expr:
    """What `name(...)` means in an expression."""
    return FUNCTIONS[name].build(*map(as_expr, args))
