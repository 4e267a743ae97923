"""From the start to estimates that have passed their checks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..fit.descent import Termination
from .objective import Objective, Point
from .search import Search
from .uncertainty import Uncertainty, uncertainty

_MOST_RESTARTS = 10
_WORTH_A_RESTART = 1e-3
_SEARCH_SHARE = 0.7


class Estimate(NamedTuple):
    point: Point
    ending: Termination
    iterations: int
    uncertainty: Uncertainty


def estimate(
    objective: Objective, errors: str, most_iterations: int, report: Callable[[float], None]
) -> Estimate:
    """A search follows each subject's mode from the start. So at its end all are sought afresh,
    also those that failed at the start, and it goes on if that or the true Hessian gives cause."""
    place = objective.coordinates.start
    rows = np.flatnonzero(objective.predictions.measurements.is_present.any(axis=1))
    point = objective.at(place, rows, np.zeros((len(rows), len(objective.coordinates.root(place)))))
    search = Search(objective, most_iterations, lambda share: report(_SEARCH_SHARE * share))
    hessian = found = None
    for _ in range(_MOST_RESTARTS):
        point, ending = search.run(point, hessian)
        hessian = found = None
        if ending == Termination.ITERATION_LIMIT:
            break
        if better := objective.with_better_modes(point, rows) or _mirrored(objective, point):
            point = better
            continue
        found = uncertainty(objective, point, errors)
        promise = search.promise(point, found.hessian, objective.information(point))
        if ending != Termination.CONVERGED or errors == "none" or promise < _WORTH_A_RESTART:
            break
        hessian = found.hessian
    else:
        ending = Termination.STALLED
    if found is None:
        found = uncertainty(objective, point, errors if ending == Termination.STALLED else "none")
    return Estimate(point, ending, search.iterations, found)


def _mirrored(objective: Objective, point: Point) -> Point | None:
    """A parameter that only counts squared, as one under sd may, keeps the sign of its start."""
    coordinates = objective.coordinates
    signs = np.sign(coordinates.theta(point.place) * coordinates.theta(coordinates.start))
    for at in np.flatnonzero(signs < 0):
        place = point.place.copy()
        place[at] *= -1
        if coordinates.low[at] <= place[at] <= coordinates.high[at]:
            found = objective.near(point, place, is_predicted=False)
            if found and abs(found.objective - point.objective) < _WORTH_A_RESTART:
                return found
    return None
