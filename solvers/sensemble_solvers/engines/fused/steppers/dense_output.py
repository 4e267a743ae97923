"""The solution within a step."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.polynomial import Polynomial

from ..ir.code import Array
from ..ir.values import Index, Lanes
from .methods.tableau import Row


def combine(row: Row, k: Sequence[Array], i: Index, total: Lanes | None = None) -> Lanes:
    """`total` plus the weighted stages."""
    for stage, weight in row.items():
        total = k[stage][i] * weight if total is None else k[stage][i].times_plus(weight, total)
    assert total is not None
    return total


def column(rows: Sequence[Row], stage: int) -> Row:
    """The weight that each of the rows gives to `stage`."""
    return {at: row[stage] for at, row in enumerate(rows) if stage in row}


class DenseOutput:
    """y + f(a + f(b + ...)), in which each factor f is θ or 1 - θ, and θ runs from 0 to 1."""

    def __init__(
        self, t: Lanes, length: Lanes, parts: Sequence[Array], rising: Sequence[bool]
    ) -> None:
        self._t, self._length, self._rising = t, length, rising
        self.parts = parts

    def evaluate(
        self, t: Lanes, components: Iterable[Index], into: Array, slope: Array | None = None
    ) -> None:
        """`slope` gets the derivative by the clock."""
        factors = self._factors(t)
        scale = 1 / self._length if slope else self._length
        for i in components:
            value, change = self.parts[-1][i], t.like(0)
            for depth in reversed(range(len(factors))):
                if slope:
                    own = value if self._rising[depth] else -value
                    change = change.times_plus(factors[depth], own)
                value = value.times_plus(factors[depth], self.parts[depth][i])
            into[i] = value
            if slope:
                slope[i] = change * scale

    def remainder(self, i: Index) -> Lanes:
        """A bound on how far it strays from the cubic through its ends: max |d⁴y/dθ⁴| / 384."""
        total = self._t.like(0)
        for part, factor in zip(self.parts, self._polynomials(), strict=True):
            if most := float(np.abs(factor.deriv(4)(np.linspace(0, 1))).max()):
                total = abs(part[i]).times_plus(most / 384, total)
        return total

    def coefficients(self, i: Index) -> list[Lanes]:
        """Of the powers of θ."""
        rows = [
            {power: float(x) for power, x in enumerate(each.coef) if x}
            for each in self._polynomials()
        ]
        return [combine(column(rows, power), self.parts, i) for power in range(len(rows))]

    def weights(self, t: Lanes) -> list[Lanes]:
        """Of each part in the value."""
        weights = [t.like(1)]
        for factor in self._factors(t):
            weights.append(weights[-1] * factor)
        return weights

    def _polynomials(self) -> list[Polynomial]:
        """The weight of each part."""
        theta, found = Polynomial([0, 1]), [Polynomial([1])]
        for is_rising in self._rising:
            found.append(found[-1] * (theta if is_rising else 1 - theta))
        return found

    def _factors(self, t: Lanes) -> list[Lanes]:
        theta = (t - self._t) / self._length
        rest = 1 - theta
        return [theta if is_rising else rest for is_rising in self._rising]
