"""The dear values within the rates of arrays, which an adjoint keeps for its way back.

Each evaluation writes the rates and then these values to one place, and their reverse derivative
reads them from there. So a network's layers are computed once, and not three times.
"""

from collections.abc import Sequence

from ....problem import Problem, is_dear
from ....symbolic.contraction import Contraction
from ....symbolic.derivatives import pull_back
from ....symbolic.graph import Expr, size_of, substitute, symbols_like, walk
from ..ir.code import Array, Code
from ..ir.values import POINTER
from .steady import CONSTANT
from .writes import Call, Sink, Write

_MOST_ENTRIES = 20_000
"""With more, too few steps would fit on the tape."""


class Activations:
    def __init__(self, code: Code, problem: Problem, is_wanted: bool) -> None:
        self._code, self._rates = code, problem.rates
        self._nodes = _needed(problem) if is_wanted and problem.has_arrays else []
        self.length = size_of([*problem.rates, *self._nodes])
        self.are_kept = bool(self._nodes) and self.length <= _MOST_ENTRIES
        if self.are_kept:
            self._place = code.cell(POINTER)

    def use(self, place: Array) -> None:
        """For the next evaluation, or its reverse."""
        self._place.value = place.address()

    def array(self, first: int) -> Array:
        return self._code.view(self._place.value).at(first)

    def writes(self) -> list[Write]:
        def sink(leaf: Expr) -> Sink:
            def array(_: Call) -> Array:
                return self.array(leaf.index)

            return Sink(array, leaf.size)

        roots = [*self._rates, *self._nodes]
        return list(zip(roots, map(sink, symbols_like("activation", roots)), strict=True))

    def read(self, roots: Sequence[Expr]) -> list[Expr]:
        leaves = symbols_like("activation", self._nodes, size_of(self._rates))
        return substitute(roots, dict(zip(self._nodes, leaves, strict=True)))


def _needed(problem: Problem) -> list[Expr]:
    weights = symbols_like("cotangent", problem.rates)
    pulled = pull_back(problem.rates, weights, True, lambda node: node.kinds <= CONSTANT)
    moved = {*problem.directions.leaves, *problem.shared_leaves}
    ends = [x for x in pulled if x.op == "state" or (x.kinds <= CONSTANT and moved & {*walk([x])})]
    roots = [pulled[node] for node in ends]
    dear = {
        node: None
        for node in walk(roots)
        if "state" in node.kinds and "cotangent" not in node.kinds and _is_dear(node)
    }
    used = [arg for node in walk(roots, dear) for arg in node.args]
    return [node for node in dict.fromkeys(used) if node in dear]


def _is_dear(node: Expr) -> bool:
    if isinstance(node.op, Contraction):
        return node.op.work > 2 * node.size
    return bool(node.args) and (is_dear(node) or (node.op == "pow" and node.args[1].number != 2))
