"""A copy of a function whose `math`, `np.zeros`, `max` and the like also take terms.

Only the copy sees the stand-ins: no module is patched.
"""

import builtins
import contextlib
import functools
import math
import sysconfig
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from .terms import OPERATIONS, Term, as_terms

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def _has_terms(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_terms, value))
    return isinstance(value, Term) or (isinstance(value, np.ndarray) and value.dtype == object)


def _for_terms(original: Any, ours: Callable[..., Any]) -> Callable[..., Any]:
    def either(*args: Any, **options: Any) -> Any:
        return (ours if _has_terms(args) else original)(*args, **options)

    return either


def _filled(original: Any) -> Callable[..., Any]:
    """An array of floats may later be given a term."""

    def make(*args: Any, **options: Any) -> Any:
        array = original(*args, **options)
        return as_terms(array.astype(object)) if array.dtype.kind in "fO" else array

    return make


def _array(value: Any, *_: Any, **__: Any) -> Any:
    return as_terms(np.array(value, object))


def _view(value: Any, *_: Any, **__: Any) -> Any:
    return as_terms(np.asarray(value, object))


def _builtin_extreme(original: Any, name: str) -> Callable[..., Any]:
    def extreme(*args: Any, **options: Any) -> Any:
        values = args if len(args) > 1 else list(args[0])
        if options or not _has_terms(values):
            return original(values, **options)
        return functools.reduce(OPERATIONS[name], values)

    return extreme


def _logarithm(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


_MATH = {name: name for name in dir(math) if name in OPERATIONS and name != "remainder"}
_MATH |= {f"a{name[3:]}": name for name in OPERATIONS if name.startswith("arc")} | {"pow": "power"}
_STAND_INS: dict[Any, Callable[..., Any]] = {
    **{getattr(math, n): _for_terms(getattr(math, n), OPERATIONS[op]) for n, op in _MATH.items()},
    math.log: _for_terms(math.log, _logarithm),
    **{make: _filled(make) for make in (np.zeros, np.ones, np.full, np.eye)},
    **{make: _filled(make) for make in (np.zeros_like, np.ones_like, np.full_like)},
    np.empty: _filled(np.zeros),
    np.empty_like: _filled(np.zeros_like),
    np.array: _for_terms(_filled(np.array), _array),
    **{make: _for_terms(make, _view) for make in (np.asarray, np.asanyarray)},
    np.isscalar: _for_terms(np.isscalar, lambda value: isinstance(value, Term)),
}
_BUILTINS = vars(builtins) | {
    "max": _builtin_extreme(max, "maximum"),
    "min": _builtin_extreme(min, "minimum"),
}


class _Module:
    def __init__(self, module: types.ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return _stand_in(getattr(self._module, name))


class _Instance:
    """Stands for `self`, so that the methods which a method calls are copied too."""

    def __init__(self, instance: Any) -> None:
        object.__setattr__(self, "_instance", instance)

    def __getattribute__(self, name: str) -> Any:
        value = getattr(object.__getattribute__(self, "_instance"), name)
        return rebound(value) if isinstance(value, types.MethodType) else value

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(object.__getattribute__(self, "_instance"), name, value)


def _stand_in(value: Any) -> Any:
    if value is np or value is math:
        return _Module(value)
    return next((ours for original, ours in _STAND_INS.items() if original is value), value)


def _import(*args: Any, **options: Any) -> Any:
    return _stand_in(__import__(*args, **options))


def rebound(value: Any, copies: dict[int, Any] | None = None) -> Any:
    """The caller's own functions that it refers to are copied too."""
    is_entry, copies = copies is None, copies or {}
    if isinstance(value, types.MethodType) and is_entry:
        return types.MethodType(rebound(value.__func__), _Instance(value.__self__))
    if is_entry and isinstance(getattr(value, "__call__", None), types.MethodType):  # noqa: B004
        return rebound(value.__call__)
    if isinstance(value, functools.partial):
        return functools.partial(rebound(value.func, copies or None), *value.args, **value.keywords)
    if not isinstance(value, types.FunctionType):
        return _stand_in(value)
    if not is_entry and value.__code__.co_filename.startswith(_LIBRARIES):
        return _stand_in(value)
    if id(value) not in copies:
        scope = value.__globals__ | {"__builtins__": _BUILTINS | {"__import__": _import}}
        cells = tuple(types.CellType() for _ in value.__closure__ or ())
        copy = types.FunctionType(value.__code__, scope, None, value.__defaults__, cells)
        copy.__kwdefaults__, copies[id(value)] = value.__kwdefaults__, copy
        for name in _names(value.__code__) & scope.keys():
            scope[name] = rebound(scope[name], copies)
        for cell, original in zip(cells, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # A cell may be empty.
                cell.cell_contents = rebound(original.cell_contents, copies)
    return copies[id(value)]


def _names(code: types.CodeType) -> set[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*inner)
