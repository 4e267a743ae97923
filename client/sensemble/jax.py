"""A job as a JAX function."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from sensemble_solvers.tracing.leaves import tree_leaves

from ._bridges.jax_primitives import solve
from ._bridges.job_function import JobFunction
from ._bridges.shared_values import require_values
from ._jobs import JobLike

if TYPE_CHECKING:
    from ._remote.blocking import Client

__all__ = ["function"]


def function(
    job: JobLike,
    columns: Sequence[str] | None = None,
    *,
    shared: Iterable[str] | None = None,
    status: bool = False,
    client: "Client | None" = None,
) -> Callable[..., Any]:
    """`f(parameters[..., column]) -> y[..., time, output]`, in the argument's precision.

    It works under `jit`, `grad`, `vjp`, `jvp`, `jacfwd`, `jacrev` and `vmap`, on the argument's
    device.

    Args:
        job: As for `sensemble.run`. The argument takes the place of its ensemble.
        columns: The parameters and states that the argument holds. Default: the columns of the
            job's ensemble, or else all parameters that are not shared, or else the states. An
            array has a column for each entry.
        shared: The parameters that all members have in common. The function is then called as
            `f(parameters, shared_values)`, with a mapping by name or the pytree that
            `Model.from_jax` took, and has derivatives in reverse mode only.
        status: Return `(y, status)`. A member that fails has NaN in `y` either way.
        client: Solve on this server.
    """
    mapped = JobFunction(job, columns, shared, status, client)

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
        y = y.reshape(*members, *mapped.shape)
        return (y, codes.reshape(members)) if status else y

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
