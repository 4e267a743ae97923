"""Both sides of every profile as one ensemble. None waits for another to finish its point."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import chdtri, fdtri

from ..fit.descent import GOING, Descent, Termination
from ..fit.objective import Objective, Point
from ..fit.region import region_of
from ..fit.squares import root_weights
from .walk import MOST_POINTS, STEP_IN_Z, End, Sample, Walk

POINTS = 2 * MOST_POINTS - 1
_SLIGHT = 3e-5
"""Of the rise to the threshold: a gain that would hardly move an end."""


def blank(count: int) -> dict[str, Any]:
    """The arrays of profiles that could not be made."""
    shapes = {"interval": (count, 2), "threshold": (count,)}
    shapes |= dict.fromkeys(("profile_value", "profile_loss"), (count, POINTS))
    arrays = {name: np.full(shape, np.nan) for name, shape in shapes.items()}
    arrays["profile_estimate"] = np.full((count, POINTS, count), np.nan)
    return arrays | {"interval_end": np.full((count, 2), End.UNFINISHED, np.int8)}


def profiles(
    objective: Objective,
    errors: Any,
    most_iterations: int,
    report: Callable[[float], None],
    warnings: list[str],
) -> dict[str, Any]:
    """Every member starts at the estimate. Member 2i lowers parameter i, and 2i + 1 raises it."""
    count, descent = len(errors), Descent(objective)
    low, high, is_log, _ = region_of(objective.task)
    rows, best, arrays = np.arange(2 * count), descent.best, blank(count)
    if not np.isfinite(least := float(best.loss[0])):
        return arrays
    hessian = None if objective.has_jacobian else objective.information(rows[:1], best.of(rows[:1]))
    point = best if hessian is None else best._replace(curvature=np.nan_to_num(hessian))
    rise, deviations = _threshold(objective, point, warnings)
    if not np.isfinite(rise):
        return arrays
    descent.begin(rows, None if hessian is None else hessian.repeat(len(rows), axis=0))
    descent.is_held[rows, rows // 2], descent.slight = True, _SLIGHT * rise

    def scaled(values: Any) -> Any:
        return np.where(is_log, np.log(values), values)

    def values_of(place: Any) -> Any:
        return np.clip(np.where(is_log, np.exp(place), place), low, high)

    estimate = objective.values_at(0, best.place[0])[0]
    centre, ends = scaled(estimate), np.column_stack([low, high])
    rooms = np.abs(scaled(ends.T) - centre).T.ravel()
    sizes = np.where(objective.is_linear & (estimate != 0), np.abs(estimate), 1)
    steps = STEP_IN_Z * deviations * errors / np.where(is_log, estimate, 1)
    steps = np.where(np.isfinite(steps) & (steps > 0), steps, 0.1 * sizes)
    walks = [
        Walk(Sample(0, centre, least, 0), room, sizes[at] if objective.is_linear[at] else None)
        for at, room in zip(rows // 2, rooms, strict=True)
    ]
    searches = [walk.search(steps[row // 2]) for row, walk in enumerate(walks)]
    asked: dict[int, float] = {}

    def moved(row: int, place: Any, distance: float) -> Any:
        at, side = divmod(row, 2)
        place = np.where(np.arange(count) == at, centre + (2 * side - 1) * distance, place)
        values = values_of(place)
        values[at] = ends[at, side] if distance >= rooms[row] else values[at]
        return values

    def go_on(row: int, found: Any) -> None:
        try:
            asked[row], guess = searches[row].send(found)
        except StopIteration as stop:
            asked.pop(row, None)
            arrays["interval_end"].flat[row], distance = stop.value
            arrays["interval"].flat[row] = moved(row, centre, distance)[row // 2]
        else:
            descent.send(rows[[row]], objective.place_of(row, moved(row, guess, asked[row])))

    for row in range(len(rows)):
        go_on(row, None)
    while asked:
        report(1 - len(asked) / len(rows))
        descent.advance(going := np.array([*asked]))
        has_ended = (descent.ending != GOING) | (descent.iterations > most_iterations)
        for row in going[has_ended[going]].tolist():
            loss = np.nan if descent.ending[row] == Termination.FAILED else best.loss[row]
            place = scaled(objective.values_at(row, best.place[row])[0])
            z = np.sign(loss - least) * np.sqrt(np.abs(np.maximum((loss - least) / rise, -1)))
            go_on(row, Sample(asked[row], place, loss, z))
    for at in range(count):
        samples = walks[2 * at].samples[:0:-1] + walks[2 * at + 1].samples
        path = values_of(np.array([each.place for each in samples]))
        arrays["profile_estimate"][at, : len(path)] = path
        arrays["profile_value"][at, : len(path)] = path[:, at]
        arrays["profile_loss"][at, : len(path)] = [each.loss for each in samples]
    arrays["threshold"][:] = least + rise
    return arrays


def _threshold(objective: Objective, best: Point, warnings: list[str]) -> tuple[float, float]:
    """The rise of the loss at an interval's ends, and how many standard errors that is.

    It is chi^2 / 2 for a negative log-likelihood, and S F(1, n - p) / (n - p) for a sum of squares.
    """
    task, residuals = objective.task, objective.task.equations.residuals
    confidence = task.given.analysis.confidence or 0.95
    if not (residuals and residuals.squares):
        return (square := chdtri(1, 1 - confidence)) / 2, square**0.5
    is_free = (objective.low[0] < best.place[0]) & (best.place[0] < objective.high[0])
    spare = np.count_nonzero(root_weights(task, best.arrays["y"])[0]) - is_free.sum()
    square = fdtri(1, spare, confidence) if spare > 0 else np.nan
    # With exact data, the solver's error is the noise.
    noise = (10 * task.rtol) ** 2 * np.diagonal(best.curvature[0]).max() + 1e-300
    if (rise := best.loss[0] * square / spare) < noise:
        warnings.append(
            "The residuals are so small that the solver's error sets the threshold, so the"
            " intervals are wider than the data allow. Tighten solver.rtol."
        )
    return np.maximum(rise, noise), square**0.5
