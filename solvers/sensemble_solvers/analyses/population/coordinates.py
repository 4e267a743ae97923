"""The coordinates of the search, in each of which 1 is a large step: θ's, and then those of Ω."""

from typing import Any

import numpy as np

from ...spec.population import Population
from ..fit.region import Region

_LINEAR_BELOW = 0.3
"""A parameter that may change its sign is this share of its start, times sinh of its coordinate."""
_DEEPEST = 12.0
"""By how much the logarithm of a standard deviation may fall."""


class Coordinates:
    """Ω = L Lᵀ. L's diagonal is on a log scale, and the rest of a row in units of its start."""

    def __init__(self, theta: Any, region: Region, population: Population) -> None:
        self.count, self._region = len(theta), region
        self.was_moved = (inside := np.clip(theta, region.low, region.high)) != theta
        self._unit = np.where(inside, _LINEAR_BELOW * abs(inside), 1)
        names, omega = list(population.random), population.omega
        self._root = np.linalg.cholesky(omega)
        is_free = np.diag([name not in (population.fixed or ()) for name in names])
        self.blocks = [np.isin(names, block) for block in population.blocks]
        for is_in in self.blocks:
            is_free |= np.tril(np.outer(is_in, is_in))
        self.entries = rows, columns = np.nonzero(is_free)
        self.is_diagonal, self._sizes = rows == columns, np.sqrt(omega.diagonal())[rows]
        own = self._root[self.entries] / self._sizes
        own = np.where(self.is_diagonal, np.log(abs(own)), own)
        self.start = np.append(self._place_of(inside), own)
        lowest = np.where(self.is_diagonal, np.minimum(own, 0) - _DEEPEST, -np.inf)
        self.low = np.append(self._place_of(region.low), lowest)
        self.high = np.append(self._place_of(region.high), np.full(len(own), np.inf))
        self._places = np.append(np.arange(self.count), self.count + rows * len(names) + columns)

    def theta(self, place: Any) -> Any:
        x, (low, high, is_log, _) = place[: self.count], self._region
        values = np.clip(np.where(is_log, np.exp(x), self._unit * np.sinh(x)), low, high)
        at_low, at_high = x <= self.low[: self.count], x >= self.high[: self.count]
        return np.where(at_low, low, np.where(at_high, high, values))

    def root(self, place: Any) -> Any:
        x, root = place[self.count :], self._root.copy()
        root[self.entries] = self._sizes * np.where(self.is_diagonal, np.exp(x), x)
        return root

    def stretch(self, place: Any) -> Any:
        """The slope of each parameter by its coordinate."""
        x, rest = np.split(place, [self.count])
        own = np.where(self._region.is_log, np.exp(x), self._unit * np.cosh(x))
        return np.append(own, self._sizes * np.where(self.is_diagonal, np.exp(rest), 1))

    def pulled(self, place: Any, derivatives: Any) -> Any:
        """From derivatives by θ and all of L."""
        return derivatives[..., self._places] * self.stretch(place)

    def omega_slopes(self, place: Any) -> Any:
        """[coordinate of Ω, random, random]"""
        root, (rows, columns) = self.root(place), self.entries
        half = np.zeros((len(rows), *root.shape))
        half[np.arange(len(rows)), rows] = root.T[columns] * self.stretch(place)[self.count :, None]
        return half + half.swapaxes(1, 2)

    def with_theta(self, place: Any, at: int, value: float) -> Any:
        """That of one θ changes, as far as its bounds allow."""
        moved = place.copy()
        moved[at] = self._place_of(np.full(self.count, value))[at]
        return np.clip(np.where(np.isnan(moved), place, moved), self.low, self.high)

    def widened(self, place: Any, v: Any) -> Any:
        """Ω + v vᵀ takes the place of Ω."""
        upper = np.linalg.qr(np.vstack([self.root(place).T, v])).R
        own = (upper.T * np.copysign(1, upper.diagonal()))[self.entries] / self._sizes
        own = np.where(self.is_diagonal, np.log(own), own)
        return np.maximum(np.append(place[: self.count], own), self.low)

    def _place_of(self, theta: Any) -> Any:
        return np.where(self._region.is_log, np.log(theta), np.arcsinh(theta / self._unit))
