"""The array operations of expressions, for all three tracers. Their text has a bounded length.

An operand is a term with a shape, or NumPy's array. What moves entries irregularly becomes a
product with a constant sparse matrix.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..errors import JobError
from .terms import ATOM, POWER, PRODUCT, Shape, Term, as_term, common_shape

_MOST_RUNS = 12
_ALL = slice(None)


def is_sparse(value: Any) -> bool:
    return hasattr(type(value), "tocoo")


def is_old_matrix(value: Any) -> bool:
    """For SciPy's older classes, `*` is the matrix product."""
    return is_sparse(value) and type(value).__name__.endswith("_matrix")


class ScaledMatrix:
    """A sparse matrix times a number that varies, as in `k * L @ u`."""

    __array_ufunc__ = None

    def __init__(self, scale: Any, matrix: Any) -> None:
        self._scale, self._matrix = scale, matrix

    def __matmul__(self, x: Any) -> Any:
        return self._scale * (self._matrix @ x)

    def __rmatmul__(self, x: Any) -> Any:
        return self._scale * (x @ self._matrix)

    def __mul__(self, x: Any) -> Any:
        if not np.ndim(x):
            return ScaledMatrix(self._scale * x, self._matrix)
        return self @ x if is_old_matrix(self._matrix) else NotImplemented

    def __truediv__(self, x: Any) -> Any:
        return NotImplemented if np.ndim(x) else self * (1 / x)

    dot = __matmul__


def lifted(x: Any) -> Term:
    """Numbers as a constant, which is kept only once along an axis on which it is level."""
    if isinstance(x, Term):
        return x
    if (array := x if is_sparse(x) else np.asarray(x)).dtype.kind not in "biuf":
        raise JobError("model", f"the function has {array.dtype} where real numbers belong.")
    if is_sparse(x) and x.ndim == 2:
        entries = x.astype(float).tocoo()
        return _constant(entries if entries.nnz else 0 * ones_at([0], [0], x.shape))
    array = x.toarray() if is_sparse(x) else array
    for axis in range(array.ndim):
        if (array == (first := array[(*[_ALL] * axis, slice(1))])).all():
            array = first
    own = as_term(array.item()) if array.size == 1 else _constant(array.astype(float))
    found: Term = broadcast_to(own, np.shape(x))
    return found


def _constant(array: Any) -> Term:
    term = Term("", shape=array.shape)
    term.constant = array
    return term


def elementwise(operation: Callable[..., Any], *operands: Any) -> Any:
    shape = common_shape(*(x.shape for x in operands))
    if not math.prod(shape):
        return np.zeros(shape)
    return broadcast_to(operation(*(_unstretched(lifted(x)) for x in operands)), shape)


def _unstretched(x: Term) -> Term:
    return x.parts[0] if x.form.startswith("broadcast_to(") else x


def blank(shape: Sequence[int]) -> Any:
    """On which NumPy works a shape out, at no cost."""
    return np.broadcast_to(False, shape)


def broadcast_to(x: Any, shape: Sequence[int]) -> Any:
    if x.shape == (shape := tuple(map(int, shape))):
        return x
    if common_shape(x.shape, shape) != shape:
        raise JobError("model", f"the shape {x.shape} does not fit {shape}. Make them agree.")
    if not isinstance(x, Term):
        return np.broadcast_to(x, shape)
    return Term(f"broadcast_to({{}}, {[*shape]})", _unstretched(x), shape=shape)


def reshape(x: Any, shape: Any) -> Any:
    if not isinstance(x, Term):
        return x.reshape(shape)
    shape = blank(x.shape).reshape(shape).shape
    x = x.parts[0] if x.form.startswith("reshape(") or x.form == "[{}]" else x
    if x.shape == shape:
        return x
    if not shape:
        return index(x, (0,) * len(x.shape))
    if shape == (1,) and not x.shape:
        return Term("[{}]", x, shape=shape)
    return Term(f"reshape({{}}, {[*shape]})", x, shape=shape)


def transpose(x: Any, axes: Sequence[int]) -> Any:
    order, shape = normalize_axis_tuple(axes, len(x.shape)), blank(x.shape).transpose(axes).shape
    if list(order) == sorted(order):
        return x
    if not isinstance(x, Term):
        return x.transpose(order)
    return Term(f"transpose({{}}, {[*order]})", x, shape=shape)


def is_basic(key: Sequence[Any]) -> bool:
    """Whether NumPy gives a view for this index."""
    kinds = (int, np.integer, slice, type(None), type(...))
    return all(isinstance(each, kinds) and not isinstance(each, bool) for each in key)


def _by_axis(key: Sequence[Any], shape: Shape) -> list[Any]:
    """A basic index, with one integer or slice for each axis."""
    own = [each for each in key if each is not None]
    at = own.index(...) if ... in own else len(own)
    rest = own[at + 1 :]
    return [*own[:at], *[_ALL] * (len(shape) - at - len(rest)), *rest]


