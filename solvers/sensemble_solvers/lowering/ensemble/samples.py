"""Samples, and the designs of the sensitivity analyses, in which each point is several members."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...spec import Distribution, Sample
from .normals import correlated, normal_quantiles, special
from .points import Copula, Points

REPLICATES = 8
"""Quasi-random points are not independent, so a design has whole samples that are."""
MORRIS_STEP = (3 - 5**0.5) / 2
"""Upward, as a share of a column's probability; where there is no room, the rest of 1 downward.

With a simple fraction, a response that repeats over the range could seem to have no effect.
"""
_FAMILIES = ("uniform", "loguniform", "normal", "lognormal")


class Recipe(NamedTuple):
    """`make(xp, first, *arrays)` gives [member, column] for a span that starts at `first`."""

    make: Callable[..., Any]
    arrays: Sequence[NDArray[Any]]


def members_for_each_point(design: str | None, columns: int) -> int:
    return len(_switches(design, columns))


def sample_recipe(
    sample: Sample, design: str | None = None, copula: Copula | None = None
) -> Callable[[slice], Recipe]:
    """`design` is the kind of the analysis, if it has one."""
    families, numbers = zip(*map(family_of, sample.distributions.values()), strict=True)
    dimensions = len(families) * (2 if design == "sobol" else 1)
    points = Points(sample, dimensions, REPLICATES if design else 1, copula)
    joined, factor = copula if copula and sample.method != "lhs" else ((), np.eye(0))
    each = members_for_each_point(design, len(families))

    def recipe(span: slice) -> Recipe:
        (first, skipped), size = divmod(span.start, each), span.stop - span.start
        levels, source = points.source(first, -(-(skipped + size) // each))
        make = _maker(levels, families, joined, design, skipped, size)
        return Recipe(make, [np.array(numbers), source, factor])

    return recipe


def family_of(distribution: Distribution) -> tuple[str, tuple[float, float]]:
    return next((name, pair) for name in _FAMILIES if (pair := getattr(distribution, name)))


@functools.lru_cache(maxsize=16)
def _switches(design: str | None, columns: int) -> NDArray[Any]:
    """[member, column]: where a point's members take its second values in place of its first."""
    none, one_at_a_time = np.zeros((1, columns), bool), np.eye(columns if design else 0, dtype=bool)
    if design == "sobol":
        return np.vstack([none, ~none, one_at_a_time])
    return np.vstack([none, one_at_a_time]) if design == "morris" else none


@functools.lru_cache(maxsize=64)
def _maker(
    levels_of: Callable[..., Any],
    families: tuple[str, ...],
    joined: tuple[int, ...],
    design: str | None,
    skipped: int,
    size: int,
) -> Callable[..., Any]:
    columns = len(families)
    switches = _switches(design, columns)
    each = len(switches)

    def make(xp: Any, first: Any, numbers: Any, source: Any, factor: Any) -> Any:
        def values(levels: Any) -> Any:
            normals = {}
            if joined:
                mixed = correlated(normal_quantiles(xp, levels[:, np.array(joined)]), factor)
                normals = dict(zip(joined, mixed.T, strict=True))
            own = enumerate(zip(families, numbers, levels.T, strict=True))
            return xp.stack(
                [_quantiles(xp, *column, normals.get(at)) for at, column in own], axis=1
            )

        levels = levels_of(xp, first // each + xp.arange(-(-(skipped + size) // each)), source)
        if each == 1:
            return values(levels)
        others = levels[:, columns:] if design == "sobol" else (levels + MORRIS_STEP) % 1
        table = xp.where(switches, values(others)[:, None], values(levels[:, :columns])[:, None])
        return table.reshape(-1, columns)[skipped : skipped + size]

    return make


def _quantiles(xp: Any, family: str, numbers: Any, levels: Any, normals: Any) -> Any:
    """A correlated column has `normals`, which take the place of its `levels`."""
    a, b = numbers
    if family.endswith("normal"):
        normal = a + b * (normal_quantiles(xp, levels) if normals is None else normals)
        return normal if family == "normal" else xp.exp(normal)
    levels = levels if normals is None else special(xp).ndtr(normals)
    if family == "uniform":
        return a + (b - a) * levels
    return xp.clip(xp.exp(xp.log(a) + (xp.log(b) - xp.log(a)) * levels), a, b)
