"""What is computed from kernels, written once for all engines.

Any span of a job's members can be run apart from the rest. `conclude` then speaks for them all.
"""

import time
from contextlib import nullcontext
from dataclasses import replace

from .. import devices
from ..engines.failures import blaming_the_engine
from ..lowering import Task
from ..lowering.model.objectives import empty_data_warnings
from ..lowering.simulation import simulation_notes, simulation_warnings
from ..progress import Monitor
from ..result import Labels, Result, Route, Timings
from ..spaces import seconds_compiling
from ..status import explain_failures
from .empty_losses import explain_empty_losses
from .passes import methods_of
from .protocol import Spans
from .registry import analysis_of, lower
from .tally import Tally

__all__ = ["analysis_of", "conclude", "lower", "run_span"]


def run_span(task: Task, route: Route, span: slice, monitor: Monitor) -> tuple[Result, Tally]:
    """The only warnings are about compiling. A pooled analysis gives sums, for `conclude`."""
    began, before = time.perf_counter(), seconds_compiling()
    result = Result({}, route, _labels(task, route, span), Timings(), devices.Transfers())
    # A device works in the background, so its errors can surface in any later step.
    with nullcontext() if devices.is_host(route.device) else blaming_the_engine(monitor):
        result.arrays, found = analysis_of(task).run(span, monitor, result)
    result.timings.compile += seconds_compiling() - before
    result.timings.total = time.perf_counter() - began
    result.timings.solve = result.timings.total - result.timings.compile
    return result, found


def conclude(task: Task, result: Result, tally: Tally, spans: Spans, monitor: Monitor) -> None:
    """Give `result` what really ran, what the user should know, and a pooled analysis's arrays."""
    began, planned = time.perf_counter(), result.route
    if tally.stiff:
        explicit, implicit = methods_of(task, planned)
        reason = (
            f"{implicit}: for {tally.stiff:,} of {tally.members:,} members, on which {explicit}"
            " crawled or failed; the array method says which"
        )
        ran = implicit if tally.stiff == tally.members else explicit
        result.route = replace(planned, method=ran, reasons=[*planned.reasons, reason])
    warnings = [] if tally.failures is None else explain_failures(tally.failures, tally.members)
    if tally.empty_losses:
        warnings.append(explain_empty_losses(tally.empty_losses, tally.members))
    if task.layout.is_plain:
        warnings += empty_data_warnings(task.outline, task.data)
    warnings += analysis_of(task).conclude(result, tally, spans)
    result.notes += simulation_notes(task.given)
    if task.job.solver.verify:
        from .verification import verify

        warnings += verify(task, planned, result, spans, monitor)
    warnings += task.given.warnings + simulation_warnings(task.given)
    warnings += task.origin.warnings + task.equations.warnings + task.settings.warnings
    result.warnings = warnings + result.warnings
    result.timings.total += time.perf_counter() - began


def _labels(task: Task, route: Route, span: slice) -> Labels:
    origin, ids, is_pooled = task.origin, task.members.ids, analysis_of(task).is_pooled
    return Labels(
        member=range(span.start, span.stop) if ids is None or is_pooled else ids[span],
        output=task.output_labels,
        wrt=origin.labels(task.outline.wrt),
        column=origin.labels(task.members.names),
        method=methods_of(task, route),
        shared=origin.labels(task.outline.shared),
        shapes={name: list(shape) for name, shape in task.equations.shapes.items()},
    )
