"""A first look at how stiff a model is: the span times the fastest rate at the start.

That rate is the spectral radius of ∂f/∂y, by a few rounds of the power method on differences.
"""

from typing import Any

import numpy as np

from ...problem import Batch, Problem
from ...symbolic.graph import Expr, evaluate
from ...symbolic.numeric import NUMPY_OPERATIONS

_ROUNDS = 4
_PERTURBATION = 1e-7


def lifetimes_in_span(problem: Problem, batch: Batch) -> float:
    """The most among the rows. NaN if that cannot be told. The problem has no table."""
    inputs: list[Any] = list(batch.defaults.astype(float))
    for at, column in zip(batch.varied, batch.member_columns(), strict=True):
        inputs[at] = column.astype(float)
    clock = batch.clock
    span = clock.ends - clock.start
    known = {"input": inputs, "time": [clock.time(clock.start)], "span": [span]}

    def leaf(node: Expr) -> Any:
        if node.number is not None:
            return np.float64(node.number)
        return known[node.op][node.index] if node.op in known else np.float64(0)

    def values(roots: tuple[Expr, ...]) -> Any:
        found = evaluate(roots, leaf, lambda node, args: NUMPY_OPERATIONS[node.op](*args))
        return np.array([np.broadcast_to(value, batch.size) for value in found], float)

    with np.errstate(all="ignore"):
        known["state"] = start = values(problem.initial)
        if problem.jumps:
            known["discrete"] = values(problem.jumps.initial)
        rates, mode = values(problem.rates), 1.5 + np.cos(np.arange(len(start)))[:, None]
        step = _PERTURBATION * np.maximum(abs(start).max(axis=0), _PERTURBATION)
        for _ in range(_ROUNDS):
            # Upward, since a state at 0 may have no rate below it.
            known["state"] = start + step * abs(mode) / abs(mode).max(axis=0)
            mode = (values(problem.rates) - rates) / step
        return float(np.fmax.reduce(abs(mode).max(axis=0) * span))
