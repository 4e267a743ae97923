"""The system that is integrated: the model's states, then their derivatives by each of `wrt`."""

from collections.abc import Iterator

from ...problem import Problem
from ...symbolic.graph import substitute, symbol
from .expressions import Evaluator, Linearised, Sources, invariants
from .llvm.code import Array, Code
from .llvm.values import Index, Lanes

_SHORT_LOOP = 4


class System:
    """States are arrays and the rates are one subroutine, so a step's code does not grow with them.

    Even three states run faster so than unrolled, since a step's stages overflow the registers.
    """

    def __init__(self, code: Code, problem: Problem) -> None:
        self.code, self.problem = code, problem
        self.states, self.blocks = len(problem.rates), 1 + len(problem.wrt)
        self.size = self.states * self.blocks
        self._rates = Linearised(problem.rates, self.states, problem.wrt)
        self._invariants = invariants(self._rates.all_roots)
        stored = {
            node: symbol("input", problem.input_count + at)
            for at, node in enumerate(self._invariants)
        }
        self._rates.replace_roots(substitute(self._rates.all_roots, stored))
        self.inputs = code.array(problem.input_count + len(stored))
        self.direction = code.cell(code.real)

    def components(self) -> Iterator[Index]:
        return self.code.each(self.size, _SHORT_LOOP)

    def each_block(self) -> Iterator[Index]:
        return self.code.each(self.blocks, 1)

    def each_state(self) -> Iterator[Index]:
        return self.code.each(self.states, _SHORT_LOOP)

    def array(self) -> Array:
        return self.code.array(self.size)

    def start(self, y: Array) -> None:
        """With the inputs in place, compute what depends only on them, and the first state."""
        compute = Evaluator(self.code, self.sources(None))
        for at, node in enumerate(self._invariants):
            self.inputs[self.problem.input_count + at] = compute(node)
        self._fill(Linearised(self.problem.initial, self.states, self.problem.wrt), None, y, y)

    def rates(self, clock: Lanes, y: Array, into: Array | None = None) -> Array:
        """The derivative by the model's time, which is `direction` times the clock."""
        slope = into or self.array()
        self.code.subroutine("rates", self._rates_at, clock, y.address(), slope.address())
        return slope

    def _rates_at(self, clock: Lanes, y: Lanes, slope: Lanes) -> None:
        real = self.code.real
        self._fill(self._rates, clock, Array(y, 0, real), Array(slope, 0, real))

    def sources(self, clock: Lanes | None) -> Sources:
        sources: Sources = {"input": self.inputs.__getitem__}
        if clock is not None:
            sources["time"] = lambda _: clock * self.direction.value
        return sources

    def _fill(self, what: Linearised, clock: Lanes | None, y: Array, into: Array) -> None:
        def derivative(column: Index, row: int, value: Lanes) -> None:
            into[(column + 1) * self.states + row] = value

        what.emit(self.code, self.sources(clock), y.__getitem__, into.__setitem__, derivative)
