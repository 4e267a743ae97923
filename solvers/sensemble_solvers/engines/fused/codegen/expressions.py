"""Expression graphs as arithmetic on lanes."""

import operator
from collections.abc import Callable

from ....symbolic import past
from ....symbolic.functions import is_small_power
from ....symbolic.graph import Expr, evaluate, walk
from ....symbolic.special import ARGUMENT, EXPANDED, expansion
from ..ir.code import Code
from ..ir.values import Lanes
from .elementary import Elementary
from .history import History

_VECTORISED = ("exp", "log", "pow", "sin", "cos", "tanh")
_COST_OF_A_FUNCTION = 30
_ARITHMETIC: dict[str, Callable[..., Lanes]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "abs": abs,
    "stop_gradient": lambda x: x,
    "saltation": lambda x, moment, shift: x,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "sign": lambda x: x.code.where(x > 0, 1.0, x.code.where(x < 0, -1.0, x)),
    "guarded": lambda has_zero, x: x.code.where(has_zero.differs(0), 0.0, x),
    "where": lambda condition, a, b: a.code.where(condition.differs(0), a, b),
    "minimum": lambda a, b: a.code.where(a.differs(a), a, a.code.minimum(a, b)),
    "maximum": lambda a, b: a.code.where(a.differs(a), a, a.code.maximum(a, b)),
}
_TESTS: dict[str, Callable[..., Lanes]] = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": Lanes.equals,
    "not_equal": Lanes.differs,
    "logical_and": lambda a, b: a.differs(0) & b.differs(0),
    "logical_or": lambda a, b: a.differs(0) | b.differs(0),
    "logical_not": lambda x: x.equals(0),
}


def cost(node: Expr) -> int:
    """About how many instructions it takes."""
    if node.op in EXPANDED:
        return sum(cost(part) for part in walk([expansion(node, "float64")]) if part.args)
    is_plain = node.op in _ARITHMETIC or node.op in _TESTS or not node.args or _is_product(node)
    return 1 if is_plain else _COST_OF_A_FUNCTION


class Evaluator:
    """Computes nodes once each, within one straight run of code."""

    def __init__(
        self,
        code: Code,
        symbol: Callable[[Expr], Lanes],
        entry: Callable[[Lanes], Lanes],
        history: History | None = None,
    ) -> None:
        self._code, self._symbol, self._entry, self._history = code, symbol, entry, history
        self._elementary = Elementary(code)
        self.values: dict[Expr, Lanes] = {}
        self.may_fuse = True
        """Whether a product and a sum may be rounded as one. LLVM does so only in places."""

    def __call__(self, root: Expr) -> Lanes:
        return evaluate([root], self._leaf, self._operation, self.values)[0]

    def _leaf(self, node: Expr) -> Lanes:
        return self._symbol(node) if node.number is None else self._code.number(node.number)

    def _operation(self, node: Expr, args: list[Lanes]) -> Lanes:
        if node.op in _ARITHMETIC:
            with self._code.fusing(self.may_fuse):
                return _ARITHMETIC[node.op](*args)
        if node.op in _TESTS:
            return self._code.where(_TESTS[node.op](*args), 1.0, 0.0)
        if _is_product(node):
            return _small_power(args[0], node.args[1].number or 0)
        if node.op in _VECTORISED:
            result: Lanes = getattr(self._elementary, node.op)(*args)
            return result
        if node.op in EXPANDED:
            formula = expansion(node, self._code.dtype)
            return evaluate([formula], self._leaf, self._operation, {ARGUMENT: args[0]})[0]
        if self._history and node.op in past.OPERATIONS:
            return self._history.operation(node, args)
        if node.op == "entry":
            return self._entry(args[0])
        if node.op == "rank":
            return self._rank(*args)
        return self._elementary.from_library(node.op, *args)

    def _rank(self, x: Lanes, first: Lanes, count: Lanes) -> Lanes:
        return self._code.bisect(
            self._code.number(0), count, lambda at: self._entry(first + at) <= x
        )


def _is_product(node: Expr) -> bool:
    return node.op == "pow" and is_small_power(node.args[1].number)


def _small_power(x: Lanes, exponent: float) -> Lanes:
    if exponent < 0:
        return 1 / _small_power(x, -exponent)
    if exponent in (0.5, 1):
        return x if exponent == 1 else x.intrinsic("sqrt")
    if exponent % 2 == 0:
        half = _small_power(x, exponent / 2)
        return half * half
    odd_part = exponent % 1 or 1
    return _small_power(x, exponent - odd_part) * _small_power(x, odd_part)
