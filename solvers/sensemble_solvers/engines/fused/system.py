"""The system that is integrated: the model's states, then their derivatives by each of `wrt`."""

from collections.abc import Iterator
from typing import Any, Protocol

from ...problem import Problem
from ...symbolic.graph import substitute, symbol, walk
from .expressions import Evaluator, Linearised, Sources, invariants
from .llvm.code import Array, Code
from .llvm.values import Index, Lanes

_MOST_UNROLLED_COMPONENTS = 12
_MOST_INLINED_NODES = 120
_SHORT_LOOP = 4
_CHEAP = frozenset({"add", "subtract", "multiply", "negative", "divide", "where", "equal"})


class State(Protocol):
    """A value for each component of the system."""

    def __getitem__(self, index: Any, /) -> Lanes: ...
    def __setitem__(self, index: Any, value: Lanes, /) -> None: ...


class System:
    """A small system is unrolled into registers, with its rates inlined at each stage.

    A larger one loops over arrays and calls its rates, so that its code does not grow with it.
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

        nodes = [node for node in walk(self._rates.all_roots) if node.args]
        weight = sum(1 if node.op in _CHEAP else 10 for node in nodes)
        self.unrolled = self.size <= _MOST_UNROLLED_COMPONENTS and weight <= _MOST_INLINED_NODES

    def components(self) -> Iterator[Index]:
        return self._each(self.size)

    def each_block(self) -> Iterator[Index]:
        return self._each(self.blocks)

    def each_state(self) -> Iterator[Index]:
        return self._each(self.states)

    def _each(self, length: int) -> Iterator[Index]:
        return self.code.each(length, length if self.unrolled else _SHORT_LOOP)

    def stored(self) -> Array:
        return self.code.array(self.size)

    def temporary(self) -> State:
        """For a state that is written once, and read only further down the same path."""
        registers: dict[int, Lanes] = {}
        return registers if self.unrolled else self.stored()

    def start(self, y: Array) -> None:
        """With the inputs in place, compute what depends only on them, and the first state."""
        sources = {"input": self.inputs.__getitem__}
        compute = Evaluator(self.code, sources)
        for at, node in enumerate(self._invariants):
            self.inputs[self.problem.input_count + at] = compute(node)
        self._fill(Linearised(self.problem.initial, self.states, self.problem.wrt), None, y, y)

    def rates(self, clock: Lanes, y: State, into: State | None = None) -> State:
        """The derivative by the model's time, which is `direction` times the clock."""
        slope = self.temporary() if into is None else into
        if isinstance(y, Array) and isinstance(slope, Array):
            self.code.subroutine("rates", self._rates_at, clock, y.address(), slope.address())
        else:
            self._fill(self._rates, clock, y, slope)
        return slope

    def _rates_at(self, clock: Lanes, y: Lanes, slope: Lanes) -> None:
        real = self.code.real
        self._fill(self._rates, clock, Array(y, 0, real), Array(slope, 0, real))

    def sources(self, clock: Lanes | None) -> Sources:
        sources: Sources = {"input": self.inputs.__getitem__}
        if clock is not None:
            sources["time"] = lambda _: clock * self.direction.value
        return sources

    def _fill(self, what: Linearised, clock: Lanes | None, y: State, into: State) -> None:
        def derivative(column: Index, row: int, value: Lanes) -> None:
            into[(column + 1) * self.states + row] = value

        what.emit(self.code, self.sources(clock), y.__getitem__, into.__setitem__, derivative)
