"""Two JAX primitives: a solve, and a linear map that knows its own transpose.

`custom_vjp` would rule out `jacfwd`, and `custom_jvp` the adjoint.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .jax_programs import program_for, result_types
from .job_function import (
    JobFunction,
    pull_back,
    push_forward,
    second_derivative,
    with_failures,
    without_gaps,
)

_Map = Callable[[Any, Any], Any]
"""From a point and a vector, linear in the vector."""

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
    if function.shared and (kind == "vjp" or axes[-1] is not None):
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
    if kind != "solve":
        raise second_derivative()
    if function.shared:
        tangents = [ad.instantiate_zeros(tangent) for tangent in tangents]
        (y, status), (change, _) = jax.jvp(
            functools.partial(_reversible, function), tuple(arrays), tuple(tangents)
        )
        return [y, status], [change, ad.Zero(jax.typeof(status).to_tangent_aval())]
    (table,), (tangent,) = arrays, tangents

    def with_jacobian(table: Any) -> tuple[Any, Any, Any]:
        y, status, jacobian = solve(function, "jacobian", table)
        return y, status, without_gaps(jnp, jacobian, status)

    maps: dict[str, _Map] = {"forward": _push_forward, "backward": _pull_back}
    if (first := function.kind_when_differentiated(len(table))) != "jacobian":
        nothing = jnp.zeros_like(table, shape=(len(table), *function.shape))
        (y, status, *_), point = solve(function, first, table, *[nothing] * (first == "vjp")), table
        maps = {
            "forward": lambda table, tangent: _push_forward(with_jacobian(table)[2], tangent),
            "backward": lambda table, cotangent: solve(function, "vjp", table, cotangent)[2],
        }
    else:
        y, status, point = with_jacobian(table)
    change = _linear.bind(point, ad.instantiate_zeros(tangent), **maps)
    return [y, status], [change, ad.Zero(jax.typeof(status).to_tangent_aval())]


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


def _apply(point: Any, vector: Any, *, forward: _Map, backward: _Map) -> Any:
    return forward(point, vector)


def _linear_type(*types: Any, forward: _Map, backward: _Map) -> Any:
    found = jax.eval_shape(forward, *(jax.ShapeDtypeStruct(t.shape, t.dtype) for t in types))
    return _like(types[1], found)


def _transpose(cotangent: Any, point: Any, _: Any, *, forward: _Map, backward: _Map) -> Any:
    cotangent = ad.instantiate_zeros(cotangent)
    return None, _linear.bind(point, cotangent, forward=backward, backward=forward)


def _batch_linear(arrays: Any, axes: Any, **maps: _Map) -> Any:
    (point, vector), (axis, own_axis) = arrays, axes
    vector = _leading(vector, own_axis, 0 if axis is None else point.shape[axis])
    mapped = {name: jax.vmap(each, (axis, 0)) for name, each in maps.items()}
    return _linear.bind(point, vector, **mapped), 0


def _differentiate_linear(arrays: Any, tangents: Any, **maps: _Map) -> Any:
    if not isinstance(tangents[0], ad.Zero):
        raise second_derivative()
    return _linear.bind(*arrays, **maps), _linear.bind(arrays[0], tangents[1], **maps)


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
