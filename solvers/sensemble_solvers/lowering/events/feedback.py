"""Whether a model can have several stable states, which takes a mode that grows between them.

The rates' Jacobian is tried at positive states and parameters of many sizes, since the members'
own are not known. Clearance, exchange and binding have no such mode at any of them.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...symbolic.derivatives import tangents
from ...symbolic.graph import ONE, Expr, evaluate, walk
from ...symbolic.numeric import NUMPY_OPERATIONS, THRESHOLDS

_ENTRIES, _MOST_POINTS = 500_000, 4000
_LOOKUPS = ("entry", "rank")
_STEPS = {*THRESHOLDS, *_LOOKUPS, "sign", "floor", "ceil"}
_ROUNDING = 1e-10
"""Of an eigenvalue, as a share of the largest entry."""


def can_grow(rates: Mapping[Expr, Expr]) -> bool:
    steps = [node for node in walk([*rates.values()]) if node.op in _STEPS]
    if not rates.keys().isdisjoint(walk(steps)):  # No slope shows what a step does.
        return True
    size, rng = len(rates), np.random.default_rng(0)
    count = min(_ENTRIES // size**2 + 1, _MOST_POINTS)
    decades = np.geomspace(0.3, 6, count)

    def drawn(node: Expr) -> Any:
        if node.number is not None:
            return np.float64(node.number)
        return 10 ** (decades * rng.uniform(-1, 1, count))

    def applied(node: Expr, args: list[Any]) -> Any:
        return drawn(node) if node.op in _LOOKUPS else NUMPY_OPERATIONS[node.op](*args)

    entries = [x for y in rates for x in tangents([*rates.values()], {y: ONE})]
    with np.errstate(all="ignore"):
        values = [np.broadcast_to(x, count) for x in evaluate(entries, drawn, applied)]
    matrices = np.array(values, float).T.reshape(count, size, size)
    matrices = matrices[np.isfinite(matrices).all(axis=(1, 2))]
    growth = np.linalg.eigvals(matrices).real.max(axis=1)
    return bool((growth > _ROUNDING * abs(matrices).max(axis=(1, 2))).any()) or not len(matrices)
