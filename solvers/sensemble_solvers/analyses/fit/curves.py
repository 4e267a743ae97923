"""The fitted model between its data, for the members that a plot shows first."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ... import devices
from ...lowering import Task
from ...lowering.importers.petab.expansion import Experiments
from ...progress import Monitor
from ...result import Result, Timings
from ..selection import select
from ..solving import solve
from .observations import observations_of
from .squares import compared

MOST_MEMBERS = 12
_POINTS, _MOST_POINTS_IN_ALL = 120, 5000
_MOST_NUMBERS = 10_000_000
_MOST_EXPERIMENTS_IN_A_SERIES = 6
_Curves = Iterator[tuple[int, int, Any, Any]]
"""Each with its place among the task's members, and its series."""


def curves_of(members: Any, fitted: Task, order: Any, result: Result) -> list[dict[str, Any]]:
    """The task has these members at their estimates. Those after the limit are not solved."""
    found: list[dict[str, Any]] = []
    schedule, is_plain = fitted.schedule, fitted.layout.is_plain
    share_times = is_plain and schedule.save.ndim == 1 and not schedule.occasions
    for group in [order] if share_times and _is_small(fitted) else order[:, None]:
        if not _is_small(task := select(fitted, group, result.transfers)):
            break
        for at, series, t, y in (_of_one_solve if is_plain else _of_experiments)(task, result):
            if sum(len(curve["t"]) for curve in found) + len(t) > _MOST_POINTS_IN_ALL:
                return found
            if (is_known := np.isfinite(y)).sum() > 1:
                points = {"t": _short(t[is_known], 13), "y": _short(y[is_known], 6)}
                found.append({"member": int(members[group[at]]), "series": series} | points)
    return found


def _is_small(task: Task) -> bool:
    each = task.solved_numbers / task.schedule.count * 2 * _POINTS
    return each * task.members.size <= _MOST_NUMBERS


def _of_one_solve(task: Task, result: Result) -> _Curves:
    save, start, offset = task.schedule.save.ravel(), task.schedule.start, 0
    if len(save) > _POINTS or task.equations.end or np.isnan(save).all():
        return
    if occasions := task.schedule.occasions:  # A curve needs all its times in one of them.
        begins, offsets, times = (each[0][np.isfinite(occasions.offsets[0])] for each in occasions)
        first, last = np.searchsorted(begins[1:], [np.nanmin(save), np.nanmax(save)], "right")
        if first != last:
            return
        start, offset = times[first] + offsets[first], offsets[first]
    t = _between(np.append(save, start))
    task = _saved_at(task, t[None] if task.schedule.save.ndim == 2 else t)
    y = _solved(task if task.problem.objective else replace(task, data=[]), result)
    values = compared(task, y)["fitted"] if observations_of(task).series else y
    for at, series in np.ndindex(len(values), len(result.labels.series or result.labels.output)):
        yield at, series, t - offset, values[at, :, series]


def _of_experiments(task: Task, result: Result) -> _Curves:
    """A curve for each experiment of an observable, if each of them follows it over time."""
    layout, save = task.layout, task.schedule.save
    assert isinstance(layout, Experiments)
    rows, slots, outputs = map(np.asarray, layout.places)
    names = np.array([each.observable for each in layout.problem.measurements])
    wanted: list[tuple[int, int, int, float]] = []
    for series, name in enumerate(result.labels.series):
        pairs = sorted({*zip(rows[names == name], outputs[names == name], strict=True)})
        parts = [(names == name) & (rows == row) & (outputs == output) for row, output in pairs]
        shifts = [save[rows[part], slots[part]] - layout.times[part] for part in parts]
        if len(pairs) <= _MOST_EXPERIMENTS_IN_A_SERIES and all(
            np.isfinite(layout.times[rows == row]).all()
            and np.ptp(layout.times[part]) > 1e6 * np.ptp(shift)
            for (row, _), part, shift in zip(pairs, parts, shifts, strict=True)
        ):
            wanted += [(series, *pair, x[0]) for pair, x in zip(pairs, shifts, strict=True)]
    if not wanted or save.shape[1] > _POINTS:
        return
    dense = np.full((len(save), 2 * _POINTS + 1), np.nan)
    for row in {row for _, row, _, _ in wanted}:
        t = _between(save[row, slots[rows == row]])
        dense[row, : len(t)] = t
    count = dense.shape[1]
    places = np.hstack([np.broadcast_arrays(r, np.arange(count), o) for _, r, o, _ in wanted])
    layout = replace(layout, times=np.zeros(places.shape[1]), places=tuple(places))
    task = _saved_at(replace(task, origin=replace(task.origin, layout=layout)), dense)
    values = _solved(task, result).reshape(len(wanted), count)
    for (series, row, _, shift), y in zip(wanted, values, strict=True):
        yield 0, series, dense[row] - shift, y


def _between(times: Any) -> Any:
    """These, and as many more in each gap between them."""
    knots = np.unique(times[np.isfinite(times)]).astype(float)
    parts = -(-_POINTS // len(knots))
    return np.interp(np.arange(parts * (len(knots) - 1) + 1) / parts, range(len(knots)), knots)


def _saved_at(task: Task, save: Any) -> Task:
    data = [np.full((1, save.shape[-1], *x.shape[2:]), np.nan) for x in task.data]
    return replace(task, schedule=replace(task.schedule, save=save), data=data)


def _solved(task: Task, result: Result) -> Any:
    scratch = Result({}, result.route, result.labels, Timings(), result.transfers)
    arrays, _ = solve(task, slice(0, task.members.size), Monitor(task.members.size), scratch)
    return devices.to_host(arrays["y"], result.route.device, result.transfers)


def _short(values: Any, digits: int) -> list[float]:
    return [float(f"{x:.{digits}g}") for x in values.tolist()]
