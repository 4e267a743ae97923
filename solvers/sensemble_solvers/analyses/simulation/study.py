"""A study of dosing records, many times over."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import devices, limits
from ...errors import JobError
from ...lowering import Task
from ...lowering.ensemble.draws import Draws, with_effects
from ...lowering.ensemble.members import replicated
from ..selection import select, with_table


def with_records_of(task: Task, subjects: NDArray[Any]) -> Task:
    """A member for each of these, with its doses, times and covariates but without columns."""
    bare = with_table(task, [], np.empty((task.members.size, 0)))
    return select(bare, subjects, task.operands.transfers)


def repeated(task: Task, count: int) -> Task:
    """Each subject so many times in a row. A cotangent already has a row for each member."""
    size, job = task.members.size, task.given
    if (cells := size * count * task.schedule.count) > limits.REPEATED_OBSERVATIONS:
        raise JobError(
            "ensemble.replicates",
            f"they make {cells:,} observations and the limit is {limits.REPEATED_OBSERVATIONS:,}."
            " Run several jobs, each with its own solver.seed.",
        )
    if any(map(devices.is_resident, task.data)) and job.analysis.cotangent is None:
        raise JobError("ensemble.replicates", "the data lie on a device. Give them on the host.")
    if job.population:
        members = with_effects(task.members, Draws.of(job, count))
    else:
        members = replicated(task.members, count)
    kept = [] if job.analysis.cotangent is None else task.data
    once = replace(task, data=[]) if kept else task
    rows = with_records_of(once, np.arange(size).repeat(count))
    return replace(rows, members=members, data=kept or rows.data, held=task.held, paths=np.asarray)
