"""NumPy's functions on arrays that stay whole. Any other takes them entry by entry."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from . import array_terms
from .array_terms import blank, elementwise, is_old_matrix
from .arrays import has_terms
from .operations import OPERATIONS
from .terms import Term, called, common_shape, is_truth, unknown
from .wholes import Whole, entry_by_entry, operand, wrapped


def applied(operation: Callable[..., Any], *args: Any) -> Any:
    """An operation on terms, entry by entry."""
    return wrapped(elementwise(operation, *map(operand, args)))


def whole(x: Any) -> Whole:
    return x if isinstance(x, Whole) else Whole(operand(x))


def even_extreme(name: str, a: Any, b: Any) -> Any:
    """`min` or `max`. At a tie JAX and PyTorch give each side half the slope; ours do not."""
    for one, other in ((a, b), (b, a)):
        if not has_terms(one) and np.all(operand(one) == (np.inf if name == "min" else -np.inf)):
            return np.broadcast_to(other, common_shape(a.shape, b.shape))
    return applied(lambda a, b: 0.5 * (called(name)(a, b) + called(name)(b, a)), a, b)


def log_add_exp(a: Any, b: Any) -> Any:
    def of_terms(a: Term, b: Term) -> Any:
        softplus = called("softplus")
        if "0" in (a.form, b.form):
            return softplus(b if a.form == "0" else a)
        return called("where")(a > b, a + softplus(b - a), b + softplus(a - b))

    return applied(of_terms, a, b)


def whole_ufunc(ufunc: Any, method: str, args: Any, options: dict[str, Any]) -> Any:
    name, (out,) = ufunc.__name__, options.pop("out", [None])
    options.pop("dtype", None)
    if method != "__call__" or not has_terms(args):
        found = entry_by_entry(getattr(ufunc, method), args, options)
        if method == "at" and isinstance(args[0], Whole):
            raise unknown(f"numpy.{name}.at")
    elif name == "matmul" or (name == "multiply" and any(map(is_old_matrix, args))):
        found = wrapped(array_terms.matmul(*map(operand, args)))
    elif name in OPERATIONS:
        found = applied(OPERATIONS[name], *args)
    else:
        found = entry_by_entry(ufunc, args, options)
    if out is not None and "where" in options:
        found = np.where(options["where"], found, out)
    if not isinstance(out, Whole) and (out is None or has_terms(found)):
        return found
    out[...] = found
    return out


def on_wholes(function: Any, args: Any, options: dict[str, Any]) -> Any:
    ours = _VIEWS.get(function)
    if not ours and has_terms((*args, *options.values())):
        ours = _FUNCTIONS.get(function)
    if ours and _takes(ours, args, options):
        return ours(*args, **options)
    return entry_by_entry(function, args, options)


def _takes(function: Callable[..., Any], args: Any, options: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **options)
    except TypeError:
        return False
    return True


def _reduction(name: str) -> Callable[..., Any]:
    def reduce(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        return wrapped(array_terms.reduced(name, operand(x), axis, keepdims))

    return reduce


def _variance(x: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    mean = np.mean(x, axis, keepdims=True)
    return np.sum((x - mean) ** 2, axis, keepdims=keepdims) / (x.size / mean.size - ddof)


def _reshaped_as_by(function: Any) -> Callable[..., Any]:
    def reshape(x: Any, axis: Any = None) -> Any:
        x = whole(x)
        return x.reshape(function(blank(x.shape), *[axis] * (axis is not None)).shape)

    return reshape


def _transposed_as_by(function: Any) -> Callable[..., Any]:
    def transpose(x: Whole, first: Any, second: Any) -> Any:
        return x.transpose(function(blank(range(x.ndim)), first, second).shape)

    return transpose


def _moving(function: Any) -> Callable[..., Any]:
    def move(x: Any, *args: Any, **options: Any) -> Any:
        return wrapped(array_terms.moved(lambda at: function(at, *args, **options), operand(x)))

    return move


def _flip(x: Whole, axis: Any = None) -> Any:
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if d in axes else 1) for d in range(x.ndim))]


def _fill_diagonal(x: Whole, val: Any) -> None:
    x[np.diag_indices(min(x.shape), x.ndim)] = val


def _concatenate(parts: Any, axis: Any = 0) -> Any:
    own = [operand(np.ravel(part) if axis is None else part) for part in parts]
    return wrapped(array_terms.concatenate(own, axis or 0))


def _hstack(parts: Any) -> Any:
    parts = [np.atleast_1d(whole(part)) for part in parts]
    return _concatenate(parts, min(1, parts[0].ndim - 1))


def _along(x: Whole, axis: int, key: slice) -> Any:
    return x[(*[slice(None)] * normalize_axis_index(axis, x.ndim), key)]


def _split(function: Any) -> Callable[..., Any]:
    def split(x: Whole, indices_or_sections: Any, axis: int = 0) -> Any:
        spans = function(np.arange(x.shape[axis]), indices_or_sections)
        return [_along(x, axis, slice(at[0], at[-1] + 1) if len(at) else slice(0)) for at in spans]

    return split


def _roll(x: Whole, shift: Any, axis: Any = None) -> Any:
    shift, *axes = (np.asarray(each).tolist() for each in (shift, axis) if each is not None)
    return Whole(Term(f"roll({{}}, {', '.join(map(str, (shift, *axes)))})", x.value))


def _diff(x: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if not n:
        return x
    given = (operand(part) for part in (prepend, x, append) if part is not None)
    if all(is_truth(x) if isinstance(x, Term) else x.dtype == bool for x in given):
        raise unknown("numpy.diff of comparisons")
    edge = list(np.shape(x))
    edge[axis] = 1
    parts = (whole(part) for part in (prepend, x, append) if part is not None)
    x = _concatenate([part if part.ndim else np.broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        x = _along(x, axis, slice(1, None)) - _along(x, axis, slice(-1))
    return x


def _pad(x: Any, pad_width: Any, mode: str = "constant", **options: Any) -> Any:
    widths, found = np.broadcast_to(pad_width, (x.ndim, 2)).tolist(), operand(x)
    is_copied = mode in ("edge", "wrap", "reflect", "symmetric") and not options
    if not (is_copied or mode == "constant"):
        return entry_by_entry(np.pad, (x, pad_width, mode), options)
    fills = np.broadcast_to(whole(options.get("constant_values", 0.0)), (x.ndim, 2))
    for axis, (before, after) in enumerate(widths):
        if is_copied:
            places = np.pad(np.arange(x.shape[axis]), (before, after), mode)  # type: ignore[call-overload]
            found = array_terms.take(found, places, axis)
            continue
        low, high = (
            np.zeros((*found.shape[:axis], count, *found.shape[axis + 1 :])) + fill
            for count, fill in zip((before, after), fills[axis], strict=True)
        )
        found = array_terms.concatenate([operand(low), found, operand(high)], axis)
    return wrapped(found)


def _gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    if edge_order != 1 or any(map(np.ndim, spacings)):
        return entry_by_entry(np.gradient, (f, *spacings), {"axis": axis, "edge_order": edge_order})
    axes, found = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim), []
    for at, d in enumerate(axes):
        steps = _diff(f, axis=d)
        middle = (_along(f, d, slice(2, None)) - _along(f, d, slice(-2))) / 2
        parts = _along(steps, d, slice(1)), middle, _along(steps, d, slice(-1, None))
        found.append(_concatenate(parts, d) / (spacings[at % len(spacings)] if spacings else 1))
    return found[0] if len(found) == 1 else tuple(found)


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    pairs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    return wrapped(array_terms.contracted(operand(a), operand(b), pairs))


def _dot(a: Any, b: Any) -> Any:
    return _tensordot(a, b, (-1, -min(2, np.ndim(b)))) if np.ndim(a) and np.ndim(b) else a * b


def _like(value: Any) -> Callable[..., Any]:
    def make(x: Whole, dtype: Any = None, *, shape: Any = None) -> Any:
        return wrapped(np.full(x.shape if shape is None else shape, value, dtype or float))

    return make


_VIEWS: dict[Any, Callable[..., Any]] = {
    np.shape: lambda x: x.shape,
    np.ndim: lambda x: len(x.shape),
    np.size: lambda x, axis=None: np.size(blank(x.shape), axis),
    np.reshape: lambda x, shape, order="C": whole(x).reshape(shape, order=order),
    np.ravel: lambda x, order="C": whole(x).reshape(-1, order=order),
    np.transpose: lambda x, axes=None: x.transpose(axes),
    np.flip: _flip,
    np.fill_diagonal: _fill_diagonal,
    **{f: _reshaped_as_by(f) for f in (np.squeeze, np.expand_dims)},
    **{f: (lambda x, f=f: _reshaped_as_by(f)(x)) for f in (np.atleast_1d, np.atleast_2d)},
    **{f: _transposed_as_by(f) for f in (np.swapaxes, np.moveaxis)},
    **{f: _split(f) for f in (np.split, np.array_split)},
}
"""These serve an array that has no terms yet too, since it may get some through a view."""
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.sum: _reduction("sum"),
    np.mean: _reduction("mean"),
    **dict.fromkeys((np.max, np.amax), _reduction("amax")),
    **dict.fromkeys((np.min, np.amin), _reduction("amin")),
    np.var: _variance,
    np.std: functools.wraps(_variance)(lambda *args, **options: _variance(*args, **options) ** 0.5),
    np.where: lambda condition, a, b: applied(called("where"), condition, a, b),
    np.broadcast_to: lambda x, shape: wrapped(
        array_terms.broadcast_to(operand(x), blank(shape).shape)
    ),
    np.copy: lambda x: x.copy(),
    **dict.fromkeys((np.zeros_like, np.empty_like), _like(0)),
    np.ones_like: _like(1),
    np.full_like: lambda x, fill_value: whole(np.zeros(x.shape) + fill_value),
    np.concatenate: _concatenate,
    np.stack: lambda parts, axis=0: wrapped(array_terms.stack([*map(operand, parts)], axis)),
    np.hstack: _hstack,
    np.vstack: lambda parts: _concatenate([np.atleast_2d(whole(part)) for part in parts]),
    np.column_stack: lambda parts: _hstack([whole(x).reshape(len(x), -1) for x in parts]),
    np.append: lambda x, values, axis=None: _concatenate([whole(x), whole(values)], axis),
    np.roll: _roll,
    np.diff: _diff,
    np.pad: _pad,
    np.gradient: _gradient,
    np.dot: _dot,
    np.tensordot: _tensordot,
    np.outer: lambda a, b: whole(a).reshape(-1, 1) * whole(b).reshape(-1),
    **{f: _moving(f) for f in (np.take, np.tile, np.repeat, np.delete, np.diagonal, np.rot90)},
}
