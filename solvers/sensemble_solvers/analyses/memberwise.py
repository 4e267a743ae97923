"""`solve`, `jacobian`, `vjp` and `gradient`: the analyses that give each member its own answer.

They differ only in the problem, so any span of members can be solved apart from the rest.
"""

import time
from dataclasses import replace

import numpy as np

from ..lowering import Task
from ..progress import Monitor
from ..result import Labels, Result, Route, Timings
from ..status import explain_failures
from .passes import Passes, methods_of
from .tally import Tally


def solve_span(task: Task, route: Route, span: slice, monitor: Monitor) -> tuple[Result, Tally]:
    """The result for the members in `span`, whose only warnings are about compiling."""
    began = time.perf_counter()
    passes = Passes(task, route, span, monitor)
    found = passes.run()
    save, arrays = task.schedule.save, passes.arrays
    arrays["t"] = passes.space.place(np.array(save[span] if save.ndim == 2 else save, np.float64))
    if task.members.generated:
        table = passes.batch.members[0].array
        arrays["members"] = passes.space.place(table)
    labels = Labels(
        member=range(span.start, span.stop),
        output=list(task.outline.outputs),
        wrt=list(task.outline.wrt),
        column=list(task.members.names),
        method=passes.methods,
    )
    total, compiling = time.perf_counter() - began, passes.compile_seconds
    timings = Timings(compile=compiling, solve=total - compiling, total=total)
    arrays = {name: arrays[name] for name in task.array_names}
    return Result(arrays, route, labels, timings, passes.transfers, passes.warnings), found


def conclude(task: Task, route: Route, tally: Tally) -> tuple[Route, list[str]]:
    """What really ran and what the user should know, given the tally of all the members."""
    if tally.stiff:
        explicit, implicit = methods_of(task, route)
        reason = (
            f"{implicit}: for {tally.stiff:,} of {tally.members:,} members, on which {explicit}"
            " crawled or failed; the array method says which"
        )
        ran = implicit if tally.stiff == tally.members else explicit
        route = replace(route, method=ran, reasons=[*route.reasons, reason])
    failures = [] if tally.failures is None else explain_failures(tally.failures, tally.members)
    return route, failures + task.equations.warnings + task.settings.warnings
