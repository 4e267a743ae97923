"""Sparse linear systems, solved within a graph by Gaussian elimination."""

import copy
import graphlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import limits
from .graph import ONE, ZERO, Expr, apply, where

Entries = Mapping[tuple[int, int], Expr]
"""By row and column."""


class TooDenseError(Exception):
    """The elimination would pass `limits.ELIMINATION_OPERATIONS`."""


def _pattern(places: Collection[tuple[int, int]], shape: tuple[int, int]) -> Any:
    from scipy.sparse import csr_array

    rows, columns = np.array([*places], np.int32).reshape(-1, 2).T
    return csr_array((np.ones(len(rows)), (rows, columns)), shape)


def matching(places: Collection[tuple[int, int]], rows: int, columns: int) -> list[int]:
    """A column of its own for as many rows as can have one, and -1 for the others."""
    from scipy.sparse.csgraph import maximum_bipartite_matching

    found: list[int] = maximum_bipartite_matching(
        _pattern(places, (rows, columns)), "column"
    ).tolist()
    return found


def diagonal_blocks(places: Collection[tuple[int, int]], size: int) -> list[list[int]]:
    """The unknowns that need each other. No block needs a later one, and each has a narrow band."""
    from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

    pattern = _pattern(places, (size, size))
    block_of = connected_components(pattern, connection="strong")[1].tolist()
    blocks: dict[int, list[int]] = {}
    for unknown in reverse_cuthill_mckee(pattern).tolist():
        blocks.setdefault(block_of[unknown], []).append(unknown)
    needs = graphlib.TopologicalSorter[int](dict.fromkeys(blocks, ()))
    for row, column in places:
        if block_of[row] != block_of[column]:
            needs.add(block_of[row], block_of[column])
    return [blocks[block] for block in needs.static_order()]


class _Step(NamedTuple):
    """Two rows are swapped or not, and then the second loses a multiple of the first."""

    pivot: int
    row: int
    swaps: Expr
    multiplier: Expr


class Factorisation:
    """Each member pivots for itself: of two rows, the one with the larger entry goes first."""

    def __init__(self, entries: Entries, size: int, may_pivot: bool = True) -> None:
        self.blocks, self._may_pivot, self._operations = (
            diagonal_blocks(entries, size),
            may_pivot,
            0,
        )
        block_of = {row: at for at, block in enumerate(self.blocks) for row in block}
        self._rows: list[dict[int, Expr]] = [{} for _ in range(size)]
        self._outside: list[dict[int, Expr]] = [{} for _ in range(size)]
        for (row, column), entry in entries.items():
            side = self._rows if block_of[row] == block_of[column] else self._outside
            side[row][column] = entry
        self._steps = [
            [
                self._eliminate(pivot, row)
                for at, pivot in enumerate(block)
                for row in block[at + 1 :]
                if pivot in self._rows[row]
            ]
            for block in self.blocks
        ]
        self.pivots = [row.pop(at, ZERO) for at, row in enumerate(self._rows)]

    def solve(self, sides: Sequence[Expr], only_blocks: bool = False) -> list[Expr]:
        """With `only_blocks`, as if all that lies outside the diagonal blocks were 0."""
        x = list(sides)
        for block, steps in zip(self.blocks, self._steps, strict=True):
            for row in () if only_blocks else block:
                x[row] -= _product(self._outside[row], x)
            for pivot, row, swaps, multiplier in steps:
                x[pivot], lower = where(swaps, x[row], x[pivot]), where(swaps, x[pivot], x[row])
                x[row] = lower - multiplier * x[pivot]
            for row in reversed(block):
                x[row] = (x[row] - _product(self._rows[row], x)) * (ONE / self.pivots[row])
        return x

    def bound(self, sizes: Sequence[Expr]) -> list[Expr]:
        """On the size of the solution, for any sides that are no larger than these."""
        absolute = copy.copy(self)
        absolute._rows, absolute._outside = (
            [{at: -apply("abs", x) for at, x in row.items()} for row in rows]
            for rows in (self._rows, self._outside)
        )
        absolute._steps = [
            [step._replace(multiplier=-apply("abs", step.multiplier)) for step in steps]
            for steps in self._steps
        ]
        absolute.pivots = [apply("abs", pivot) for pivot in self.pivots]
        return absolute.solve(sizes)

    def _eliminate(self, pivot: int, row: int) -> _Step:
        a, b = self._rows[pivot], self._rows[row]
        self._operations += (len(a) + len(b)) * (2 if self._may_pivot else 1)
        if self._operations > limits.ELIMINATION_OPERATIONS:
            raise TooDenseError
        swaps = ZERO
        if self._may_pivot:
            swaps = apply("abs", b[pivot]) > apply("abs", a.get(pivot, ZERO))
        pairs = {at: (a.get(at, ZERO), b.get(at, ZERO)) for at in a | b}
        upper = {at: where(swaps, y, x) for at, (x, y) in pairs.items()}
        lower = {at: where(swaps, x, y) for at, (x, y) in pairs.items()}
        below = lower.pop(pivot)
        multiplier = apply("guarded", apply("equal", below, 0), below * (ONE / upper[pivot]))
        lower = {at: entry - multiplier * upper[at] for at, entry in lower.items()}
        for at, own in ((pivot, upper), (row, lower)):
            self._rows[at] = {column: x for column, x in own.items() if x is not ZERO}
        return _Step(pivot, row, swaps, multiplier)


def _product(row: Mapping[int, Expr], x: Sequence[Expr]) -> Expr:
    return sum((entry * x[column] for column, entry in row.items()), ZERO)
