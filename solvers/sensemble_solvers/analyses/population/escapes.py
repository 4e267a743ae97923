"""Ways on from a point that looks level to the search, but is not where it should end."""

from typing import Any

import numpy as np

from .objective import Objective, Point
from .search import NEGLIGIBLE_GAIN

_UNSEEN = 0.01
"""Of the expected curvature by a coordinate."""
_NUDGE, _LEAST_SHARE = 1e-30, 1e-14
_LEAST_GAIN = 2 * NEGLIGIBLE_GAIN


def mirrored(objective: Objective, point: Point) -> Point | None:
    """A parameter that only counts squared, as one under sd may, keeps the sign of its start."""
    coordinates = objective.coordinates
    signs = np.sign(coordinates.theta(point.place) * coordinates.theta(coordinates.start))
    for at in np.flatnonzero(signs < 0):
        place = point.place.copy()
        place[at] *= -1
        if coordinates.low[at] <= place[at] <= coordinates.high[at]:
            found = objective.near(point, place, is_predicted=False)
            if found and abs(found.objective - point.objective) < NEGLIGIBLE_GAIN:
                return found
    return None


def off_singular(objective: Objective, point: Point) -> Point | None:
    """Once a block of Ω is singular, its Cholesky factor cannot open it in every direction.

    At a minimum the gradient G by Ω has no v with vᵀ G v < 0. Else a scoring step adds s v vᵀ.
    """
    slopes, precision = point.shares.by_omega.sum(axis=0), point.shares.precision
    for is_in in objective.coordinates.blocks:
        values, vectors = np.linalg.eigh(precision.sum(axis=0) * np.outer(is_in, is_in))
        is_seen = values > _LEAST_SHARE * values[-1]
        if not is_seen.any():
            continue
        axes = is_in[:, None] * vectors[:, is_seen] / np.sqrt(values[is_seen])
        values, vectors = np.linalg.eigh(0.5 * axes.T @ (slopes + slopes.T) @ axes)
        v = axes @ vectors[:, 0]
        step = -values[0] / np.sum((v @ precision @ v) ** 2)
        if step > 0 and -0.5 * values[0] * step > _LEAST_GAIN:
            for size in np.sqrt([step, step / 10]):
                place = objective.coordinates.widened(point.place, size * v)
                if found := _better(objective, point, place):
                    return found
    return None


def off_zero(objective: Objective, point: Point) -> Point | None:
    """Near 0 a θ looks level if its start was far too small, or if it counts squared.

    So this takes a scoring step in its square, or else in θ itself.
    """
    coordinates, theta = objective.coordinates, objective.coordinates.theta(point.place)
    is_unseen = objective.information(point).diagonal()[: len(theta)] < _UNSEEN
    for at in np.flatnonzero(is_unseen).tolist():
        near: Point | None = point
        if not theta[at]:
            near = objective.near(point, coordinates.with_theta(point.place, at, _NUDGE), False)
        if not near:
            continue
        value, slope = coordinates.theta(near.place)[at], near.gradient[at]
        step = -slope / objective.information(near)[at, at]
        if not NEGLIGIBLE_GAIN < -0.5 * slope * step < np.inf:
            continue
        step *= coordinates.stretch(near.place)[at]
        values = np.array([np.sign(value) * np.sqrt(value * (value + 2 * step)), value + step])
        for other in values[values == values]:
            if found := _better(objective, point, coordinates.with_theta(point.place, at, other)):
                return found
    return None


def _better(objective: Objective, point: Point, place: Any) -> Point | None:
    found = objective.near(point, place, is_predicted=False)
    return found if found and found.objective < point.objective - NEGLIGIBLE_GAIN else None
