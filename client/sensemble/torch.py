"""A job as a PyTorch function."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from sensemble_solvers.errors import JobError
from sensemble_solvers.tracing.leaves import module_leaves

from ._bridges.job_function import JobFunction
from ._bridges.shared_values import SharedValues, require_values
from ._jobs import JobLike

try:
    import torch
except ImportError as error:
    raise ImportError("This needs PyTorch. Install it: pip install 'sensemble[torch]'") from error

from ._bridges.torch_functions import solve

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
    """`f(parameters[..., column]) -> y[..., time, output]`, which autograd differentiates twice.

    The arguments are those of `sensemble.jax.function`. `shared_values` is a mapping by name, or
    the module that `Model.from_torch` took, or its parameters.
    """
    mapped = JobFunction(job, columns, shared, status, client, loss)

    def solve_ensemble(parameters: Any, shared_values: Any = None) -> Any:
        require_values(mapped.shared, shared_values)
        parameters = torch.as_tensor(parameters)
        mapped.require_shape(parameters.shape)
        *members, count = parameters.shape
        table = parameters.to(torch.result_type(parameters, 1.0)).reshape(-1, count)
        values = table.new_empty(0)
        if mapped.shared:
            values = _flat(mapped.shared, shared_values, table)
            table = table.to(values.dtype)
        is_tracked = torch.is_grad_enabled() and (table.requires_grad or values.requires_grad)
        kind = mapped.kind_when_differentiated(len(table))
        y, codes, _ = solve(
            mapped, values, table, kind if is_tracked or mapped.gives_loss else "solve"
        )
        y = y.reshape((*members, *mapped.returned_shape))
        return (y, codes.reshape(members)) if status else y

    return solve_ensemble


def _flat(shared: SharedValues, given: Any, table: torch.Tensor) -> torch.Tensor:
    given = given.named_parameters() if isinstance(given, torch.nn.Module) else given
    if not isinstance(given, Mapping):
        given = [given] if torch.is_tensor(given) or not isinstance(given, Iterable) else [*given]
        if not all(isinstance(each, tuple) for each in given):
            if len(given) != len(shared.shapes):
                reason = f"it has {len(given)} values, and shared has {len(shared.shapes)} names."
                raise JobError("shared_values", f"{reason} Give the module, or a mapping by name.")
            given = zip(shared.in_model_order, given, strict=True)
    leaves = given if shared.is_by_name(given) else module_leaves(given, "shared_values")
    values = [x if torch.is_tensor(x) else table.new_tensor(x) for x in shared.chosen(leaves)]
    shared.require_shapes(values)
    if other := next((x.device for x in values if x.device != table.device), None):
        reason = f"it is on {other}, but the parameters are on {table.device}."
        raise JobError("shared_values", f"{reason} Put them on one device.")
    return torch.cat([table.new_empty(0), *(value.reshape(-1) for value in values)])
