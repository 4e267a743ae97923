"""The order of a sparse LU's pivots, and where its entries lie. No value enters into it."""

import heapq
from collections.abc import Iterable
from typing import NamedTuple

from ....errors import JobError

_MOST_ENTRIES = 10_000_000


class Elimination(NamedTuple):
    """Rows and columns keep their own numbers."""

    order: list[int]
    lower: list[list[int]]
    """Each row's columns that are eliminated before it, in that order."""
    upper: list[list[int]]

    @property
    def operations(self) -> int:
        return sum(1 + len(self.upper[column]) for row in self.lower for column in row)


def plan_elimination(size: int, entries: Iterable[tuple[int, int]]) -> Elimination:
    """Pivots lie on the diagonal, and each is the one that can fill in least (Markowitz)."""
    rows: list[set[int]] = [set() for _ in range(size)]
    columns: list[set[int]] = [set() for _ in range(size)]
    for row, column in entries:
        if row != column:
            rows[row].add(column)
            columns[column].add(row)

    def fill(pivot: int) -> int:
        return len(rows[pivot]) * len(columns[pivot])

    plan = Elimination([], [[] for _ in range(size)], [[] for _ in range(size)])
    queue, left = sorted((fill(pivot), pivot) for pivot in range(size)), set(range(size))
    kept = 0
    while left:
        noted, pivot = heapq.heappop(queue)
        if pivot not in left or noted != fill(pivot):
            continue
        left.remove(pivot)
        plan.order.append(pivot)
        if (kept := kept + len(rows[pivot]) + len(columns[pivot])) > _MOST_ENTRIES:
            reason = f"a stiff method's factors would pass the limit of {_MOST_ENTRIES:,} entries."
            raise JobError("solver.method", f"{reason} Use tsit5, or a coarser grid.")
        plan.upper[pivot] = sorted(rows[pivot])
        for row in columns[pivot]:
            plan.lower[row].append(pivot)
            rows[row] |= rows[pivot]
            rows[row] -= {row, pivot}
        for column in rows[pivot]:
            columns[column] |= columns[pivot]
            columns[column] -= {column, pivot}
        for touched in rows[pivot] | columns[pivot]:
            heapq.heappush(queue, (fill(touched), touched))
    return plan
