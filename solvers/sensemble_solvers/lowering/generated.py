"""Grids and samples. Each is made from a few small arrays, on the host or on a device alike."""

import functools
import importlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..spec import Distribution, Sample, Spacing

_Array = NDArray[Any]
_SOBOL_BITS = 30
_FAMILIES = ("uniform", "loguniform", "normal", "lognormal")


class Recipe(NamedTuple):
    """`make(xp, first, *arrays)` gives [member, column] for some members from the `first`."""

    make: Callable[..., Any]
    arrays: Sequence[_Array]


def axis_values(axis: Spacing | _Array) -> _Array:
    if not isinstance(axis, Spacing):
        return axis
    with np.errstate(all="ignore"):
        return np.geomspace(*axis.geomspace) if axis.geomspace else np.linspace(*axis.linspace)  # type: ignore[misc]


@functools.lru_cache(maxsize=64)
def grid_maker(size: int) -> Callable[..., Any]:
    def make(xp: Any, first: Any, *axes: Any) -> Any:
        member, columns = first + xp.arange(size), []
        for axis in reversed(axes):
            columns.append(axis[member % len(axis)])
            member = member // len(axis)
        return xp.stack(columns[::-1], axis=1)

    return make


def draw(sample: Sample) -> _Array:
    table = _unit_points(sample)
    with np.errstate(all="ignore"):
        for column, distribution in enumerate(sample.distributions.values()):
            table[:, column] = _quantiles(np, *_family(distribution), table[:, column])
    return table


def sobol_arrays(sample: Sample) -> list[_Array]:
    """Point n is the first, with the bits flipped of a direction for each bit of n's Gray code."""
    sequence, powers = _sobol(sample), 2 ** np.arange(max(sample.size - 1, 1).bit_length())
    points = {}
    for n in np.union1d(powers - 1, powers).tolist():
        if skipped := n - sequence.num_generated:
            sequence.fast_forward(skipped)
        points[n] = (sequence.random(1)[0] * 2**_SOBOL_BITS).astype(np.int64)
    directions = [points[n - 1] ^ points[n] for n in powers]
    numbers = [_family(distribution)[1] for distribution in sample.distributions.values()]
    return [points[0], np.array(directions), np.array(numbers)]


def sobol_maker(sample: Sample, size: int) -> Callable[..., Any]:
    return _sobol_maker(tuple(_family(each)[0] for each in sample.distributions.values()), size)


@functools.lru_cache(maxsize=64)
def _sobol_maker(families: tuple[str, ...], size: int) -> Callable[..., Any]:
    def make(xp: Any, first: Any, bits: Any, directions: Any, numbers: Any) -> Any:
        member = first + xp.arange(size)[:, None]
        for bit, direction in enumerate(directions):
            bits = bits ^ xp.where((member ^ member >> 1) >> bit & 1, direction, 0)
        levels = bits.T * 2.0**-_SOBOL_BITS
        columns = zip(families, numbers, levels, strict=True)
        return xp.stack([_quantiles(xp, *column) for column in columns], axis=1)

    return make


def _sobol(sample: Sample) -> Any:
    from scipy.stats import qmc

    generator = np.random.default_rng(sample.seed)
    return qmc.Sobol(len(sample.distributions), bits=_SOBOL_BITS, rng=generator)


def _unit_points(sample: Sample) -> _Array:
    generator, dimensions = np.random.default_rng(sample.seed), len(sample.distributions)
    if sample.method == "random":
        return generator.random((sample.size, dimensions))
    if sample.method == "lhs":
        from scipy.stats import qmc

        return np.asarray(qmc.LatinHypercube(dimensions, rng=generator).random(sample.size))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The balance properties")
        return np.asarray(_sobol(sample).random(sample.size))


def _family(distribution: Distribution) -> tuple[str, tuple[float, float]]:
    return next((name, pair) for name in _FAMILIES if (pair := getattr(distribution, name)))


def _quantiles(xp: Any, family: str, numbers: Any, levels: Any) -> Any:
    a, b = numbers
    if family == "uniform":
        return a + (b - a) * levels
    if family == "loguniform":
        return xp.clip(xp.exp(xp.log(a) + (xp.log(b) - xp.log(a)) * levels), a, b)
    special = importlib.import_module("scipy.special" if xp is np else "jax.scipy.special")
    # A Sobol point can be exactly 0, whose quantile is infinite.
    normal = a + b * special.ndtri(xp.maximum(levels, 2.0**-32))
    return normal if family == "normal" else xp.exp(normal)
