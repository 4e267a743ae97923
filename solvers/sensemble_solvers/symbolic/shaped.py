"""Arrays with axes, as expressions have them. Their operations follow NumPy's."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import NDArray

from .. import limits
from .contraction import Access, Indices, Nest
from .graph import ONE, Expr, apply, contract

Shape = tuple[int, ...]


class ShapeError(Exception):
    """Its text is a cause and a remedy."""


class Shaped(NamedTuple):
    """A strided view of a flat array. A scalar may stand in for that, if its entries are equal."""

    source: Expr
    shape: Shape
    access: Access

    @property
    def flat(self) -> Expr:
        return contract(
            [(Nest(self.shape, Access.whole(self.shape), (self.access,)), [self.source])]
        )


class Sparse(NamedTuple):
    """A matrix, times `factor`. It can only be scaled, transposed and multiplied."""

    values: Expr
    shape: Shape
    rows: Indices
    columns: Indices
    factor: Expr = ONE


Value = Expr | Shaped | Sparse


def shaped(flat: Expr, shape: Sequence[int]) -> Value:
    return Shaped(flat, _checked(shape), Access.whole(shape)) if shape else flat


def shape_of(value: Value) -> Shape:
    return () if isinstance(value, Expr) else value.shape


def flat(value: Value) -> Expr:
    return value if isinstance(value, Expr) else _dense(value).flat


def elementwise(operation: Callable[..., Expr], *values: Value) -> Value:
    if all(isinstance(value, Expr) for value in values):
        return operation(*values)
    shape = _common_shape([shape_of(value) for value in values])
    return shaped(operation(*(flat(broadcast_to(value, shape)) for value in values)), shape)


def operate(op: str, *values: Value) -> Value:
    """What an operator does."""
    if op == "matmul":
        return matmul(*values)
    parts = [x.factor if isinstance(x, Sparse) else x for x in values]
    matrices = [x for x in values[: 1 if op == "divide" else 2] if isinstance(x, Sparse)]
    is_scaled = op in ("multiply", "divide", "negative") and len(matrices) == 1
    if is_scaled and sum(map(bool, map(shape_of, values))) == 1:
        return matrices[0]._replace(factor=apply(op, *map(flat, parts)))
    return elementwise(functools.partial(apply, op), *values)


def broadcast_to(x: Value, shape: Any) -> Value:
    shape = _checked(_as_tuple(shape))
    remedy = f"its shape {shape_of(x)} does not stretch to {shape}. Make the last axes agree."
    return _viewed(x, lambda a: np.broadcast_to(a, shape), remedy)


def index(x: Value, key: tuple[Any, ...]) -> Value:
    return _viewed(x, lambda a: a[(*key, ...) if ... not in key else key])


def transpose(x: Value, *axes: Any) -> Value:
    if isinstance(x, Sparse) and not axes:
        return x._replace(shape=x.shape[::-1], rows=x.columns, columns=x.rows)
    return _viewed(x, lambda a: a.transpose(*axes))


def reshape(x: Value, *shape: Any) -> Value:
    return _viewed(shaped(flat(x), shape_of(x)), lambda a: a.reshape(*shape))


def total(x: Value, axis: Any = None) -> Value:
    array = _dense(x)
    axes = _axes(array, axis)
    kept = [1 if d in axes else length for d, length in enumerate(array.shape)]
    nest = Nest(array.shape, _unmoved(Access.whole(kept), kept), (array.access,))
    return shaped(contract([(nest, [array.source])]), _without(array.shape, axes))


def mean(x: Value, axis: Any = None) -> Value:
    count = math.prod(shape_of(x)[d] for d in _axes(_dense(x), axis))
    return elementwise(lambda each: each / count, total(x, axis))


def extreme(op: str, x: Value, axis: Any = None) -> Value:
    """By halves. Of an odd number, the middle one is in both."""
    for d in sorted(_axes(_dense(x), axis), reverse=True):
        while (length := shape_of(x)[d]) > 1:
            halves = _cut(x, d, None, -(length // 2)), _cut(x, d, length // 2, None)
            x = elementwise(functools.partial(apply, op), *halves)
        x = index(x, (*[slice(None)] * d, 0))
    return x


def roll(x: Value, shift: Any, axis: Any = None) -> Value:
    if axis is None:
        return reshape(roll(reshape(x, -1), shift, 0), shape_of(x))
    for by, along in _numpy(np.broadcast, shift, axis):
        (d,) = _axes(_dense(x), int(along))
        if cut := -int(by) % shape_of(x)[d]:
            x = concatenate([_cut(x, d, cut, None), _cut(x, d, None, cut)], d)
    return x


def concatenate(parts: Sequence[Value], axis: int = 0) -> Value:
    """A number counts as an array of one entry."""
    arrays = [_dense(part if shape_of(part) else reshape(part, 1)) for part in parts]
    first, (d,) = arrays[0].shape, _axes(arrays[0], _numpy(operator.index, axis))
    for other in (array.shape for array in arrays):
        if len(other) != len(first) or _without(other, [d]) != _without(first, [d]):
            raise ShapeError(f"the shapes {first} and {other} cannot be joined. Make them agree.")
    shape = _checked((*first[:d], sum(array.shape[d] for array in arrays), *first[d + 1 :]))
    target, terms = Access.whole(shape), []
    for array in arrays:
        terms.append((Nest(array.shape, target, (array.access,)), [array.source]))
        target = target._replace(offset=target.offset + array.shape[d] * target.strides[d])
    return shaped(contract(terms), shape)


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    if other := {shape_of(part) for part in parts} - {shape_of(parts[0])}:
        both = f"{shape_of(parts[0])} and {min(other)}"
        raise ShapeError(f"the shapes {both} cannot be stacked. Make them equal.")
    return concatenate([_viewed(part, lambda a: np.expand_dims(a, axis)) for part in parts], axis)


def matmul(a: Value, b: Value) -> Value:
    left, right = shape_of(a), shape_of(b)
    if not (left and right and left[-1] == right[-min(2, len(right))]):
        raise ShapeError(
            f"the shapes {left} and {right} have no matrix product. The last axis of the one must"
            " match the rows of the other."
        )
    if isinstance(a, Sparse):
        return _sparse_product(a, _dense(b))
    if isinstance(b, Sparse):
        return transpose(matmul(transpose(b), _dense(transpose(a))))
    # The axes are: those of a batch, rows, columns, and the one that is summed over.
    a = index(a, (None, None) if len(left) == 1 else (..., None, slice(None)))
    b = _viewed(b, lambda x: (x[None] if x.ndim == 1 else x.swapaxes(-1, -2))[..., None, :, :])
    every = (*_common_shape([left[:-2], right[:-2]]), *shape_of(a)[-3:-2], *shape_of(b)[-2:])
    factors = [_dense(_viewed(x, lambda own: np.broadcast_to(own, every))) for x in (a, b)]
    target = _unmoved(Access.whole(kept := (*every[:-1], 1)), kept)
    nest = Nest(every, target, tuple(x.access for x in factors))
    shape = (*every[:-3], *left[-2:-1], *(right[-1:] if right[1:] else ()))
    return shaped(contract([(nest, [x.source for x in factors])]), shape)


def _sparse_product(matrix: Sparse, x: Shaped) -> Value:
    if len(x.shape) > 2:
        raise ShapeError(f"a sparse matrix cannot multiply the shape {x.shape}. Reshape it.")
    shape, count = (matrix.shape[0], *x.shape[1:]), len(matrix.rows.values)
    order = range(len(shape))[::-1]
    target = Access.whole(shape).along(order)._replace(table=matrix.rows)
    values = Access(count, 0, (*[0] * len(shape[1:]), 1))
    sources = values, x.access.along(order)._replace(table=matrix.columns)
    nest = Nest((*shape[1:], count), target, sources)
    return shaped(matrix.factor * contract([(nest, [matrix.values, x.source])]), shape)


def _dense(x: Value) -> Shaped:
    if isinstance(x, Sparse):
        raise ShapeError("a sparse matrix can only be multiplied. Write it beside an @.")
    return Shaped(x, (), Access.scalar(0)) if isinstance(x, Expr) else x


def _viewed(x: Value, view: Callable[[NDArray[Any]], NDArray[Any]], remedy: str = "") -> Value:
    """NumPy works the strides out, on bytes that nobody reads."""
    source, shape, access = _dense(x)
    memory = np.empty(access.size, np.int8)
    try:
        seen = view(access.view(memory, shape))
    except (ValueError, IndexError, TypeError, OverflowError) as error:
        raise ShapeError(remedy or f"{error}. The array's shape is {shape}.") from None
    if not seen.size:
        raise ShapeError(f"no entry is left of the shape {shape}. Take at least one.")
    offset = seen.ctypes.data - memory.ctypes.data
    found = Shaped(source, seen.shape, Access(access.size, offset, seen.strides))
    return found if seen.ndim else found.flat


def _numpy(function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except (ValueError, TypeError, OverflowError) as error:
        raise ShapeError(f"{error}. Correct the arguments.") from None


def _axes(x: Shaped, axis: Any) -> Sequence[int]:
    every = range(len(x.shape))
    return every if axis is None else tuple(_numpy(normalize_axis_tuple, axis, len(every)))


def _cut(x: Value, axis: int, start: int | None, stop: int | None) -> Value:
    return index(x, (*[slice(None)] * axis, slice(start, stop)))


def _without(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(length for d, length in enumerate(shape) if d not in axes)


def _unmoved(access: Access, shape: Sequence[int]) -> Access:
    """Along the axes of length 1."""
    strides = (stride * (length > 1) for stride, length in zip(access.strides, shape, strict=True))
    return access._replace(strides=tuple(strides))


def _as_tuple(shape: Any) -> Shape:
    return tuple(shape) if isinstance(shape, Sequence) else (shape,)


def _common_shape(shapes: Sequence[Shape]) -> Shape:
    def joined(a: Shape, b: Shape) -> Shape:
        try:
            return np.broadcast_shapes(a, b)
        except ValueError:
            raise ShapeError(
                f"the shapes {a} and {b} do not match. Counted from the last, each pair of axes"
                " must be equal, or one of them 1."
            ) from None

    return functools.reduce(joined, shapes)


def _checked(shape: Sequence[int]) -> Shape:
    if math.prod(shape) > limits.ARRAY_ENTRIES or len(shape) > limits.ARRAY_AXES:
        raise ShapeError(
            f"the shape {tuple(shape)} passes the limit of {limits.ARRAY_ENTRIES:,} entries or"
            f" {limits.ARRAY_AXES} axes. Use a smaller array."
        )
    return tuple(shape)


class ArrayFunction(NamedTuple):
    """It takes an array, or a list of them, and then whole numbers or lists of those."""

    build: Callable[..., Value]
    usage: str
    takes_list: bool = False


ARRAY_FUNCTIONS = {
    "sum": ArrayFunction(total, "x[, axis]"),
    "mean": ArrayFunction(mean, "x[, axis]"),
    "amax": ArrayFunction(functools.partial(extreme, "maximum"), "x[, axis]"),
    "amin": ArrayFunction(functools.partial(extreme, "minimum"), "x[, axis]"),
    "roll": ArrayFunction(roll, "x, shift[, axis]"),
    "reshape": ArrayFunction(reshape, "x, shape"),
    "transpose": ArrayFunction(transpose, "x[, axes]"),
    "broadcast_to": ArrayFunction(broadcast_to, "x, shape"),
    "concatenate": ArrayFunction(concatenate, "[a, b][, axis]", takes_list=True),
    "stack": ArrayFunction(stack, "[a, b][, axis]", takes_list=True),
}
