"""A stiff step's matrices, across lanes: the Jacobian J, and LU = M/(gamma h) - J."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from ....memo import cached_property
from ....problem import Problem
from ....symbolic.graph import ZERO, filled, size_of
from ..ir.code import Array, Code
from ..ir.values import Index, Lanes
from .elimination import plan_elimination
from .mass import Mass

_MOST_UNROLLED_OPERATIONS = 500
"""In one subroutine: a factorisation, a solve or a product."""
_SMALLEST_PIVOT = 1e-3
"""As a share of the shift."""
_ROUNDINGS = 16
"""Of the diagonal entry. A pivot that is mostly rounding freezes a slow mode, and its error too."""


class _Lists:
    """Lists of records of whole numbers: unrolled into the code, or read by it from tables."""

    def __init__(self, code: Code, lists: Sequence[Sequence[tuple[int, ...]]]) -> None:
        self._code, self._lists = code, lists

    def walk(self, which: Index, unrolled: bool) -> Iterator[tuple[Index, ...]]:
        if unrolled:
            assert isinstance(which, int)
            yield from self._lists[which]
        elif any(self._lists):
            starts, *fields = self._tables
            for at in self._code.count(starts[which], starts[which + 1]):
                yield tuple(values[at] for values in fields)

    @cached_property
    def _tables(self) -> list[Array]:
        starts = [0, *itertools.accumulate(map(len, self._lists))]
        fields = zip(*itertools.chain(*self._lists), strict=True)
        return [self._code.constants(values) for values in (starts, *fields)]


class _Held:
    """An array whose entries stay in registers, as far as the indices are known.

    A triangular solve is one long chain, and a pass through memory would triple each link.
    """

    def __init__(self, array: Array) -> None:
        self._array, self._values = array, dict[int, Lanes]()

    def __getitem__(self, index: Index) -> Lanes:
        known = self._values.get(index) if isinstance(index, int) else None
        return self._array[index] if known is None else known

    def __setitem__(self, index: Index, value: Lanes) -> None:
        if isinstance(index, int):
            self._values[index] = value
        else:
            self._array[index] = value

    def store(self, index: Index) -> None:
        if isinstance(index, int) and index in self._values:
            self._array[index] = self._values[index]


class SparseMatrix:
    """Every lane pivots in one order, on the diagonal.

    That is as accurate as the rates themselves unless a pivot cancels to far less than the shift.
    It then does so for that length of step only, so the lane rejects the step and takes a shorter.
    """

    def __init__(self, code: Code, problem: Problem) -> None:
        self._code, size = code, problem.state_count
        self.name = code.unique("matrix")
        values, source, by_time = problem.linearised
        self.is_forced = any(entry is not ZERO for entry in by_time)
        self.roots = [*values, ZERO, *(filled(by_time, problem.states) if self.is_forced else ())]
        """What the array `jacobian` holds: the entries, a zero, and the derivatives by time."""
        self.length, zero = size_of(self.roots), size_of(values)
        self.by_time = zero + 1
        plan, places = plan_elimination(size, source), itertools.count()
        rank = {row: at for at, row in enumerate(plan.order)}

        def placed(rows: Iterable[list[int]]) -> _Lists:
            records = [
                [(column, next(places), source.get((row, column), zero)) for column in own]
                for row, own in enumerate(rows)
            ]
            return _Lists(code, records)

        # In both, the unknown that was found last is needed last.
        self._lower = placed(plan.lower)
        self._upper = placed(sorted(own, key=rank.__getitem__, reverse=True) for own in plan.upper)
        pivots = [(row, source.get((row, row), zero)) for row in plan.order]
        self._pivots = _Lists(code, [pivots, pivots[::-1]])
        by_row: list[list[tuple[int, int]]] = [[] for _ in range(size)]
        for (row, column), place in source.items():
            by_row[row].append((column, place))
        self._entries, count = _Lists(code, by_row), next(places)
        self._factors = code.array(count)
        self._unrolls_solves = count + size <= _MOST_UNROLLED_OPERATIONS
        self._unrolls_factors = plan.operations + 2 * size + count <= _MOST_UNROLLED_OPERATIONS
        self._inverses, self._row = code.array(size), code.array(size)
        self._least = code.cell(code.real)
        self._mass = Mass(code, problem)

    def factorise(self, shift: Lanes, jacobian: Array) -> Lanes:
        """Returns the lanes in which it is sound."""
        self._code.subroutine(f"{self.name}.factorise", self._factorise, shift, jacobian.address())
        return self._least.value > _SMALLEST_PIVOT * abs(shift)

    def solve(self, x: Array, transposed: bool = False) -> None:
        body = self._solve_transposed if transposed else self._solve
        self._code.subroutine(f"{self.name}.{body.__name__}", body, x.address())

    def add_product(self, jacobian: Array, x: Array, total: Array) -> None:
        addresses = (array.address() for array in (jacobian, x, total))
        self._code.subroutine(f"{self.name}.product", self._add_product, *addresses)

    def add_outer_product(self, left: Array, right: Array, jacobian: Array) -> None:
        addresses = (array.address() for array in (left, right, jacobian))
        self._code.subroutine(f"{self.name}.outer", self._add_outer_product, *addresses)

    def _factorise(self, shift: Lanes, address: Lanes) -> None:
        code, unrolled = self._code, self._unrolls_factors
        work, factors, inverses = _Held(self._row), self._factors, self._inverses
        jacobian, least = code.view(address), code.variable(abs(shift))
        for row, diagonal in self._pivots.walk(0, unrolled):
            work[row] = self._mass.times(row, shift) - jacobian[diagonal]
            for side in (self._lower, self._upper):
                for column, _, source in side.walk(row, unrolled):
                    work[column] = -jacobian[source]
            for pivot, place, _ in self._lower.walk(row, unrolled):
                factors[place] = multiplier = work[pivot] * inverses[pivot]
                for column, above, _ in self._upper.walk(pivot, unrolled):
                    work[column] = (-multiplier).times_plus(factors[above], work[column])
            for column, place, _ in self._upper.walk(row, unrolled):
                factors[place] = work[column]
            inverses[row] = 1 / work[row]
            noise = abs(jacobian[diagonal]) * (_ROUNDINGS * code.epsilon)
            # An algebraic row's pivot is about 1.
            unit = self._mass.choose(row, code.number(1), abs(shift))
            margin = abs(work[row]) - noise
            least.value = code.minimum(least.value, margin * unit if self._mass else margin)
        self._least.value = least.value

    def _solve(self, address: Lanes) -> None:
        x, unrolled = _Held(self._code.view(address)), self._unrolls_solves
        for backward, side in enumerate((self._lower, self._upper)):
            for row, _ in self._pivots.walk(backward, unrolled):
                total = self._code.variable(x[row])
                for column, place, _ in side.walk(row, unrolled):
                    total.value = (-self._factors[place]).times_plus(x[column], total.value)
                x[row] = total.value * self._inverses[row] if backward else total.value
                if backward:
                    x.store(row)

    def _solve_transposed(self, address: Lanes) -> None:
        x, unrolled = _Held(self._code.view(address)), self._unrolls_solves
        for backward, side in enumerate((self._upper, self._lower)):
            for row, _ in self._pivots.walk(backward, unrolled):
                x[row] = known = x[row] if backward else x[row] * self._inverses[row]
                if backward:
                    x.store(row)
                for column, place, _ in side.walk(row, unrolled):
                    x[column] = (-self._factors[place]).times_plus(known, x[column])

    def _add_product(self, *addresses: Lanes) -> None:
        (jacobian, x, into), unrolled = map(self._code.view, addresses), self._unrolls_solves
        for row, _ in self._pivots.walk(0, unrolled):
            total = self._code.variable(into[row])
            for column, place in self._entries.walk(row, unrolled):
                total.value = jacobian[place].times_plus(x[column], total.value)
            into[row] = total.value

    def _add_outer_product(self, *addresses: Lanes) -> None:
        (left, right, jacobian), unrolled = map(self._code.view, addresses), self._unrolls_solves
        for row, _ in self._pivots.walk(0, unrolled):
            factor = left[row]
            for column, place in self._entries.walk(row, unrolled):
                jacobian[place] = factor.times_plus(right[column], jacobian[place])
