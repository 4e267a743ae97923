"""What each of NumPy's elementwise functions, and each operator, does to terms."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import JobError
from .array_terms import ScaledMatrix, is_sparse
from .arrays import where
from .terms import ATOM, POWER, PRODUCT, SIGN, SUM, Holder, Term, as_term, called, is_truth


def _add(a: Any, b: Any) -> Term:
    if is_truth(a) and is_truth(b):
        raise JobError(
            "model",
            "the function adds two comparisons, which is 'or' in NumPy and a count in Python."
            " Write | for the one, or 1.0*(a > b) + ... for the other.",
        )
    return plus(a, b)


def plus(a: Any, b: Any) -> Term:
    return Term("{} + {}", a, b, binding=SUM, needs=(SUM, PRODUCT))


def _infix(symbol: str, binding: int, needs: tuple[int, int]) -> Callable[[Any, Any], Term]:
    return lambda a, b: Term(f"{{}}{symbol}{{}}", a, b, binding=binding, needs=needs)


def _truth(form: str) -> Callable[..., Term]:
    return functools.partial(Term, f"({form})")


def _ignoring_nan(name: str) -> Callable[[Any, Any], Any]:
    def extreme(a: Any, b: Any) -> Any:
        found = called(name)(a, b)
        for one, other in ((a, b), (b, a)):
            if isinstance(one, Term) or math.isnan(one):
                found = where(one != one, other, found)
        return found

    return extreme


_SAME_NAME = (
    "sign floor ceil sqrt exp expm1 log log1p log2 log10 erf sin cos tan sinh cosh tanh arcsin"
    " arccos arctan arctan2 arcsinh arccosh arctanh erfc ndtr log_ndtr gamma lgamma"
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
    "minimum": called("min"),
    "maximum": called("max"),
    "fmin": _ignoring_nan("min"),
    "fmax": _ignoring_nan("max"),
    "isnan": lambda x: x != x,
    "isinf": lambda x: (x == math.inf) | (x == -math.inf),
    "isfinite": lambda x: (x == x) & (x != math.inf) & (x != -math.inf),
    "where": where,
    "clip": lambda x, low, high: np.clip(as_term(x), low, high),
    "square": lambda x: x**2,
    "reciprocal": lambda x: 1 / x,
    "cbrt": lambda x: np.sign(x) * abs(x) ** (1 / 3),
    "exp2": lambda x: 2**x,
    "logaddexp": lambda a, b: np.maximum(a, b) + np.log1p(np.exp(-abs(a - b))),
    "hypot": lambda first, *rest: np.sqrt(sum((x * x for x in rest), first * first)),
    "floor_divide": lambda a, b: np.floor(a / b),
    "remainder": called("mod"),
    "trunc": lambda x: where(x < 0, np.ceil(x), np.floor(x)),
    "fmod": lambda a, b: a - b * np.trunc(a / b),
    "heaviside": lambda x, at_zero: where(x > 0, 1, where(x < 0, 0, at_zero)),
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    **dict.fromkeys(("gammaln", "loggamma"), called("lgamma")),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
}


def _add_operators() -> None:
    def method(name: str, is_reflected: bool) -> Callable[..., Any]:
        def apply(self: Term, *others: Any) -> Any:
            args = (*others, self) if is_reflected else (self, *others)
            if name == "multiply" and is_sparse(others[0]):
                return ScaledMatrix(self, others[0])
            if any(isinstance(other, np.ndarray | list | tuple | Holder) for other in others):
                return getattr(np, name)(*args)
            return OPERATIONS[name](*args)

        return apply

    def by_name(self: Term, name: str) -> Any:
        """NumPy calls a method of the function's name on the entries of a plain array."""
        if name not in OPERATIONS:
            raise AttributeError(name)
        return functools.partial(OPERATIONS[name], self)

    Term.__getattr__ = by_name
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
