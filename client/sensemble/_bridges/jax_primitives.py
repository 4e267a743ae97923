"""Two JAX primitives: a solve, and a linear map that knows its transpose and its derivative.

`custom_vjp` would rule out `jacfwd`, and `custom_jvp` the adjoint.

With J the Jacobian of y and H(c) the Hessian of c·y, the maps are J v and its transpose J'c. Along
u the second changes by H(c) u, which is its own transpose. The first changes by y''(v, u), whose
transpose takes c to H(c) v.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .jax_programs import program_for, result_types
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

_ENTRIES_AT_ONCE = 64


class _Map(NamedTuple):
    apply: Callable[..., Any]
    """From the table, an array that is held with it, and a vector. It is linear in the vector."""
    change: Callable[..., Any] | None = None
    """From those and a tangent of the table. A map of second derivatives has none."""


_solve, _linear = Primitive("sensemble_solve"), Primitive("sensemble_linear")
_solve.multiple_results = True


def solve(function: JobFunction, kind: str, *arrays: Any) -> Sequence[Any]:
    """From the arrays that `JobFunction` describes, those of `jax_programs.result_names`."""
    return list(_solve.bind(*arrays, function=function, kind=kind))


_compiled_solve = jax.jit(solve, static_argnums=(0, 1))


def _solve_now(*arrays: Any, function: JobFunction, kind: str) -> Any:
    with jax.disable_jit(False):
        return _compiled_solve(function, kind, *arrays)


def _solve_types(table: Any, *_: Any, function: JobFunction, kind: str) -> Any:
    types = result_types(function, kind, table)
    return [_like(table, each) for each in types]


def _like(given: Any, wanted: Any) -> Any:
    """Under `shard_map` a result varies over the same axes as its argument."""
    whole = given.sharding.update(spec=jax.sharding.PartitionSpec())
    return given.update(shape=wanted.shape, dtype=wanted.dtype, weak_type=False, sharding=whole)


def _lower_solve(
    platform: str, context: Any, *arrays: Any, function: JobFunction, kind: str
) -> Any:
    is_exported = context.module_context.lowering_parameters.for_export
    program, settings = program_for(function, kind, context.avals_in[0], platform, is_exported)
    with settings:
        return mlir.lower_fun(program, multiple_results=True)(context, *arrays)


def _batch_solve(arrays: Any, axes: Any, *, function: JobFunction, kind: str) -> Any:
    """A batch of ensembles is one larger ensemble, unless each has its own shared values or sum."""
    size = next(a.shape[axis] for a, axis in zip(arrays, axes, strict=True) if axis is not None)
    stacked = [_leading(array, axis, size) for array, axis in zip(arrays, axes, strict=True)]
    if function.has_own_rows or (function.shared and (kind == "vjp" or axes[-1] is not None)):
        found = jax.lax.map(lambda own: solve(function, kind, *own), stacked)
        return found, [0] * len(found)
    merged = [array.reshape(-1, *array.shape[2:]) for array in stacked]
    found = solve(function, kind, *([merged[0], arrays[-1]] if function.shared else merged))
    return [array.reshape(size, -1, *array.shape[1:]) for array in found], [0] * len(found)


def _leading(array: Any, axis: int | None, size: int) -> Any:
    if axis is None:
        return jnp.broadcast_to(array, (size, *array.shape))
    return jnp.moveaxis(array, axis, 0)


def _differentiate_solve(arrays: Any, tangents: Any, *, function: JobFunction, kind: str) -> Any:
    if function.shared:
        if kind != "solve":
            raise second_derivative_with_shared()
        tangents = [ad.instantiate_zeros(tangent) for tangent in tangents]
        (y, status), (change, _) = jax.jvp(
            functools.partial(_reversible, function), tuple(arrays), tuple(tangents)
        )
        return [y, status], [change, ad.Zero(jax.typeof(status).to_tangent_aval())]
    table = arrays[0]
    first = function.kind_when_differentiated(len(table)) if kind == "solve" else kind
    nothing = [jnp.zeros_like(table, shape=(len(table), *function.shape))] * (first == "vjp")
    y, status, *rest = solve(function, first, table, *nothing)
    is_known = first == "jacobian"
    held = without_gaps(jnp, rest[0], status) if is_known else table[:, :0]
    maps = _first_derivatives(function, is_known)
    change = _linear.bind(table, held, ad.instantiate_zeros(tangents[0]), **maps)
    # Only the maps read a Jacobian, and they account for its change themselves.
    found = [y, status, *(rest if kind != "solve" else ())]
    return found, [change, *(ad.Zero(jax.typeof(each).to_tangent_aval()) for each in found[1:])]


def _first_derivatives(function: JobFunction, is_known: bool) -> dict[str, _Map]:
    """If the Jacobian is known, it is the array that is held."""

    def forward(table: Any, jacobian: Any, v: Any) -> Any:
        if not is_known:
            _, status, jacobian = solve(function, "jacobian", table)
            jacobian = without_gaps(jnp, jacobian, status)
        return _push_forward(jacobian, v)

    def backward(table: Any, jacobian: Any, c: Any) -> Any:
        return _pull_back(jacobian, c) if is_known else solve(function, "vjp", table, c)[2]

    def hvp(table: Any, c: Any, v: Any) -> Any:
        return weighted(jnp, function, solve(function, "hvp", table, c, v)[0], c, v)

    def along_both(table: Any, v: Any, u: Any) -> Any:
        """y''(v, u), from a product for each entry of y."""
        shape, size = (len(table), *function.shape), function.shape[0] * function.shape[1]

        def entry(at: Any) -> Any:
            c = jax.nn.one_hot(at, size, dtype=table.dtype).reshape(function.shape)
            product = hvp(table, jnp.broadcast_to(c, shape), v)
            return _push_forward(product[:, None, None], u).ravel()

        at_once = min(size, _ENTRIES_AT_ONCE)
        return jax.lax.map(entry, jnp.arange(size), batch_size=at_once).T.reshape(shape)

    def change_of_forward(table: Any, _: Any, v: Any, u: Any) -> Any:
        transposed = _Map(lambda table, v, c: hvp(table, c, v))
        return _linear.bind(table, v, u, forward=_Map(along_both), backward=transposed)

    def change_of_backward(table: Any, _: Any, c: Any, u: Any) -> Any:
        return _linear.bind(table, c, u, forward=_Map(hvp), backward=_Map(hvp))

    return {
        "forward": _Map(forward, change_of_forward),
        "backward": _Map(backward, change_of_backward),
    }


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _reversible(function: JobFunction, table: Any, values: Any) -> Any:
    """With shared values. It comes in only after `vmap` has made its one larger ensemble."""
    return _solve_and_keep(function, table, values)[0]


def _solve_and_keep(function: JobFunction, table: Any, values: Any) -> Any:
    kind = function.kind_when_differentiated(len(table))
    nothing = [jnp.zeros_like(table, shape=(len(table), *function.shape))] * (kind == "vjp")
    y, status, *_ = solve(function, kind, table, *nothing, values)
    return (y, status), (table, values)


def _pull_back_shared(function: JobFunction, kept: Any, cotangents: Any) -> Any:
    (table, values), cotangent = kept, cotangents[0]
    _, status, gradient, summed = solve(function, "vjp", table, cotangent, values)
    return gradient, with_failures(jnp, summed, status, cotangent)


_reversible.defvjp(_solve_and_keep, _pull_back_shared)
_push_forward = jax.jit(functools.partial(push_forward, jnp))
_pull_back = jax.jit(functools.partial(pull_back, jnp))


def _apply(*arrays: Any, forward: _Map, backward: _Map) -> Any:
    return forward.apply(*arrays)


def _linear_type(*types: Any, forward: _Map, backward: _Map) -> Any:
    found = jax.eval_shape(forward.apply, *(jax.ShapeDtypeStruct(t.shape, t.dtype) for t in types))
    return _like(types[-1], found)


def _transpose(cotangent: Any, *arrays: Any, forward: _Map, backward: _Map) -> Any:
    cotangent = ad.instantiate_zeros(cotangent)
    return None, None, _linear.bind(*arrays[:2], cotangent, forward=backward, backward=forward)


def _batch_linear(arrays: Any, axes: Any, **maps: _Map) -> Any:
    size = next(a.shape[axis] for a, axis in zip(arrays, axes, strict=True) if axis is not None)
    own = (*axes[:2], 0)
    mapped = {
        name: _Map(jax.vmap(apply, own), change and jax.vmap(change, (*own, axes[0])))
        for name, (apply, change) in maps.items()
    }
    return _linear.bind(*arrays[:2], _leading(arrays[2], axes[2], size), **mapped), 0


def _differentiate_linear(arrays: Any, tangents: Any, **maps: _Map) -> Any:
    moves, change = [not isinstance(each, ad.Zero) for each in tangents], maps["forward"].change
    if not change and any(moves[:2]):
        raise third_derivative()
    terms = [change(*arrays, tangents[0])] if change and moves[0] else []
    if moves[2] or not terms:
        terms.append(_linear.bind(*arrays[:2], ad.instantiate_zeros(tangents[2]), **maps))
    return _linear.bind(*arrays, **maps), functools.reduce(jnp.add, terms)


_solve.def_impl(_solve_now)
_solve.def_abstract_eval(_solve_types)
for _platform in ("cpu", "tpu", None):
    mlir.register_lowering(_solve, functools.partial(_lower_solve, _platform or "gpu"), _platform)
batching.primitive_batchers[_solve] = _batch_solve
ad.primitive_jvps[_solve] = _differentiate_solve
_linear.def_impl(_apply)
_linear.def_abstract_eval(_linear_type)
mlir.register_lowering(_linear, mlir.lower_fun(_apply, multiple_results=False))
batching.primitive_batchers[_linear] = _batch_linear
ad.primitive_jvps[_linear] = _differentiate_linear
ad.primitive_transposes[_linear] = _transpose
