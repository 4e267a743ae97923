"""A compiled kernel: where it comes from, and how it runs on all the cores."""

import functools
import hashlib
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ... import __version__
from ...devices import Transfers
from ...machine import usable_cores
from ...problem import Batch, Problem
from ..memo import Memo, Waiting
from . import disk_cache
from .integrator import write_kernel
from .layout import ENTRY, Table
from .llvm.code import WORKSPACE_ALIGNMENT
from .llvm.jit import Library, compile_object, host
from .methods import METHODS

_REPORT_SECONDS = 0.1
_MOST_GROUPS_IN_A_SHARE = 64
_MOST_COMPONENTS_FOR_TWO_VECTORS = 16
_QUICK_WORK = 50_000_000
"""Steps times the bytes of code and workspace that a step runs through: about a millisecond."""
_FEWEST_QUICK_STEPS = 100
_kernels: Memo["FusedKernel"] = Memo(capacity=64)


def kernel_for(problem: Problem, method: str, dtype: str, waiting: Waiting) -> "FusedKernel":
    key = (problem.fingerprint, method, dtype)
    return _kernels.get(key, lambda: FusedKernel(problem, method, dtype), waiting)


def lane_count(problem: Problem, dtype: str) -> int:
    """A very small system waits on its own results, so a second vector fills the gaps."""
    components = len(problem.rates) * (1 + len(problem.wrt))
    vectors = 2 if components <= _MOST_COMPONENTS_FOR_TWO_VECTORS else 1
    return vectors * host().vector_bytes // np.dtype(dtype).itemsize


@functools.cache
def _code_version() -> str:
    """Changes with any edit to the code that writes kernels, released or not."""
    engines = Path(__file__).parents[1]
    folders = (engines / "fused", engines.parent / "symbolic")
    files = [*engines.glob("*.py"), *(file for top in folders for file in top.rglob("*.py"))]
    return __version__ + hashlib.sha256(b"".join(map(Path.read_bytes, sorted(files)))).hexdigest()


class FusedKernel:
    def __init__(self, problem: Problem, method: str, dtype: str) -> None:
        self._problem, self._dtype, self._lanes = problem, dtype, lane_count(problem, dtype)
        key = repr((problem.fingerprint, method, dtype, self._lanes, _code_version(), host()))
        if (stored := disk_cache.read(key)) is None:
            code = write_kernel(problem, METHODS[method], dtype, self._lanes)
            stored = code.workspace_bytes.to_bytes(8) + compile_object(str(code), host())
            disk_cache.write(key, stored)
        self._workspace_bytes = int.from_bytes(stored[:8])
        self._quick_steps = _QUICK_WORK // (len(stored) + self._workspace_bytes)
        self._library = Library(stored[8:])
        self._entry = self._library.function(ENTRY)

    def __call__(
        self, batch: Batch, report: Callable[[int], None], transfers: Transfers
    ) -> dict[str, Any]:
        size = batch.size
        results: dict[str, Any] = {
            "status": np.empty(size, np.int8),
            "steps": np.empty(size, np.int32),
        }
        for name, shape in self._problem.result_shapes(batch.clock.saves.shape[1]).items():
            results[name] = np.empty((size, *shape), self._dtype)
        groups = -(-size // self._lanes)
        if not self._finishes_at_once(batch, results, groups):
            threads = min(usable_cores(), groups)
            share = min(max(groups // (64 * threads), 1), _MOST_GROUPS_IN_A_SHARE) * self._lanes
            self._run_on_threads(Table(batch, results, share, batch.max_steps), threads, report)
        return results

    def _finishes_at_once(self, batch: Batch, results: dict[str, Any], groups: int) -> bool:
        """Try a small job in this thread, with few enough steps that Ctrl-C never waits long."""
        steps = self._quick_steps // groups
        if steps < max(_FEWEST_QUICK_STEPS, batch.clock.saves.shape[1]):
            return False
        self._work(
            Table(batch, results, batch.size, min(steps, batch.max_steps)), self._workspace()
        )
        return bool(steps >= batch.max_steps or results["steps"].max() < steps)

    def _run_on_threads(self, table: Table, threads: int, report: Callable[[int], None]) -> None:
        """The calling thread only waits, which leaves it free to report and to take Ctrl-C."""
        workers = [
            threading.Thread(target=self._work, args=(table, self._workspace()))
            for _ in range(threads)
        ]
        try:
            for worker in workers:
                worker.start()
            for worker in workers:
                worker.join(_REPORT_SECONDS)
                while worker.is_alive():
                    report(table.done)
                    worker.join(_REPORT_SECONDS)
        finally:
            table.stop()

    def _workspace(self) -> np.ndarray:
        return np.empty(self._workspace_bytes + WORKSPACE_ALIGNMENT, np.uint8)

    def _work(self, table: Table, workspace: np.ndarray) -> None:
        """Holds the kernel, the table and the workspace for as long as the native code runs."""
        address = workspace.ctypes.data
        self._entry(table.address, address + -address % WORKSPACE_ALIGNMENT)
