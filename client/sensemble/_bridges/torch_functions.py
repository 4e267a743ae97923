"""A solve and its derivatives as autograd's functions.

With J the Jacobian of y and H(c) the Hessian of c·y, they are y, J v, J'c and H(c) v. Each takes
the job's function and the shared values, and then arrays that have a row for each member.
"""

from collections.abc import Callable
from typing import Any

import torch

from sensemble_solvers.devices import to_host
from sensemble_solvers.errors import SensembleError
from sensemble_solvers.problem import SHARED_GRADIENT

from .job_function import (
    JobFunction,
    pull_back,
    push_forward,
    second_derivative_with_shared,
    third_derivative,
    weighted,
    with_failures,
    without_gaps,
)


def solve(mapped: JobFunction, values: Any, table: Any, kind: str) -> Any:
    """`y`, `status`, and the Jacobian, which is empty unless that is the `kind`."""
    return _Solve.call(mapped, values, table, kind)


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


class _Function(torch.autograd.Function):
    @classmethod
    def call(cls, *arguments: Any) -> Any:
        return cls.apply(*arguments)  # type: ignore[no-untyped-call]

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        pass


class _OfMembers(_Function):
    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        _keep(context, *inputs)

    @classmethod
    def vmap(cls, info: Any, axes: Any, mapped: JobFunction, values: Any, *rest: Any) -> Any:
        """A batch of ensembles is one larger ensemble, unless each has shared values or a sum."""
        size, is_summed = info.batch_size, mapped.shared and cls is _PullBack
        options = [each for each in rest if not torch.is_tensor(each)]
        stacked = [
            x.expand(size, *x.shape) if axis is None else x.movedim(axis, 0)
            for x, axis in zip((values, *rest), axes[1:], strict=True)
            if torch.is_tensor(x)
        ]
        if mapped.has_own_rows or is_summed or axes[1] is not None:
            each = [cls.call(mapped, *own, *options) for own in zip(*stacked, strict=True)]
            found = tuple(map(torch.stack, zip(*each, strict=True)))
        else:
            whole = cls.call(mapped, values, *(x.flatten(0, 1) for x in stacked[1:]), *options)
            found = tuple(x.unflatten(0, (size, len(x) // size)) for x in whole)
        return found, (0,) * len(found)


def _keep(context: Any, mapped: JobFunction, *arrays: Any) -> None:
    context.mapped = mapped
    context.set_materialize_grads(False)
    context.save_for_backward(*arrays)
    context.save_for_forward(*arrays)


def _kept(context: Any) -> Any:
    """The job's function, the shared values, the table, and the arrays that follow it."""
    return context.mapped, *context.saved_tensors


class _Solve(_OfMembers):
    @staticmethod
    def forward(mapped: JobFunction, values: Any, table: Any, kind: str) -> Any:
        nothing = [table.new_zeros(len(table), *mapped.shape)] if kind == "vjp" else []
        found = _run(mapped, kind, table, *nothing, values)
        jacobian = table.new_empty(len(table), 0)
        if kind == "jacobian":
            jacobian = without_gaps(torch, found("jacobian"), found("status"))
        return found("y").detach(), found("status"), jacobian

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        context.mark_non_differentiable(*output[1:])
        _keep(context, *inputs[:3], output[2])

    @staticmethod
    def backward(context: Any, c: Any, *_: Any) -> Any:
        if c is None:
            return None, None, None, None
        by_table, by_values = _PullBack.call(*_kept(context), c)
        return None, by_values if context.mapped.shared else None, by_table, None

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> Any:
        if context.mapped.shared:
            raise SensembleError("A function with shared= has no forward mode. Use reverse mode.")
        return _push_forward(_kept(context), tangents[2]), None, None


def _push_forward(kept: Any, v: Any) -> Any:
    mapped, values, table, jacobian = kept[:4]
    if not jacobian.numel():
        jacobian = solve(mapped, values.detach(), table.detach(), "jacobian")[2]
    return _PushForward.call(mapped, values, table, jacobian, v)[0]


class _PushForward(_OfMembers):
    @staticmethod
    def forward(mapped: JobFunction, values: Any, table: Any, jacobian: Any, v: Any) -> Any:
        return (push_forward(torch, jacobian, v),)

    @staticmethod
    def backward(context: Any, c: Any) -> Any:
        kept = _kept(context)
        _, _, by_table, _, by_v = (c is not None and x for x in context.needs_input_grad)
        by_table = _hvp(kept, c, kept[4]) if by_table else None
        return None, None, by_table, None, _PullBack.call(*kept[:4], c)[0] if by_v else None

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> Any:
        if tangents[2] is not None:
            raise SensembleError(
                "Forward mode over forward mode is not derived for PyTorch. Make one of them"
                " reverse mode, as torch.func.hessian does."
            )
        return (_push_forward(_kept(context), tangents[4]),)


class _PullBack(_OfMembers):
    @staticmethod
    def forward(mapped: JobFunction, values: Any, table: Any, jacobian: Any, c: Any) -> Any:
        if jacobian.numel():
            return pull_back(torch, jacobian, c), table.new_empty(0)
        found, summed = _run(mapped, "vjp", table, c, values), table.new_empty(0)
        if mapped.shared:
            summed = with_failures(torch, found(SHARED_GRADIENT), found("status"), c)
        return found("gradient"), summed

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        if not inputs[0].shared:
            context.mark_non_differentiable(output[1])
        _keep(context, *inputs)

    @staticmethod
    def backward(context: Any, u: Any, _: Any) -> Any:
        if context.mapped.shared:
            raise second_derivative_with_shared()
        kept = _kept(context)
        _, _, by_table, _, by_c = (u is not None and x for x in context.needs_input_grad)
        by_table = _hvp(kept, kept[4], u) if by_table else None
        return None, None, by_table, None, _push_forward(kept, u) if by_c else None

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> Any:
        if context.mapped.shared:
            raise second_derivative_with_shared()
        kept, (_, _, u, _, dc) = _kept(context), tangents
        by_table = None if u is None else _hvp(kept, kept[4], u)
        return _sum(by_table, None if dc is None else _PullBack.call(*kept[:4], dc)[0]), None


def _hvp(kept: Any, c: Any, v: Any) -> Any:
    mapped, values, table = kept[:3]
    return _HessianProduct.call(mapped, values, _Last.call(table), _Last.call(c), v)[0]


class _HessianProduct(_OfMembers):
    """It has a derivative by v alone, which `torch.autograd.functional.hvp` takes."""

    @staticmethod
    def forward(mapped: JobFunction, values: Any, table: Any, c: Any, v: Any) -> Any:
        product = _run(mapped, "hvp", table, c, v, values)("hessian_product")
        return (weighted(torch, mapped, product, c, v),)

    @staticmethod
    def backward(context: Any, u: Any) -> Any:
        point = _kept(context)[:4]
        return None, None, None, None, None if u is None else _HessianProduct.call(*point, u)[0]

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> Any:
        return _HessianProduct.call(*_kept(context)[:4], tangents[4])


class _Last(_Function):
    """A copy that refuses a derivative, which autograd would otherwise take for 0."""

    generate_vmap_rule = True

    @staticmethod
    def forward(array: Any) -> Any:
        return array.clone()

    @staticmethod
    def backward(context: Any, *_: Any) -> Any:
        raise third_derivative()

    @staticmethod
    def jvp(context: Any, *_: Any) -> Any:
        raise third_derivative()


def _sum(a: Any, b: Any) -> Any:
    return b if a is None else a if b is None else _Sum.call(a, b)


class _Sum(_Function):
    """Within a `jvp` rule, a plain sum would drop the tangents of an enclosing `jvp`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(a: Any, b: Any) -> Any:
        return a + b

    @staticmethod
    def backward(context: Any, c: Any) -> Any:
        return c, c

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> Any:
        return _sum(*tangents)
