"""The outer problem: a trust region on the objective.

Its model has the expected Hessian while the gains are large, which BFGS then refines.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..fit.descent import Termination
from ..fit.trust_region import bounded_step, gain
from .coordinates import Coordinates
from .modes import bfgs
from .objective import Objective, Point

LEAST_GAIN, NEGLIGIBLE_GAIN = 1e-5, 1e-3
"""Of the objective. With the first, estimates are within 0.003 of their standard errors."""
_FIRST_RADIUS, _LARGEST_RADIUS, _LEAST_RADIUS = 1.0, 3.0, 1e-6
_LARGE_GAIN = 0.02
"""For each measurement. Steps that gain more are too long to show the curvature at their end."""
_MOST_NOISE = 0.1
_LEAST_EXPECTED = 1e-100


class Search:
    """It keeps what it has learnt of the curvature from one run to the next."""

    def __init__(self, most_iterations: int, report: Callable[[float], None]) -> None:
        self._most, self._report = most_iterations, report
        self.iterations, self._first_gain = 0, 1.0
        self.curvature: Any = None
        """None while the expected Hessian serves."""

    def run(
        self, objective: Objective, best: Point, least_gain: float
    ) -> tuple[Point, Termination]:
        radius, coordinates = _FIRST_RADIUS, objective.coordinates
        while True:
            information = objective.information(best)
            curvature = (information if self.curvature is None else self.curvature)[None]
            left = promise(coordinates, best, curvature[0], information)
            self._first_gain = first = max(self._first_gain, left)
            self._report(math.log(max(left, LEAST_GAIN) / first, LEAST_GAIN / first))
            if left < least_gain:
                return best, Termination.CONVERGED
            if radius < max(objective.predictions.rtol, _LEAST_RADIUS):
                is_there = left < NEGLIGIBLE_GAIN
                return best, Termination.CONVERGED if is_there else Termination.STALLED
            if self.iterations >= self._most:
                return best, Termination.ITERATION_LIMIT
            self.iterations += 1
            step, expected = _step(coordinates, best, curvature, radius)
            length = float(np.linalg.norm(step))
            trial = objective.near(
                best, np.clip(best.place + step, coordinates.low, coordinates.high)
            )
            gained = _gained(objective, best, trial) if trial else -math.inf
            if gained < 0.25 * expected:
                radius = length / (2 if gained > 0 else 4)
            elif gained > 0.75 * expected:
                radius = min(max(radius, 2 * length), _LARGEST_RADIUS)
            if trial and 0 < expected < _LARGE_GAIN * objective.measurement_count + 1:
                change = trial.gradient - best.gradient
                learnt = bfgs(curvature, step[None], change[None])[0]
                self.curvature = learnt if np.isfinite(learnt).all() else None
            elif gained > 0:
                self.curvature = None
            best = trial if trial and gained > 0 else best


def promise(coordinates: Coordinates, point: Point, curvature: Any, information: Any) -> float:
    """What is left to gain. On a log scale, a variance near 0 always looks level."""
    if not point.place.size:
        return 0
    gradient, expected = (x[coordinates.count :] for x in (point.gradient, information.diagonal()))
    rising = np.minimum(gradient, 0) ** 2 / (2 * np.maximum(expected, _LEAST_EXPECTED))
    hidden = np.nanmax(rising[coordinates.is_diagonal & (expected < 1)], initial=0)
    seen = _step(coordinates, point, curvature[None], _FIRST_RADIUS)[1]
    return float(max(seen, hidden * LEAST_GAIN / NEGLIGIBLE_GAIN))


def _step(
    coordinates: Coordinates, point: Point, curvature: Any, radius: float
) -> tuple[Any, float]:
    gradient = point.gradient[None]
    room = ((end - point.place)[None] for end in (coordinates.low, coordinates.high))
    step, _ = bounded_step(gradient, curvature, np.array([radius]), *room)
    return step[0], float(gain(gradient, curvature, step)[0])


def _gained(objective: Objective, old: Point, new: Point) -> float:
    """Below the solver's error, the gradients know better than the objective."""
    seen = old.objective - new.objective
    smooth = -0.5 * float((old.gradient + new.gradient) @ (new.place - old.place))
    noise = min(
        100 * objective.predictions.rtol * math.sqrt(objective.measurement_count), _MOST_NOISE
    )
    return smooth if abs(seen - smooth) < noise else seen
