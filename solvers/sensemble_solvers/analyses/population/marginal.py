"""A subject's share of the objective, with its gradient by θ and by L, where Ω = L Lᵀ.

    O = 2 l(θ, η) + u·u + log det(1 + Lᵀ A L),    at the mode η = L u.

For Laplace's approximation A is l's Hessian by η, and for FOCE with interaction it is that
Hessian's expectation (Wang, 2007). The mode moves with θ and L by the implicit function theorem,
as in Almquist, Leander and Jirstrand (2015).
"""

from typing import Any, NamedTuple

import numpy as np

from ...status import FIRST_FAILURE, Status
from ..fit.trust_region import times
from .predictions import Prediction, Predictions

_STEP = 0.01
"""Of the differences that give third derivatives, in standard errors of η."""
_LEAST_CURVATURE = 1e-6
_FLAT = 0.25
"""As a share of the prior's curvature."""


class Marginal(NamedTuple):
    """Each [member, ...]. The last axes of derivatives are θ's entries, and then L's in C order."""

    status: Any
    objective: Any
    gradient: Any
    eta_slopes: Any
    """How the mode moves."""
    covariance: Any
    """Of η, given the subject's data."""
    excess: Any
    """l's Hessian by η, less its information."""
    theta_information: Any
    """Half the expected Hessian of O by θ, for a model that is linear in η."""
    precision: Any
    """(A⁻¹ + Ω)⁻¹, from which that by Ω follows."""
    by_omega: Any
    """Its symmetric part is O's gradient by Ω, which does not vanish where Ω is singular."""
    is_flat: Any
    """Whether `_floored` has changed Laplace's approximation."""


def marginal(
    predictions: Predictions, rows: Any, theta: Any, root: Any, u: Any, is_level: Any
) -> Marginal:
    """Where `u` `is_level`, what is left of its distance from the mode counts only squared."""
    (size, count), effects = theta.shape, u.shape[1]
    x, turned = np.hstack([theta, times(root, u)]), root.swapaxes(1, 2)
    identity, axes = np.eye(effects), np.eye(effects, count + effects, count)
    directions = np.broadcast_to(axes, (size, *axes.shape))
    found = predictions.second(rows, x, directions)
    status, is_solved = found.status, found.status < FIRST_FAILURE
    slope, mixed, whole = (
        np.where(is_solved.reshape(-1, *[1] * (array.ndim - 1)), array, 0)
        for array in (found.gradient, found.hessian_times(directions), found.information)
    )
    hessian = 0.5 * (mixed[..., count:] + mixed[..., count:].swapaxes(1, 2))
    information = whole[:, count:, count:]

    values, vectors = np.linalg.eigh(identity + turned @ hessian @ root)
    is_minimum = values[:, 0] > _LEAST_CURVATURE
    yielding = _inverse(np.maximum(abs(values), _LEAST_CURVATURE), vectors)
    if laplace := predictions.laplace:
        status = np.where(is_minimum | ~is_solved, status, Status.NOT_FINITE.value)
    else:
        values, vectors = np.linalg.eigh(identity + turned @ information @ root)
    is_flat = values[:, 0] < _FLAT
    values, weights = _floored(np.maximum(values, _LEAST_CURVATURE))
    covariance = root @ _inverse(values, vectors) @ turned
    if laplace:
        spread = root @ (vectors * np.sqrt(weights)[:, None])
        volume, beside = _third_derivatives(predictions, rows, x, spread)
        status = np.maximum(status, beside)
    else:
        volume = _information_slopes(found, covariance)

    by_eta = slope[:, count:]
    left = (times(turned, by_eta) + u) * (is_level & is_minimum)[:, None]
    pull = times(yielding, times(turned, volume[:, count:]) + 2 * left)
    objective = 2 * found.loss + np.vecdot(u, u) + np.log(values).sum(axis=1)
    objective -= np.vecdot(left, pull - times(yielding, left))
    total = 2 * slope + volume - times(mixed.swapaxes(1, 2), times(root, pull))
    by_root = total[:, count:, None] * u[:, None] - by_eta[..., None] * pull[:, None]
    curvature = hessian if laplace else information
    by_root += 2 * curvature @ root @ _inverse(1 / weights, vectors)
    by_omega = curvature - curvature @ covariance @ curvature
    by_omega -= by_eta[..., None] * (total[:, count:] - by_eta)[:, None]
    gradient = np.hstack([total[:, :count], by_root.reshape(size, -1)])
    is_finite = np.isfinite(objective + gradient.sum(axis=1))
    status = np.where(is_finite | (status >= FIRST_FAILURE), status, Status.NOT_FINITE.value)

    response = root @ yielding
    kept = identity - response @ turned @ hessian
    with_root = kept[..., None] * u[:, None, None] - response[:, :, None] * by_eta[:, None, :, None]
    moves = [-response @ turned @ mixed[..., :count], with_root.reshape(size, effects, -1)]
    expected = np.linalg.solve(identity + root @ turned @ information, root @ turned)
    across = whole[:, :count, count:]
    return Marginal(
        status,
        np.where(status < FIRST_FAILURE, objective, np.nan),
        gradient,
        np.concatenate(moves, axis=2),
        covariance,
        hessian - information,
        whole[:, :count, :count] - across @ expected @ across.swapaxes(1, 2),
        np.linalg.solve(identity + information @ root @ turned, information),
        by_omega,
        is_flat,
    )


