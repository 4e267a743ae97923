"""The covariance of the estimates, from differences of the objective's exact gradient."""

from typing import Any, NamedTuple

import numpy as np

from .objective import Objective, Point

_STEP, _LONGEST_STEP = 0.3, 1e-3
"""In standard errors, and in the coordinates."""
_SHARE_OF_VALUE, _SHORT_STEP = 3e-3, 0.01
"""A θ that ends far below its start moves by that share of itself, or so many standard errors."""
_LEAST_SCATTER = 1e-3
"""Of the sandwich's variance along any direction, as a share of the Hessian's."""
_MOST_NOISE = 3e-3
"""What rough solves may add to the curvature, as a share of it."""
_UNSEEN = 1e-3
"""Of the expected curvature by a logarithm of L's diagonal. With less, that is as good as 0."""
_CONFOUNDED, _FLAT = 1e-10, 3e-3
"""Of the expected curvature as a share of its diagonal, and of the true one as a share of that."""
_INVOLVED = 1e-3
_LEAST_INFORMATION = 0.1
"""At 0, a parameter that counts squared has a true curvature but no expected one."""


class Uncertainty(NamedTuple):
    """By the coordinates."""

    hessian: Any
    """Made positive, for a search to go on with."""
    covariance: Any
    """It is 0 for those that the next three mark, and all NaN away from a minimum."""
    is_bound: Any
    is_vanishing: Any
    is_open: Any
    lacks_scatter: bool = False
    """If so, the covariance is the Hessian's, though the sandwich was asked for."""
    is_expected: bool = False
    """If so, it is that of the expected Hessian, since the true one does not exist."""


def uncertainty(objective: Objective, rough: Objective, point: Point, kind: str) -> Uncertainty:
    """The differences are along the axes of the expected covariance, so each has a like error."""
    coordinates, size, is_expected = objective.coordinates, len(point.place), kind == "expected"
    information = (objective.whole_information if is_expected else objective.information)(point)
    own = information.diagonal()
    is_vanishing = np.append(np.zeros(coordinates.count, bool), coordinates.is_diagonal)
    is_vanishing &= own < _UNSEEN
    is_bound = (point.place <= coordinates.low) | (point.place >= coordinates.high)
    is_bound &= ~is_vanishing
    is_free = ~(is_bound | is_vanishing)
    scale = np.where(own > 0, own, 1) ** -0.5
    values, vectors = np.linalg.eigh((information * np.outer(scale, scale))[is_free][:, is_free])
    vectors, is_seen = np.eye(size)[:, is_free] @ vectors, values >= _CONFOUNDED
    unseen, spread = vectors[:, ~is_seen], scale[:, None] * vectors[:, is_seen]
    expected = 2 * (spread / values[is_seen]) @ spread.T
    is_open = (abs(unseen) > _INVOLVED).any(axis=1)
    left_out = np.hstack([scale[:, None] * unseen, np.eye(size)[:, ~is_free]])
    axes = np.linalg.qr(left_out, "complete").Q[:, left_out.shape[1] :]
    information = information + _LEAST_INFORMATION * np.eye(size)
    values, vectors = np.linalg.eigh(axes.T @ information @ axes)
    axes = axes @ vectors / np.sqrt(values)
    marks = is_bound, is_vanishing
    unknown = Uncertainty(information, np.full((size, size), np.nan), *marks, is_open)
    if kind == "none":
        return unknown
    if not axes.size:
        return unknown._replace(covariance=np.zeros((size, size)))
    if is_expected:
        return unknown._replace(covariance=expected, is_expected=True)

    hessian = _hessian_along(objective, rough, point, axes, scale)
    if not np.isfinite(hessian).all():
        return unknown
    values, vectors = np.linalg.eigh(hessian)
    axes = axes @ vectors
    duals = information @ axes
    amended = information + (duals * (np.maximum(abs(values), _FLAT) - 1)) @ duals.T
    if values[0] < -_FLAT:
        return unknown._replace(hessian=amended)
    flat = axes[:, values < _FLAT] * np.sqrt(information.diagonal())[:, None]
    is_open |= (abs(flat) > 30 * _INVOLVED * np.linalg.norm(flat, axis=0)).any(axis=1)
    inverse = (axes / np.where(values < _FLAT, np.inf, values)) @ axes.T
    found = Uncertainty(amended, 2 * inverse, *marks, is_open)
    if kind != "sandwich":
        return found
    scores = point.shares.gradient @ (axes / np.sqrt(2 * values))[:, values >= _FLAT]
    if (np.linalg.eigvalsh(scores.T @ scores) < _LEAST_SCATTER).any():
        return found._replace(lacks_scatter=True)
    swings = point.shares.gradient @ inverse
    return found._replace(covariance=swings.T @ swings)


def _hessian_along(
    objective: Objective, rough: Objective, point: Point, axes: Any, errors: Any
) -> Any:
    """`errors` are those of each coordinate if the rest were known."""
    coordinates, place = objective.coordinates, point.place
    room = 0.5 * np.minimum(place - coordinates.low, coordinates.high - place)
    count = coordinates.count
    own = _SHARE_OF_VALUE * abs(coordinates.theta(place)) / coordinates.stretch(place)[:count]
    room[:count] = np.minimum(room[:count], np.maximum(own, _SHORT_STEP * errors[:count]))
    longest = np.nanmin(np.minimum(room, _LONGEST_STEP)[:, None] / abs(axes), axis=0)
    steps = np.minimum(_STEP, longest)
    here = next(rough.gradients_beside(point, place[None]))
    if (
        np.linalg.norm((here - point.shares.gradient) @ axes, axis=0).max()
        < _MOST_NOISE * steps.min()
    ):
        objective = rough
    else:
        here = point.shares.gradient
    beside = objective.gradients_beside(point, place + (axes * steps).T)
    found = np.array([(there - here).sum(axis=0) for there in beside]) @ axes / steps[:, None]
    weights = steps[:, None] / np.add.outer(steps, steps)  # The longer step has the less noise.
    return weights * found + (weights * found).T
