"""The inner problem: the most probable random effects of each subject, all in one ensemble.

They are η = L u, where Ω = L Lᵀ, and u minimises l(θ, L u) + u·u/2.
"""

from typing import Any, NamedTuple

import numpy as np

from ..fit.trust_region import outer, times
from .predictions import Predictions

_MOST_ITERATIONS = 100
_FIRST_RADIUS, _NOISY_RADIUS, _LEAST_RADIUS = 2.0, 1e-3, 1e-6
_LEAST_CURVATURE = 0.05
"""As a share of that of the prior."""


class Modes(NamedTuple):
    """Each [member, ...]."""

    u: Any
    loss: Any
    """NaN where the member failed at its start."""
    status: Any
    is_level: Any
    """If not, the search ended at a kink, or beside values that cannot be solved."""


class _Points(NamedTuple):
    u: Any
    loss: Any
    status: Any
    gradient: Any
    information: Any
    noise: Any
    """What the solver's error may add to the loss."""


def find_modes(
    predictions: Predictions, rows: Any, theta: Any, root: Any, u: Any, excess: Any, gain: float
) -> Modes:
    """Fisher scoring from `u`, until a step would gain less than `gain`.

    `excess` is a guess at the Hessian less the information. BFGS's update improves it.
    """
    identity = np.eye(len(root))

    def at(some: Any, u: Any) -> _Points:
        x = np.hstack([np.broadcast_to(theta, (len(u), len(theta))), u @ root.T])
        found = predictions.first(rows[some], x)
        sway = np.nansum(abs(found.terms.slopes[..., 0] * found.mean / found.sd), axis=1)
        return _Points(
            u,
            found.loss + 0.5 * np.vecdot(u, u),
            found.status,
            found.gradient @ root + u,
            identity + root.T @ found.information @ root,
            10 * predictions.rtol * (1 + sway),
        )

    best = at(slice(None), u.copy())
    excess, radius = excess.copy(), np.full(len(rows), _FIRST_RADIUS)
    is_level, going = np.zeros(len(rows), bool), np.flatnonzero(np.isfinite(best.loss))
    for _ in range(_MOST_ITERATIONS):
        gradient = best.gradient[going]
        values, vectors = np.linalg.eigh(np.nan_to_num(best.information[going] + excess[going]))
        values = np.maximum(abs(values), _LEAST_CURVATURE)
        step = -times(vectors, times(vectors.swapaxes(1, 2), gradient) / values)
        least = np.where(
            radius[going] < _NOISY_RADIUS, np.maximum(gain, best.noise[going] ** 2), gain
        )
        is_level[going] = -np.vecdot(step, gradient) < 2 * least
        goes_on = ~is_level[going] & (radius[going] > _LEAST_RADIUS)
        if not (going := going[goes_on]).size:
            break
        step, gradient, vectors, values = (a[goes_on] for a in (step, gradient, vectors, values))
        length = np.linalg.norm(step, axis=1)
        step *= np.minimum(1, radius[going] / length)[:, None]
        length = np.minimum(length, radius[going])
        trial = at(going, best.u[going] + step)
        change = trial.gradient - gradient
        rise, smooth_rise = trial.loss - best.loss[going], np.vecdot(step, gradient + 0.5 * change)
        is_better = (rise < 0) | (rise < trial.noise) & (smooth_rise < 0)
        radius[going] = np.where(is_better, np.maximum(radius[going], 2 * length), length / 4)
        is_near = is_better & (rise > -1)
        curvature = (vectors * values[:, None]) @ vectors.swapaxes(1, 2)
        learnt = bfgs(curvature, step, change) - trial.information
        excess[going] = np.where(is_near[:, None, None], learnt, 0)
        for kept, new in zip(best, trial, strict=True):
            kept[going[is_better]] = new[is_better]
    return Modes(best.u, best.loss, best.status, is_level)


def bfgs(curvature: Any, step: Any, change: Any) -> Any:
    """With Powell's damping, which keeps it positive."""
    expected = times(curvature, step)
    before, seen = np.vecdot(step, expected), np.vecdot(step, change)
    share = np.where(seen < 0.2 * before, 0.8 * before / (before - seen), 1)[:, None]
    change = share * change + (1 - share) * expected
    gained = outer(change) / np.vecdot(step, change)[:, None, None]
    return curvature + gained - outer(expected) / before[:, None, None]
