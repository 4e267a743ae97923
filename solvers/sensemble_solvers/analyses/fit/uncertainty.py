"""The covariance from the curvature at an estimate, and the parameters that it leaves open."""

from typing import Any

import numpy as np

from .objective import Objective, Point
from .squares import root_weights
from .trust_region import outer

_WEAK = 1e-3
"""Of a direction's curvature to that of its parameters alone: a correlation of 0.999 for two."""
_LEAST_SHARE = 1e-3
_TIED = 0.9
"""The least correlation of a parameter in a weak direction with another."""
_VAST = 1e3
"""An error of this many units, even with the other parameters held, says nothing."""


def uncertainty(objective: Objective, best: Point, curvature: Any) -> tuple[Any, Any]:
    """`covariance` and `confounded`. A parameter at a bound is held there."""
    rows = np.flatnonzero(np.isfinite(best.loss))
    covariance, groups = np.full(curvature.shape, np.nan), np.zeros(best.place.shape, np.int32)
    if not rows.size:
        return covariance, groups
    place, curvature, rtol = best.place[rows], curvature[rows], objective.task.rtol
    is_free = (objective.low[rows] < place) & (place < objective.high[rows])
    scatter, residuals = np.ones(len(rows)), objective.task.equations.residuals
    faint = np.minimum(np.abs(best.loss[rows]), 1)
    if residuals and residuals.squares:
        counts = np.count_nonzero(root_weights(objective.task, best.arrays["y"]), axis=(1, 2))
        spare = counts[rows] - is_free.sum(axis=1)
        faint = scatter = np.where(spare > 0, 2 * best.loss[rows] / spare, np.nan)
    is_product = objective.has_jacobian and not objective.is_smooth_likelihood
    least = min((100 * rtol) ** 2 if is_product else 100 * rtol, _WEAK / 10)
    curvature = np.where(is_free[:, :, None] & is_free[:, None, :], curvature, 0)
    is_free &= np.isfinite(curvature).all(axis=(1, 2))[:, None]
    own = np.where(is_free, np.diagonal(curvature, axis1=1, axis2=2), 0)
    is_felt = own > np.fmax(1e-4 * least * own.max(axis=1), faint / _VAST**2)[:, None]
    sizes = objective.sizes(rows, place)
    found, groups[rows] = _covariance(curvature, scatter, sizes, is_free, is_felt, least)
    covariance[rows] = found * outer(objective.values_at(rows, place)[1])
    return covariance, groups


def _covariance(
    curvature: Any, scatter: Any, sizes: Any, is_free: Any, is_felt: Any, least: float
) -> tuple[Any, Any]:
    """A curvature below the share `least` of its parameters' own is the solver's error."""
    count = is_free.shape[1]
    scale = np.where(is_felt, np.diagonal(curvature, axis1=1, axis2=2), 1) ** -0.5
    alike = np.nan_to_num(curvature * scale[:, :, None] * scale[:, None, :])
    values, vectors = np.linalg.eigh(
        np.where(is_felt[:, :, None] & is_felt[:, None, :], alike, np.eye(count))
    )
    is_flat = values <= least
    axes, lengths = scale[:, :, None] * vectors, (scatter[:, None] / values)[:, None, :]
    spreads = axes**2 * lengths
    covariance = (axes * np.where(is_flat[:, None, :], 0, lengths)) @ axes.swapaxes(1, 2)
    is_boundless = (vectors**2 * is_flat[:, None, :]).sum(axis=2) > _LEAST_SHARE
    is_boundless = is_free & (is_boundless | ~is_felt)
    covariance = np.where(outer(is_free & ~is_boundless), covariance, np.nan)
    covariance[is_boundless[:, :, None] & np.eye(count, dtype=bool)] = np.inf

    is_open = is_flat | (values < _WEAK) & (spreads > sizes[:, :, None] ** 2).any(axis=1)
    linked = np.abs((vectors * is_open[:, None, :]) @ vectors.swapaxes(1, 2)) > _LEAST_SHARE
    # In an unstable system many directions are weak beside a steep one, with no two tied.
    errors = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
    is_tied = (np.abs(covariance) > _TIED * outer(errors)).sum(axis=2) > 1
    is_named = np.diagonal(linked, axis1=1, axis2=2) & is_tied | is_boundless
    linked = (linked | np.eye(count, dtype=bool)) & is_named[:, :, None] & is_named[:, None, :]
    for _ in range((count - 1).bit_length() if is_named.any() else 0):
        linked = linked @ linked
    return covariance, np.where(is_named, 1 + linked.argmax(axis=2), 0)
