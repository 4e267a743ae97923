"""Descents, repeated for a member that stalled or whose units do not suit where it ended.

A linear parameter's first unit is the size of its start, which may be wrong by any factor.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .descent import Descent, Termination
from .objective import Objective, Point
from .trust_region import bounded_step, gain, made_positive, outer

_MOST_DESCENTS = 30
_FAR = 10
"""In units."""
_SHARES_TRIED = (0.3, 1e-3)
"""Of the loss: what the slope says that a leap would take off."""
_SHAKE, _MOST_SHAKES = 0.01, 5
"""The first is a share of each parameter's size."""


def search(
    objective: Objective, most_iterations: int, report: Callable[[int], None]
) -> tuple[Descent, Any]:
    """With the curvature at each estimate: Gauss-Newton's, Fisher's or the Hessian."""
    descent = Descent(objective)
    best, rows = descent.best, np.flatnonzero(np.isfinite(descent.best.loss))
    curvature = best.curvature if objective.has_jacobian else np.zeros_like(best.curvature)
    for descents_left in reversed(range(_MOST_DESCENTS)):
        if not rows.size:
            break
        before = best.loss[rows]
        descent.run(rows, curvature[rows], most_iterations, report)
        if not objective.has_jacobian:
            curvature[rows] = objective.information(rows, best.of(rows))
        point = best.of(rows)._replace(curvature=curvature[rows])
        pull = np.abs(point.gradient / np.diagonal(point.curvature, axis1=1, axis2=2))
        pull = np.where(objective.is_free(rows, point), pull, 0)
        # Where the loss is 0 at its minimum, no slope is small beside it.
        is_level = (pull <= _FAR * objective.task.rtol).all(axis=1)
        descent.ending[rows[is_level & (descent.ending[rows] == Termination.STALLED)]] = (
            Termination.CONVERGED
        )
        if not descents_left:
            break
        factors = objective.better_units(rows, point)
        has_leapt = _leap(descent, objective, rows, (pull > _FAR) & objective.is_linear)
        factors[has_leapt] = np.maximum(objective.sizes(rows, best.place[rows]), 1)[has_leapt]
        is_unsettled = has_leapt | (factors != 1).any(axis=1)
        if not objective.has_jacobian:
            has_gained = before - point.loss > _FAR * objective.task.rtol * np.abs(before)
            is_at_a_kink = (descent.ending[rows] == Termination.STALLED) & has_gained
            descent.is_patient[rows] |= is_at_a_kink
            # BFGS can take a narrow valley for a minimum. The Hessian shows the way along it.
            is_short = _newton_gain(
                objective, rows, point
            ) > _FAR * objective.task.rtol * np.minimum(np.abs(point.loss), 1e3)
            is_short &= (has_gained | (descents_left == _MOST_DESCENTS - 1)) & (
                descent.iterations[rows] < most_iterations
            )
            is_unsettled |= is_at_a_kink | is_short
            curvature[rows[has_leapt]] = np.nan
        rows = rows[is_unsettled]
        descent.rescale(rows, factors[is_unsettled])
        if not objective.has_jacobian:
            curvature[rows] *= outer(factors[is_unsettled])
    if objective.is_likelihood and not objective.is_smooth_likelihood:
        _shake(descent, objective, most_iterations, report)
    if objective.is_likelihood and (rows := np.flatnonzero(np.isfinite(best.loss))).size:
        curvature[rows] = objective.information(rows, best.of(rows))
    return descent, curvature


def _shake(
    descent: Descent, objective: Objective, most_iterations: int, report: Callable[[int], None]
) -> None:
    """Reweighting holds a residual at 0 even if the loss falls beyond. So start again nearby."""
    best, rows = descent.best, np.flatnonzero(descent.ending == Termination.CONVERGED)
    for turn in range(_MOST_SHAKES):
        if not rows.size:
            return
        before, (values, _) = best.loss[rows], objective.values_at(rows, best.place[rows])
        move = (
            _SHAKE
            * np.cos(1 + turn + np.arange(values.shape[1]))
            * objective.sizes(rows, best.place[rows])
        )
        place = np.clip(best.place[rows] + move, objective.low[rows], objective.high[rows])
        shaken = objective.at(rows, place)
        best.take(rows, shaken, np.isfinite(shaken.loss))
        descent.run(rows, None, most_iterations, report)
        has_gained = before - best.loss[rows] > _FAR * objective.task.rtol * np.abs(before)
        if (back := rows[~has_gained]).size:
            old = objective.at(back, objective.place_of(back, values[~has_gained]))
            best.take(back, old, old.loss < best.loss[back])
            descent.ending[back] = Termination.CONVERGED
        rows = rows[has_gained & (descent.ending[rows] == Termination.CONVERGED)]


def _newton_gain(objective: Objective, rows: Any, point: Point) -> Any:
    """What a step of at most a unit promises. It is 0 where the Hessian is not known."""
    is_known = np.isfinite(point.curvature).all(axis=(1, 2))
    curvature = np.nan_to_num(made_positive(np.nan_to_num(point.curvature)))
    room = (side[rows] - point.place for side in (objective.low, objective.high))
    step, _ = bounded_step(point.gradient, curvature, np.ones(len(rows)), *room)
    return np.where(is_known, gain(point.gradient, curvature, step), 0)


def _leap(descent: Descent, objective: Objective, rows: Any, is_far: Any) -> Any:
    """Try each parameter alone whose minimum seems many units away. Gives who gained by it."""
    best, before = descent.best, descent.best.loss[rows]
    for at in np.flatnonzero(is_far.any(axis=0)):
        for share in _SHARES_TRIED:
            own = rows[is_far[:, at] & (best.gradient[rows, at] != 0)]
            if not own.size:
                break
            place, loss = best.place[own], best.loss[own]
            place[:, at] -= share * np.abs(loss) / best.gradient[own, at]
            trial = objective.at(own, np.clip(place, objective.low[own], objective.high[own]))
            best.take(own, trial, trial.loss < loss - 0.01 * share * np.abs(loss))
    return best.loss[rows] < before
