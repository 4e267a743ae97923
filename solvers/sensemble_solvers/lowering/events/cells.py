"""Step functions. Each cuts the line into cells, and its value is the number of a cell."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from ...symbolic.graph import ONE, ZERO, Expr, apply, is_number, where
from ..frame import NEVER


class Cells(ABC):
    @abstractmethod
    def of(self, x: Expr) -> Expr: ...

    @abstractmethod
    def edges(self, cell: Expr) -> tuple[Expr, Expr]:
        """The lower and the upper. Those of NaN are 0, so that any number leaves it."""

    def neighbour(self, cell: Expr, side: Expr) -> Expr:
        """Where a value that moves up (1) or down (-1) comes next."""
        return cell + side

    def is_left(self, cell: Expr, x: Expr, margin: Expr = ZERO) -> Expr:
        """An edge belongs to both its cells, so a value that only touches it changes nothing."""
        lower, upper = self.edges(cell)
        is_outside = (x < lower - margin) | (x > upper + margin)
        return where(is_number(x), is_outside, self._is_left_by_nan(cell))

    def entered(self, cell: Expr, x: Expr) -> Expr:
        """The next cell, once `x` has left this one."""
        return self.of(x)

    def crossed(self, cell: Expr, x: Expr) -> Expr:
        """Its derivative is that of the edge over which `x` has left."""
        return ZERO

    def level(self, cell: Expr, new: Expr) -> Expr:
        """See `Action`."""
        return ONE

    def _is_left_by_nan(self, cell: Expr) -> Expr:
        return is_number(cell)


@dataclass(frozen=True)
class Signs(Cells):
    def of(self, x: Expr) -> Expr:
        return apply("sign", x)

    def edges(self, cell: Expr) -> tuple[Expr, Expr]:
        return where(cell < 0, -NEVER, 0), where(cell > 0, NEVER, 0)

    def neighbour(self, cell: Expr, side: Expr) -> Expr:
        return side


@dataclass(frozen=True)
class Floors(Cells):
    def of(self, x: Expr) -> Expr:
        return apply("floor", x)

    def edges(self, cell: Expr) -> tuple[Expr, Expr]:
        return where(is_number(cell), cell, 0), where(is_number(cell), cell + 1, 0)


@dataclass(frozen=True)
class Ranks(Cells):
    """Between the knots of a curve."""

    first: Expr
    count: Expr

    def of(self, x: Expr) -> Expr:
        return apply("rank", x, self.first, self.count)

    def edges(self, cell: Expr) -> tuple[Expr, Expr]:
        return apply("entry", (self.first - 1) + cell), apply("entry", self.first + cell)

    def _is_left_by_nan(self, cell: Expr) -> Expr:
        return ZERO
