"""The region that a fit searches: its bounds and scales."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...array_labels import EntryLabels
from ...errors import JobError, quote, suggest
from ...lowering import Task
from ...lowering.model.entries import array_name, expanded, position
from .observations import observations_of


class Region(NamedTuple):
    """Each [wrt], and then [entry] if there are shared parameters."""

    low: NDArray[Any]
    high: NDArray[Any]
    is_log: NDArray[Any]
    """Whether the search is over its logarithm."""
    is_logarithm: NDArray[Any]
    """Whether it is one already."""


def region_of(task: Task) -> Region:
    analysis, observations = task.given.analysis, observations_of(task)
    names, shared = task.origin.labels(task.outline.wrt), shared_labels(task)
    size, places = len(names) + len(shared), _Places(task, names, shared)
    low, high = np.full(size, -math.inf), np.full(size, math.inf)
    own = {name: pair for name, pair in observations.bounds.items() if name in names}
    for at, (least, most) in places.of(own | (analysis.bounds or {}), "analysis.bounds"):
        low[at], high[at] = (
            -math.inf if least is None else least,
            math.inf if most is None else most,
        )
    is_log = (low > 0) & (analysis.scale != "linear") | (analysis.scale == "log")
    for at, scale in places.of(
        analysis.scale if isinstance(analysis.scale, dict) else {}, "analysis.scale"
    ):
        is_log[at] = low[at] > 0 if scale == "auto" else scale == "log"
    is_logarithm = np.zeros(size, bool)
    is_logarithm[: len(names)] = [observations.is_logarithm(name) for name in names]
    is_log &= ~is_logarithm
    if (is_wrong := is_log & ((high <= 0) | np.isfinite(low) & (low < 0))).any():
        at = int(is_wrong.argmax())
        label = names[at] if at < len(names) else shared[at - len(names)]
        raise JobError(
            f"analysis.bounds.{label if label in (analysis.bounds or ()) else array_name(label)}",
            "a log scale has only positive values. Raise the bound, or use scale linear.",
        )
    return Region(np.where(is_log, np.maximum(low, 0), low), high, is_log, is_logarithm)


def shared_labels(task: Task) -> EntryLabels:
    return EntryLabels(task.origin.labels(task.outline.shared), task.equations.shapes)


def shared_starts(task: Task) -> NDArray[Any]:
    """[entry]"""
    values = (np.ravel(task.value_of(name)) for name in task.outline.shared)
    return np.concatenate([np.empty(0), *values], dtype=float)


class _Places:
    """Where a name's entries stand in a region."""

    def __init__(self, task: Task, names: list[str], shared: EntryLabels) -> None:
        self._shapes, self._first = task.equations.shapes, len(names)
        self._shared = {part.name: part for part in shared.parts}
        self._own: dict[str, list[int]] = {}
        for at, label in enumerate(names):
            for name in {label, array_name(label)}:
                self._own.setdefault(name, []).append(at)

    def of(self, given: Mapping[str, Any], field: str) -> Iterator[tuple[Any, Any]]:
        """Each with its value. Single entries come last, and so overrule their arrays."""
        for name in sorted(given, key=lambda name: "[" in name):
            if part := self._shared.get(array_name(name)):
                every, at = range(part.start, part.stop), position(name, part.shape, field)
                every = every if at is None else every[at : at + 1]
                yield slice(self._first + every.start, self._first + every.stop), given[name]
                continue
            is_entry = "[" in name and array_name(name) in self._own
            label = expanded([name], self._shapes, field)[0] if is_entry else name
            if label not in self._own:
                known = [*dict.fromkeys(map(array_name, self._own)), *self._shared]
                reason = f"{quote(name)} is not in wrt, so it is not fitted."
                raise JobError(field, f"{reason} {suggest(name, known)}")
            yield self._own[label], given[name]


def require_starts_on_their_scales(task: Task, region: Region) -> None:
    """A start that differs by member gets a status instead."""
    wrt, varied = task.outline.wrt, {*task.members.names, *task.origin.own}
    own = [task.defaults[index] for index in task.problem.wrt[: len(wrt)]]
    starts = np.concatenate([own, shared_starts(task)])
    is_off = ~np.isfinite(starts) | region.is_log & (np.maximum(starts, region.low) <= 0)
    is_off[: len(wrt)] &= np.array([name not in varied for name in wrt], bool)
    if is_off.any():
        is_own = (at := int(is_off.argmax())) < len(wrt)
        label = task.origin.labels(wrt)[at] if is_own else shared_labels(task)[at - len(wrt)]
        raise JobError(
            "analysis.wrt" if is_own else "analysis.shared",
            f"{label!r} starts at {starts[at]:g}, which is not on its scale. Give it a start under"
            f" {'ensemble' if is_own else 'model'}, or positive bounds.",
        )
