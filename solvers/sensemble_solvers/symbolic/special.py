"""The normal and logistic tails and the gamma functions, in terms of exp, log, pow and sin.

In a model's graph each of these is one node. An engine calls `expansion` only as it writes code,
so the choices made here are never switches, and nothing differentiates them.

The tails come from erfcx(x) = exp(x^2) erfc(x), which is a polynomial in x/(x + 3.75) once it is
multiplied by 1 + 2x. Gamma(x) comes from a polynomial near 2 and Gamma(x + 1) = x Gamma(x) up to 8,
from Stirling's series above, and from Gamma(-x) = -pi/(x sin(pi x) Gamma(x)) below -1/2.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .graph import NAN, ONE, ZERO, Expr, apply, evaluate, is_zero, number, substitute, symbol, where

ARGUMENT = symbol("stored")
"""What an expansion is a function of."""

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
"""B(2), B(4) and so on."""
_STIRLING_FROM = 8
_ROOT_OF_HALF, _ROOT_OF_TWO_PI = math.sqrt(0.5), math.sqrt(2 * math.pi)


class _Precision(NamedTuple):
    erfcx: Sequence[float]
    """Chebyshev's interpolant of ((1 + 2x) erfcx(x) - 1)/u in 2u - 1, with u = x/(x + 3.75)."""
    lgamma: Sequence[float]
    """Chebyshev's interpolant of lgamma(2 + z)/z, for z within 1/2."""
    bernoulli: Sequence[float]
    gamma_limit: float
    """Gamma has overflowed here, and its square root has not."""


# fmt: off
_PRECISIONS = {
    "float32": _Precision(
        (0.4750252616756552, -0.7555064160343447, 0.7626778296459381, -0.5981247886376453,
         0.3805051112494139, -0.19590010184723694, 0.07858187191602205, -0.02182075860654631,
         0.0021595257984738728, 0.0012525921976994287, -0.0004710003311735504),
        (0.4227843426470044, 0.3224670300514728, -0.06735326573945029, 0.02058123942781242,
         -0.007366421845287885, 0.00288196555904312, -0.0013125623822621145,
         0.0005631591990363806),
        _BERNOULLI[:4],
        44,
    ),
    "float64": _Precision(
        (0.4750252616756552, -0.7555064588467492, 0.762677289817679, -0.5981238128373795,
         0.3805159525538443, -0.19590731023332641, 0.07852051305461424, -0.021795958213859577,
         0.0023027990935266334, 0.001208452593337095, -0.0006210252434549075,
         4.071715938785341e-05, 6.258098869848917e-05, -1.7812711647175662e-05,
         -5.0755000195908945e-06, 3.1287249860920657e-06, 3.7447468942466183e-07,
         -4.892962108849401e-07, -2.801070614840259e-08, 7.480777477448438e-08,
         2.552185612304626e-09, -1.014856520777704e-08, -2.1304201785121033e-10,
         8.540944854369934e-10),
        (0.42278433509846713, 0.3224670334241132, -0.06735230105319563, 0.02058080842778338,
         -0.007385551028935545, 0.002890510330865901, -0.0011927539009983087,
         0.0005096695196526673, -0.00022315497746292723, 9.945761692157133e-05,
         -4.4923727564247656e-05, 2.050601970174762e-05, -9.45628851510172e-06,
         4.3828545383846665e-06, -1.9743106888421067e-06, 9.242852225162277e-07,
         -5.811277768921246e-07, 2.7475390051909663e-07),
        _BERNOULLI,
        200,
    ),
}
# fmt: on


def expansion(node: Expr, dtype: str) -> Expr:
    """The value of a node whose operation is in `EXPANDED`, with `ARGUMENT` as its argument."""
    return _expansion(node.op, dtype, *(int(order.number or 0) for order in node.args[1:]))


def written_out(roots: Sequence[Expr], dtype: str) -> list[Expr]:
    """The same expressions, with every such node replaced by its expansion."""

    def rewrite(node: Expr, args: list[Expr]) -> Expr:
        if node.op in EXPANDED:
            return substitute([expansion(node, dtype)], {ARGUMENT: args[0]})[0]
        return apply(node.op, *args)

    return evaluate(roots, lambda leaf: leaf, rewrite)


