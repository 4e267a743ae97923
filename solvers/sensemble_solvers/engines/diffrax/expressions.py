"""Expression graphs as JAX functions. Their derivatives come from the graph, not from autodiff."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ...memo import cached_property
from ...problem import Problem
from ...symbolic.derivatives import pull_back
from ...symbolic.graph import ZERO, Expr, filled, symbols_like
from .evaluation import Sources, compute


class Function:
    """Some expressions of the time, the states, and whatever else is `known`."""

    def __init__(self, roots: Sequence[Expr], problem: Problem, tame: bool = False) -> None:
        self._roots, self._problem, self._tame = roots, problem, tame

    def __call__(self, time: Any, state: Any, known: Sources) -> jax.Array:
        return compute(self._roots, {**known, "time": time, "state": state})

    def forward(self, time: Any, y: Any, known: Sources, seeds: Any) -> jax.Array:
        """Row 0 of `y` and of the result is the value; row 1 + n its derivative along seed n."""
        value = self(time, y[0], known)[None]
        if not len(seeds):
            return value
        sources = {**known, "time": time, "state": y[0]}

        def along(dy: Any, seed: Any) -> jax.Array:
            return compute(self._tangents, {**sources, "state_seed": dy, "input_seed": seed})

        return jnp.concatenate([value, jax.vmap(along)(y[1:], seeds)])

    def pull(self, time: Any, state: Any, known: Sources, weights: Any) -> tuple[Any, Any]:
        """The cotangents of the states; and those of `wrt` and then the shared arrays."""
        sources = {**known, "time": time, "state": state, "cotangent": weights}
        by_state, by_inputs = jnp.split(compute(self._cotangents, sources), [len(state)])
        return by_state, by_inputs

    def reversible(self, time: Any, state: Any, inputs: Any, known: Sources) -> jax.Array:
        """The value, with `pull` as its reverse derivative. `inputs` only take their cotangent.

        JAX's own would turn an untaken branch into a NaN gradient.
        """

        def value(time: Any, state: Any, inputs: Any, known: Sources) -> jax.Array:
            return self(time, state, known)

        def pull_back(saved: tuple[Any, ...], weights: Any) -> tuple[Any, ...]:
            time, state, _, known = saved
            return None, *self.pull(time, state, known, weights), None

        function = jax.custom_vjp(value)
        function.defvjp(lambda *args: (value(*args), args), pull_back)
        result: jax.Array = function(time, state, inputs, known)
        return result

    @cached_property
    def _tangents(self) -> Sequence[Expr]:
        return self._problem.tangents(self._roots)

    @cached_property
    def _cotangents(self) -> Sequence[Expr]:
        problem, weights = self._problem, symbols_like("cotangent", self._roots)
        pulled = pull_back(self._roots, weights, self._tame, lambda _: False)
        by_state, by_shared = (
            filled([pulled.get(leaf, ZERO) for leaf in leaves], leaves)
            for leaves in (problem.states, problem.shared_leaves)
        )
        return [*by_state, *problem.directions.gradient(pulled), *by_shared]
