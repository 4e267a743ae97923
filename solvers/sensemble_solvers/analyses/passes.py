"""A batch under `method: auto`: the explicit method first, and then the stiff one where needed."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import devices
from ..engines import ENGINES
from ..engines.stiffness import GAVE_UP, patience
from ..lowering import Task
from ..problem import Batch
from ..progress import Monitor
from ..result import Route
from ..status import FIRST_FAILURE, Status

_NEARLY_AS_FAR = 0.99


def methods_of(task: Task, route: Route) -> list[str]:
    """Those that the job's members may get, the route's own first."""
    is_auto = task.job.solver.method == "auto"
    return [route.method, ENGINES[route.engine].stiff_method(task)] if is_auto else [route.method]


class Passes:
    """What a member gets depends on that member alone."""

    def __init__(self, task: Task, route: Route, span: slice, monitor: Monitor) -> None:
        self._task, self._route, self._span, self._monitor = task, route, span, monitor
        self._done = 0
        self.batch, self.methods = task.batch(span), methods_of(task, route)
        self.transfers, self.compile_seconds = devices.Transfers(), 0.0
        self.arrays: dict[str, Any] = {}
        self.status: NDArray[Any] = np.empty(0)
        """A copy on the host."""
        self.method = np.zeros(self.batch.size, np.int8)

    def run(self) -> None:
        batch = self.batch
        if len(self.methods) == 1:
            self._pass(0, batch)
        else:
            self._pass(0, replace(batch, patience=patience(self._task.problem, batch.max_steps)))
            if self.status.max() >= FIRST_FAILURE:
                self._solve_failures_again()
        self._monitor.report("solving", self._span.stop)

    def _solve_failures_again(self) -> None:
        first_reach, steps = self._reach(), self._on_host("steps")
        # A flaw at the very start or in the outputs is not the method's.
        ends = np.broadcast_to(self.batch.clock.ends, steps.shape) - self.batch.clock.start
        on_the_way = (steps > 0) & (first_reach < ends)
        crawled = np.isin(self.status, (GAVE_UP, Status.STEP_LIMIT, Status.STEP_TOO_SMALL))
        rows = np.flatnonzero(crawled | ((self.status == Status.NOT_FINITE) & on_the_way))
        if not len(rows):
            return
        self._pass(1, replace(self.batch, rows=rows))
        if len(failed := rows[self.status[rows] >= FIRST_FAILURE]):
            worse = failed[self._reach()[failed] < _NEARLY_AS_FAR * first_reach[failed]]
            if len(worse):
                self._pass(0, replace(self.batch, rows=worse))

    def _pass(self, method: int, batch: Batch) -> None:
        began, first = time.perf_counter(), self._span.start

        def waiting(for_another: bool) -> None:
            self._monitor.report("queued" if for_another else "compiling", first + self._done)

        def report(done: int) -> None:
            # Until the last pass has ended, some member may be left, and the job can time out.
            self._done = min(max(self._done, batch.size - batch.count + done), batch.size - 1)
            self._monitor.report("solving", first + self._done)

        waiting(False)
        route = replace(self._route, method=self.methods[method])
        kernel = ENGINES[route.engine].compile(self._task, route, waiting)
        self.compile_seconds += time.perf_counter() - began
        report(0)
        self.arrays = kernel(batch, report, self.transfers, self.arrays or None)
        self.status = self._on_host("status")
        if batch.rows is not None:
            self.method[batch.rows] = method

    def _reach(self) -> NDArray[Any]:
        """How far each member got."""
        return np.asarray(
            self._on_host("t_final") * self.batch.clock.direction - self.batch.clock.start
        )

    def _on_host(self, name: str) -> NDArray[Any]:
        return devices.to_host(self.arrays[name], self._route.device, self.transfers)
