"""What each operation means, in any library that follows the array API."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

THRESHOLDS = ("less", "less_equal", "greater", "greater_equal")
EQUALITIES = ("equal", "not_equal")


class ArrayOperations:
    """Looks an operation up by name. All but a few are the library's function of that name."""

    def __init__(self, library: Any, erf: Callable[[Any], Any]) -> None:
        self._library = library
        self._own: dict[str, Callable[..., Any]] = {
            "erf": erf,
            "hold": lambda x: x,
            "nudge": lambda x, moment, shift: x,
            "where": lambda condition, a, b: library.where(condition != 0, a, b),
        }
        for name in (*THRESHOLDS, *EQUALITIES, "logical_and", "logical_or", "logical_not"):
            self._own[name] = self._as_number(getattr(library, name))

    def __getitem__(self, name: str) -> Callable[..., Any]:
        return self._own.get(name) or getattr(self._library, name)

    def _as_number(self, test: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: test(*args).astype(self._library.result_type(*args))


NUMPY_OPERATIONS = ArrayOperations(np, np.vectorize(math.erf, otypes=[float]))
