"""A batch under `method: auto`: the explicit method first, and then the stiff one where needed."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from ..engines import ENGINES, recompiles
from ..engines.control.stiffness import fell_short, needs_stiff_method, patience
from ..lowering import Task
from ..problem import Batch
from ..progress import Monitor
from ..result import Result, Route
from ..spaces import JaxSpace
from .tally import Tally, tally


def methods_of(task: Task, route: Route) -> list[str]:
    """Those that the job's members may get, the route's own first."""
    stiff = ENGINES[route.engine].stiff_method(task, route.device)
    if not stiff or stiff == route.method or task.job.solver.method != "auto":
        return [route.method]
    return [route.method, stiff]


class Passes:
    """What a member gets depends on that member alone."""

    def __init__(self, task: Task, result: Result, span: slice, monitor: Monitor) -> None:
        """It follows the route of `result`, and adds to its transfers, timings and warnings."""
        route, self._result = result.route, result
        self._task, self._route, self._span, self._monitor = task, route, span, monitor
        self._engine, self._done = ENGINES[route.engine], 0
        self.space = self._engine.space(route.device, result.transfers)
        self.batch, self.methods = task.batch(span, self._generated()), methods_of(task, route)
        self.arrays: dict[str, Any] = {}

    def run(self) -> Tally:
        batch, may_repeat = self.batch, len(self.methods) > 1
        if may_repeat:
            batch = batch.but(
                patience=patience(self._task.problem, batch.max_steps, self._engine.has_sparse_lu)
            )
        self._pass(0, batch)
        method = self.space.zeros_like(self.arrays["status"])
        found = tally(self.space, self.arrays, method)
        if may_repeat and found.failures is not None:
            method = self._solve_failures_again()
            found = tally(self.space, self.arrays, method)
        self.arrays["method"] = method
        self._monitor.report("solving", self._span.stop)
        return found

    def _generated(self) -> Any:
        """Recipes compute in float64, which Metal lacks."""
        recipe, span = self._task.members.recipe, self._span
        is_able = isinstance(self.space, JaxSpace) and not self._route.device.startswith("metal")
        if not (recipe and is_able and self._task.layout.is_plain):
            return None
        make, arrays = recipe(span)
        table = self.space.apply(make, np.asarray(span.start), *arrays)
        return self.space.apply(_cast, table, np.empty(0, self._task.dtype))

    def _solve_failures_again(self) -> Any:
        """Gives each member's method."""
        space, clock = self.space, self.batch.clock
        start = np.asarray(clock.time(clock.start), self._task.dtype)
        first = space.apply(_copy, self.arrays["t_final"])
        progress = self.arrays["status"], self.arrays["steps"], first
        stiff = worse = space.apply(needs_stiff_method, *progress, start, clock.time(clock.ends))
        if self._repeat(1, stiff):
            worse = space.apply(
                fell_short, self.arrays["status"], self.arrays["t_final"], first, start
            )
            self._repeat(0, worse)
        return space.apply(_but_not, stiff, worse)

    def _repeat(self, method: int, wanted: Any) -> bool:
        if (rows := self.space.rows(wanted)).size:
            self._pass(method, self.batch.but(rows=rows))
        return rows.size > 0

    def _pass(self, method: int, batch: Batch) -> None:
        began, first, each = time.perf_counter(), self._span.start, self._task.layout.count

        def waiting(for_another: bool) -> None:
            self._monitor.report(
                "queued" if for_another else "compiling", first + self._done // each
            )

        def report(done: int) -> None:
            # Until the last pass has ended, some member may be left, and the job can time out.
            self._done = min(max(self._done, batch.size - batch.count + done), batch.size - 1)
            self._monitor.report("solving", first + self._done // each)

        waiting(False)
        route = replace(self._route, method=self.methods[method]) if method else self._route
        was_compiled = self._engine.is_compiled(self._task, route)
        kernel = self._engine.compile(self._task, route, waiting)
        if not was_compiled:
            self._result.timings.compile += time.perf_counter() - began
            if method == 0:
                self._result.warnings += recompiles.note(self._task, route, self._engine)
        report(0)
        self.arrays = kernel(batch, report, self._result.transfers, self.arrays or None)


def _but_not(xp: Any, some: Any, others: Any) -> Any:
    return (some & ~others).astype("int8")


def _copy(xp: Any, array: Any) -> Any:
    return xp.copy(array)


def _cast(xp: Any, array: Any, like: Any) -> Any:
    return array.astype(like.dtype)
