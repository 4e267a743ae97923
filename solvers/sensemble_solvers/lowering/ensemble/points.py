"""Points in the unit cube, any stretch of which is made without the rest."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...memo import cached_property
from ...spec import Sample
from .normals import correlated, normal_quantiles

_SOBOL_BITS = 30
_DIGIT_BITS = 5  # Wider digits mean fewer look-ups, but larger tables to copy to a device.


class Copula(NamedTuple):
    """Gaussian: some columns are functions of normal numbers, which are correlated."""

    columns: tuple[int, ...]
    factor: NDArray[Any]
    """Cholesky's, of their correlations."""


class Points:
    """Point n belongs to replicate n % `replicates`. Replicates are independent of each other."""

    def __init__(
        self, sample: Sample, dimensions: int, replicates: int, copula: Copula | None = None
    ) -> None:
        """Only a Latin hypercube takes its correlations here."""
        self._copula = copula
        self._sample, self._dimensions, self._replicates = sample, dimensions, replicates
        self._each = -(-sample.size // replicates)

    def source(self, first: int, count: int) -> tuple[Callable[..., Any], NDArray[Any]]:
        """`function(xp, numbers, array)` gives [point, dimension] for the points so numbered.

        Only the host has the generator behind `lhs` and `random`, and a seed means one sample.
        """
        if self._sample.method == "sobol":
            return _from_tables, self._sobol_tables
        if self._sample.method == "lhs":
            return _as_drawn, self._hypercubes[first : first + count]
        bits = np.random.PCG64(self._sample.seed).advance(first * self._dimensions)
        return _as_drawn, np.random.Generator(bits).random((count, self._dimensions))

    def _generators(self) -> list[np.random.Generator]:
        generator = np.random.default_rng(self._sample.seed)
        return generator.spawn(self._replicates) if self._replicates > 1 else [generator]

    @cached_property
    def _hypercubes(self) -> NDArray[Any]:
        from scipy.stats import qmc

        engines = (qmc.LatinHypercube(self._dimensions, rng=each) for each in self._generators())
        cubes = np.stack([engine.random(self._each) for engine in engines], axis=1)
        points = cubes.reshape(-1, self._dimensions)
        if self._copula:
            # Iman and Conover (1982): only ranks change, so each stratum keeps its point.
            columns, factor = self._copula
            normals = correlated(normal_quantiles(np, points[:, columns]), factor)
            for column, own in zip(columns, normals.T, strict=True):
                points[own.argsort(), column] = np.sort(points[:, column])
        return points

    @cached_property
    def _sobol_tables(self) -> NDArray[Any]:
        """[digit, its value, replicate, dimension]."""
        return np.stack([self._tables_of(each) for each in self._generators()], axis=2)

    def _tables_of(self, generator: np.random.Generator) -> NDArray[Any]:
        """Point n is point 0 with some bits flipped for each bit of n, so a digit has a table."""
        from scipy.stats import qmc

        sequence = qmc.Sobol(self._dimensions, bits=_SOBOL_BITS, rng=generator)
        bits, points = max(self._each - 1, 1).bit_length(), []
        for n in (0, *(1 << bit for bit in range(bits))):
            if skipped := n - sequence.num_generated:
                sequence.fast_forward(skipped)
            points.append((sequence.random(1)[0] * 2**_SOBOL_BITS).astype(np.int32))
        tables = np.zeros((-(-bits // _DIGIT_BITS), 1 << _DIGIT_BITS, self._dimensions), np.int32)
        for bit, point in enumerate(points[1:]):
            table, known = tables[bit // _DIGIT_BITS], 1 << bit % _DIGIT_BITS
            table[known : 2 * known] = table[:known] ^ point ^ points[0]
        tables[0] ^= points[0]
        return tables


def _from_tables(xp: Any, numbers: Any, tables: Any) -> Any:
    _, values, replicates, dimensions = tables.shape
    index, replicate, bits = numbers // replicates, numbers % replicates, 0
    for digit, table in enumerate(tables):
        row = (index >> _DIGIT_BITS * digit & values - 1) * replicates + replicate
        bits = bits ^ xp.take(table.reshape(-1, dimensions), row, axis=0)
    return bits * 2.0**-_SOBOL_BITS


def _as_drawn(xp: Any, numbers: Any, points: Any) -> Any:
    return points
