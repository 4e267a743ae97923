"""A job as a PyTorch function."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from sensemble_solvers.devices import to_host
from sensemble_solvers.errors import JobError
from sensemble_solvers.problem import SHARED_GRADIENT
from sensemble_solvers.tracing.leaves import module_leaves

from ._bridges.job_function import (
    JobFunction,
    pull_back,
    second_derivative,
    with_failures,
    without_gaps,
)
from ._bridges.shared_values import SharedValues, require_values
from ._jobs import JobLike

try:
    import torch
except ImportError as error:
    raise ImportError("This needs PyTorch. Install it: pip install 'sensemble[torch]'") from error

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
    """`f(parameters[..., column]) -> y[..., time, output]`, which autograd differentiates once.

    The arguments are those of `sensemble.jax.function`. `shared_values` is a mapping by name, or
    the module that `Model.from_torch` took, or its parameters.
    """
    mapped = JobFunction(job, columns, shared, status, client)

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
        kind = mapped.kind_when_differentiated(len(table)) if is_tracked else "solve"
        y, codes, _ = _Solve.apply(table, values, mapped, kind)  # type: ignore[no-untyped-call]
        y = y.reshape(*members, *mapped.shape)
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


def _run(mapped: JobFunction, kind: str, *arrays: torch.Tensor) -> Callable[[str], torch.Tensor]:
    """The last array has the shared values, and is empty if there are none."""
    table, arrays = arrays[0], arrays if mapped.shared else arrays[:-1]
    dtype = mapped.precision(str(table.dtype).removeprefix("torch."))
    result = mapped.run(kind, *(a.detach().to(getattr(torch, dtype)) for a in arrays), dtype=dtype)

    def beside_table(name: str) -> torch.Tensor:
        # A job that names a device may give JAX's array, which `asarray` takes for raw bytes.
        if not torch.is_tensor(array := result[name]):
            array = to_host(array, result.route.device, result.transfers)
        own = torch.int8 if name == "status" else table.dtype
        return torch.asarray(array, dtype=own, device=table.device)

    return beside_table


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(table: torch.Tensor, values: torch.Tensor, mapped: JobFunction, kind: str) -> Any:
        nothing = [table.new_zeros(len(table), *mapped.shape)] if kind == "vjp" else []
        found = _run(mapped, kind, table, *nothing, values)
        jacobian = table.new_empty(0)
        if kind == "jacobian":
            jacobian = without_gaps(torch, found("jacobian"), found("status"))
        return found("y"), found("status"), jacobian

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        table, values, context.mapped, context.kind = inputs
        context.mark_non_differentiable(*output[1:])
        context.save_for_backward(table, values, output[2])

    @staticmethod
    def backward(context: Any, cotangent: torch.Tensor, *_: Any) -> Any:
        found = _PullBack.apply(cotangent, *context.saved_tensors, context.mapped)  # type: ignore[no-untyped-call]
        return *found, None, None


class _PullBack(torch.autograd.Function):
    """It depends on the table, so that a second derivative is refused and not taken for 0."""

    @staticmethod
    def forward(cotangent: Any, table: Any, values: Any, jacobian: Any, mapped: JobFunction) -> Any:
        if jacobian.numel():
            return pull_back(torch, jacobian, cotangent), torch.zeros_like(values)
        found, summed = _run(mapped, "vjp", table, cotangent, values), torch.zeros_like(values)
        if mapped.shared:
            summed = with_failures(torch, found(SHARED_GRADIENT), found("status"), cotangent)
        return found("gradient"), summed

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(_: Any, axes: Any, cotangents: Any, *rest: Any) -> Any:
        """For `jacrev`, which maps over the cotangent alone."""
        found = [_PullBack.forward(each, *rest) for each in cotangents.unbind(axes[0])]
        return tuple(map(torch.stack, zip(*found, strict=True))), (0, 0)

    @staticmethod
    def backward(context: Any, *_: Any) -> Any:
        raise second_derivative()
