"""A job as a JAX function."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from ._bridges.jax_primitives import solve
from ._bridges.job_function import JobFunction
from ._jobs import JobLike

if TYPE_CHECKING:
    from ._remote.blocking import Client

__all__ = ["function"]


def function(
    job: JobLike,
    columns: Sequence[str] | None = None,
    *,
    status: bool = False,
    client: "Client | None" = None,
) -> Callable[[Any], Any]:
    """`f(parameters[..., column]) -> y[..., time, output]`, in the argument's precision.

    It works under `jit`, `grad`, `vjp`, `jvp`, `jacfwd`, `jacrev` and `vmap`, on the argument's
    device.

    Args:
        job: As for `sensemble.run`. The argument takes the place of its ensemble.
        columns: The parameters and states that the argument holds. Default: the columns of the
            job's ensemble, or else all parameters.
        status: Return `(y, status)`. A member that fails has NaN in `y` either way.
        client: Solve on this server.
    """
    mapped = JobFunction(job, columns, status, client)

    @jax.jit
    def solve_ensemble(parameters: Any) -> Any:
        mapped.require_shape(parameters.shape)
        *members, count = parameters.shape
        table = parameters.astype(jnp.result_type(parameters, float)).reshape(-1, count)
        y, codes = solve(mapped, "solve", table)
        y = y.reshape(*members, *mapped.shape)
        return (y, codes.reshape(members)) if status else y

    def with_lists(parameters: Any) -> Any:
        is_list = isinstance(parameters, list | tuple)
        return solve_ensemble(jnp.asarray(parameters) if is_list else parameters)

    return with_lists
