"""Values that are the same for all members. The launcher computes them, once for a batch.

A kernel reads them through a list of addresses. It gives back their cotangents, summed over the
members, and the launcher takes those on to the shared parameters.
"""

from typing import NamedTuple

from ....symbolic.graph import Expr, is_uniform, size_of
from ..ir.code import Array, Code
from ..ir.values import POINTER
from .arguments import Arguments


def is_common(node: Expr) -> bool:
    return is_uniform(node) and (bool(node.kinds) or node.has_arrays)


class Exchange(NamedTuple):
    """What a kernel and its launcher must agree on."""

    values: list[Expr]
    cotangents: list[Expr]
    """One after another in a row of `shared_gradient`."""


class CommonValues:
    def __init__(self, code: Code, arguments: Arguments) -> None:
        self._code, self._arguments = code, arguments
        self._places: dict[Expr, int] = {}
        self.sums: dict[Expr, Array] = {}
        """The cotangent of each, for the members in the lanes together."""

    def array(self, node: Expr) -> Array:
        place = self._places.setdefault(node, len(self._places))
        address = (self._arguments.address("common") + 8 * place).load(POINTER)
        return Array(address, 0, self._code.single)

    def sum_for(self, node: Expr) -> Array:
        if node not in self.sums:
            self.sums[node] = self._code.array(node.size, self._code.single)
        return self.sums[node]

    @property
    def row_length(self) -> int:
        return size_of(self.sums)

    @property
    def exchange(self) -> Exchange:
        return Exchange(list(self._places), list(self.sums))