def scatter_information(found: Prediction, omega: Any, is_exact: Any) -> tuple[Any, Any]:
    """What the expected Hessian gains by θ twice, and by θ and Ω, since η takes up some scatter.

    For a model linear in η it is tr(W ∂V W ∂V), with V = 1 + a Ω aᵀ, W = V⁻¹ and ∂V/∂θ = diag 2c.
    """
    count, whole = found.slopes.shape[-1] - len(omega), found.information
    kept = np.linalg.inv(np.eye(len(omega)) + omega @ whole[:, count:, count:])
    covariance, a, c = kept @ omega, found.slopes[:, :, 0, count:], found.slopes[:, :, 1]
    c = c[..., :count] - c[..., count:] @ covariance @ whole[:, count:, :count]
    c *= is_exact[..., None]
    moments = np.einsum("nti,ntj,ntk->injk", c, a, a)
    pulled, leverage = covariance @ moments, np.vecdot(a @ covariance, a)
    own = 4 * np.einsum("injk,lnkj->il", pulled, pulled)
    own -= 8 * np.einsum("nt,nti,ntl->il", leverage, c, c)
    return own, 2 * (kept.swapaxes(1, 2) @ moments @ kept).sum(axis=1)


def _floored(values: Any) -> tuple[Any, Any]:
    """Curvatures that level off toward half of `_FLAT`, and the slopes of their logarithms.

    Else the objective falls without end where a mode flattens, which draws the search there.
    """
    floored = np.where(values < _FLAT, (_FLAT**2 + values**2) / (2 * _FLAT), values)
    return floored, np.minimum(values / _FLAT, 1) / floored


def _inverse(values: Any, vectors: Any) -> Any:
    return (vectors / values[:, None]) @ vectors.swapaxes(1, 2)


def _information_slopes(found: Prediction, covariance: Any) -> Any:
    """tr(C ∂A/∂x), for A = Σ a aᵀ + 2 c cᵀ."""
    by_eta = found.slopes[..., -covariance.shape[1] :]
    weights = [[2], [4]] * (by_eta @ covariance[:, None])
    scaling = np.vecdot(weights, by_eta).sum(axis=2)
    bent = np.einsum("ntck,nktcx->nx", weights, found.bends)
    return bent - np.einsum("nt,ntx->nx", scaling, found.slopes[:, :, 1])


def _third_derivatives(predictions: Predictions, rows: Any, x: Any, spread: Any) -> tuple[Any, Any]:
    """tr(C ∂A/∂x) for the Hessian A and C = Σ v vᵀ, by differences of A v along each v."""
    (size, width), effects = x.shape, spread.shape[1]
    axes = np.zeros((size, 2 * effects, width))
    axes[..., -effects:] = np.concatenate([spread, -spread], axis=2).swapaxes(1, 2)
    places, directions = (x[:, None] + _STEP * axes).reshape(-1, width), axes.reshape(-1, 1, width)
    found = predictions.second(rows.repeat(2 * effects), places, directions)
    products = found.hessian_times(directions).reshape(axes.shape)
    return products.sum(axis=1) / (2 * _STEP), found.status.reshape(size, -1).max(axis=1)