@functools.cache
def _expansion(op: str, dtype: str, *order: int) -> Expr:
    return EXPANDED[op](ARGUMENT, _PRECISIONS[dtype], *order)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    return functools.reduce(lambda total, c: total * x + c, reversed(coefficients), ZERO)


def _erfcx(size: Expr, precision: _Precision) -> Expr:
    bounded = apply("minimum", size, 1e30)
    u = bounded / (bounded + 3.75)
    return (0.5 + 0.5 * u * _polynomial(2 * u - 1, precision.erfcx)) / (size + 0.5)


def _times_bell(factor: Expr, size: Expr, rate: float) -> Expr:
    """factor exp(-rate size^2). It magnifies rounding, so most of the square is kept exact."""
    size = apply("minimum", size, 40)
    head = apply("floor", 64 * size) / 64
    tail = apply("exp", -rate * (size - head) * (size + head))
    return (factor * tail) * apply("exp", -rate * head * head)


def _upper_tail(size: Expr, precision: _Precision) -> Expr:
    return _times_bell(0.5 * _erfcx(_ROOT_OF_HALF * size, precision), size, 0.5)


def _erfc(x: Expr, precision: _Precision) -> Expr:
    size = apply("abs", x)
    tail = _times_bell(_erfcx(size, precision), size, 1)
    return where(x < 0, 2 - tail, tail)


def _ndtr(x: Expr, precision: _Precision) -> Expr:
    tail = _upper_tail(apply("abs", x), precision)
    return where(x < 0, tail, 1 - tail)


def _log_ndtr(x: Expr, precision: _Precision) -> Expr:
    size = apply("abs", x)
    tail = _upper_tail(size, precision)
    near_one = apply("maximum", 1 - tail, 0.5)
    logarithm = apply("log", where(x < 0, 0.5 * _erfcx(_ROOT_OF_HALF * size, precision), near_one))
    # The last term gives back what was rounded away in 1 - tail.
    lost = (1 - near_one) - tail
    return logarithm + where(x < 0, -0.5 * x * x, lost / near_one)


def _normal_hazard(x: Expr, precision: _Precision) -> Expr:
    size = apply("abs", x)
    density = _times_bell(number(1 / _ROOT_OF_TWO_PI), size, 0.5)
    mills_ratio = 0.5 * _ROOT_OF_TWO_PI * _erfcx(_ROOT_OF_HALF * size, precision)
    return where(x < 0, density, 1) / where(x < 0, 1 - density * mills_ratio, mills_ratio)


def _sigmoid(x: Expr, _: _Precision) -> Expr:
    tail = apply("exp", -apply("abs", x))
    return where(x < 0, tail, 1) / (1 + tail)


def _softplus(x: Expr, _: _Precision) -> Expr:
    tail = apply("exp", -apply("abs", x))
    # The last term gives back what was rounded away. The minimum keeps XLA from cancelling it.
    near_one = apply("minimum", 1 + tail, 2)
    return apply("maximum", x, 0) + (apply("log", near_one) + (tail - (near_one - 1)) / near_one)


def _near_two(x: Expr, precision: _Precision) -> tuple[Expr, Expr, Expr]:
    """Gamma(x) as exp(first) second/third, from -1/2 until Stirling's series takes over."""
    x = apply("minimum", x, _STIRLING_FROM)
    whole = apply("floor", x + 0.5)
    factors = (where(whole > k + 1, x - k, 1) for k in range(1, _STIRLING_FROM - 1))
    divisor = where(whole < 2, x, 1) * where(whole < 1, x + 1, 1)
    z = x - whole
    return z * _polynomial(z, precision.lgamma), math.prod(factors, start=ONE), divisor


def _stirling(x: Expr, precision: _Precision) -> Expr:
    """lgamma(x) - (x - 1/2) log(x) + x - log(2 pi)/2."""
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(precision.bernoulli, 1)]
    inverse = 1 / x
    return inverse * _polynomial(inverse * inverse, terms)


