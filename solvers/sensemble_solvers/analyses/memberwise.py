"""`solve`, `jacobian`, `vjp` and `gradient`: the analyses that give each member its own answer.

They differ only in the problem, so any span of members can be solved apart from the rest.
"""

import time
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..lowering import Task
from ..progress import Monitor
from ..result import Labels, Result, Route, Timings
from ..status import explain_failures
from .passes import Passes, methods_of


def solve_span(
    task: Task, route: Route, span: slice, monitor: Monitor
) -> tuple[Result, NDArray[Any]]:
    """The result for the members in `span`, without warnings, and their statuses on the host."""
    began = time.perf_counter()
    passes = Passes(task, route, span, monitor)
    passes.run()
    save = task.schedule.save
    arrays = {"t": np.array(save[span] if save.ndim == 2 else save, np.float64), **passes.arrays}
    arrays["method"] = passes.method
    if task.members.generated:
        arrays["members"] = np.stack(list(passes.batch.columns.values()), axis=1)
    arrays = {name: arrays[name] for name in task.array_names}
    labels = Labels(
        member=range(span.start, span.stop),
        output=list(task.outline.outputs),
        wrt=list(task.outline.wrt),
        column=list(task.members.names),
        method=passes.methods,
    )
    total, compiling = time.perf_counter() - began, passes.compile_seconds
    timings = Timings(compile=compiling, solve=total - compiling, total=total)
    return Result(arrays, route, labels, timings, passes.transfers), passes.status


def conclude(
    task: Task, route: Route, status: NDArray[Any], method: NDArray[Any]
) -> tuple[Route, list[str]]:
    """What really ran and what the user should know, given every member's status and method."""
    if stiff := np.count_nonzero(method):
        explicit, implicit = methods_of(task, route)
        reason = (
            f"{implicit}: for {stiff:,} of {len(method):,} members, on which {explicit} crawled or"
            " failed; the array method says which"
        )
        ran = implicit if stiff == len(method) else explicit
        route = replace(route, method=ran, reasons=[*route.reasons, reason])
    return route, explain_failures(status) + task.equations.warnings + task.settings.warnings
