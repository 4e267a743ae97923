"""What a fitted population leaves of each measurement."""

from typing import Any

import numpy as np

from .measurements import Measurements
from .predictions import Prediction

MOST_DECORRELATED = 1000
"""Measurements of one subject. The time grows as their cube."""
_NUMBERS_AT_ONCE = 4_000_000


def weighted_residuals(
    measurements: Measurements, found: Prediction, eta: Any, omega: Any
) -> tuple[Any, Any]:
    """IWRES and CWRES, which a censored measurement lacks.

    With G = ∂f/∂η at the mode, CWRES is (G Ω Gᵀ + diag s²)^(-1/2) (DV - f + G η), by the symmetric
    root (Hooker, Staatz and Karlsson, 2007).
    """
    is_exact = measurements.is_present & (measurements.censoring == 0)
    left = np.where(is_exact, measurements.value - found.mean, np.nan)
    slopes = found.slopes[:, :, 0] * found.sd[..., None]
    marginal, conditional = left + np.vecdot(slopes, eta[:, None]), np.full(left.shape, np.nan)
    counts = is_exact.sum(axis=1)
    for count in np.unique(counts[(counts > 0) & (counts <= MOST_DECORRELATED)]):
        alike = np.flatnonzero(counts == count)
        for rows in np.array_split(alike, 1 + len(alike) * count**2 // _NUMBERS_AT_ONCE):
            at = rows[:, None], np.nonzero(is_exact[rows])[1].reshape(-1, count)
            covariance = slopes[at] @ omega @ slopes[at].swapaxes(1, 2)
            variances = found.sd[at] ** 2
            values, vectors = np.linalg.eigh(covariance + variances[..., None] * np.eye(count))
            values = np.maximum(values, variances.min(axis=1, keepdims=True))
            along = np.einsum("nij,ni->nj", vectors, marginal[at]) / np.sqrt(values)
            conditional[at] = np.einsum("nij,nj->ni", vectors, along)
    return left / abs(found.sd), conditional
