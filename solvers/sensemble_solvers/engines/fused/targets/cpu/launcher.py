"""A compiled kernel: where it comes from, and how it runs on all the cores."""

import marshal
import math
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from .....compiler import LOADING, Compilation, NotNowError, build, watched
from .....devices import Transfers
from .....formats.disk_cache import KERNELS
from .....machine import adjoint_budget, usable_cores
from .....problem import Batch, Problem
from .....spaces import compiling
from .....symbolic import storage
from ...codegen.common import Exchange
from ...codegen.layout import ENTRY, Plan, Table, array_positions, result_types
from ...writer import write_kernel
from .code import WORKSPACE_ALIGNMENT, VectorCode
from .jit import Library, compile_object, host, order

_REPORT_SECONDS = 0.1
_MOST_GROUPS_IN_A_SHARE = 64
_MOST_COMPONENTS_FOR_TWO_VECTORS = 16
_QUICK_WORK = 50_000_000
"""Steps times the bytes of code and workspace that a step runs through: about a millisecond."""
_FEWEST_QUICK_STEPS = 100
_SHORT_SECONDS = 0.02
"""A job that one thread should end so soon runs in the caller's, for at most a report's time."""
_CODE_BYTES_A_SECOND = 300_000
"""About what the compiler writes."""
_MOST_KEPT_BYTES = 1 << 20
_LONG_MODULE = 1_000_000
"""In characters of IR."""
NARROW_LANES = (4, 8)


def lane_count(problem: Problem, adjoint: bool, dtype: str) -> int:
    """A very small system waits on its own results, so a second vector fills the gaps."""
    components = problem.state_count * (2 if adjoint else 1 + len(problem.wrt))
    vectors = 2 if components <= _MOST_COMPONENTS_FOR_TWO_VECTORS else 1
    return vectors * host().vector_bytes // np.dtype(dtype).itemsize


def object_file(problem: Problem, method: str, adjoint: bool, dtype: str) -> bytes:
    """The kernel in one piece."""
    code = VectorCode(dtype, lane_count(problem, adjoint, dtype))
    write_kernel(code, problem, method, adjoint)
    return compile_object(str(code), host())


def _build(
    problem: Problem, method: str, adjoint: bool, dtype: str, lanes: int
) -> tuple[int, int, bytes, list[bytes]]:
    """The bytes of workspace and of reserve, the exchange, and the object files.

    Long runs of straight code gain nothing from LLVM's full effort, and cold ones need none.
    """
    with Compilation() as compilation:

        def hand_over(source: str, is_hot: bool) -> None:
            compilation.add(order(source, host(), effort=int(is_hot)))

        code = VectorCode(dtype, lanes, hand_over)
        exchange = storage.dumps(write_kernel(code, problem, method, adjoint))
        source = str(code)
        compilation.add(order(source, host(), 1 if len(source) > _LONG_MODULE else 2))
        return code.workspace_bytes, code.reserved_bytes, exchange, compilation.results()


class _Pace(NamedTuple):
    """Of a kernel's last batch: its slowest member's steps, and a group's time for each."""

    steps: int = 0
    seconds: float = math.inf


class Workspace:
    size = address = 0

    def of(self, size: int) -> int:
        if size > self.size:
            self._memory = np.empty(size + WORKSPACE_ALIGNMENT, np.uint8)
            first = self._memory.ctypes.data
            self.size, self.address = size, first + -first % WORKSPACE_ALIGNMENT
        return self.address


class _OwnWorkspace(Workspace, threading.local):
    """A calling thread keeps its own, since fresh pages would cost more than a small job."""


_workspace = _OwnWorkspace()


