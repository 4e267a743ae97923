"""Normal numbers, with the same code for the host and for a device."""

import importlib
from types import ModuleType
from typing import Any

import numpy as np

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_MIXERS = ((30, np.uint64(0xBF58476D1CE4E5B9)), (27, np.uint64(0x94D049BB133111EB)))


def special(xp: Any) -> ModuleType:
    return importlib.import_module("scipy.special" if xp is np else "jax.scipy.special")


def normal_quantiles(xp: Any, levels: Any) -> Any:
    """A Sobol point can be exactly 0, whose quantile is infinite."""
    return special(xp).ndtri(xp.maximum(levels, 2.0**-32))


def correlated(normals: Any, factor: Any) -> Any:
    """L z for each row z. A matrix product would round a row by how many rows there are."""
    return sum(normals[:, at, None] * factor[:, at] for at in range(len(factor)))


def counted_normals(xp: Any, key: Any, *counters: Any) -> Any:
    """A standard normal for each combination of the counters, which broadcast.

    Each counter picks an output of SplitMix64 (Steele, Lea and Flood 2014), which seeds the next.
    """
    for counter in counters:
        key = key + (counter + 1).astype("uint64") * _GOLDEN
        for shift, multiplier in _MIXERS:
            key = (key ^ key >> shift) * multiplier
        key = key ^ key >> 31
    return special(xp).ndtri(((key >> 12).astype("float64") + 0.5) * 2.0**-52)
