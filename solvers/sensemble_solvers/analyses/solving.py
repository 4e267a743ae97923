"""Members through their kernel: what every analysis is made of."""

import math

import numpy as np

from ..engines.failures import blaming_the_engine
from ..lowering import Task
from ..lowering.occasions import time_at
from ..progress import Monitor
from ..result import Result
from ..spaces import HostSpace
from .empty_losses import find_empty_losses
from .passes import Passes
from .protocol import Arrays
from .sharing import split_gradient
from .tally import Tally, tally

_BYTES_OF_ROWS_AT_ONCE = 100_000_000


def solve(task: Task, span: slice, monitor: Monitor, result: Result) -> tuple[Arrays, Tally]:
    """Every array that the members' kernel gives. What it costs is added to `result`."""
    how = _solve_members if task.layout.is_plain else _solve_and_fold
    arrays, found = how(task, span, monitor, result)
    return arrays, found.from_member(span.start)


def _solve_rows(task: Task, span: slice, monitor: Monitor, result: Result) -> tuple[Passes, Tally]:
    with blaming_the_engine(monitor):
        passes = Passes(task, result, span, monitor)
        return passes, passes.run()


def _solve_members(
    task: Task, span: slice, monitor: Monitor, result: Result
) -> tuple[Arrays, Tally]:
    passes, found = _solve_rows(task, span, monitor, result)
    arrays, space = passes.arrays, passes.space
    split_gradient(task, space, arrays)
    found = found._replace(empty_losses=find_empty_losses(task, space, passes.batch, arrays))
    if occasions := task.schedule.occasions:
        own = (each.astype(task.dtype) for each in occasions.of(span))
        arrays["t_final"] = space.apply(time_at, arrays["t_final"], *own)
    arrays["t"] = space.place(task.times(span))
    if task.members.generated:
        arrays["members"] = space.place(passes.batch.members[0].array)
    return arrays, found


def _solve_and_fold(
    task: Task, span: slice, monitor: Monitor, result: Result
) -> tuple[Arrays, Tally]:
    """A few members at a time, since the arrays of their rows are far larger than their own."""
    inner = task.problem.result_shapes(task.schedule.count).values()
    numbers = sum(map(math.prod, inner)) + task.schedule.count * (2 + len(task.data))
    step = max(1, _BYTES_OF_ROWS_AT_ONCE // (8 * numbers * task.layout.count))
    here, parts = HostSpace(result.route.device, result.transfers), []
    for first in range(span.start, span.stop, step):
        passes, _ = _solve_rows(task, slice(first, min(first + step, span.stop)), monitor, result)
        parts.append(task.layout.fold({n: here.read(a) for n, a in passes.arrays.items()}))
    arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    arrays["t"] = task.times(span)
    if task.members.generated:
        arrays["members"] = task.member_blocks(span)[0].array
    return arrays, tally(here, arrays, arrays["method"])
