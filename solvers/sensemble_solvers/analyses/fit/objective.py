"""The loss of some members, as a function of coordinates in which a unit is a large move."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...lowering import Task
from ...lowering.arrays import is_by_member
from ...progress import Monitor
from ...result import Result
from ...status import FIRST_FAILURE, Status
from ..selection import starts_of
from .likelihood import likelihood
from .observations import observations_of
from .region import region_of
from .solves import Solves
from .squares import least_squares
from .trust_region import outer

_KEPT = ("y", "t_final", "y_final", "status", "steps", "method")
_WRONG_UNIT = 30
"""The factor by which a unit may be off."""


class Point(NamedTuple):
    """A row for each member. The loss is NaN for one that failed."""

    place: Any
    loss: Any
    gradient: Any
    curvature: Any
    """Gauss-Newton's where the kernel gives a Jacobian, and else zeros."""
    arrays: dict[str, Any]

    def of(self, rows: Any) -> "Point":
        """Without `arrays`, which can be large."""
        place, loss, gradient, curvature = (part[rows] for part in self[:4])
        return Point(place, loss, gradient, curvature, {})

    def take(self, rows: Any, other: "Point", picked: Any) -> None:
        """Those of `rows` that are `picked` move to `other`."""
        own = (*self[:4], *self.arrays.values())
        for old, new in zip(own, (*other[:4], *other.arrays.values()), strict=True):
            old[rows[picked]] = new[picked]


