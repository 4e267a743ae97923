"""`solve`, `jacobian`, `vjp` and `gradient`: the analyses that give each member its own answer.

They differ only in the problem, so any span of members can be solved apart from the rest.
"""

import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import devices
from ..engines import ENGINES
from ..lowering import Task
from ..progress import Monitor
from ..result import Labels, Result, Route, Timings
from ..status import Status, explain_failures


def solve_span(task: Task, route: Route, span: slice, monitor: Monitor) -> Result:
    """The result for the members in `span`, without warnings."""
    began = time.perf_counter()

    def waiting(for_another: bool) -> None:
        monitor.report("queued" if for_another else "compiling", span.start)

    waiting(False)
    kernel = ENGINES[route.engine].compile(task, route, waiting)
    compiled = time.perf_counter()
    monitor.report("solving", span.start)
    batch = task.batch(span)
    transfers = devices.Transfers()
    found = kernel(batch, lambda done: monitor.report("solving", span.start + done), transfers)
    monitor.report("solving", span.stop)

    save = task.schedule.save
    arrays = {"t": np.array(save[span] if save.ndim == 2 else save, np.float64), **found}
    arrays["method"] = np.zeros(batch.size, np.int8)
    if task.members.generated:
        arrays["members"] = np.stack(list(batch.columns.values()), axis=1)
    arrays = {name: arrays[name] for name in task.array_names}
    labels = Labels(
        member=range(span.start, span.stop),
        output=list(task.outline.outputs),
        wrt=list(task.outline.wrt),
        column=list(task.members.names),
        method=[route.method],
    )
    ended = time.perf_counter()
    timings = Timings(compile=compiled - began, solve=ended - compiled, total=ended - began)
    return Result(arrays, route, labels, timings, transfers)


def warnings_for(task: Task, status: NDArray[Any]) -> list[str]:
    """What the user should know, given every member's status."""
    warnings = explain_failures(status)
    if warnings and (status == Status.NOT_FINITE).any():
        warnings += task.equations.guard_notes
    return warnings + task.equations.warnings
