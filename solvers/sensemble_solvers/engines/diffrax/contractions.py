"""A contraction as JAX's own slices, transposes and products."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ...symbolic.contraction import Access, Contraction, Nest


def contract(op: Contraction, args: Sequence[Any]) -> Any:
    first, *others = (_term(nest, factors) for nest, factors in op.terms(args))
    total = sum(others, first)
    return total if op.size > 1 else total[0]


def _term(nest: Nest, factors: Sequence[Any]) -> Any:
    shape, kept, dtype = nest.shape, nest.kept, factors[0].dtype
    operands: list[Any] = []
    for access, factor in zip(nest.sources, factors, strict=True):
        operands += _read(jnp.broadcast_to(factor, access.size), access, shape), _moving(access)
    read = {d for access in nest.sources for d in _moving(access)}
    # A GPU would otherwise round the factors of a float32 product to ten bits.
    value = jnp.einsum(*operands, [d for d in kept if d in read], precision="highest")
    repeats = math.prod(n for d, n in enumerate(shape) if d not in read and d not in kept)
    value = value.reshape([shape[d] if d in read else 1 for d in kept])
    value = jnp.broadcast_to(value * repeats if repeats > 1 else value, [shape[d] for d in kept])
    whole = jax.ShapeDtypeStruct((nest.target.size,), dtype)
    return jax.linear_transpose(lambda x: _read(x, nest.target, shape), whole)(value)[0]


def _moving(access: Access) -> list[int]:
    return [d for d, stride in enumerate(access.strides) if stride]


def _read(flat: Any, access: Access, shape: Sequence[int]) -> Any:
    """With only the axes along which it moves."""
    axes = _moving(access)
    access, shape = access.along(axes), [shape[d] for d in axes]
    strides = access.strides
    order = sorted(range(len(axes)), key=lambda d: -abs(strides[d]))
    reaches = [
        1 + sum(abs(strides[e]) * (shape[e] - 1) for e in order[n:]) for n in range(len(axes) + 1)
    ]
    if access.table or any(abs(strides[d]) < reaches[n + 1] for n, d in enumerate(order)):
        return flat.at[access.addresses(shape)].get(mode="promise_in_bounds")
    first = access.offset + sum(s * (n - 1) for s, n in zip(strides, shape, strict=True) if s < 0)
    x = flat[first:]
    for d in order:  # The last axis is cut into rows, of which the next axis takes a part.
        length = shape[d] * abs(strides[d])
        x = jnp.pad(x[..., :length], [*[(0, 0)] * (x.ndim - 1), (0, max(length - x.shape[-1], 0))])
        x = x.reshape(*x.shape[:-1], shape[d], abs(strides[d]))
    x = x[..., 0].transpose([order.index(d) for d in range(len(axes))])
    return jnp.flip(x, [d for d, stride in enumerate(strides) if stride < 0])
