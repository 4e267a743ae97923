"""Arrays of terms."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import JobError, quote
from .terms import Holder, Term, as_term, called, is_truth


class Terms(np.ndarray[Any, Any]):
    """An array of terms and numbers. Its entries may have `names`."""

    names: tuple[str, ...] = ()

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            if index not in self.names:
                raise JobError(
                    "model", f"the function asks for {quote(index)}, which is not given."
                )
            index = self.names.index(index)
        return super().__getitem__(_plain_index(index))

    def __setitem__(self, index: Any, value: Any) -> None:
        if _is_mask(index):
            mask = np.asarray(plain(index))
            rows = mask.reshape(mask.shape + (1,) * (self.ndim - mask.ndim))
            index, value = ..., where(rows, value, self)
        super().__setitem__(index, value)

    def __getattr__(self, name: str) -> Any:
        if name not in self.names:
            raise AttributeError(name)
        return self[name]

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        if np.dtype(dtype).kind == "f":
            return 1.0 * self if any(map(is_truth, self.flat)) else self.copy()
        if np.dtype(dtype).kind in "biu" and has_terms(self):
            return entrywise(lambda entry: as_term(entry).astype(dtype), self)
        return super().astype(dtype, *args, **options)


def _is_mask(index: Any) -> bool:
    return isinstance(index, Term) or (isinstance(index, np.ndarray) and index.dtype == object)


def _plain_index(index: Any) -> Any:
    return bool(Term("")) if _is_mask(index) else index


def as_terms(value: Any) -> Any:
    """An array of objects as `Terms`. Anything else stays as it is."""
    if isinstance(value, list | tuple):
        return type(value)(map(as_terms, value))
    if isinstance(value, np.ndarray) and value.dtype == object:
        return value.view(Terms) if value.ndim else value.item()
    return value


def plain(value: Any) -> Any:
    """Without the overrides above, so that NumPy takes it as any other array of objects."""
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    if isinstance(value, Term):
        boxed = np.empty((), object)
        boxed[()] = value
        return boxed
    return value.view(np.ndarray) if isinstance(value, Terms) else value


def has_terms(value: Any) -> bool:
    if isinstance(value, Holder):
        return isinstance(value.value, Term)
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(map(has_terms, value.flat))
    return (
        any(map(has_terms, value)) if isinstance(value, list | tuple) else isinstance(value, Term)
    )


def as_counts(values: Any) -> Any:
    has_truths = any(map(is_truth, np.ravel(plain(values))))
    return np.multiply(1.0, as_terms(np.array(plain(values), object))) if has_truths else values


def as_ufunc(operation: Callable[..., Any], count: int) -> Any:
    return np.frompyfunc(operation, count, 1, identity=None)


def entrywise(operation: Callable[..., Any], *args: Any) -> Any:
    return as_terms(as_ufunc(operation, len(args))(*plain(args)))


def where(condition: Any, a: Any, b: Any) -> Any:
    if any(isinstance(each, Holder) for each in (condition, a, b)):
        return np.where(condition, a, b)
    return entrywise(called("where"), condition, a, b)
