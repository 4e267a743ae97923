"""NumPy's two protocols for overrides, by which its functions reach terms and their arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .arrays import Terms, as_counts, as_terms, as_ufunc, has_terms, plain, where
from .operations import OPERATIONS
from .terms import Term, unknown
from .whole_functions import on_wholes, whole_ufunc
from .wholes import Whole, concerns_wholes

ARRAY_FUNCTIONS: dict[Any, Callable[..., Any]] = {}
"""What stands for some of NumPy's functions. `array_functions.py` fills it."""
_OF_ANY_ARRAY = (np.clip, np.select, np.nan_to_num, np.sinc, np.linalg.norm, np.linalg.solve)
"""Those of them that serve whole arrays too."""


def _on_numbers(function: Any, args: Any, options: dict[str, Any]) -> Any:
    """For arrays that could hold terms, but do not yet. So can the result."""

    def numeric(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(numeric, value))
        return np.asarray(value, float) if isinstance(value, Terms) else value

    found = function(*numeric(args), **{name: numeric(value) for name, value in options.items()})
    is_real = isinstance(found, np.ndarray) and found.dtype.kind == "f"
    return as_terms(found.astype(object)) if is_real else found


def _apply_ufunc(ufunc: Any, method: str, args: Any, options: dict[str, Any]) -> Any:
    name, out = ufunc.__name__, options.pop("out", None)
    options.pop("dtype", None)
    if out is None and not has_terms(args):
        return _on_numbers(getattr(ufunc, method), args, options)
    if method == "__call__" and "where" in options and out:
        condition = options.pop("where")
        out[0][...] = where(condition, _apply_ufunc(ufunc, method, args, options), out[0])
        return out[0]
    if name in ("matmul", "vecdot", "matvec"):
        ours = ufunc
    elif name in OPERATIONS:
        ours = as_ufunc(OPERATIONS[name], ufunc.nin)
    else:
        raise unknown(name)
    if method == "reduce" and name in ("add", "multiply"):
        ours = ufunc  # It knows the sum of nothing.
        args = [as_counts(args[0])]
    found = as_terms(getattr(ours, method)(*plain(args), **options))
    if out is None:
        return found
    out[0][...] = found
    return out[0]


def _apply_function(function: Any, args: Any, options: dict[str, Any]) -> Any:
    if function.__module__ == "numpy.linalg" and not has_terms(args):
        return _on_numbers(function, args, options)
    if ours := ARRAY_FUNCTIONS.get(function):
        return ours(*args, **options)
    if "dtype" in options and np.dtype(options["dtype"]).kind == "f":
        del options["dtype"]
    try:
        return as_terms(function(*plain(args), **{k: plain(v) for k, v in options.items()}))
    except Exception as error:
        if not has_terms((*args, *options.values())):
            return _on_numbers(function, args, options)
        raise unknown(f"{function.__module__}.{function.__name__}") from error


def _array_ufunc(_: Any, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
    if not concerns_wholes((*args, *options.values())):
        return _apply_ufunc(ufunc, method, args, options)
    return whole_ufunc(ufunc, method, args, options)


def _array_function(_: Any, function: Any, types: Any, args: Any, options: Any) -> Any:
    if not concerns_wholes((*args, *options.values())):
        return _apply_function(function, args, options)
    if function in _OF_ANY_ARRAY and has_terms(args):
        return ARRAY_FUNCTIONS[function](*args, **options)
    return on_wholes(function, args, options)


_TRACED: tuple[Any, ...] = (Term, Terms, Whole)
for _kind in _TRACED:
    _kind.__array_ufunc__, _kind.__array_function__ = _array_ufunc, _array_function
