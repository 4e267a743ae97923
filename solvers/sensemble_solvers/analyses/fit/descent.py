"""Every start goes downhill in step with the rest, one solve to an iteration, until it ends."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np

from .objective import Objective
from .trust_region import bounded_step, gain, made_positive, outer, times

_FIRST_RADIUS, _LARGEST_RADIUS = 1.0, 1e6
_CALM_STEPS = 3
"""A curvature that is learnt from gradients must promise no gain this often in a row."""
_LARGE_GAIN = 1.0
"""Of a log-likelihood. After less, BFGS refines the last curvature (Fletcher and Xu, 1987)."""
_LARGEST_LOSS_FELT = 1e3
"""Beyond this a log-likelihood may be mostly a constant, which the solver's error leaves alone."""


class Termination(IntEnum):
    CONVERGED = 0
    STALLED = 1
    ITERATION_LIMIT = 2
    FAILED = 3
    NO_DATA = 4


GOING = -1


class Descent:
    """A trust region: Gauss-Newton's model where there is a Jacobian, and else BFGS's."""

    def __init__(self, objective: Objective) -> None:
        self._objective, self._rtol = objective, objective.task.rtol
        size = len(objective.start)
        self.best = objective.at(np.arange(size), objective.start.copy())
        self.ending = np.where(np.isfinite(self.best.loss), GOING, Termination.FAILED).astype(
            np.int8
        )
        is_blank = objective.lacks_data(self.best)
        self.ending[is_blank], self.best.loss[is_blank] = Termination.NO_DATA, np.nan
        self.iterations = np.zeros(size, np.int32)
        self._radius, self._calm, self._ended = np.zeros(size), np.zeros(size, int), 0
        self.is_patient = np.zeros(size, bool)
        """Whose radius shrinks slowly, so that BFGS has time to learn which way a kink runs."""
        self.is_held = np.zeros(objective.start.shape, bool)
        self.slight = 0.0
        """A gain that is not worth a step, even if the solver's error would not hide it."""
        self._sent = np.full(objective.start.shape, np.nan)
        self._curvature = self.best.curvature
        """The model's. Units are chosen by `best`'s, which a Jacobian gives more reliably."""
        if objective.is_smooth_likelihood:
            self._curvature = self._curvature.copy()

    def run(
        self, rows: Any, hessian: Any, most_iterations: int, report: Callable[[int], None]
    ) -> None:
        """Afresh, from where they are."""
        self.begin(rows, hessian)
        while True:
            is_spent = self.iterations[rows] >= most_iterations
            self.ending[rows[is_spent]] = Termination.ITERATION_LIMIT
            if not (rows := rows[~is_spent]).size:
                return
            self._ended = max(self._ended, len(self.ending) - rows.size)
            report(self._ended)
            rows = self.advance(rows)

    def advance(self, rows: Any) -> Any:
        """By one solve. Gives those that go on."""
        self._iterate(rows)
        rows = rows[self.ending[rows] == GOING]
        if self._objective.is_linear.any():
            self._mind_units(rows)
        return rows

    def send(self, rows: Any, place: Any) -> None:
        """Their next step goes there, even uphill, and they descend from there."""
        self._sent[rows], self.ending[rows], self.iterations[rows] = place, GOING, 0

    def rescale(self, rows: Any, factors: Any) -> None:
        self._objective.rescale(rows, factors)
        self.best.place[rows] /= factors
        self.best.gradient[rows] *= factors
        self.best.curvature[rows] *= outer(factors)

    def begin(self, rows: Any, hessian: Any = None) -> None:
        """BFGS starts from the Hessian, where that is known."""
        self.ending[rows], self._radius[rows], self._calm[rows] = GOING, _FIRST_RADIUS, 0
        self._curvature[rows] = self.best.curvature[rows]
        if not self._objective.has_jacobian:
            _, slopes = _flattened(self.best.loss[rows], self.best.gradient[rows])
            steepness = np.abs(slopes).max(axis=1) / _FIRST_RADIUS
            self.best.curvature[rows] = steepness[:, None, None] * np.eye(slopes.shape[1])
            if hessian is not None and (is_known := np.abs(hessian).sum(axis=(1, 2)) > 0).any():
                own = rows[is_known]
                flattening = np.hypot(1, self.best.loss[own])[:, None, None]
                self.best.curvature[own] = made_positive(hessian[is_known]) / flattening

    def _mind_units(self, rows: Any) -> None:
        """BFGS's curvature is too rough to choose by, so there a unit only grows."""
        factors = self._objective.better_units(rows, self.best.of(rows))
        factors = factors if self._objective.has_jacobian else np.maximum(factors, 1)
        if (is_wrong := (factors != 1).any(axis=1)).any():
            self.rescale(rows[is_wrong], factors[is_wrong])
            self.begin(rows[is_wrong])

    def _iterate(self, rows: Any) -> None:
        best, objective, radius = self.best, self._objective, self._radius[rows]
        place, loss, gradient, curvature = (part[rows] for part in (*best[:3], self._curvature))
        size = felt = np.abs(loss)
        slight: Any = self.slight
        if objective.is_likelihood:
            size, felt = np.maximum(size, 1), np.clip(size, 1, _LARGEST_LOSS_FELT)
        if not objective.has_jacobian:
            size, felt = np.array([size, np.minimum(size, _LARGEST_LOSS_FELT)]) / np.hypot(1, loss)
            slight = slight / np.hypot(1, loss)
            loss, gradient = _flattened(loss, gradient)
        low, high = (
            np.where(self.is_held[rows], place, x[rows]) for x in (objective.low, objective.high)
        )
        step, is_whole = bounded_step(gradient, curvature, radius, low - place, high - place)
        promised, length = gain(gradient, curvature, step), np.linalg.norm(step, axis=1)
        moved = np.where(
            step == low - place, low, np.where(step == high - place, high, place + step)
        )
        is_sent = ~np.isnan(self._sent[rows, 0])
        moved[is_sent], self._sent[rows] = self._sent[rows[is_sent]], np.nan
        trial = objective.at(rows, moved)
        new_loss, new_gradient = trial[1:3] if objective.has_jacobian else _flattened(*trial[1:3])
        gained = np.where(np.isfinite(new_loss), loss - new_loss, -np.inf)
        is_better, kept = gained > 0, gained / promised

        grown = np.where(kept > 0.75, np.maximum(radius, 2 * length), radius)
        shrunk = np.where(is_better, 0.5, 0.25) * length
        shrunk = np.where(self.is_patient[rows], 0.8 * radius, shrunk)
        radius = np.minimum(np.where(kept >= 0.25, grown, shrunk), _LARGEST_RADIUS)
        self._radius[rows] = np.where(is_sent, _FIRST_RADIUS, radius)
        best.take(rows, trial, np.where(is_sent, np.isfinite(new_loss), is_better))
        if not objective.has_jacobian or objective.is_smooth_likelihood:
            # A step far uphill tells of curvature elsewhere.
            is_near = (gained > -10 * promised) & ~is_sent
            change = np.where(is_near[:, None], new_gradient - gradient, np.nan)
            # Gauss-Newton's model lacks the residuals' own curvature, and can crawl without it.
            is_fresh = (objective.has_jacobian & (gained > _LARGE_GAIN))[:, None, None]
            learnt = _bfgs(curvature, step, change)
            self._curvature[rows] = np.where(is_fresh, trial.curvature, learnt)
        self.iterations[rows] += 1

        # The solver's error hides a gain below `noise`, and a move below `blur`.
        noise, blur = self._rtol * felt, self._rtol * (1 + np.abs(place).max(axis=1))
        is_slight = (promised <= np.where(is_better, 1e-3, 1) * noise) & (gained <= noise)
        is_slight |= (promised <= slight) & (gained <= slight)
        is_calm = (is_slight | (length <= blur)) & (is_whole | self._is_level(gradient, step, size))
        self._calm[rows] = calm = np.where(is_calm & ~is_sent, self._calm[rows] + 1, 0)
        is_done = (calm >= (1 if objective.has_jacobian else _CALM_STEPS)) | (length == 0)
        is_stuck = ~is_better & (radius <= blur) & ~is_calm
        self.ending[rows] = np.select(
            [is_sent & np.isnan(new_loss), is_sent, is_done, is_stuck],
            [Termination.FAILED, GOING, Termination.CONVERGED, Termination.STALLED],
            GOING,
        )

    def _is_level(self, gradient: Any, step: Any, loss: Any) -> Any:
        """Whether the slope along the step is within what the solver's error leaves."""
        slope = np.abs(np.vecdot(gradient, step)) / np.linalg.norm(step, axis=1)
        return slope <= 10 * np.sqrt(self._rtol) * np.abs(loss)


def _flattened(loss: Any, gradient: Any) -> tuple[Any, Any]:
    """A loss with the same minima. What was learnt of it at 1e15 still holds at 100."""
    return np.arcsinh(loss), gradient / np.hypot(1, loss)[:, None]


def _bfgs(curvature: Any, step: Any, change: Any) -> Any:
    """Damped as by Powell, so that it stays positive. Where `change` is NaN it stays as it was."""
    expected = times(curvature, step)
    assumed, seen = np.vecdot(step, expected), np.vecdot(step, change)
    blend = np.where(seen < 0.2 * assumed, 0.8 * assumed / (assumed - seen), 1)[:, None]
    change = blend * change + (1 - blend) * expected
    gained = change / np.sqrt(np.vecdot(step, change))[:, None]
    lost = expected / np.sqrt(assumed)[:, None]
    new = curvature + outer(gained) - outer(lost)
    return np.where(np.isfinite(new).all(axis=(1, 2), keepdims=True), new, curvature)
