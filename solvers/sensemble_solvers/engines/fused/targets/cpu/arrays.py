"""Kernels of problems with arrays. Lanes hold members, or else a run of one member's entries.

Both give a member the same bits, so each batch takes the one that suits it.
"""

import queue
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from .....compiler import watched
from .....devices import Transfers
from .....machine import usable_cores
from .....problem import SHARED_GRADIENT, Batch, Problem, Rows
from .....spaces import compiling
from .....symbolic.contraction import Contraction
from .....symbolic.derivatives import cotangents
from .....symbolic.graph import Expr, evaluate, filled, is_uniform, size_of, symbols_like, walk
from .....symbolic.numeric import NUMPY_OPERATIONS
from ...adjoint.sweep import SPOILT
from ...codegen.layout import Plan, Table
from ...steppers.methods import METHODS
from .launcher import CpuKernel, Workspace, lane_count

_LEAST_SHARE_OF_LANES = 0.25
_FEWEST_ENTRIES_TO_FILL_LANES = 128
_MOST_ENTRIES_IN_LANES = 20_000
"""Of one member's states and largest array. With more, a group would fall out of the cache."""
_MOST_ROWS, _MOST_BYTES_OF_ROWS = 256, 256_000_000

_idle: queue.LifoQueue[Workspace] = queue.LifoQueue()
"""Fresh pages would cost as much as a solve."""


class ArrayKernel:
    def __init__(self, problem: Problem, method: str, adjoint: bool, dtype: str, size: int) -> None:
        """`size` is that of the first batch to come."""
        self._problem, self._kind = problem, (method, adjoint, dtype)
        own = [node for node in walk(problem.rates) if not is_uniform(node)]
        products = sum(
            node.op.work
            for node in own
            if isinstance(node.op, Contraction) and any(map(is_uniform, node.args))
        )
        entries = problem.state_count + max((node.size for node in own), default=0)
        # Members in lanes share each read of a common matrix, and each step of a sparse solve.
        gains = METHODS[method].is_stiff or 2 * products > problem.operations
        gains |= entries < _FEWEST_ENTRIES_TO_FILL_LANES
        self._may_group = gains and entries <= _MOST_ENTRIES_IN_LANES
        self._kernels: dict[bool, _Launcher] = {}
        self._kernel(self._groups(size))

    def __call__(
        self,
        batch: Batch,
        report: Callable[[int], None],
        transfers: Transfers,
        into: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        groups = self._groups(batch.count)
        results = self._ready(groups, report)(batch, report, transfers, into)
        if groups and (rows := np.flatnonzero(results["status"] == SPOILT)).size:
            alone, done = replace(batch, rows=Rows(rows, len(rows))), batch.count - len(rows)
            return self._ready(False, report)(alone, lambda n: report(done + n), transfers, results)
        return results

    def _groups(self, count: int) -> bool:
        lanes = lane_count(self._problem, *self._kind[1:])
        return self._may_group and count > _LEAST_SHARE_OF_LANES * lanes

    def _ready(self, groups: bool, report: Callable[[int], None]) -> "_Launcher":
        with compiling(), watched(lambda: report(0)):
            return self._kernel(groups)

    def _kernel(self, groups: bool) -> "_Launcher":
        if groups not in self._kernels:
            self._kernels[groups] = _Launcher(self._problem, *self._kind, None if groups else 1)
        return self._kernels[groups]


class _Launcher(CpuKernel):
    """Each share of the members sums its own row of cotangents, whichever thread claims it."""

    _fixed: Mapping[Expr, Any] = MappingProxyType({})
    """The common values that no batch changes."""

    def __call__(
        self,
        batch: Batch,
        report: Callable[[int], None],
        transfers: Transfers,
        into: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        results, dtype = dict(into or self.allocate(batch)), batch.defaults.dtype
        total, exchange = results.pop(SHARED_GRADIENT, 0), self.exchange
        known = dict(self._fixed)
        values = _computed(exchange.values, batch, known)
        self._fixed = {node: x for node, x in known.items() if "common" not in node.kinds}
        groups, length = -(-batch.count // self._lanes), size_of(exchange.cotangents)
        rows = min(groups, _MOST_ROWS, max(_MOST_BYTES_OF_ROWS // (8 * length + 1), 2))
        sums = np.zeros((rows, length), dtype)
        threads, addresses = min(usable_cores(), rows), [each.ctypes.data for each in values]
        plan = self.plan(batch, shares=usable_cores() // threads)
        plan = plan._replace(share=-(-groups // rows) * self._lanes)
        more = {"common": np.array([*addresses, 0]), "shared_sums": sums}
        table = self.table(batch, results | more, plan)
        table.values = values  # type: ignore[attr-defined]  # Threads may outlive this call.
        self._run_on_threads(table, plan, threads, report)
        if self._problem.shared:
            row, weights = sums.sum(axis=0), symbols_like("cotangent", exchange.cotangents)
            known |= {x: row[x.index : x.index + x.size] for x in weights}
            leaves = self._problem.shared_leaves
            pulled = filled(cotangents(exchange.cotangents, weights, leaves), leaves)
            results[SHARED_GRADIENT] = total + np.concatenate(_computed(pulled, batch, known))
        return results

    def _work(self, table: Table, plan: Plan) -> None:
        try:
            workspace = _idle.get_nowait()
        except queue.Empty:
            workspace = Workspace()
        self._entry(table.address, workspace.of(self.workspace_size(plan)))
        if _idle.qsize() < usable_cores():
            _idle.put(workspace)


def _computed(roots: Sequence[Expr], batch: Batch, known: dict[Expr, Any]) -> list[Any]:
    dtype = batch.defaults.dtype

    def leaf(node: Expr) -> Any:
        if node.op == "common":
            return batch.common[node.index]
        return np.arange(node.size, dtype=dtype) if node.number is None else dtype.type(node.number)

    def operation(node: Expr, args: list[Any]) -> Any:
        return np.asarray(NUMPY_OPERATIONS[node.op](*args), dtype)

    with np.errstate(all="ignore"):
        return [np.ascontiguousarray(x) for x in evaluate(roots, leaf, operation, known)]
