"""The adjoint's lanes wait for the slowest of their group, so unlike members are first sorted.

The order changes no member's result. It comes from a plain solve, in which no lane waits.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .....compiler import watched
from .....devices import Transfers
from .....problem import Batch, Problem, Rows
from .....spaces import compiling
from .launcher import CpuKernel

_TRIAL_MEMBERS = 256
_FEWEST_MEMBERS = 4 * _TRIAL_MEMBERS
_COST_OF_SORTING = 1.5
"""A plain solve and then a sorted adjoint, as a multiple of the latter."""
_SECONDS_TO_COMPILE = 0.25


class GroupedAdjoint(CpuKernel):
    def __init__(self, problem: Problem, method: str, dtype: str, most_lanes: int | None) -> None:
        super().__init__(problem, method, True, dtype, most_lanes)
        self._plain: CpuKernel | None = None

    def __call__(
        self,
        batch: Batch,
        report: Callable[[int], None],
        transfers: Transfers,
        into: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        if batch.count < _FEWEST_MEMBERS:
            return super().__call__(batch, report, transfers, into)
        rows = np.arange(batch.size) if batch.rows is None else batch.rows.indices
        trial, rest = np.split(rows, [_TRIAL_MEMBERS])
        began = time.perf_counter()
        results = super().__call__(_only(batch, trial), report, transfers, into)
        seconds = (time.perf_counter() - began) * len(rest) / len(trial)

        steps = 1 + results["steps"][trial].reshape(-1, self._lanes)
        saved = seconds * (1 - _COST_OF_SORTING * steps.mean() / steps.max(axis=1).mean())
        if saved > (0 if self._plain else _SECONDS_TO_COMPILE):
            with watched(lambda: report(len(trial))):
                kernel = self._plain_kernel()
            plain = kernel(_only(batch, rest), lambda _: report(len(trial)), transfers)
            rest = rest[np.argsort(-plain["steps"][rest], kind="stable")]
        return super().__call__(
            _only(batch, rest), lambda done: report(len(trial) + done), transfers, results
        )

    def _plain_kernel(self) -> CpuKernel:
        if self._plain is None:
            problem = self._problem
            problem = replace(problem, outputs=problem.outputs[:1], wrt=(), objective=None)
            with compiling():
                self._plain = CpuKernel(problem, self._method, False, self._dtype, None)
        return self._plain


def _only(batch: Batch, rows: Any) -> Batch:
    return replace(batch, rows=Rows(rows, len(rows)))
