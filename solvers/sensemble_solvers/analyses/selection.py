"""Some of a task's members, as a task of their own on the host."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import devices
from ..lowering import Task
from ..lowering.arrays import is_by_member
from ..lowering.ensemble.members import Members
from ..spaces import JaxSpace


def select(task: Task, rows: NDArray[Any], transfers: devices.Transfers) -> Task:
    task = with_table(task, task.members.names, columns_of(task, rows, transfers))
    if task.problem.noise:
        task = replace(task, paths=task.paths(rows).take)
    if (v := task.direction) is not None:
        task = task.along(entries_of(v, (rows if v.ndim > 1 else np.arange(len(v)),), transfers))
    if elsewhere := {n: a for n, a in task.held.items() if not isinstance(a, np.ndarray)}:
        task = task.with_values(
            {
                n: devices.to_host(a, devices.holders_of(a)[0], transfers)
                for n, a in elsewhere.items()
            }
        )
    if not task.layout.is_plain:
        return task
    origin, schedule, settings = task.origin, task.schedule, task.settings
    subjects = origin.subjects and origin.subjects.of(rows)
    return replace(
        task,
        schedule=schedule.of(rows),
        settings=settings._replace(own={key: own[rows] for key, own in settings.own.items()}),
        origin=replace(origin, own={n: a[rows] for n, a in origin.own.items()}, subjects=subjects),
        data=[
            entries_of(each, (rows if is_by_member(each) else np.arange(len(each)),), transfers)
            for each in task.data
        ],
    )


def columns_of(task: Task, rows: NDArray[Any], transfers: devices.Transfers) -> NDArray[Any]:
    """[member, column]"""
    if task.members.parts is not None:
        parts = [entries_of(part, (rows,), transfers) for part in task.members.parts()]
    else:
        runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
        spans = (slice(int(run[0]), int(run[-1]) + 1) for run in runs)
        parts = [np.concatenate([task.member_blocks(span)[0].array for span in spans])]
    return np.column_stack([np.empty((len(rows), 0), task.dtype), *parts]).astype(task.dtype)


def with_table(task: Task, names: list[str], table: NDArray[Any]) -> Task:
    """With these columns in place of its own."""
    members = Members(len(table), names, task.members.field, lambda: [table] if names else [])
    return replace(task, members=members)


def table_of(task: Task) -> NDArray[Any]:
    """[member, column], of a task that was selected."""
    assert task.members.parts
    return next(iter(task.members.parts()), np.empty((task.members.size, 0), task.dtype))


def starts_of(task: Task) -> Any:
    """[member, wrt], of a task that was selected."""
    given = dict(zip(task.members.names, table_of(task).T, strict=True)) | task.origin.own
    columns = [
        np.broadcast_to(given.get(name, task.defaults[index]), task.members.size)
        for name, index in zip(task.outline.wrt, task.problem.wrt, strict=False)
    ]
    return np.column_stack([np.empty((task.members.size, 0)), *columns])


def entries_of(array: Any, index: tuple[Any, ...], transfers: devices.Transfers) -> Any:
    """`array[index]` on the host. Nothing else is copied from a device."""
    if isinstance(array, np.ndarray):
        return array[index]
    device = devices.holders_of(array)[0]
    if devices.platform_of(device) == "gpu" and not devices.has_jax_plugin():
        return devices.to_host(array, device, transfers)[index]
    space = JaxSpace(device, transfers)
    return space.read(space.apply(_take, devices.adopt(array), *index))


def _take(xp: Any, array: Any, *index: Any) -> Any:
    return array[index]
