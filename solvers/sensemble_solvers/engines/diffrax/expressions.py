"""Expression graphs as JAX functions. Their derivatives come from the graph, not from autodiff."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ...memo import cached_property
from ...problem import Problem
from ...symbolic.derivatives import cotangents, tangents
from ...symbolic.graph import Expr, symbol, symbols
from .evaluation import Sources, compute


class Function:
    """Some expressions of the time, the states, and whatever else is `known`."""

    def __init__(self, roots: Sequence[Expr], problem: Problem, tame: bool = False) -> None:
        self._roots, self._wrt, self._tame = roots, problem.wrt, tame
        self._states = symbols("state", len(problem.rates))
        self._moving = [symbol("input", index) for index in problem.wrt]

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
        """The cotangents of the states and of all the inputs."""
        sources = {**known, "time": time, "state": state, "cotangent": weights}
        by_state, by_wrt = jnp.split(compute(self._cotangents, sources), [len(self._states)])
        return by_state, jnp.zeros_like(known["input"]).at[jnp.array(self._wrt)].set(by_wrt)

    def reversible(self, time: Any, state: Any, inputs: Any, known: Sources) -> jax.Array:
        """The value at these inputs, with `pull` as its reverse derivative.

        JAX's own would turn an untaken branch into a NaN gradient.
        """

        def value(time: Any, state: Any, inputs: Any, known: Sources) -> jax.Array:
            return self(time, state, {**known, "input": inputs})

        def pull_back(saved: tuple[Any, ...], weights: Any) -> tuple[Any, ...]:
            time, state, inputs, known = saved
            return None, *self.pull(time, state, {**known, "input": inputs}, weights), None

        function = jax.custom_vjp(value)
        function.defvjp(lambda *args: (value(*args), args), pull_back)
        result: jax.Array = function(time, state, inputs, known)
        return result

    @cached_property
    def _tangents(self) -> list[Expr]:
        moves = dict(zip(self._states, symbols("state_seed", len(self._states)), strict=True))
        moves |= zip(self._moving, symbols("input_seed", len(self._moving)), strict=True)
        return tangents(self._roots, moves)

    @cached_property
    def _cotangents(self) -> list[Expr]:
        weights = symbols("cotangent", len(self._roots))
        return cotangents(self._roots, weights, [*self._states, *self._moving], self._tame)
