"""Expression graphs, and their derivatives, as arithmetic on lanes."""

import operator
from collections.abc import Callable, Sequence

from ...symbolic.derivatives import tangents
from ...symbolic.functions import is_small_power
from ...symbolic.graph import ONE, Expr, evaluate, symbol, symbols, walk
from .elementary import Elementary
from .llvm.code import Code
from .llvm.values import Index, Lanes

_MOST_UNROLLED_NODES = 600
_SEEDS = frozenset({"state_seed", "input_seed"})
_VECTORISED = ("exp", "log", "pow", "sin", "cos", "tanh")
_ARITHMETIC: dict[str, Callable[..., Lanes]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "abs": abs,
    "hold": lambda x: x,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "sign": lambda x: x.code.where(x > 0, 1.0, x.code.where(x < 0, -1.0, x)),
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

Sources = dict[str, Callable[[int], Lanes]]
"""How to read a symbol of each kind, given its index."""


class Evaluator:
    """Computes nodes once each, within one straight run of code."""

    def __init__(self, code: Code, sources: Sources) -> None:
        self.code, self.sources = code, dict(sources)
        self._elementary = Elementary(code)
        self._values: dict[Expr, Lanes] = {}

    def __call__(self, root: Expr) -> Lanes:
        return evaluate([root], self._leaf, self._operation, self._values)[0]

    def _leaf(self, node: Expr) -> Lanes:
        if node.number is not None:
            return self.code.number(node.number)
        return self.sources[node.op](node.index)

    def _operation(self, node: Expr, args: list[Lanes]) -> Lanes:
        if node.op in _ARITHMETIC:
            with self.code.fusing(True):
                return _ARITHMETIC[node.op](*args)
        if node.op in _TESTS:
            return self.code.where(_TESTS[node.op](*args), 1.0, 0.0)
        if node.op == "pow" and is_small_power(exponent := node.args[1].number):
            return _small_power(args[0], exponent or 0)
        if node.op in _VECTORISED:
            result: Lanes = getattr(self._elementary, node.op)(*args)
            return result
        return self._elementary.from_library(node.op, *args)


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


class Linearised:
    """Expressions with their derivatives by each input in `wrt`.

    Few derivatives are written out one by one, which drops their zero terms. Many share one loop.
    """

    def __init__(self, roots: Sequence[Expr], states: int, wrt: Sequence[int]) -> None:
        self.roots, self._states, self._wrt = list(roots), states, wrt
        self.columns: list[list[Expr]] = []
        self.looped = False
        if wrt:
            seeds = {symbol("input", i): symbol("input_seed", at) for at, i in enumerate(wrt)}
            general = tangents(roots, self._state_seeds(0) | seeds)
            moving = sum(1 for node in walk(general) if node.kinds & _SEEDS)
            self.looped = len(wrt) > 1 and moving * len(wrt) > _MOST_UNROLLED_NODES
            self.columns = [general] if self.looped else self._unrolled()

    def _state_seeds(self, column: int) -> dict[Expr, Expr]:
        return {
            state: symbol("state_seed", column * self._states + state.index)
            for state in symbols("state", self._states)
        }

    def _unrolled(self) -> list[list[Expr]]:
        return [
            tangents(self.roots, self._state_seeds(column) | {symbol("input", index): ONE})
            for column, index in enumerate(self._wrt)
        ]

    @property
    def all_roots(self) -> list[Expr]:
        return [*self.roots, *(root for column in self.columns for root in column)]

    def replace_roots(self, roots: Sequence[Expr]) -> None:
        """Take a rewritten form of `all_roots`."""
        size = len(self.roots)
        self.roots, *self.columns = (
            list(roots[first : first + size]) for first in range(0, len(roots), size)
        )

    def emit(
        self,
        code: Code,
        sources: Sources,
        state: Callable[[Index], Lanes],
        value: Callable[[int, Lanes], None],
        derivative: Callable[[Index, int, Lanes], None],
    ) -> None:
        """Hand over each `value(row, ...)` and each `derivative(column, row, ...)`.

        `state` reads the states, followed by their derivatives a column at a time.
        """
        states = self._states
        compute = Evaluator(code, {**sources, "state": state})
        for row, root in enumerate(self.roots):
            value(row, compute(root))
        if not self.looped:
            compute.sources["state_seed"] = lambda index: state(states + index)
            for at, roots in enumerate(self.columns):
                for row, root in enumerate(roots):
                    derivative(at, row, compute(root))
            return
        for node in walk(self.columns[0]):
            if node.args and not node.kinds & _SEEDS:
                compute(node)
        for column in code.count(0, len(self._wrt)):
            first = (column + 1) * states
            compute.sources["state_seed"] = lambda index, first=first: state(first + index)  # type: ignore[misc]
            compute.sources["input_seed"] = lambda at, column=column: code.where(  # type: ignore[misc]
                column.equals(at), 1.0, 0.0
            )
            for row, root in enumerate(self.columns[0]):
                derivative(column, row, compute(root))


def invariants(roots: Sequence[Expr]) -> list[Expr]:
    """The largest subexpressions of the inputs alone, which need computing only once."""
    fixed = frozenset({"input"})
    used = [*roots, *(arg for node in walk(roots) if node.kinds != fixed for arg in node.args)]
    return list(dict.fromkeys(node for node in used if node.args and node.kinds == fixed))
