"""The objective of a whole study, as a function of the search's coordinates."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...status import FIRST_FAILURE
from ..fit.trust_region import times
from .coordinates import Coordinates
from .marginal import Marginal, marginal, scatter_information
from .modes import Modes, find_modes
from .predictions import Predictions

_LEVEL, _ROUGHLY_LEVEL = 0.03, 1e-3
"""What a further step toward a mode may gain: in units of `rtol`, and from other starts."""
_APART = 0.25
"""The squared distance between two modes, in standard errors, from which they are not the same."""
_OTHER_STARTS = 1.5, -1.5, 3, -3
"""In standard deviations of each random effect in turn."""
_BYTES_AT_ONCE = 32_000_000


class Point(NamedTuple):
    place: Any
    rows: Any
    """The subjects that count."""
    modes: Modes
    shares: Marginal
    """With derivatives by the coordinates."""

    @property
    def objective(self) -> float:
        return float(self.shares.objective.sum())

    @property
    def gradient(self) -> Any:
        return self.shares.gradient.sum(axis=0)


class Objective:
    def __init__(self, predictions: Predictions, coordinates: Coordinates) -> None:
        self.predictions, self.coordinates = predictions, coordinates
        self._level = _LEVEL * max(predictions.rtol, 1e-9)
        self.measurement_count = int(predictions.measurements.is_present.sum())
        self.failures = np.zeros(len(predictions.measurements.value), np.int8)
        """The status of each subject when it last kept a point from being evaluated."""

    def at(self, place: Any, rows: Any, u: Any, excess: Any = None) -> Point:
        """From these guesses at the modes. Subjects that fail are not among the point's rows."""
        modes = self._modes(place, rows, u, excess, self._level)
        rows, (modes,) = self._without_failures(rows, modes.status, modes)
        return self._point(place, rows, modes)

    def anew(self, point: Point, rows: Any) -> Point:
        """Of another objective, and perhaps for more of the subjects."""
        root = self.coordinates.root(point.place)
        u, excess = np.zeros((len(rows), len(root))), np.zeros((len(rows), *root.shape))
        known = np.isin(rows, point.rows)
        u[known], excess[known] = point.modes.u, root.T @ point.shares.excess @ root
        return self.at(point.place, rows, u, excess)

    def near(self, point: Point, place: Any, is_predicted: bool = True) -> Point | None:
        """None if a subject fails there. Each starts where its mode should have moved to."""
        root = self.coordinates.root(place)
        u = self._predicted(point, place) if is_predicted else point.modes.u
        modes = self._modes(place, point.rows, u, root.T @ point.shares.excess @ root, self._level)
        if (is_lost := modes.status >= FIRST_FAILURE).any():
            again = self._modes(place, point.rows[is_lost], 0 * u[is_lost], None, self._level)
            for whole, part in zip(modes, again, strict=True):
                whole[is_lost] = part
        with contextlib.suppress(NoSubjectsError):
            if len(self._without_failures(point.rows, modes.status)[0]) == len(point.rows):
                found = self._point(place, point.rows, modes)
                return found if len(found.rows) == len(point.rows) else None
        return None

    def gradients_beside(self, point: Point, places: Any) -> Iterator[Any]:
        """The subjects' at each place. So near, the modes move on lines and need no search."""
        each = sum(array.nbytes for array in point.shares)
        for some in np.array_split(
            places, min(len(places), 1 + len(places) * each // _BYTES_AT_ONCE)
        ):
            u = np.concatenate([self._predicted(point, place) for place in some])
            rows, is_level = (np.tile(a, len(some)) for a in (point.rows, point.modes.is_level))
            shares = self._shares(some, rows, u, is_level)
            gradients = np.where(np.isnan(shares.objective)[:, None], np.nan, shares.gradient)
            yield from map(self.coordinates.pulled, some, np.split(gradients, len(some)))

    def with_better_modes(self, point: Point, rows: Any) -> Point | None:
        """Searches afresh for all these subjects. None if none gains a mode, or a better one."""
        effects = point.modes.u.shape[1]
        starts = np.vstack([np.zeros(effects), *(far * np.eye(effects) for far in _OTHER_STARTS)])
        copies = rows.repeat(len(starts)), np.tile(starts, (len(rows), 1))
        found = self._modes(point.place, *copies, None, _ROUGHLY_LEVEL)
        losses = np.nan_to_num(found.loss, nan=np.inf).reshape(len(rows), -1)
        u = found.u.reshape(len(rows), -1, effects)[np.arange(len(rows)), losses.argmin(axis=1)]
        known, so_far = np.isin(rows, point.rows), np.full(len(rows), np.inf)
        so_far[known] = point.modes.loss
        is_better = losses.min(axis=1) < so_far - _ROUGHLY_LEVEL
        apart = (u[known] - point.modes.u) @ self.coordinates.root(point.place).T
        precision = np.linalg.pinv(point.shares.covariance, hermitian=True)
        is_better[known] &= np.vecdot(apart, times(precision, apart)) > _APART
        if not is_better.any():
            return None
        u[known & ~is_better] = point.modes.u[~is_better[known]]
        better = self.at(point.place, rows[known | is_better], u[known | is_better])
        has_gained = np.isin(rows[is_better], better.rows).any()
        return better if has_gained and np.isin(point.rows, better.rows).all() else None

    def information(self, point: Point) -> Any:
        """The expected Hessian, for a model that is linear in its random effects."""
        coordinates, shares = self.coordinates, point.shares
        count, found = coordinates.count, np.zeros((len(point.place),) * 2)
        stretch = coordinates.stretch(point.place)[:count]
        found[:count, :count] = (
            2 * shares.theta_information.sum(axis=0) * np.outer(stretch, stretch)
        )
        slopes, effects = coordinates.omega_slopes(point.place), shares.precision.shape[1]
        flat = shares.precision.reshape(-1, effects**2)
        pairs = (flat.T @ flat).reshape((effects,) * 4).swapaxes(1, 2).reshape(effects**2, -1)
        slopes = slopes.reshape(-1, effects**2)
        found[count:, count:] = slopes @ pairs @ slopes.T
        return found

    def whole_information(self, point: Point) -> Any:
        """`information` counts sd's share as if each η were known. This costs a solve more."""
        coordinates, place, found = self.coordinates, point.place, self.information(point)
        count, root, slopes = (
            coordinates.count,
            coordinates.root(place),
            coordinates.omega_slopes(place),
        )
        theta, stretch = coordinates.theta(place), coordinates.stretch(place)[:count]
        x = np.hstack([np.tile(theta, (len(point.rows), 1)), point.modes.u @ root.T])
        for some in self._parts(len(x), 2 * len(root) * x.shape[1]):
            rows = point.rows[some]
            solved = self.predictions.second(rows, x[some], 0 * x[some, None])
            is_exact = self.predictions.measurements.censoring[rows] == 0
            own, across = map(np.nan_to_num, scatter_information(solved, root @ root.T, is_exact))
            found[:count, :count] += own * np.outer(stretch, stretch)
            found[:count, count:] += stretch[:, None] * np.einsum("ijk,ljk->il", across, slopes)
        found[count:, :count] = found[:count, count:].T
        return found

    def _predicted(self, point: Point, place: Any) -> Any:
        eta = point.modes.u @ self.coordinates.root(point.place).T
        eta += point.shares.eta_slopes @ (place - point.place)
        return np.linalg.solve(self.coordinates.root(place), eta.T).T

    def _modes(self, place: Any, rows: Any, u: Any, excess: Any, gain: float) -> Modes:
        theta, root = self.coordinates.theta(place), self.coordinates.root(place)
        excess = np.zeros((len(rows), *root.shape)) if excess is None else excess
        parts = [
            find_modes(self.predictions, rows[some], theta, root, u[some], excess[some], gain)
            for some in self._parts(len(rows), len(root))
        ]
        return Modes(*map(np.concatenate, zip(*parts, strict=True)))

    def _point(self, place: Any, rows: Any, modes: Modes) -> Point:
        shares = self._shares([place], rows, modes.u, modes.is_level)
        pulled = (self.coordinates.pulled(place, a) for a in (shares.gradient, shares.eta_slopes))
        shares = shares._replace(gradient=next(pulled), eta_slopes=next(pulled))
        rows, (modes, shares) = self._without_failures(rows, shares.status, modes, shares)
        return Point(place, rows, modes, shares)

    def _shares(self, places: Any, rows: Any, u: Any, is_level: Any) -> Marginal:
        """Equally many of the rows are at each place."""
        theta, root = (
            np.repeat([*map(part, places)], len(rows) // len(places), axis=0)
            for part in (self.coordinates.theta, self.coordinates.root)
        )
        given = rows, theta, root, u, is_level
        width = 2 * u.shape[1] * (theta.shape[1] + u.shape[1])
        parts = [
            marginal(self.predictions, *(array[some] for array in given))
            for some in self._parts(len(rows), width)
        ]
        return Marginal(*map(np.concatenate, zip(*parts, strict=True)))

    def _parts(self, size: int, derivatives: int) -> list[slice]:
        each = 16 * self.predictions.measurements.value.shape[1] * (derivatives + 10)
        step = max(_BYTES_AT_ONCE // each, 16)
        return [slice(first, first + step) for first in range(0, size, step)]

    def _without_failures(self, rows: Any, status: Any, *parts: Any) -> tuple[Any, list[Any]]:
        if (is_solved := status < FIRST_FAILURE).all():
            return rows, [*parts]
        self.failures[rows[~is_solved]] = status[~is_solved]
        if not is_solved.any():
            raise NoSubjectsError
        return rows[is_solved], [type(p)(*(array[is_solved] for array in p)) for p in parts]


class NoSubjectsError(Exception):
    """All have failed."""
