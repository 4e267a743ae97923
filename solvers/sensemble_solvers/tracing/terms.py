"""Stand-ins for numbers and arrays, which record what is done to them."""

import functools
import math
import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import JobError, quote

SUM, PRODUCT, SIGN, POWER, ATOM = range(1, 6)
"""How tightly an expression binds. Comparisons are always written in brackets."""


if TYPE_CHECKING:
    _WithOperators = Any  # `_add_operators` gives it them.
else:
    _WithOperators = object


class Term(_WithOperators):  # type: ignore[misc]
    """`form` has a `{}` for each of `parts`, which is bracketed unless it binds as its `needs`."""

    __slots__ = ("binding", "form", "needs", "parts", "table")

    def __init__(
        self, form: str, *parts: Any, binding: int = ATOM, needs: tuple[int, ...] = ()
    ) -> None:
        self.form, self.parts = form, [as_term(part) for part in parts]
        self.binding, self.needs = binding, needs or (0,) * len(parts)
        self.table: dict[str, list[float]] | None = None

    def __bool__(self) -> bool:
        raise JobError(
            "model",
            "the function branches on a value (by if, and, or, not, or a comparison inside a"
            " library), which is not known while it is traced. Use np.where(condition, a, b),"
            " np.minimum or np.maximum, and join conditions with & and |.",
        )

    def __float__(self) -> float:
        raise JobError(
            "model",
            "the function turns a value into a plain number, which is not known while it is"
            " traced. Use NumPy's functions and np.where, and return a list.",
        )

    def __index__(self) -> int:
        return int(float(self))

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        return apply_ufunc(ufunc, method, args, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return apply_function(function, args, options)

    def __getattr__(self, name: str) -> Any:
        """NumPy calls a method of the function's name on the entries of a plain array."""
        if name not in OPERATIONS:
            raise AttributeError(name)
        return functools.partial(OPERATIONS[name], self)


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
            mask = np.asarray(_plain(index))
            rows = mask.reshape(mask.shape + (1,) * (self.ndim - mask.ndim))
            index, value = ..., OPERATIONS["where"](rows, value, self)
        super().__setitem__(index, value)

    def __getattr__(self, name: str) -> Any:
        if name not in self.names:
            raise AttributeError(name)
        return self[name]

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        return apply_ufunc(ufunc, method, args, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return apply_function(function, args, options)

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        if np.dtype(dtype).kind == "f":
            return 1.0 * self if any(map(_is_truth, self.flat)) else self.copy()
        if np.dtype(dtype).kind in "iu" and all(map(_is_truth, self.flat)):
            return 1.0 * self
        return super().astype(dtype, *args, **options)


def _is_mask(index: Any) -> bool:
    return isinstance(index, Term) or (isinstance(index, np.ndarray) and index.dtype == object)


def _plain_index(index: Any) -> Any:
    return bool(Term("")) if _is_mask(index) else index


def as_term(value: Any) -> Term:
    if isinstance(value, np.ndarray) and value.shape == ():
        value = value.item()
    if isinstance(value, Term):
        return value
    if not isinstance(value, numbers.Real | np.bool_):
        raise JobError("model", f"the function gives {quote(value)} where a real number belongs.")
    number = float(value)
    text = {"inf": "1/0", "-inf": "-1/0", "nan": "0/0"}.get(repr(number), repr(number))
    binding = PRODUCT if "/" in text else SIGN if text[0] == "-" else ATOM
    return Term(text.removesuffix(".0"), binding=binding)


def as_terms(value: Any) -> Any:
    """An array of objects as `Terms`. Anything else stays as it is."""
    if isinstance(value, list | tuple):
        return type(value)(map(as_terms, value))
    if isinstance(value, np.ndarray) and value.dtype == object:
        return value.view(Terms) if value.ndim else value.item()
    return value


def _plain(value: Any) -> Any:
    """Without the overrides above, so that NumPy takes it as any other array of objects."""
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    if isinstance(value, Term):
        boxed = np.empty((), object)
        boxed[()] = value
        return boxed
    return value.view(np.ndarray) if isinstance(value, Terms) else value


def has_terms(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(map(has_terms, value.flat))
    return (
        any(map(has_terms, value)) if isinstance(value, list | tuple) else isinstance(value, Term)
    )


def _on_numbers(function: Any, args: Any, options: dict[str, Any]) -> Any:
    """For arrays that could hold terms, but do not yet. So can the result."""

    def numeric(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(numeric, value))
        return np.asarray(value, float) if isinstance(value, Terms) else value

    found = function(*numeric(args), **{name: numeric(value) for name, value in options.items()})
    is_real = isinstance(found, np.ndarray) and found.dtype.kind == "f"
    return as_terms(found.astype(object)) if is_real else found


def _is_truth(value: Any) -> bool:
    return isinstance(value, Term) and value.form.startswith("(")


def _as_counts(values: Any) -> Any:
    has_truths = any(map(_is_truth, np.ravel(_plain(values))))
    return np.multiply(1.0, as_terms(np.array(_plain(values), object))) if has_truths else values


def _sum(values: Any, axis: Any = None, **options: Any) -> Any:
    return np.add.reduce(as_terms(np.asarray(values, object)), axis=axis, **options)


def _add(a: Any, b: Any) -> Term:
    if _is_truth(a) and _is_truth(b):
        raise JobError(
            "model",
            "the function adds two comparisons, which is 'or' in NumPy and a count in Python."
            " Write | for the one, or 1.0*(a > b) + ... for the other.",
        )
    return Term("{} + {}", a, b, binding=SUM, needs=(SUM, PRODUCT))


def _entrywise(operation: Callable[..., Any], count: int) -> Any:
    return np.frompyfunc(operation, count, 1, identity=None)


def apply_ufunc(ufunc: Any, method: str, args: Any, options: dict[str, Any]) -> Any:
    name, out = ufunc.__name__, options.pop("out", None)
    options.pop("dtype", None)
    if out is None and not has_terms(args):
        return _on_numbers(getattr(ufunc, method), args, options)
    if method == "__call__" and "where" in options and out:
        condition = options.pop("where")
        out[0][...] = _where(condition, apply_ufunc(ufunc, method, args, options), out[0])
        return out[0]
    if name in ("matmul", "vecdot", "matvec"):
        ours = ufunc
    elif name in OPERATIONS:
        ours = _entrywise(OPERATIONS[name], ufunc.nin)
    else:
        raise JobError("model", f"the function uses {name}, which expressions do not have.")
    if method == "reduce" and name in ("add", "multiply"):
        ours = ufunc  # It knows the sum of nothing.
        args = [_as_counts(args[0])]
    found = as_terms(getattr(ours, method)(*_plain(args), **options))
    if out is None:
        return found
    out[0][...] = found
    return out[0]


def apply_function(function: Any, args: Any, options: dict[str, Any]) -> Any:
    if function.__module__ == "numpy.linalg" and not has_terms(args):
        return _on_numbers(function, args, options)
    if ours := _FUNCTIONS.get(function.__name__):
        return ours(*args, **options)
    if "dtype" in options and np.dtype(options["dtype"]).kind == "f":
        del options["dtype"]
    return as_terms(function(*_plain(args), **{k: _plain(v) for k, v in options.items()}))


def _infix(symbol: str, binding: int, needs: tuple[int, int]) -> Callable[[Any, Any], Term]:
    return lambda a, b: Term(f"{{}}{symbol}{{}}", a, b, binding=binding, needs=needs)


def _truth(form: str) -> Callable[..., Term]:
    return functools.partial(Term, f"({form})")


def called(name: str) -> Callable[..., Term]:
    return lambda *parts: Term(f"{name}({', '.join(['{}'] * len(parts))})", *parts)


def _where(condition: Any, a: Any, b: Any) -> Any:
    return as_terms(_entrywise(called("where"), 3)(*_plain((condition, a, b))))


def _clip(x: Any, low: Any = None, high: Any = None, **bounds: Any) -> Any:
    low, high = (
        bounds.get("a_min", bounds.get("min", low)),
        bounds.get("a_max", bounds.get("max", high)),
    )
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _interpolate(x: Any, xp: Any, fp: Any) -> Any:
    def at(point: Any) -> Term:
        term = Term("", point)
        term.table = {"x": [*map(float, xp)], "values": [*map(float, fp)]}
        return term

    return as_terms(_entrywise(at, 1)(_plain(x)))


def _select(conditions: Any, choices: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        default = _where(condition, choice, default)
    return default


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    along = {"axis": axis, "keepdims": keepdims}
    if ord is None:
        return np.sqrt(np.sum(x * x, **along))
    if not (np.ndim(x) == 1 or isinstance(axis, int)) or ord not in (1, 2, math.inf):
        raise JobError("model", f"the norm of order {ord} cannot be traced. Write it out.")
    if ord == 2:
        return _norm(x, None, axis, keepdims)
    return (np.sum if ord == 1 else np.max)(abs(x), **along)


def _solve(matrix: Any, right: Any) -> Any:
    if has_terms(matrix):
        raise JobError("model", "np.linalg.solve needs a constant matrix. Write the solution out.")
    return np.linalg.inv(np.asarray(matrix, float)) @ right


def _extreme(ufunc: Any) -> Callable[..., Any]:
    return lambda x, axis=None, **options: ufunc.reduce(x, axis=axis, **options)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "where": _where,
    "clip": _clip,
    "interp": _interpolate,
    "select": _select,
    "sum": _sum,
    "norm": _norm,
    "solve": _solve,
    **dict.fromkeys(("max", "amax"), _extreme(np.maximum)),
    **dict.fromkeys(("min", "amin"), _extreme(np.minimum)),
    "any": _extreme(np.logical_or),
    "all": _extreme(np.logical_and),
}
_SAME_NAME = (
    "sign floor ceil sqrt exp expm1 log log1p log2 log10 erf sin cos tan sinh cosh tanh arcsin"
    " arccos arctan arctan2 arcsinh arccosh arctanh"
)
_COMPARISONS = {
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}
OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": _add,
    "subtract": _infix(" - ", SUM, (SUM, PRODUCT)),
    "multiply": _infix("*", PRODUCT, (PRODUCT, POWER)),
    "divide": _infix("/", PRODUCT, (PRODUCT, POWER)),
    **dict.fromkeys(("power", "float_power"), _infix("^", POWER, (ATOM, ATOM))),
    "negative": lambda x: Term("-{}", x, binding=SIGN, needs=(POWER,)),
    **dict.fromkeys(("positive", "conjugate"), lambda x: x),
    **{name: called(name) for name in _SAME_NAME.split()},
    **{name: _truth(f"{{}} {symbol} {{}}") for name, symbol in _COMPARISONS.items()},
    **dict.fromkeys(("logical_and", "bitwise_and"), _truth("{} and {}")),
    **dict.fromkeys(("logical_or", "bitwise_or"), _truth("{} or {}")),
    **dict.fromkeys(("logical_not", "invert"), _truth("not {}")),
    **dict.fromkeys(("absolute", "fabs"), called("abs")),
    **dict.fromkeys(("minimum", "fmin"), called("min")),
    **dict.fromkeys(("maximum", "fmax"), called("max")),
    "where": _where,
    "clip": lambda x, low, high: _clip(as_term(x), low, high),
    "square": lambda x: x**2,
    "reciprocal": lambda x: 1 / x,
    "cbrt": lambda x: np.sign(x) * abs(x) ** (1 / 3),
    "exp2": lambda x: 2**x,
    "logaddexp": lambda a, b: np.maximum(a, b) + np.log1p(np.exp(-abs(a - b))),
    "hypot": lambda a, b: np.sqrt(a * a + b * b),
    "floor_divide": lambda a, b: np.floor(a / b),
    "remainder": lambda a, b: a - b * np.floor(a / b),
    "heaviside": lambda x, at_zero: _where(x > 0, 1, _where(x < 0, 0, at_zero)),
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "erfc": lambda x: OPERATIONS["subtract"](1, called("erf")(x)),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
}


def _add_operators() -> None:
    def method(name: str, is_reflected: bool) -> Callable[..., Any]:
        def apply(self: Term, *others: Any) -> Any:
            args = (*others, self) if is_reflected else (self, *others)
            if any(isinstance(other, np.ndarray | list | tuple) for other in others):
                return getattr(np, name)(*args)
            return OPERATIONS[name](*args)

        return apply

    binary = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide"}
    binary |= {"pow": "power", "floordiv": "floor_divide", "mod": "remainder"}
    binary |= {"and": "logical_and", "or": "logical_or"}
    plain = {"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "logical_not"}
    plain |= dict(zip(("lt", "le", "gt", "ge", "eq", "ne"), _COMPARISONS, strict=True))
    for dunder, name in (binary | plain | {"floor": "floor", "ceil": "ceil"}).items():
        setattr(Term, f"__{dunder}__", method(name, False))
    for dunder, name in binary.items():
        setattr(Term, f"__r{dunder}__", method(name, True))


_add_operators()
