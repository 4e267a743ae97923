"""The mass matrix of M dy/dt = f. It is diagonal: 0 for an algebraic state, and else 1."""

from ....problem import Problem
from ..ir.code import Code
from ..ir.values import Index, Lanes


class Mass:
    """It is true if it has a 0."""

    def __init__(self, code: Code, problem: Problem, blocks: int = 1) -> None:
        self._code, algebraic = code, set(problem.algebraic)
        size = problem.state_count if algebraic else 0
        self._entries = [int(at not in algebraic) for at in range(size)] * blocks
        self._table = code.constants(self._entries) if algebraic else None

    def __bool__(self) -> bool:
        return self._table is not None

    def choose(self, i: Index, differential: Lanes, algebraic: Lanes) -> Lanes:
        if self._table is None or isinstance(i, int):
            return differential if self._table is None or self._entries[i] else algebraic  # type: ignore[index]
        return self._code.where(self._table[i].differs(0), differential, algebraic)

    def times(self, i: Index, value: Lanes) -> Lanes:
        return self.choose(i, value, self._code.number(0))
