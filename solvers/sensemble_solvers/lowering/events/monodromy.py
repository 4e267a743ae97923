"""Newton's matrix H = (I - M)⁻¹ of a period's map Φ, where M = Φ', and whether M is stable.

Column j of M is the difference that one more period shows, after a small change of state j. So no
step of the solver pays for it, and it holds across stiffness and switches. With that column m, the
formula of Sherman and Morrison gives

    H⁺ = H + (H m)(e_jᵀ H) / (1 - e_jᵀ H m),

and the product of the divisors is det(I - M). All of it is in discrete variables.
"""

import math
from collections.abc import Collection, Sequence

from ...symbolic.graph import ONE, ZERO, Expr, all_of, any_of, apply, where
from ...symbolic.linear import diagonal_blocks
from ..frame import Action, Frame

_LARGEST_SQUARED = 8
"""Of a block. In a larger one only the determinant shows a mode that grows."""
_SQUARINGS = 30
_SLOWEST = 1e7
"""A lifetime in periods. A longer one is lost in the rounding of the differences."""


class Monodromy:
    def __init__(self, frame: Frame, size: int, pattern: Collection[tuple[int, int]]) -> None:
        """`pattern` has each row with each column that can reach it, and with itself."""
        self._size, self._blocks = size, diagonal_blocks(pattern, size)
        self._inverse = {at: frame.variable(ZERO) for at in sorted(pattern)}
        self._determinants = [frame.variable(ZERO) for _ in self._blocks]
        self._squared = [block for block in self._blocks if 1 < len(block) <= _LARGEST_SQUARED]
        self._power = {
            (i, j): frame.variable(ZERO) for block in self._squared for i in block for j in block
        }
        """Of M's diagonal blocks, in units of the changes."""
        self._squarings = frame.variable(ZERO) if self._squared else ZERO

    def times(self, vector: Sequence[Expr]) -> list[Expr]:
        found = [ZERO] * self._size
        for (row, column), entry in self._inverse.items():
            found[row] += entry * vector[column]
        return found

    def measured(
        self, restarts: Expr, probes: Sequence[Expr], moved: Sequence[Expr], sizes: Sequence[Expr]
    ) -> dict[Expr, Expr]:
        """`probes` says which state, if any, was changed by its size. Φ `moved` so much."""
        inverse, rows = self._inverse, range(self._size)

        def chosen(values: Sequence[Expr]) -> Expr:
            return sum((where(on, x, 0) for on, x in zip(probes, values, strict=True)), ZERO)

        size = chosen(sizes)
        reaches = [any_of(probes[j] for j in rows if (i, j) in inverse) for i in rows]
        pushed = self.times([where(on, x / size, 0) for on, x in zip(reaches, moved, strict=True)])
        pivot = 1 - chosen(pushed)
        row = [chosen([inverse.get((j, k), ZERO) for j in rows]) / pivot for k in rows]
        changes = {
            entry: where(restarts, float(i == k), entry + pushed[i] * row[k])
            for (i, k), entry in inverse.items()
        }
        for block, product in zip(self._blocks, self._determinants, strict=True):
            is_own = any_of(probes[j] for j in block)
            changes[product] = where(restarts, 1, where(is_own, product * pivot, product))
        changes |= {
            entry: where(probes[j], moved[i] / sizes[i], entry)
            for (i, j), entry in self._power.items()
        }
        return changes | ({self._squarings: probes[-1] * _SQUARINGS} if self._squared else {})

    def squaring(self) -> list[Action]:
        """M is stable if some power of it has a norm below 1."""
        power = self._power
        changes = {
            power[i, j]: sum((power[i, k] * power[k, j] for k in block), ZERO)
            for block in self._squared
            for i in block
            for j in block
        }
        changes[self._squarings] = self._squarings - 1
        due = (self._squarings > 0) & ~self._contracts
        return [Action(due, changes, ZERO)] if self._squared else []

    @property
    def is_stable(self) -> Expr:
        diagonal = (self._inverse[at, at] for at in range(self._size))
        is_resolved = all_of(apply("abs", entry) < _SLOWEST for entry in diagonal)
        is_positive = all_of((x > 0) & (x < math.inf) for x in self._determinants)
        return is_resolved & is_positive & self._contracts

    @property
    def _contracts(self) -> Expr:
        return all_of(
            sum((apply("abs", self._power[i, j]) for j in block), ZERO) < ONE
            for block in self._squared
            for i in block
        )
