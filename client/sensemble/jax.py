"""A job as a JAX function."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from ._bridges.jax_function import jax_function
from ._bridges.job_function import JobFunction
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
    loss: bool = False,
    client: "Client | None" = None,
) -> Callable[..., Any]:
    """`f(parameters[..., column]) -> y[..., time, output]`, in the argument's precision.

    It works under `jit`, `grad`, `vjp`, `jvp`, `jacfwd`, `jacrev` and `vmap`, on the argument's
    device, and can be differentiated twice.

    Args:
        job: As for `sensemble.run`. The argument takes the place of its ensemble.
        columns: The parameters and states that the argument holds. Default: the columns of the
            job's ensemble, or else all parameters that are not shared, or else the states. An
            array has a column for each entry.
        shared: The parameters that all members have in common. The function is then called as
            `f(parameters, shared_values)`, with a mapping by name or the pytree that
            `Model.from_jax` took, and has derivatives in reverse mode only.
        status: Return `(y, status)`. A member that fails has NaN in `y` either way.
        loss: Return the job's `analysis.loss`, one number for each member, in place of `y`. A
            PEtab problem always returns its negative log-likelihood.
        client: Solve on this server.
    """
    return jax_function(JobFunction(job, columns, shared, status, client, loss))
