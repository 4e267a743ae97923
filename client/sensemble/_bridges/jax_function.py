"""What a caller of the JAX bridge holds: it checks the arguments, and shapes the result."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from sensemble_solvers.tracing.leaves import tree_leaves

from .jax_primitives import solve
from .job_function import JobFunction
from .shared_values import require_values


def jax_function(mapped: JobFunction) -> Callable[..., Any]:
    @jax.jit
    def solve_ensemble(parameters: Any, values: list[Any]) -> Any:
        mapped.require_shape(parameters.shape)
        *members, count = parameters.shape
        dtype = jnp.result_type(parameters, *values, float)
        arrays = [parameters.astype(dtype).reshape(-1, count)]
        if mapped.shared:
            mapped.shared.require_shapes(values)
            arrays.append(jnp.concatenate([value.ravel() for value in values], dtype=dtype))
        y, codes = solve(mapped, "solve", *arrays)
        y = y.reshape((*members, *mapped.returned_shape))
        return (y, codes.reshape(members)) if mapped.gives_status else y

    def call(parameters: Any, shared_values: Any = None) -> Any:
        require_values(mapped.shared, shared_values)
        values = []
        if mapped.shared:
            if not mapped.shared.is_by_name(shared_values):
                shared_values = tree_leaves(shared_values, "p", "shared_values")
            values = mapped.shared.chosen(shared_values)
        return solve_ensemble(_as_array(parameters), [*map(_as_array, values)])

    return call


def _as_array(value: Any) -> Any:
    return jnp.asarray(value) if isinstance(value, list | tuple) else value
