"""A model's states while it is being lowered."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...symbolic.graph import (
    ZERO,
    Expr,
    substitute,
    symbol,
)


@dataclass
class Dynamics:
    """The states' first values and their rates, to which lowering may add states of its own."""

    states: list[Expr]
    initial: list[Expr]
    rates: list[Expr]

    def by_state(self, values: Sequence[Expr]) -> dict[Expr, Expr]:
        return dict(zip(self.states, values, strict=True))

    def add_memory(self, value: Expr) -> Expr:
        """A state that only jumps, and starts at this value."""
        (first,) = substitute([value], self.by_state(self.initial))
        return self.add_state(ZERO, first)

    def add_state(self, rate: Expr, first: Expr = ZERO) -> Expr:
        self.initial.append(first)
        self.rates.append(rate)
        self.states.append(symbol("state", self.states[-1].index + self.states[-1].size))
        return self.states[-1]
