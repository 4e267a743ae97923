"""Arrays written out as their entries, which every method and every engine can take."""

import functools
from typing import Any

import numpy as np

from .contraction import Contraction
from .graph import Expr, apply, as_expr, intern, number, run_of, walk
from .numeric import NOT_SMOOTH

_COST_OF_A_SWITCH = 10


class TooLargeError(Exception):
    """The arrays have more operations than may be written out."""


class Unroller:
    """Shares the work between calls."""

    def __init__(self, most_operations: float) -> None:
        self._known: dict[Expr, Any] = {}
        self._room = most_operations

    def __call__(self, root: Expr, size: int = 1) -> list[Expr]:
        """`size` entries. A scalar stands for each of them."""
        if not root.has_arrays:
            return [root] * size
        known = self._known
        for node in walk([root], known):
            args = [known[arg] for arg in node.args]
            self._room -= _cost(node)
            if self._room < 0:
                raise TooLargeError
            if not node.has_arrays:
                entries: Any = [node]
            elif node.op == "ramp":
                entries = [number(at) for at in range(node.size)]
            elif node.op == "common":
                entries = [run_of(node, at, 1) for at in range(node.size)]
            elif not args:
                entries = [intern(node.op, (), index=node.index + at) for at in range(node.size)]
            elif isinstance(node.op, Contraction):
                entries = [as_expr(entry) for entry in node.op(*args)]
            else:
                entries = np.frompyfunc(functools.partial(apply, node.op), len(args), 1)(*args)
            known[node] = np.array(entries, object)
        return list(np.broadcast_to(known[root], size))


def _cost(node: Expr) -> float:
    if isinstance(node.op, Contraction):
        only_moves = all(len(n.sources) == 1 and len(n.kept) == len(n.shape) for n in node.op.nests)
        return node.op.work * (0.1 if only_moves else 1)
    if node.size == 1 or not node.args:
        return 0
    return node.size * (_COST_OF_A_SWITCH if node.op in NOT_SMOOTH else 1)
