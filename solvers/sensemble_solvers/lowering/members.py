"""The ensemble as a table. Grids and samples are only made when their rows are asked for."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import devices
from ..errors import JobError
from ..spec import Distribution, Ensemble, Sample, Spacing
from ..spec.arrays import precision_of
from ..spec.ensemble import axis_length
from .arrays import TensorSource, require_shape, resolve

_Array = NDArray[Any]


@dataclass(frozen=True)
class Members:
    size: int
    names: list[str]
    field: str
    """Where the job lists `names`."""
    rows: Callable[[slice], _Array | list[_Array]]
    """Some members, as [column, member]."""
    generated: bool = False
    """The job does not list the values, so the result does."""
    dtype: str = "float64"
    library: str | None = None


def lower_members(ensemble: Ensemble | None, tensors: TensorSource | None) -> Members:
    if ensemble is None:
        return Members(1, [], "ensemble", lambda span: [])
    if values := ensemble.values:
        columns = list(values.values())
        return Members(
            len(columns[0]),
            list(values),
            "ensemble.values",
            lambda span: [column[span] for column in columns],
            dtype=precision_of(columns),
        )
    if grid := ensemble.grid:
        size = math.prod(map(axis_length, grid.values()))
        axes = cache(lambda: [_axis_values(axis) for axis in grid.values()])
        return Members(
            size, list(grid), "ensemble.grid", lambda span: _grid_rows(axes(), span), generated=True
        )
    if sample := ensemble.sample:
        drawn = cache(partial(_draw, sample))
        return Members(
            sample.size,
            list(sample.distributions),
            "ensemble.sample.distributions",
            lambda span: drawn()[span].T,
            generated=True,
        )
    return _from_tensor(ensemble, tensors)


def _from_tensor(ensemble: Ensemble, tensors: TensorSource | None) -> Members:
    names = ensemble.columns or []
    table = resolve(ensemble.tensor, "ensemble.tensor", tensors)
    size = len(table) if table.ndim else 1
    if not size:
        raise JobError("ensemble.tensor", "it has no rows. Give at least one member.")
    require_shape(table, "ensemble.tensor", {"member": size, "column": len(names)})
    return Members(
        size,
        names,
        "ensemble.columns",
        lambda span: table[span].T,
        dtype=precision_of([table]),
        library=devices.library_of(ensemble.tensor),
    )


def _grid_rows(axes: list[_Array], span: slice) -> _Array:
    member = np.arange(span.start, span.stop)
    table = np.empty((len(member), len(axes)))
    for column, axis in reversed(list(enumerate(axes))):
        table[:, column] = axis[member % len(axis)]
        member //= len(axis)
    return table.T


def _axis_values(axis: Spacing | _Array) -> _Array:
    if not isinstance(axis, Spacing):
        return axis
    with np.errstate(all="ignore"):
        return np.geomspace(*axis.geomspace) if axis.geomspace else np.linspace(*axis.linspace)  # type: ignore[misc]


def _draw(sample: Sample) -> _Array:
    table = _unit_points(sample, len(sample.distributions))
    with np.errstate(all="ignore"):
        for column, distribution in enumerate(sample.distributions.values()):
            table[:, column] = _quantiles(distribution, table[:, column])
    return table


def _unit_points(sample: Sample, dimensions: int) -> _Array:
    generator = np.random.default_rng(sample.seed)
    if sample.method == "random":
        return generator.random((sample.size, dimensions))
    from scipy.stats import qmc

    if sample.method == "lhs":
        return np.asarray(qmc.LatinHypercube(dimensions, rng=generator).random(sample.size))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The balance properties")
        return np.asarray(qmc.Sobol(dimensions, rng=generator).random(sample.size))


def _quantiles(distribution: Distribution, levels: _Array) -> _Array:
    if bounds := distribution.uniform:
        return bounds[0] + (bounds[1] - bounds[0]) * levels
    if bounds := distribution.loguniform:
        low, high = np.log(bounds)
        return np.asarray(np.clip(np.exp(low + (high - low) * levels), *bounds))
    from scipy.special import ndtri

    mean, deviation = distribution.normal or distribution.lognormal or (0, 1)
    # A Sobol point can be exactly 0, whose quantile is infinite.
    normal: _Array = mean + deviation * ndtri(np.maximum(levels, 2.0**-32))
    return normal if distribution.normal else np.exp(normal)
