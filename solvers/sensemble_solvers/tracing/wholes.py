"""A stand-in for an array that stays whole. Like NumPy's, it has views and can be assigned to."""

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..errors import JobError, quote
from . import array_terms
from .array_terms import is_sparse
from .arrays import as_terms, has_terms
from .terms import Holder, Term, unknown

KEEPS_WHOLE = ContextVar("keeps_whole", default=False)
"""Whether a new array, and a term times NumPy's array, is one of these."""
_METHODS = (
    "all any clip cumsum dot max mean min prod ravel repeat squeeze std sum swapaxes take var"
)


@contextlib.contextmanager
def keeping_whole(is_on: bool = True) -> Iterator[None]:
    token = KEEPS_WHOLE.set(is_on)
    try:
        yield
    finally:
        KEEPS_WHOLE.reset(token)


class Named:
    """An array whose parts can also be had by name."""

    names: Mapping[str, Any] = {}

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)  # type: ignore[misc]
        if key not in self.names:
            raise JobError("model", f"the function asks for {quote(key)}, which is not given.")
        return self.names[key]

    def __getattr__(self, name: str) -> Any:
        if name in self.names:
            return self.names[name]
        return super().__getattr__(name)  # type: ignore[misc]


class Whole(NDArrayOperatorsMixin, Holder):
    """`dispatch.py` gives it NumPy's functions."""

    dtype = np.dtype(float)
    __array_ufunc__: Any = None

    def __init__(self, value: Any) -> None:
        self._value, self.shape = value, value.shape
        self.ndim, self.size = len(value.shape), math.prod(value.shape)

    @property
    def value(self) -> Any:
        return self._value

    def write(self, value: Any) -> None:
        self._value = value if isinstance(value, Term) else np.array(value, float)

    def view(self, key: tuple[Any, ...]) -> "Whole":
        """For a basic index."""
        return _View(
            self,
            lambda x: array_terms.index(x, key),
            lambda part: array_terms.placed(self.value, key, part),
        )

    def reshape(self, *shape: Any, order: str = "C") -> "Whole":
        own = array_terms.blank(self.shape).reshape(*shape).shape
        if order not in "CF" and sum(length > 1 for length in self.shape) > 1:
            raise unknown(f"the order {order!r} of an array's memory")
        if order == "F":
            return self.T.reshape(own[::-1]).T
        return _View(
            self,
            lambda x: array_terms.reshape(x, own),
            lambda x: array_terms.reshape(x, self.shape),
        )

    def transpose(self, *axes: Any) -> "Whole":
        given = axes[0] if len(axes) == 1 else axes or None
        order = np.arange(self.ndim)[::-1] if given is None else np.arange(self.ndim)[[*given]]
        return _View(
            self,
            lambda x: array_terms.transpose(x, order.tolist()),
            lambda x: array_terms.transpose(x, order.argsort().tolist()),
        )

    def stretched(self, shape: tuple[int, ...]) -> "Whole":
        return _View(
            self,
            lambda x: array_terms.broadcast_to(x, shape),
            lambda x: array_terms.reshape(x, self.shape),
        )

    @property
    def T(self) -> "Whole":  # noqa: N802
        return self.transpose()

    def copy(self, order: str = "C") -> "Whole":
        return Whole(value if isinstance(value := self.value, Term) else value.copy())

    def flatten(self, order: str = "C") -> "Whole":
        return self.reshape(-1, order=order).copy()

    def astype(self, dtype: Any, **_: Any) -> Any:
        return wrapped(self.value.astype(dtype))

    def fill(self, value: Any) -> None:
        self[...] = value

    def __getitem__(self, key: Any) -> Any:
        if not array_terms.is_basic(key := _key(key)):
            return wrapped(array_terms.index(self.value, key))
        view = self.view(key)
        return view if view.ndim else wrapped(view.value)

    def __setitem__(self, key: Any, value: Any) -> None:
        if has_terms(key) and isinstance(key, Whole | Term):
            rows = Whole(operand(key)).reshape(key.shape + (1,) * (self.ndim - len(key.shape)))
            key, value = ..., np.where(rows, value, self)
        own, value = self.value, operand(value)
        if isinstance(own, Term) or isinstance(value, Term) or isinstance(self, _View):
            self.write(array_terms.placed(own, _key(key), value))
        else:
            own[_key(key)] = value

    def __len__(self) -> int:
        return len(array_terms.blank(self.shape))

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        if not isinstance(value := self.value, Term):
            return np.array(value, dtype)
        # SciPy leaves a product to the other factor only if that seems to be no array.
        is_factor = sys._getframe(1).f_globals.get("__name__", "").startswith("scipy.sparse")
        entries = np.empty(() if is_factor else self.shape, object)
        for place in np.ndindex(entries.shape):
            entries[place] = None if is_factor else wrapped(array_terms.index(value, place))
        return entries

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS.split():
            return functools.partial(getattr(np, name), self)
        if name.startswith("_") or isinstance(self.value, Term):
            raise AttributeError(name, name=name, obj=self)
        return getattr(self.value, name)


class _View(Whole):
    def __init__(self, base: Whole, read: Callable[[Any], Any], put: Callable[[Any], Any]) -> None:
        """`read` takes the base's value to its own, and `put` a new one back."""
        self._base, self._read, self._put, self._source = base, read, put, base.value
        super().__init__(read(self._source))

    @property
    def value(self) -> Any:
        if (source := self._base.value) is not self._source or not isinstance(source, Term):
            self._source, self._value = source, self._read(source)
        return self._value

    def write(self, value: Any) -> None:
        self._base.write(self._put(value))


def _key(key: Any) -> tuple[Any, ...]:
    if has_terms(key):
        bool(Term(""))
    return key if isinstance(key, tuple) else (key,)


def operand(x: Any) -> Any:
    """A term, NumPy's array of numbers or a sparse matrix."""
    if isinstance(x, Whole):
        return x.value
    if isinstance(x, Term) or is_sparse(x):
        return x
    if has_terms(x):
        is_boxed = isinstance(x, np.ndarray) and not x.ndim
        return operand(x.item()) if is_boxed else array_terms.stack([*map(operand, x)])
    array = np.asarray(x)
    return array.astype(float) if array.dtype == object else array


def wrapped(x: Any) -> Any:
    """As the traced function sees an operand. Only an array of floats can take terms later."""
    if isinstance(x, np.ndarray):
        return x[()] if not x.ndim else Whole(x) if x.dtype.kind == "f" else x
    return Whole(x) if isinstance(x, Term) and x.shape else x


def concerns_wholes(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(concerns_wholes, value))
    is_array = isinstance(value, np.ndarray) and value.ndim > 0
    return isinstance(value, Whole) or (is_array and KEEPS_WHOLE.get())


def entry_by_entry(function: Callable[..., Any], args: Any, options: Mapping[str, Any]) -> Any:
    """For what no array operation stands for, and for arrays that have no terms yet."""

    def entries(x: Any) -> Any:
        if isinstance(x, list | tuple):
            return type(x)(map(entries, x))
        return as_terms(np.asarray(x)) if isinstance(x, Whole) else x

    def whole(x: Any) -> Any:
        if isinstance(x, list | tuple):
            return (list if isinstance(x, list) else tuple)(map(whole, x))
        return wrapped(operand(x)) if isinstance(x, np.ndarray) else x

    with keeping_whole(False):
        return whole(function(*entries(args), **{k: entries(x) for k, x in options.items()}))
