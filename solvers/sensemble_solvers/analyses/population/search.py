"""The outer problem: a trust region on the objective.

Its model has the expected Hessian, amended by BFGS for the steps since the last long one.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..fit.descent import Termination
from ..fit.trust_region import bounded_step, gain
from .modes import bfgs
from .objective import Objective, Point

LEAST_GAIN = 1e-6
"""Of the objective. Then the estimates are within a thousandth of their standard errors."""
_NEGLIGIBLE_GAIN = 1e-3
_FIRST_RADIUS, _LARGEST_RADIUS, _LEAST_RADIUS = 1.0, 3.0, 1e-6
_LONG_STEP = 0.5


class Search:
    def __init__(
        self, objective: Objective, most_iterations: int, report: Callable[[float], None]
    ) -> None:
        self._objective, self._most, self._report = objective, most_iterations, report
        self.iterations, self._first_gain = 0, 0.0

    def run(self, best: Point, hessian: Any = None) -> tuple[Point, Termination]:
        objective, radius, steps = self._objective, _FIRST_RADIUS, list[Any]()
        while True:
            information = objective.information(best)
            curvature = (information if hessian is None else hessian)[None]
            for step, change in steps:
                curvature = bfgs(curvature, step[None], change[None])
            promise = self.promise(best, curvature[0], information)
            self._first_gain = max(self._first_gain, promise, 1)
            self._report(
                math.log(promise / self._first_gain + 1e-300, LEAST_GAIN / self._first_gain)
            )
            if promise < LEAST_GAIN:
                return best, Termination.CONVERGED
            if radius < _LEAST_RADIUS:
                is_there = promise < _NEGLIGIBLE_GAIN
                return best, Termination.CONVERGED if is_there else Termination.STALLED
            if self.iterations >= self._most:
                return best, Termination.ITERATION_LIMIT
            self.iterations += 1
            step, expected = self._step(best, curvature, radius)
            length = float(np.linalg.norm(step))
            coordinates = objective.coordinates
            place = np.clip(best.place + step, coordinates.low, coordinates.high)
            trial = objective.near(best, place)
            gained = self._gained(best, trial) if trial else -math.inf
            if gained < 0.25 * expected:
                radius = length / (2 if gained > 0 else 4)
            elif gained > 0.75 * expected:
                radius = min(max(radius, 2 * length), _LARGEST_RADIUS)
            if trial and length < _LONG_STEP:
                steps = [*steps[-2 * len(step) :], (step, trial.gradient - best.gradient)]
            if trial and gained > 0:
                best = trial
                steps, hessian = (steps, hessian) if length < _LONG_STEP else ([], None)

    def promise(self, point: Point, curvature: Any, information: Any) -> float:
        """What is left to gain. On a log scale, a variance near 0 always looks level."""
        coordinates = self._objective.coordinates
        own = slice(coordinates.count, None)
        rising = np.minimum(point.gradient[own], 0) ** 2 / (2 * information.diagonal()[own])
        is_tiny = coordinates.is_diagonal & (information.diagonal()[own] < 1)
        hidden = np.nanmax(rising[is_tiny], initial=0) * LEAST_GAIN / _NEGLIGIBLE_GAIN
        return float(max(self._step(point, curvature[None], _FIRST_RADIUS)[1], hidden))

    def _step(self, point: Point, curvature: Any, radius: float) -> tuple[Any, float]:
        coordinates, gradient = self._objective.coordinates, point.gradient[None]
        room = ((end - point.place)[None] for end in (coordinates.low, coordinates.high))
        step, _ = bounded_step(gradient, curvature, np.array([radius]), *room)
        return step[0], float(gain(gradient, curvature, step)[0])

    def _gained(self, old: Point, new: Point) -> float:
        """Below the solver's error, the gradients know better than the objective."""
        seen = old.objective - new.objective
        smooth = -0.5 * float((old.gradient + new.gradient) @ (new.place - old.place))
        measurements = self._objective.predictions.measurements.is_present.sum()
        noise = 100 * self._objective.predictions.rtol * math.sqrt(measurements)
        return smooth if abs(seen - smooth) < noise else seen