def _from_whole(size: Expr) -> Expr:
    """From the nearest whole number, exactly. Beyond 1e30 every number is whole."""
    size = apply("minimum", size, 1e30)
    fraction = size - apply("floor", size)
    return where(fraction > 0.5, size - apply("ceil", size), fraction)


def _sine(size: Expr) -> Expr:
    """|sin(pi size)|."""
    return apply("sin", math.pi * apply("abs", _from_whole(size)))


def _gamma(x: Expr, precision: _Precision) -> Expr:
    is_reflected, size = x < -0.5, apply("abs", x)
    a = where(is_reflected, size, x)
    exponent, factor, divisor = _near_two(a, precision)
    is_small = a < _STIRLING_FROM
    large = apply("minimum", apply("maximum", a, _STIRLING_FROM), precision.gamma_limit)
    root = large ** (0.5 * large - 0.25)
    first = where(is_small, factor / divisor, root * apply("exp", -large) * _ROOT_OF_TWO_PI)
    first *= apply("exp", where(is_small, exponent, _stirling(large, precision)))
    second = where(is_small, 1, root)
    is_odd = apply("floor", size) > 2 * apply("floor", 0.5 * size)
    reflected = where(is_odd, math.pi, -math.pi) / (size * _sine(size) * first) / second
    return where(is_reflected, where(is_zero(_sine(size)), NAN, reflected), first * second)


def _lgamma(x: Expr, precision: _Precision) -> Expr:
    is_reflected, size = x < -0.5, apply("abs", x)
    a = where(is_reflected, size, x)
    exponent, factor, divisor = _near_two(a, precision)
    is_small = a < _STIRLING_FROM
    logarithm = apply("log", where(is_small, factor * apply("abs", divisor), a))
    small = exponent + where(factor > 1, logarithm, -logarithm)
    rest = _stirling(a, precision) + (math.log(_ROOT_OF_TWO_PI) - 0.5)
    direct = where(is_small, small, (a - 0.5) * (logarithm - 1) + rest)
    reflection = apply("log", where(is_reflected, size * _sine(size) / math.pi, 1))
    return where(is_reflected, where(is_zero(_sine(size)), math.inf, -direct - reflection), direct)


def _polygamma(x: Expr, precision: _Precision, n: int) -> Expr:
    """The nth derivative of psi(x) = psi(x + 1) - 1/x = psi(1 - x) - pi cot(pi x)."""
    is_reflected = x < -0.5
    a, shift = where(is_reflected, 1 - x, x), _STIRLING_FROM + 2 + 2 * n
    inverse, scale = 1 / (a + shift), math.factorial(n)
    terms = [
        b * math.factorial(2 * k + n - 1) / math.factorial(2 * k)
        for k, b in enumerate(precision.bernoulli, 1)
    ]
    total = inverse ** (n + 1) * (scale / 2 + inverse * _polynomial(inverse * inverse, terms))
    for k in reversed(range(shift)):
        total += scale * (1 / (a + k)) ** (n + 1)
    total += math.factorial(n - 1) * inverse**n if n else -apply("log", a + shift)
    # Each derivative of cot is a polynomial in cot, since cot' = -1 - cot^2.
    in_cotangent = [0.0, 1.0]
    for _ in range(n):
        slope = [k * c for k, c in enumerate(in_cotangent)][1:]
        in_cotangent = [-p - q for p, q in zip([*slope, 0, 0], [0, 0, *slope], strict=True)]
    z = _from_whole(apply("abs", x))
    cotangent = apply("sin", math.pi * (0.5 - apply("abs", z))) / apply("sin", -math.pi * z)
    reflected = -total - math.pi ** (n + 1) * _polynomial(cotangent, in_cotangent)
    return where(is_reflected, reflected, total if n % 2 else -total)


EXPANDED: dict[str, Callable[..., Expr]] = {
    "erfc": _erfc,
    "ndtr": _ndtr,
    "log_ndtr": _log_ndtr,
    "normal_hazard": _normal_hazard,
    "sigmoid": _sigmoid,
    "softplus": _softplus,
    "gamma": _gamma,
    "lgamma": _lgamma,
    "polygamma": _polygamma,
}
