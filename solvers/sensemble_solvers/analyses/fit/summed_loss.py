"""The loss summed over the members, L(s, p) = sum_i l_i(s, p_i), with s shared and p_i their own.

A point is one vector: every member's p_i, and then s, with logarithms where the scale is log.
"""

from typing import Any, NamedTuple

import numpy as np

from ... import devices
from ...array_labels import parts_of
from ...lowering import Task
from ...problem import SHARED_GRADIENT
from ...progress import Monitor
from ...result import Result
from ...status import FIRST_FAILURE, Status
from ..selection import starts_of
from ..solving import solve
from .region import region_of, shared_labels, shared_starts
from .solves import fitted_task


class Trial(NamedTuple):
    place: Any
    loss: float
    """NaN if any member failed."""
    gradient: Any
    status: Any
    arrays: dict[str, Any]
    """Where the kernel left them."""


def with_shared(task: Task, values: Any) -> Task:
    """`values` is [entry]."""
    parts = zip(task.outline.shared, shared_labels(task).parts, strict=True)
    return task.with_values({name: part.of(values, 0) for name, part in parts})


class SummedLoss:
    def __init__(self, task: Task, monitor: Monitor, result: Result) -> None:
        """The task was selected. What solving costs is added to `result`."""
        self.task, self._monitor, self._result = task, monitor, result
        self.shape = members, own = task.members.size, len(task.outline.wrt)
        region = region_of(task)
        self._low, self._high, self.is_log = (
            np.concatenate([np.tile(side[:own], members), side[own:]]) for side in region[:3]
        )
        given = np.concatenate([starts_of(task).ravel(), shared_starts(task)])
        starts = np.clip(given, self._low, self._high)
        self.was_moved = (starts != given) & ~np.isnan(given)
        self.start, self.low, self.high = (
            np.where(self.is_log, np.log(x), x) for x in (starts, self._low, self._high)
        )
        self._own_parts = parts_of(task.outline.wrt, task.equations.shapes)

    def split(self, vector: Any) -> tuple[Any, Any]:
        """Views [member, wrt] and [entry]."""
        count = self.shape[0] * self.shape[1]
        return vector[:count].reshape(self.shape), vector[count:]

    def values_at(self, place: Any) -> tuple[Any, Any]:
        """With their derivatives by the coordinates."""
        values = np.clip(np.where(self.is_log, np.exp(place), place), self._low, self._high)
        values = np.where(
            place <= self.low, self._low, np.where(place >= self.high, self._high, values)
        )
        return values, np.where(self.is_log, values, 1)

    def sizes(self, place: Any) -> Any:
        """A large move of each. An array's entries are alike, since some are near 0 by chance."""
        sizes = np.fmax(np.abs(place), np.abs(self.start))
        own, shared = self.split(sizes)
        views = [own[:, part.start : part.stop] for part in self._own_parts]
        for view in views + [shared[p.start : p.stop] for p in shared_labels(self.task).parts]:
            view[...] = np.sqrt(np.mean(view**2)) or 1
        room = (self.high - self.low) / 4
        return np.where(self.is_log, 1, np.where(room > 0, np.minimum(sizes, room), sizes))

    def is_free(self, trial: Trial) -> Any:
        """Whether the bounds let each go downhill."""
        return np.where(trial.gradient < 0, trial.place < self.high, trial.place > self.low)

    def at(self, place: Any) -> Trial:
        values, stretch = self.values_at(place)
        own, shared = self.split(values)
        task = with_shared(fitted_task(self.task, own), shared)
        arrays, _ = solve(task, slice(0, len(own)), self._monitor, self._result)
        names = ("loss", "gradient", SHARED_GRADIENT, "status")
        loss, by_own, by_shared, status = (self.read(arrays[name]) for name in names)
        is_sound = np.isfinite(loss + by_own.sum(axis=1)) | (status >= FIRST_FAILURE)
        status = np.where(is_sound, status, Status.NOT_FINITE).astype(status.dtype)
        gradient = np.concatenate([by_own.ravel(), by_shared], dtype=float) * stretch
        has_failed = status.max() >= FIRST_FAILURE or not np.isfinite(gradient).all()
        return Trial(
            place, np.nan if has_failed else loss.sum(dtype=float), gradient, status, arrays
        )

    def read(self, array: Any) -> Any:
        return devices.to_host(array, self._result.route.device, self._result.transfers)
