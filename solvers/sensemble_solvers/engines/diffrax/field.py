"""One member's rates by the clock, which always rises: see `problem.Clock`."""

from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from ...problem import Problem
from .evaluation import Sources
from .expressions import Function


@dataclass(frozen=True)
class Field:
    """States are [block, state]: the model's states, then their derivatives along each seed."""

    problem: Problem
    rates: Function
    known: Sources
    seeds: Any
    direction: Any
    origin: Any
    end: Any

    @property
    def no_gradient(self) -> Any:
        """Zeros for `wrt` and the shared arrays."""
        return jnp.zeros(len(self.problem.wrt) + self.problem.shared_count, self.seeds.dtype)

    def with_discrete(self, discrete: Any) -> "Field":
        return (
            self if discrete is None else replace(self, known={**self.known, "discrete": discrete})
        )

    def time(self, clock: Any) -> Any:
        """No stage is taken past the end, where the model may have no meaning."""
        return self.direction * (jnp.minimum(clock, self.end) + self.origin)

    def __call__(self, clock: Any, y: Any) -> Any:
        seeds = self.seeds[: len(y) - 1]
        return self.direction * self.rates.forward(self.time(clock), y, self.known, seeds)

    def reversible(self, clock: Any, state: Any, inputs: Any) -> Any:
        return self.direction * self.rates.reversible(self.time(clock), state, inputs, self.known)

    def pull(self, clock: Any, state: Any, weights: Any) -> tuple[Any, Any]:
        return self.rates.pull(self.time(clock), state, self.known, self.direction * weights)

    def jacobian(self, clock: Any, state: Any) -> Any:
        size = len(state)
        if self.problem.has_arrays:
            y = jnp.vstack([state, jnp.eye(size, dtype=state.dtype)])
            seeds = jnp.zeros((size, self.seeds.shape[1]), state.dtype)
            matrix = self.rates.forward(self.time(clock), y, self.known, seeds)[1:].T
            return self.direction * jnp.where(jnp.isfinite(matrix), matrix, 0)
        entries = {at: entry for at, entry in self.problem.linearisation.items() if at[1] < size}
        matrix = jnp.zeros((size, size), state.dtype)
        if not entries:
            return matrix
        values = Function(list(entries.values()), self.problem)(self.time(clock), state, self.known)
        return matrix.at[tuple(np.transpose(list(entries)))].set(self.direction * values)
