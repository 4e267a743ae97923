"""What each operation means, in any library that follows the array API."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .contraction import Contraction

THRESHOLDS = ("less", "less_equal", "greater", "greater_equal")
NOT_SMOOTH = frozenset({*THRESHOLDS, "abs", "minimum", "maximum", "sign", "floor", "ceil", "rank"})
EQUALITIES = ("equal", "not_equal")


class ArrayOperations:
    """Looks an operation up by name. All but a few are the library's function of that name."""

    def __init__(self, library: Any, special: Mapping[str, Callable[..., Any]]) -> None:
        self._library = library
        self._own: dict[str, Callable[..., Any]] = {
            **special,
            "stop_gradient": lambda x: x,
            "delay": lambda x, lag: x,  # Only a constant is evaluated so.
            "saltation": lambda x, moment, shift: x,
            "guarded": lambda has_zero, product: library.where(has_zero != 0, 0, product),
            "where": lambda condition, a, b: library.where(condition != 0, a, b),
        }
        for name in (*THRESHOLDS, *EQUALITIES, "logical_and", "logical_or", "logical_not"):
            self._own[name] = self._as_number(getattr(library, name))

    def __getitem__(self, name: str) -> Callable[..., Any]:
        if isinstance(name, Contraction):  # It takes only NumPy's arrays.
            return name
        return self._own.get(name) or getattr(self._library, name)

    def _as_number(self, test: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: test(*args).astype(self._library.result_type(*args))


def _scipy() -> Any:
    import scipy.special

    return scipy.special


NUMPY_OPERATIONS = ArrayOperations(
    np,
    {
        "erf": np.vectorize(math.erf, otypes=[float]),
        "erfc": np.vectorize(math.erfc, otypes=[float]),
        "ndtr": lambda x: _scipy().ndtr(x),
        "log_ndtr": lambda x: _scipy().log_ndtr(x),
        "normal_hazard": lambda x: math.sqrt(2 / math.pi) / _scipy().erfcx(x / math.sqrt(2)),
        "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
        "softplus": lambda x: np.logaddexp(x, 0),
        "gamma": lambda x: _scipy().gamma(x),
        "lgamma": lambda x: _scipy().gammaln(x),
        "polygamma": lambda x, n: _scipy().polygamma(n, x),
    },
)
