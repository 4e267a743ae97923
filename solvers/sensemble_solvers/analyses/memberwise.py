"""`solve`, `jacobian`, `vjp` and `gradient`: the analyses that give each member its own answer.

They differ only in the problem, so any span of members can be solved apart from the rest.
"""

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

from ..devices import Transfers
from ..lowering import Task
from ..progress import Monitor
from ..result import Labels, Result, Route, Timings
from ..spaces import HostSpace, seconds_compiling
from ..status import explain_failures
from .passes import Passes, methods_of
from .tally import Tally, tally

_BYTES_OF_EXPERIMENTS_AT_ONCE = 100_000_000


def solve_span(task: Task, route: Route, span: slice, monitor: Monitor) -> tuple[Result, Tally]:
    """The result for the members in `span`, whose only warnings are about compiling."""
    began, origin = time.perf_counter(), task.origin
    solve = _solve_experiments if origin.experiments else _solve_members
    result = Result({}, route, labels_of(task, route, span), Timings(), Transfers())
    before = seconds_compiling()
    arrays, found = solve(task, span, monitor, result)
    result.timings.compile += seconds_compiling() - before
    result.arrays = {name: arrays[name] for name in task.array_names}
    result.timings.total = time.perf_counter() - began
    result.timings.solve = result.timings.total - result.timings.compile
    return result, found


def labels_of(task: Task, route: Route, span: slice) -> Labels:
    origin, ids = task.origin, task.members.ids
    return Labels(
        member=range(span.start, span.stop) if ids is None else ids[span],
        output=["simulation"] if origin.experiments else list(task.outline.outputs),
        wrt=origin.labels(task.outline.wrt),
        column=origin.labels(task.members.names),
        method=methods_of(task, route),
    )


def _solve_members(
    task: Task, span: slice, monitor: Monitor, result: Result
) -> tuple[dict[str, Any], Tally]:
    """What it costs is added to `result`."""
    passes = Passes(task, result, span, monitor)
    found, arrays = passes.run(), passes.arrays
    if not task.origin.experiments:
        arrays["t"] = passes.space.place(task.times(span))
        if task.members.generated:
            arrays["members"] = passes.space.place(passes.batch.members[0].array)
    return arrays, found


def _solve_experiments(
    task: Task, span: slice, monitor: Monitor, result: Result
) -> tuple[dict[str, Any], Tally]:
    """A few members at a time, since their experiments' arrays are far larger than their own."""
    assert task.origin.experiments
    inner = task.problem.result_shapes(task.schedule.count).values()
    numbers = sum(map(math.prod, inner)) + task.schedule.count * (2 + len(task.data))
    step = max(1, _BYTES_OF_EXPERIMENTS_AT_ONCE // (8 * numbers * task.solves_each))
    here, parts = HostSpace(result.route.device, result.transfers), []
    for first in range(span.start, span.stop, step):
        arrays, _ = _solve_members(
            task, slice(first, min(first + step, span.stop)), monitor, result
        )
        parts.append(task.origin.experiments.fold({n: here.read(a) for n, a in arrays.items()}))
    arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    arrays["t"] = task.origin.experiments.times.copy()
    if task.members.generated:
        arrays["members"] = task.member_blocks(span)[0].array
    return arrays, tally(here, arrays, arrays["method"])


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
    return route, failures + task.origin.warnings + task.equations.warnings + task.settings.warnings