class CpuKernel:
    """What it remembers of earlier calls decides only how soon a result comes, and no bit of it."""

    def __init__(
        self, problem: Problem, method: str, adjoint: bool, dtype: str, most_lanes: int | None
    ) -> None:
        self._problem, self._dtype, self._is_adjoint = problem, dtype, adjoint
        self._method, self._positions = method, array_positions(problem)
        self._pace, self._idle_seconds, self._narrower = _Pace(), 0.0, dict[int, CpuKernel]()
        self._last_table: Table | None = None
        self._last_clock: Callable[[], object] = lambda: None
        lanes = lane_count(problem, adjoint, dtype)
        self._lanes = min(lanes, most_lanes or lanes)
        kind = (method, adjoint, dtype, self._lanes)
        key = repr((problem.fingerprint, *kind, host()))
        if (stored := KERNELS.read(key)) is None:
            KERNELS.write(key, stored := marshal.dumps(build(_build, problem, *kind)))
        self._workspace_bytes, self._reserved_bytes, exchange, objects = marshal.loads(stored)
        self.exchange: Exchange = storage.loads(exchange)
        self._code_bytes = len(stored)
        self._quick_steps = _QUICK_WORK // (self._code_bytes + self._workspace_bytes)
        with LOADING:
            self._library = Library(*objects)
            self._entry, self.address = self._library.function(ENTRY), self._library.address(ENTRY)

    def __call__(
        self,
        batch: Batch,
        report: Callable[[int], None],
        transfers: Transfers,
        into: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        lanes = next((n for n in NARROW_LANES if batch.count <= n < self._lanes), None)
        if lanes and (narrow := self._narrow(lanes, report)):
            return narrow(batch, report, transfers, into)
        results, began = into or self.allocate(batch), time.perf_counter()
        groups = -(-batch.count // self._lanes)
        threads = min(usable_cores(), groups) if groups > 1 else 1
        plan = self.plan(batch)
        steps = self._steps_in_this_thread(batch, groups, threads)
        if steps:
            table = self._quick_table(batch, results, Plan(plan.share, steps, *plan[2:]))
            self._work(table, plan)
        if not steps or (most := _most_steps(batch, results)) >= steps < batch.max_steps:
            share = min(max(groups // (64 * threads), 1), _MOST_GROUPS_IN_A_SHARE) * self._lanes
            began, plan = time.perf_counter(), self.plan(batch, shares=usable_cores() // threads)
            plan = plan._replace(share=share)
            self._run_on_threads(self.table(batch, results, plan), plan, threads, report)
            most = _most_steps(batch, results)
        seconds = time.perf_counter() - began
        self._pace = _Pace(most, seconds / (groups * max(most, 1)))
        self._idle_seconds += seconds * (1 - lanes / self._lanes) if lanes else 0
        return results

    def _narrow(self, lanes: int, report: Callable[[int], None]) -> "CpuKernel | None":
        """The same with fewer lanes, once idle lanes have cost as much as compiling it will."""
        if lanes not in self._narrower:
            if self._idle_seconds < self._code_bytes / _CODE_BYTES_A_SECOND:
                return None
            kind = (self._method, self._is_adjoint, self._dtype, lanes)
            self._idle_seconds = 0
            with suppress(NotNowError), compiling(), watched(lambda: report(0)):
                self._narrower[lanes] = CpuKernel(self._problem, *kind)
        return self._narrower.get(lanes)

    def plan(self, batch: Batch, most_budget: int = sys.maxsize, shares: int = 1) -> Plan:
        """With `shares`, a thread's tape takes the budgets of idle cores too."""
        budget = min(shares * adjoint_budget(), most_budget) if self._is_adjoint else 0
        tape = (self._workspace_bytes, self._reserved_bytes + budget, budget)
        return Plan(batch.count, batch.max_steps, *tape)

    def table(self, batch: Batch, results: dict[str, Any], plan: Plan) -> Table:
        return Table(self._positions, batch, results, plan)

    def _quick_table(self, batch: Batch, results: dict[str, Any], plan: Plan) -> Table:
        """A table holds its arrays, so only that of a small job which keeps coming is kept."""
        if self._last_table and (table := self._last_table.moved(batch, results, plan)):
            return table
        table = self.table(batch, results, plan)
        is_small = sum(array.nbytes for array in results.values()) <= _MOST_KEPT_BYTES
        is_repeated = self._last_clock() is batch.clock and batch.rows is None
        self._last_table = table if is_small and is_repeated else None
        self._last_clock = weakref.ref(batch.clock)
        return table

    def allocate(self, batch: Batch) -> dict[str, Any]:
        return {name: np.empty(*type) for name, type in result_types(self._problem, batch).items()}

    def steps_at_once(self, batch: Batch) -> int:
        """For each member, if the batch is to end in about a millisecond; 0 if it is too large."""
        steps = self._quick_steps // -(-batch.count // self._lanes)
        is_small = steps >= max(_FEWEST_QUICK_STEPS, batch.clock.saves.shape[1])
        return min(steps, batch.max_steps) if is_small else 0

    def _steps_in_this_thread(self, batch: Batch, groups: int, threads: int) -> int:
        """Few enough that Ctrl-C never waits long. 0 if a try would probably be lost."""
        last = self._pace
        if threads == 1 and groups * last.steps * last.seconds < _SHORT_SECONDS:
            steps = int(_REPORT_SECONDS / (groups * last.seconds))
            return min(steps, batch.max_steps) if steps >= batch.clock.saves.shape[1] else 0
        steps = self.steps_at_once(batch)
        return steps if steps > last.steps or steps == batch.max_steps else 0

    def _run_on_threads(
        self, table: Table, plan: Plan, threads: int, report: Callable[[int], None]
    ) -> None:
        """The calling thread only waits, which leaves it free to report and to take Ctrl-C."""
        workers = [threading.Thread(target=self._work, args=(table, plan)) for _ in range(threads)]
        try:
            for worker in workers:
                worker.start()
            for worker in workers:
                worker.join(_REPORT_SECONDS)
                while worker.is_alive():
                    report(table["done"])
                    worker.join(_REPORT_SECONDS)
        finally:
            table["stop"] = 1

    def workspace_size(self, plan: Plan) -> int:
        return int(self._workspace_bytes + plan.tape_bytes)

    def _work(self, table: Table, plan: Plan) -> None:
        """Holds the kernel and the table for as long as the native code runs.

        The system gives the workspace pages only as they are touched, so a short tape costs little.
        """
        self._entry(table.address, _workspace.of(self.workspace_size(plan)))


def _most_steps(batch: Batch, results: dict[str, Any]) -> int:
    steps = results["steps"] if batch.rows is None else results["steps"][batch.rows.indices]
    most: int = max(steps.tolist()) if 0 < len(steps) < 32 else int(steps.max(initial=0))
    return most
