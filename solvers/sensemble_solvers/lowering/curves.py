"""Inputs and tables, as stretches of the problem's one table of numbers.

A curve of n knots has n + 1 cells. Its stretch holds the cells' edges, from minus to plus infinity,
and then for each cell an anchor, the value there and the slope. A cubic adds two coefficients.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..symbolic.graph import Expr, apply
from .frame import Frame


class Stretch:
    """Where the knots that `key` names lie in the table, with a column of numbers for each cell."""

    def __init__(self, frame: Frame, key: str) -> None:
        self._first, self._count = frame.setting(f"{key} first"), frame.setting(f"{key} count")

    def cell(self, x: Expr) -> Expr:
        """How many knots are at most `x`."""
        return apply("rank", x, self._first, self._count)

    def upper_edge(self, cell: Expr) -> Expr:
        return apply("entry", self._first + cell)

    def column(self, index: int, cell: Expr) -> Expr:
        return apply("entry", (self._first + (index + 1) * (self._count + 1)) + cell)


def curve_at(x: Expr, stretch: Stretch, degree: int) -> Expr:
    anchor, *lower, value = (stretch.column(index, stretch.cell(x)) for index in range(degree + 2))
    for coefficient in reversed(lower):
        value = coefficient + value * (x - anchor)
    return value


class TablePacker:
    """Lays stretches end to end, and notes the settings that find them."""

    def __init__(self) -> None:
        self.settings: dict[str, float] = {}
        self._parts: list[NDArray[Any]] = []
        self._length = 0

    def add(self, key: str, knots: NDArray[Any], columns: list[NDArray[Any]]) -> None:
        self.settings |= {f"{key} first": self._length + 1, f"{key} count": len(knots)}
        self._parts.append(np.concatenate([[-np.inf], knots, [np.inf], *columns]))
        self._length += len(self._parts[-1])

    def add_curve(
        self, key: str, knots: NDArray[Any], values: NDArray[Any], slopes: Any = None
    ) -> None:
        """With `slopes`, each cell has Hermite's cubic."""
        knots, values = knots.astype(float), values.astype(float)
        with np.errstate(all="ignore"):
            widths = np.diff(knots)
            powers = [secants := np.diff(values) / widths]
            if slopes is not None:
                left, right = slopes[:-1] - secants, slopes[1:] - secants
                powers = [slopes[:-1], -(2 * left + right) / widths, (left + right) / widths**2]
        columns = [np.append(knots[0], knots), np.append(values[0], values)]
        columns += [np.concatenate([[0], np.where(widths > 0, each, 0), [0]]) for each in powers]
        self.add(key, knots, columns)

    def table(self) -> NDArray[Any]:
        return np.concatenate(self._parts) if self._parts else np.zeros(1)