class Objective:
    def __init__(self, task: Task, monitor: Monitor, result: Result) -> None:
        """The task was selected. What solving costs is added to `result`."""
        self.task, self._solves = task, Solves(task, monitor, result)
        self._region, self.has_jacobian = region_of(task), task.problem.objective is None
        misfits = task.equations.residuals.misfits if task.equations.residuals else []
        self.is_likelihood = bool(misfits)
        self.is_smooth_likelihood = {each.power for each in misfits} == {2}
        low, high, is_log, is_logarithm = self._region
        given = starts_of(task)
        starts = np.clip(given, low, high)
        self.was_moved = (starts != given) & ~np.isnan(given)
        typical = np.maximum(
            np.abs(starts), np.abs(np.array(task.defaults)[list(task.problem.wrt)])
        )
        width = np.where(np.isfinite(high - low) & (high > low), (high - low) / 4, np.nan)
        unit = np.where(typical > 0, np.fmin(typical, width), np.fmin(1, width))
        self.is_linear = ~(is_log | is_logarithm)
        self._unit = np.where(self.is_linear, unit, 1)
        self.start, self.low, self.high = (
            self.place_of(slice(None), values) for values in (starts, low, high)
        )

    def place_of(self, rows: Any, values: Any) -> Any:
        return np.where(self._region.is_log, np.log(values), values / self._unit[rows])

    def values_at(self, rows: Any, place: Any) -> tuple[Any, Any]:
        """With their derivatives by the coordinates."""
        (low, high, is_log, _), unit = self._region, self._unit[rows]
        values = np.clip(np.where(is_log, np.exp(place), place * unit), low, high)
        values = np.where(
            place <= self.low[rows], low, np.where(place >= self.high[rows], high, values)
        )
        return values, np.where(is_log, values, unit)

    def lacks_data(self, point: Point) -> Any:
        """For each of all the members: whether every term of its loss is dropped."""
        is_blank = np.zeros(len(point.loss), bool)
        for column in self.task.data if self.task.layout.is_plain else ():
            is_blank |= np.isnan(np.atleast_2d(column)).all(axis=(1, 2)[: max(column.ndim - 1, 1)])
        return is_blank & (point.loss == 0) & ~point.gradient.any(axis=1)

    def is_free(self, rows: Any, point: Point) -> Any:
        """Whether the bounds let each parameter go downhill."""
        is_rising = point.gradient < 0
        return np.where(is_rising, point.place < self.high[rows], point.place > self.low[rows])

    def sizes(self, rows: Any, place: Any) -> Any:
        """Of the parameters, in units."""
        room = (self.high[rows] - self.low[rows]) / 4
        return np.where(self.is_linear & (room > 0), np.minimum(np.abs(place), room), 1)

    def better_units(self, rows: Any, point: Point) -> Any:
        """A factor for each unit, which is 1 if it will do.

        A unit is the parameter's size; near 0, it is the move that matters as much as the others'.
        """
        sizes = self.sizes(rows, point.place)
        own = np.abs(np.diagonal(point.curvature, axis1=1, axis2=2))
        signal = np.fmax(np.abs(point.loss), np.fmax.reduce(own * sizes**2, axis=1))[:, None]
        reach = np.fmin(np.sqrt(signal / own), signal / np.abs(point.gradient))
        factors = np.maximum(sizes, np.fmin(reach, 1))
        is_wrong = (factors > _WRONG_UNIT) | (factors < 1 / _WRONG_UNIT) & (factors > 0)
        return np.where(is_wrong, factors, 1)

    def rescale(self, rows: Any, factors: Any) -> None:
        self._unit[rows] *= factors
        self.low[rows] /= factors
        self.high[rows] /= factors

    def information(self, rows: Any, point: Point) -> Any:
        """The curvature that standard errors come from: Gauss-Newton's, Fisher's or the Hessian."""
        if not self.is_likelihood:
            return point.curvature if self.has_jacobian else self._hessian(rows, point)
        fisher = self.at(rows, point.place, is_fisher=True).curvature
        # Fisher's lacks the residuals' own curvature, which can be nearly all of a direction's.
        hessian = self._hessian(rows, point) if self.is_smooth_likelihood else np.nan * fisher
        return np.where(np.isfinite(hessian).all(axis=(1, 2), keepdims=True), hessian, fisher)

    def _hessian(self, rows: Any, point: Point) -> Any:
        """It is NaN at a kink, where the gradient changes by more than the Hessian says."""
        values, stretch = self.values_at(rows, point.place)
        axes, sizes = np.eye(point.place.shape[1]), self.sizes(rows, point.place)
        steps = self.task.rtol ** (3 / 7) * np.maximum(sizes, 1 / _WRONG_UNIT)
        if (hessian := self._solves.hessian(rows, values)) is None:
            changes = (self._change(rows, point, steps * axis) for axis in axes)
            hessian = np.stack([b / np.where(w := a.sum(1)[:, None], w, 1) for a, b in changes], 1)
            hessian = (hessian + hessian.swapaxes(1, 2)) / 2
        else:
            hessian = (hessian + observations_of(self.task).prior_curvature(values)) * outer(
                stretch
            )
            hessian += axes * (point.gradient * self._region.is_log)[:, None, :]
        step, change = self._change(rows, point, steps * np.cos(np.arange(len(axes))) / 8)
        bends = hessian * outer(step)
        allowed = np.abs(bends).sum(axis=(1, 2)) / 4 + np.abs(point.loss) * np.vecdot(step, step)
        has_kink = np.abs(np.vecdot(step, change) - bends.sum(axis=(1, 2))) > allowed
        return np.where(has_kink[:, None, None], np.nan, hessian)

    def _change(self, rows: Any, point: Point, step: Any) -> tuple[Any, Any]:
        """Of the place and the gradient, from a step back to a step ahead, within the bounds."""
        low, high = self.low[rows], self.high[rows]
        up, down = (self.at(rows, np.clip(point.place + s, low, high)) for s in (step, -step))
        is_known = np.isfinite(up.loss + down.loss)[:, None]
        return up.place - down.place, np.where(is_known, up.gradient - down.gradient, np.nan)

    def at(self, rows: Any, place: Any, is_fisher: bool = False) -> Point:
        values, stretch = self.values_at(rows, place)
        task, arrays = self.task, self._solves.at(rows, values)
        if self.has_jacobian and task.layout.is_plain:
            task = replace(task, data=[x[rows] if is_by_member(x) else x for x in task.data])
        elif self.has_jacobian:
            task = replace(task, data=[each.ravel() for each in task.data])
        if self.is_likelihood:
            y, jacobian = (arrays.get(f"every_{n}", arrays.get(n)) for n in ("y", "jacobian"))
            loss, gradient, curvature = likelihood(task, y, jacobian, is_fisher)
        elif self.has_jacobian:
            loss, gradient, curvature = least_squares(task, arrays)
        else:
            loss, gradient = arrays["loss"].astype(float), arrays["gradient"].astype(float)
            curvature = np.zeros((*place.shape, place.shape[1]))
        if task.given.analysis.priors:
            loss, gradient = observations_of(task).with_priors(values, loss, gradient)
            curvature += self.has_jacobian * observations_of(task).prior_curvature(values)
        gradient, curvature = gradient * stretch, curvature * outer(stretch)
        is_finite = np.isfinite(loss + gradient.sum(axis=1) + curvature.sum(axis=(1, 2)))
        arrays["status"][~is_finite & (arrays["status"] < FIRST_FAILURE)] = Status.NOT_FINITE
        arrays["status"][~np.isfinite(place).all(axis=1)] = Status.INVALID_INPUT
        loss[arrays["status"] >= FIRST_FAILURE] = np.nan
        kept = {name: arrays[name] for name in _KEPT if name in arrays}
        return Point(place, loss, gradient, curvature, kept)
