"""What a model's symbols were before its start, which is what `delay` finds there.

Rules hold at all times, and so do the initial assignments of symbols that are not constant.
"""

from collections.abc import Callable, Mapping
from typing import Any

from ....symbolic.graph import NAN, ZERO, Expr
from .mathml import Meaning, Translator


class Earlier:
    def __init__(
        self, math: Translator, time: Expr, formula: Callable[[str, Meaning], Expr]
    ) -> None:
        """`formula` gives a symbol's value in terms of the others."""
        self._math, self.time, self._formula = math, time, formula
        self._known: dict[str, Expr] = {}

    def value(self, symbol: str) -> Expr:
        if symbol not in self._known:
            self._known[symbol] = NAN  # A circle shows later, when the definitions are ordered.
            self._known[symbol] = self._formula(symbol, self)
        return self._known[symbol]

    def rate(self, symbol: str) -> Expr:
        return ZERO

    def delayed(self, node: Any, lag: Expr, local: Mapping[str, Expr]) -> Expr:
        return self._math.graph(node, Earlier(self._math, self.time - lag, self._formula), local)
