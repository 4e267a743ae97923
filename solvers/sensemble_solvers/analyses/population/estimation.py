"""From the start to estimates that have passed their checks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..fit.descent import Termination
from .escapes import mirrored, off_singular, off_zero
from .objective import NoSubjectsError, Objective, Point
from .search import LEAST_GAIN, NEGLIGIBLE_GAIN, Search, promise
from .uncertainty import Uncertainty, uncertainty

_MOST_RESTARTS = 10
_FAR = 1.0
"""A gain after which other modes may have become the better ones."""
_SEARCH_SHARE = 0.7


class Estimate(NamedTuple):
    point: Point
    ending: Termination
    iterations: int
    uncertainty: Uncertainty


def estimate(
    objective: Objective, errors: str, most_iterations: int, report: Callable[[float], None]
) -> Estimate:
    """Rough solves lead most of the way. The true Hessian has the last word on convergence."""
    coordinates, predictions = objective.coordinates, objective.predictions
    rough, start = Objective(predictions.rough(), coordinates), coordinates.start
    rows = np.flatnonzero(predictions.measurements.is_present.any(axis=1))
    typical = np.zeros((len(rows), len(coordinates.root(start))))
    search = Search(most_iterations, lambda share: report(_SEARCH_SHARE * share))
    try:
        point = rough.at(start, rows, typical)
        point, _ = _settled(search, rough, point, rows, NEGLIGIBLE_GAIN)
        point = checked = objective.anew(point, rows)
    except NoSubjectsError:
        point, checked = objective.at(start, rows, typical), None
    point, ending = search.run(objective, point, LEAST_GAIN)
    for _ in range(_MOST_RESTARTS):
        has_moved = not checked or checked.objective - point.objective > _FAR
        if has_moved or len(point.rows) < len(rows):
            point, ending = _settled(search, objective, point, rows, LEAST_GAIN)
        checked, kind = point, _kind_of_errors(errors, objective, point, ending)
        found = uncertainty(objective, rough, point, kind)
        left = promise(coordinates, point, found.hessian, objective.information(point))
        has_hessian = kind not in ("none", "expected")
        if ending != Termination.CONVERGED or not has_hessian or left < NEGLIGIBLE_GAIN:
            return Estimate(point, ending, search.iterations, found)
        search.curvature = found.hessian
        point, ending = search.run(objective, point, LEAST_GAIN)
    kind = _kind_of_errors(errors, objective, point, Termination.STALLED)
    found = uncertainty(objective, rough, point, kind)
    return Estimate(point, Termination.STALLED, search.iterations, found)


def _kind_of_errors(asked: str, objective: Objective, point: Point, ending: Termination) -> str:
    """Differences of the gradient mean nothing across a kink, so the expected Hessian serves there.

    By that, the minimum must be within about one standard error of each estimate.
    """
    if asked == "none" or ending == Termination.ITERATION_LIMIT:
        return "none"
    if ending == Termination.CONVERGED and point.modes.is_level.all():
        return asked
    information = objective.information(point)
    left = promise(objective.coordinates, point, information, information)
    return "expected" if left < len(point.place) else "none"


def _settled(
    search: Search, objective: Objective, point: Point, rows: Any, least_gain: float
) -> tuple[Point, Termination]:
    """A search follows each subject's mode. At its end all are sought afresh, also failed ones."""
    for _ in range(_MOST_RESTARTS):
        point, ending = search.run(objective, point, least_gain)
        if ending == Termination.ITERATION_LIMIT:
            return point, ending
        better = objective.with_better_modes(point, rows) or mirrored(objective, point)
        if not (better := better or off_zero(objective, point) or off_singular(objective, point)):
            return point, ending
        point, search.curvature = better, None
    return point, Termination.STALLED