def _spans(key: Sequence[Any], shape: Shape) -> list[range]:
    picked = (range(n)[each] for each, n in zip(_by_axis(key, shape), shape, strict=True))
    return [each if isinstance(each, range) else range(each, each + 1) for each in picked]


def index(x: Any, key: Sequence[Any]) -> Any:
    if not isinstance(x, Term):
        return np.asarray(x[(*key, ...) if is_basic(key) and ... not in key else tuple(key)])
    if not is_basic(key):
        return moved(lambda labels: labels[tuple(key)], x)
    shape, spans = blank(x.shape)[tuple(key)].shape, _spans(key, x.shape)
    if not math.prod(shape):
        return np.zeros(shape)
    if (shape or x.form == "[{}]") and spans == [*map(range, x.shape)]:
        return reshape(x, shape)
    if x.pieces and (span := spans[axis := x.pieces[0]]).step == 1:
        first, *others = _cut_pieces(x, axis, span.start, span.stop)
        if not others:
            key = _by_axis(key, x.shape)
            key[axis] = _ALL if isinstance(key[axis], slice) else 0
            return reshape(index(first, key), shape)
    is_box = all(span.step == 1 for span in spans)
    if x.starts and is_box:
        own = zip(_by_axis(key, x.shape), spans, x.starts, strict=True)
        key = [
            slice(span.start + by, span.stop + by) if isinstance(each, slice) else span.start + by
            for each, span, by in own
        ]
        return reshape(index(x.parts[0], key), shape)
    term = Term(f"{{}}[{', '.join(map(_subscript, key))}]", x, needs=(ATOM,), shape=shape)
    if is_box and None not in key and len(shape) == len(spans):
        term.starts = [span.start for span in spans]
    return term


def _subscript(each: Any) -> str:
    if not isinstance(each, slice):
        return "..." if each is ... else str(each)
    ends = each.start, each.stop, *([] if each.step in (None, 1) else [each.step])
    return ":".join("" if end is None else str(operator.index(end)) for end in ends)


def cut(x: Any, axis: int, start: int, stop: int) -> Any:
    """Of a concatenation it takes only the pieces that it needs."""
    if start < stop and isinstance(x, Term) and x.pieces and x.pieces[0] == axis:
        return concatenate(_cut_pieces(x, axis, start, stop), axis)
    return index(x, (*[_ALL] * axis, slice(start, stop)))


def _cut_pieces(x: Term, axis: int, start: int, stop: int) -> list[Any]:
    assert x.pieces
    found, first = [], 0
    for piece in x.pieces[1]:
        low, high = max(start - first, 0), min(stop - first, length := piece.shape[axis])
        if low < high:
            found.append(piece if high - low == length else cut(piece, axis, low, high))
        first += length
    return found


def concatenate(parts: Sequence[Any], axis: int = 0) -> Any:
    if not any(isinstance(part, Term) for part in parts):
        return np.concatenate(parts, axis)
    axis, pieces = normalize_axis_index(axis, len(parts[0].shape)), list[Any]()
    if len({(len(x.shape), x.shape[:axis], x.shape[axis + 1 :]) for x in parts}) > 1:
        shapes = " and ".join(dict.fromkeys(str(part.shape) for part in parts))
        raise JobError("model", f"the shapes {shapes} cannot be joined. Make them agree.")
    for part in (part for part in parts if part.shape[axis]):
        if not isinstance(part, Term):
            pieces.append(np.array(part))
        else:
            pieces += part.pieces[1] if part.pieces and part.pieces[0] == axis else [part]
    if len(pieces) == 1:
        return pieces[0]
    first = pieces[0].shape
    shape = (*first[:axis], sum(piece.shape[axis] for piece in pieces), *first[axis + 1 :])
    form = f"[{', '.join(['{}'] * len(pieces))}]"
    if shape != (len(pieces),):
        form = f"concatenate({form}{f', {axis}' * (axis > 0)})"
    term = Term(
        form, *(lifted(reshape(x, ()) if x.shape == (1,) else x) for x in pieces), shape=shape
    )
    term.pieces = axis, pieces
    return term


def stack(parts: Sequence[Any], axis: int = 0) -> Any:
    shapes = (np.expand_dims(blank(part.shape), axis).shape for part in parts)
    return concatenate([*map(reshape, parts, shapes)], axis)


