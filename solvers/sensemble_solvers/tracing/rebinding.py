"""A copy of a function whose `math`, `np.zeros`, `max`, splines and the like also take terms.

Only the copy sees the stand-ins: no module is patched.
"""

import builtins
import contextlib
import copy
import functools
import inspect
import math
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from .arrays import as_terms, has_terms
from .interpolants import fixed, interpolate, kind_of
from .operations import OPERATIONS
from .refusals import LIBRARIES
from .terms import Term, unknown
from .wholes import KEEPS_WHOLE, Whole, operand, wrapped

_DEEPEST_HOLDER = 3


def _has_terms(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_terms, value))
    is_boxed = isinstance(value, np.ndarray) and value.dtype == object
    return is_boxed or isinstance(value, Term | Whole)


def _for_terms(original: Any, ours: Callable[..., Any]) -> Callable[..., Any]:
    def either(*args: Any, **options: Any) -> Any:
        return (ours if _has_terms(args) else original)(*args, **options)

    return either


def _filled(original: Any) -> Callable[..., Any]:
    """An array of floats may later be given a term."""

    def make(*args: Any, **options: Any) -> Any:
        if KEEPS_WHOLE.get() and original is np.full and has_terms(args):
            return np.zeros(args[0]) + args[1]
        array = original(*args, **options)
        if KEEPS_WHOLE.get():
            return wrapped(operand(array))
        return as_terms(array.astype(object)) if array.dtype.kind in "fO" else array

    return make


def _converted(convert: Any) -> Callable[..., Any]:
    def make(value: Any, dtype: Any = float, *_: Any, ndmin: int = 0, **__: Any) -> Any:
        if KEEPS_WHOLE.get():
            whole = value if isinstance(value, Whole) else Whole(operand(value))
            if convert is np.asarray and whole is value and np.dtype(dtype or float).kind == "f":
                return whole
            return whole.reshape((1,) * (ndmin - whole.ndim) + whole.shape).astype(dtype)
        array = as_terms(np.array(value, object, ndmin=ndmin) if ndmin else convert(value, object))
        return array.astype(dtype) if np.dtype(dtype).kind in "biu" else array

    return make


def _of_any_array(function: Any) -> Callable[..., Any]:
    """NumPy asks a list, or a plain array, for no function of its own."""

    def call(x: Any, *args: Any, **options: Any) -> Any:
        is_plain = has_terms(x) and not isinstance(x, Whole)
        return function(as_terms(np.asarray(x, object)) if is_plain else x, *args, **options)

    return call


def _refused(name: str) -> Callable[..., Any]:
    def refuse(*_: Any, **__: Any) -> Any:
        raise unknown(name)

    return refuse


def _builtin_extreme(original: Any, name: str) -> Callable[..., Any]:
    def extreme(*args: Any, **options: Any) -> Any:
        values = args if len(args) > 1 else list(args[0])
        if options or not _has_terms(values):
            return original(values, **options)
        return functools.reduce(OPERATIONS[name], values)

    return extreme


class _Row:
    """Stands for `np.r_`."""

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        is_plain = not any(isinstance(part, slice | str) for part in parts)
        if KEEPS_WHOLE.get() and is_plain:
            return np.concatenate([np.atleast_1d(Whole(operand(part))) for part in parts])
        return np.r_[key]


class _Matrix(np.ndarray[Any, Any]):
    """An array's own `dot` would take the other factor entry by entry."""

    def dot(self, other: Any, out: Any = None) -> Any:
        return np.dot(self, other) if out is None else np.dot(self, other, out)


