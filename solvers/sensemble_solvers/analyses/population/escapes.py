"""Ways on from a point that looks level to the search, but is not where it should end."""

import numpy as np

from .objective import Objective, Point
from .search import NEGLIGIBLE_GAIN

_UNSEEN = 0.01
"""Of the expected curvature by a coordinate."""
_NUDGE = 1e-30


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
            found = objective.near(point, coordinates.with_theta(point.place, at, other), False)
            if found and found.objective < point.objective - NEGLIGIBLE_GAIN:
                return found
    return None