def placed(x: Any, key: Sequence[Any], value: Any) -> Any:
    """`x` after `x[key] = value`."""
    shape = blank(x.shape)[tuple(key)].shape
    extra = max(len(value.shape) - len(shape), 0)
    value = broadcast_to(reshape(value, value.shape[extra:]), shape)
    if not math.prod(shape):
        return x
    if is_basic(key) and all(span.step == 1 for span in _spans(key, x.shape)):
        spans = _spans(key, x.shape)
        return _in_box(x, spans, reshape(value, [*map(len, spans)]), 0)

    def assign(labels: Any, others: Any) -> Any:
        labels[tuple(key)] = others
        return labels

    return moved(assign, x, value)


def _in_box(x: Any, spans: Sequence[range], value: Any, axis: int) -> Any:
    if axis == len(spans):
        return value
    edges = itertools.pairwise((0, spans[axis].start, spans[axis].stop, x.shape[axis]))
    before, inside, after = (cut(x, axis, *ends) for ends in edges)
    return concatenate([before, _in_box(inside, spans, value, axis + 1), after], axis)


def moved(function: Callable[..., Any], *operands: Any) -> Any:
    """For a function that only moves entries. It is tried on their numbers."""
    flats = [reshape(x, -1) for x in operands]
    starts = itertools.accumulate((x.shape[0] for x in flats), initial=0)
    labels = (np.arange(math.prod(x.shape)).reshape(x.shape) + next(starts) for x in operands)
    places = np.asarray(function(*map(np.asarray, labels)))
    return reshape(take(concatenate(flats), places.ravel()), places.shape)


def take(x: Any, places: Any, axis: int = 0) -> Any:
    """`places` is a flat array, with no negative entry."""
    if not (isinstance(x, Term) and len(places)):
        return np.take(blank(x.shape) * 0.0 if isinstance(x, Term) else x, places, axis)
    if runs := _runs(places):
        return concatenate([index(x, (*[_ALL] * axis, run)) for run in runs], axis)
    order = [axis, *(d for d in range(len(x.shape)) if d != axis)]
    x, rows = transpose(x, order), np.arange(len(places))
    columns = reshape(x, (x.shape[0], -1)) if x.shape[1:] else x
    found = matmul(ones_at(rows, places, (len(places), x.shape[0])), columns)
    return transpose(reshape(found, (len(places), *x.shape[1:])), np.argsort(order).tolist())


def _runs(places: Any) -> list[slice] | None:
    """Slices that give these places, if a few do."""
    runs: list[slice] = []
    while len(places) and len(runs) < _MOST_RUNS:
        steps = np.diff(places)
        step = int(steps[0]) if len(steps) > 1 and steps[0] == steps[1] != 0 else 1
        count = 1 + int(np.append(steps != step, True).argmax())
        stop = int(places[count - 1]) + (1 if step > 0 else -1)
        runs.append(slice(int(places[0]), None if stop < 0 else stop, step))
        places = places[count:]
    return None if len(places) else runs


def ones_at(rows: Any, columns: Any, shape: Shape) -> Any:
    from scipy.sparse import coo_array

    return coo_array((np.ones(len(rows)), (rows, columns)), shape)


def reduced(name: str, x: Term, axis: Any = None, keepdims: bool = False) -> Any:
    """By `sum`, `mean`, `amax` or `amin`."""
    every = range(len(x.shape))
    axes = sorted(every if axis is None else normalize_axis_tuple(axis, len(every)))
    shape = tuple(n for d, n in enumerate(x.shape) if d not in axes)
    found = Term(f"{name}({{}}{f', {axes}' * bool(shape)})", x, shape=shape) if axes else x
    return reshape(found, [1 if d in axes else x.shape[d] for d in every]) if keepdims else found


def matmul(a: Any, b: Any) -> Term:
    left, right = a.shape, b.shape
    if not (left and right and left[-1] == right[-min(2, len(right))]):
        reason = f"the shapes {left} and {right} have no matrix product. Make them agree."
        raise JobError("model", reason)
    shape = (*common_shape(left[:-2], right[:-2]), *left[-2:-1], *(right[-1:] if right[1:] else ()))
    parts = lifted(a), lifted(b)
    return Term("{} @ {}", *parts, binding=PRODUCT, needs=(PRODUCT, POWER), shape=shape)


def contracted(a: Any, b: Any, summed: Any, batch: Any = ((), ())) -> Any:
    """Each of the last two lists axes of `a`, and of `b`. The batch's axes come first."""
    factors, kept = [], [a.shape[d] for d in batch[0]]
    for side, x in enumerate((a, b)):
        inner = normalize_axis_tuple(summed[side], len(x.shape))
        free = [d for d in range(len(x.shape)) if d not in (*inner, *batch[side])]
        kept += (x.shape[d] for d in free)
        groups = [inner, free] if side else [free, inner]
        groups = [batch[side], *groups] if batch[side] else groups if free else [inner]
        lengths = [math.prod(x.shape[d] for d in group) for group in groups]
        factors.append(reshape(transpose(x, [*itertools.chain(*groups)]), lengths))
    return reshape(matmul(*factors), kept)