def _logarithm(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


_MATH = {name: name for name in dir(math) if name in OPERATIONS and name != "remainder"}
_MATH |= {f"a{name[3:]}": name for name in OPERATIONS if name.startswith("arc")} | {"pow": "power"}
_STAND_INS: dict[Any, Any] = {
    **{
        function: _for_terms(function, _refused(f"math.{name}"))
        for name, function in vars(math).items()
        if isinstance(function, types.BuiltinFunctionType) and name != "prod"
    },
    math.fsum: _for_terms(math.fsum, sum),
    **{getattr(math, n): _for_terms(getattr(math, n), OPERATIONS[op]) for n, op in _MATH.items()},
    math.log: _for_terms(math.log, _logarithm),
    **{make: _filled(make) for make in (np.zeros, np.ones, np.full, np.eye)},
    **{make: _filled(make) for make in (np.zeros_like, np.ones_like, np.full_like)},
    np.r_: _Row(),
    np.empty: _filled(np.zeros),
    np.empty_like: _filled(np.zeros_like),
    np.array: _for_terms(_filled(np.array), _converted(np.array)),
    **{make: _for_terms(make, _converted(np.asarray)) for make in (np.asarray, np.asanyarray)},
    **{f: _of_any_array(f) for f in (np.nan_to_num, np.sinc, np.gradient, np.interp, np.nansum)},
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
        return rebound(value) if isinstance(value, types.MethodType) else _holder(value)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(object.__getattribute__(self, "_instance"), name, value)


class _Interpolant:
    def __init__(self, interpolant: Any) -> None:
        self._interpolant = interpolant

    def __call__(self, x: Any, *args: Any, **options: Any) -> Any:
        if has_terms(x):
            return interpolate(self._interpolant, x, *args, **options)
        return self._interpolant(fixed(x), *args, **options)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._interpolant, name)
        return _maker(value) if callable(value) else value


def _maker(make: Any) -> Callable[..., Any]:
    """For a function that may give an interpolant."""

    def made(*args: Any, **options: Any) -> Any:
        if has_terms((*args, *options.values())):
            raise unknown(f"{make.__name__} with states, parameters or the time")
        return _holder(make(*map(fixed, args), **{k: fixed(v) for k, v in options.items()}))

    vars(made).update({n: _maker(m) for n, m in inspect.getmembers(make, inspect.ismethod)})
    return made


def _holder(value: Any, depth: int = 0) -> Any:
    """An interpolant's stand-in, or a copy of what holds one. Anything else stays as it is."""
    if kind_of(value):
        return _Interpolant(value)
    if type(value) is np.ndarray and value.dtype.kind == "f" and KEEPS_WHOLE.get():
        return value.view(_Matrix)
    is_listed = type(value) in (list, tuple, dict)
    if depth == _DEEPEST_HOLDER or isinstance(value, type | types.ModuleType | _Interpolant):
        return value
    parts = value if is_listed else getattr(value, "__dict__", {})
    items = parts.items() if isinstance(parts, dict) else enumerate(parts) if is_listed else ()
    changed = {key: new for key, old in items if (new := _holder(old, depth + 1)) is not old}
    if not changed:
        return value
    if isinstance(value, dict) and is_listed:
        return value | changed
    if is_listed:
        return type(value)(changed.get(at, each) for at, each in enumerate(value))
    held = copy.copy(value)
    if held is not value:
        vars(held).update(changed)
    return held


def _stand_in(value: Any) -> Any:
    if isinstance(value, types.ModuleType):
        is_ours = value.__name__ in ("numpy", "math", "scipy", "scipy.interpolate")
        return _Module(value) if is_ours else value
    is_named = inspect.isclass(value) or inspect.isfunction(value)
    if is_named and str(value.__module__).startswith("scipy.interpolate"):
        return _maker(value)
    ours = next((ours for original, ours in _STAND_INS.items() if original is value), None)
    return ours or _holder(value)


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
        function = rebound(value.func, copies or None)
        return functools.partial(function, *_holder(value.args), **_holder(value.keywords))
    if not isinstance(value, types.FunctionType):
        return _stand_in(value)
    if not is_entry and value.__code__.co_filename.startswith(LIBRARIES):
        return _stand_in(value)
    if id(value) not in copies:
        scope = value.__globals__ | {"__builtins__": _BUILTINS | {"__import__": _import}}
        cells = tuple(types.CellType() for _ in value.__closure__ or ())
        twin = types.FunctionType(value.__code__, scope, None, _holder(value.__defaults__), cells)
        twin.__kwdefaults__, copies[id(value)] = _holder(value.__kwdefaults__), twin
        for name in _names(value.__code__) & scope.keys():
            scope[name] = rebound(scope[name], copies)
        for cell, original in zip(cells, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # A cell may be empty.
                cell.cell_contents = rebound(original.cell_contents, copies)
    return copies[id(value)]


def _names(code: types.CodeType) -> set[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*inner)
