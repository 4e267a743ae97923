"""Expression graphs as JAX functions. Their derivatives come from the graph, not from autodiff."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ...symbolic.derivatives import cotangents, tangents
from ...symbolic.graph import Expr, evaluate, symbol, symbols
from ...symbolic.numeric import ArrayOperations

_OPERATIONS = ArrayOperations(jnp, jax.lax.erf)


def compute(roots: Sequence[Expr], **sources: Any) -> jax.Array:
    """The roots as a vector. `sources` has an array for each kind of symbol, `input` among them."""
    dtype = sources["input"].dtype

    def leaf(node: Expr) -> Any:
        if node.number is not None:
            return jnp.asarray(node.number, dtype)
        return sources["time"] if node.op == "time" else sources[node.op][node.index]

    def operation(node: Expr, args: list[Any]) -> Any:
        exponent = node.args[-1].number
        if node.op == "pow" and exponent and exponent.is_integer() and abs(exponent) < 2**16:
            return jax.lax.integer_pow(args[0], int(exponent))
        return _OPERATIONS[node.op](*args)

    return jnp.stack(evaluate(roots, leaf, operation))


class Function:
    """Some expressions of the time, the states, the inputs and the data."""

    def __init__(self, roots: Sequence[Expr], states: int, wrt: Sequence[int]) -> None:
        self._roots, self._wrt = roots, wrt
        self._states = symbols("state", states)
        self._moving = [symbol("input", index) for index in wrt]

    def __call__(self, time: Any, state: Any, inputs: Any, data: Any = None) -> jax.Array:
        return compute(self._roots, time=time, state=state, input=inputs, data=data)

    def forward(self, time: Any, y: Any, inputs: Any, seeds: Any, data: Any = None) -> jax.Array:
        """Row 0 of `y` and of the result is the value; row 1 + n its derivative along seed n."""
        value = self(time, y[0], inputs, data)[None]
        if not len(seeds):
            return value
        moves = dict(zip(self._states, symbols("state_seed", len(self._states)), strict=True))
        moves |= zip(self._moving, symbols("input_seed", len(self._moving)), strict=True)
        roots = tangents(self._roots, moves)
        sources = {"time": time, "state": y[0], "input": inputs, "data": data}

        def along(dy: Any, seed: Any) -> jax.Array:
            return compute(roots, state_seed=dy, input_seed=seed, **sources)

        return jnp.concatenate([value, jax.vmap(along)(y[1:], seeds)])

    def reversible(self, time: Any, state: Any, inputs: Any, data: Any = None) -> jax.Array:
        """The value, with a reverse derivative in which a zero cotangent wins over NaN.

        JAX's own would turn a rejected step or an untaken branch into a NaN gradient.
        """
        weights = symbols("cotangent", len(self._roots))
        pulled = cotangents(self._roots, weights, [*self._states, *self._moving])

        def pull_back(saved: tuple[Any, ...], cotangent: Any) -> tuple[Any, ...]:
            sources = dict(zip(("time", "state", "input", "data"), saved, strict=True))
            found = compute(pulled, cotangent=cotangent, **sources)
            by_state, by_wrt = jnp.split(found, [len(self._states)])
            by_input = jnp.zeros_like(sources["input"]).at[jnp.array(self._wrt)].set(by_wrt)
            return None, by_state, by_input, None

        function = jax.custom_vjp(self.__call__)
        function.defvjp(lambda *args: (self(*args), args), pull_back)
        result: jax.Array = function(time, state, inputs, data)
        return result
