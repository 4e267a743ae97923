"""The Taylor series of the solution of dy/dt = f(t, y), as graphs.

With y(t + θ h) = Σ y[k] θ^k, the coefficients follow one from another: y[k+1] = h f[k] / (k + 1).
Those of f come from a recurrence for each operation (Jorba and Zou, Experimental Mathematics 14,
2005). A function g needs only its derivative, since u = g(x) has u' = g'(x) x':

    u[k] = Σ j x[j] g'[k-j] / k,    j = 1 ... k.

So each function is evaluated once, at θ = 0. A selection keeps the branch that it has there.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence

from .derivatives import selection
from .functions import rule_for
from .graph import (
    TIME,
    ZERO,
    Expr,
    apply,
    finite_or_zero,
    is_zero,
    moves,
    symbols,
    walk,
    where,
)

_LINEAR = frozenset({"add", "subtract", "negative", "stop_gradient"})
_Series = Callable[[int], Expr]


def solution_series(rates: Sequence[Expr], order: int, step: Expr) -> list[list[Expr]]:
    """y[1] to y[order], each with an entry for every state."""
    expansion, states = _Expansion(order), symbols("state", len(rates))
    for k in range(order):
        share = step * (1 / (k + 1))
        found = [share * expansion.of(rate)(k) for rate in rates]
        expansion.known[k + 1] |= dict(zip(states, found, strict=True))
        expansion.known[k + 1][TIME] = ZERO if k else step
    return [[known[y] for y in states] for known in expansion.known[1:]]


class _Expansion:
    def __init__(self, order: int) -> None:
        self.known: list[dict[Expr, Expr]] = [{} for _ in range(order + 1)]
        """For each order from 1, the coefficients found so far."""
        self._logarithmic: dict[Expr, list[Expr]] = {}

    def of(self, root: Expr) -> _Series:
        return functools.partial(self._coefficient, root)

    def _coefficient(self, root: Expr, k: int) -> Expr:
        if k == 0 or not moves(root):
            return ZERO if k else root
        if root not in self.known[k]:
            for order in range(1, k + 1):
                for node in walk([root], self.known[order]):
                    self.known[order][node] = self._next(node, order) if moves(node) else ZERO
        return self.known[k][root]

    def _next(self, node: Expr, k: int) -> Expr:
        args, own = [self.of(arg) for arg in node.args], self.of(node)
        if node.op in _LINEAR:
            return apply(node.op, *(arg(k) for arg in args))
        if choice := selection(node):
            return where(choice[0], args[-2](k), args[-1](k))
        if node.op == "guarded":
            return apply("guarded", node.args[0], args[1](k))
        if node.op == "multiply":
            return (
                _square(args[0], k)
                if node.args[0] is node.args[1]
                else _product(args[0], args[1], k)
            )
        if node.op == "divide":
            rest = _sum(args[1](k - j) * own(j) for j in _newest_last(k, k))
            return _unless_overflowing(node.args[1], (args[0](k) - rest) * (1 / node.args[1]))
        if node.op in ("pow", "sqrt"):
            return self._power(node, k)
        if not (rule := rule_for(node)):
            return ZERO
        slopes = map(self.of, rule.partials(node, *node.args))
        return _sum(_integral(x, slope, k) for x, slope in zip(args, slopes, strict=True))

    def _power(self, node: Expr, k: int) -> Expr:
        """(x^n)' = x^n (n log x)'. At x = 0 it has no series, and counts as constant."""
        x, n = node.args if node.op == "pow" else (node.args[0], ZERO + 0.5)
        if n.number is not None and n.number.is_integer() and abs(n.number) <= 16:
            return self.of(_by_products(x, int(n.number)))(k)
        if moves(n):
            found = _integral(self.of(n * apply("log", x)), self.of(node), k)
        else:
            slopes, own = self._slopes_of_logarithm(x, k), self.of(node)
            found = _sum(slopes[k - 1 - j] * own(j) for j in _newest_last(k, k - 1)) * (n * (1 / k))
        return finite_or_zero(found)

    def _slopes_of_logarithm(self, x: Expr, count: int) -> list[Expr]:
        """The first coefficients of x'/x."""
        found, series = self._logarithmic.setdefault(x, []), self.of(x)
        inverse = where(is_zero(x), 0, 1 / x)
        for k in range(len(found), count):
            rest = _sum(series(k - j) * found[j] for j in _newest_last(k, k))
            found.append(((k + 1) * series(k + 1) - rest) * inverse)
        return found


def _sum(terms: Iterable[Expr]) -> Expr:
    return functools.reduce(operator.add, terms, ZERO)


def _newest_last(count: int, k: int) -> list[int]:
    """Each j below `count`, for a sum of a[j] b[k-j]. Its middle terms are known first."""
    return sorted(range(count), key=lambda j: max(j, k - j))


def _product(a: _Series, b: _Series, k: int) -> Expr:
    return _sum(a(j) * b(k - j) for j in _newest_last(k + 1, k))


def _square(a: _Series, k: int) -> Expr:
    half = _sum(a(j) * a(k - j) for j in _newest_last((k + 1) // 2, k))
    return 2 * half + (ZERO if k % 2 else a(k // 2) * a(k // 2))


def _integral(x: _Series, slope: _Series, k: int) -> Expr:
    moving = (j for j in _newest_last(k, k) if x(k - j) is not ZERO)
    return _sum(((k - j) * x(k - j)) * slope(j) for j in moving) * (1 / k)


def _by_products(x: Expr, n: int) -> Expr:
    if n < 0:
        return 1 / _by_products(x, -n)
    if n == 1:
        return x
    half = _by_products(x, n // 2)
    return half * half * x if n % 2 else half * half


def _unless_overflowing(denominator: Expr, found: Expr) -> Expr:
    """1/(1 + exp(x)) is flat once exp overflows."""
    parts = (node for node in walk([denominator]) if node.op != "pow" and node.op != "divide")
    may_overflow = any(getattr(rule_for(node), "overflows", False) for node in parts)
    return finite_or_zero(found) if may_overflow else found
