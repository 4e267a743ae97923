"""What happens at a save time: outputs, their derivatives, and the objective's share."""

import math
from collections.abc import Callable

from ...symbolic.graph import ZERO, Expr
from .arguments import Arguments
from .expressions import Evaluator, Linearised, Sources
from .llvm.code import Array
from .llvm.values import Index, Lanes
from .system import System


class Recorder:
    """Each lane walks through its own sorted save times."""

    def __init__(self, system: System, arguments: Arguments) -> None:
        code, problem = system.code, system.problem
        self._system, self._arguments, self._code = system, arguments, code
        self._objective = problem.objective
        self._outputs, self._columns = len(problem.outputs), len(problem.wrt)
        self._cursor = code.cell(code.whole)
        self._next = code.cell(code.real)
        self._flaw = code.cell(code.real)
        self._values = code.array(self._outputs)
        self._totals = code.array(1 + self._columns)

    @property
    def next_time(self) -> Lanes:
        """NaN for padding and after the last."""
        return self._next.value

    @property
    def pending(self) -> Lanes:
        return self._cursor.value < self._save_count()

    @property
    def all_finite(self) -> Lanes:
        return self._flaw.value.is_finite()

    def start(self) -> None:
        code = self._code
        self._cursor.value = code.constant(code.whole, 0)
        self._next.value = self._arguments.read("saves")
        self._flaw.value = code.number(0)
        if self._objective:
            for at in code.count(0, 1 + self._columns):
                self._totals[at] = code.number(0)

    def record(self, y: Array, due: Lanes, reached: Lanes) -> None:
        """In the lanes that are `due`, save `y` for the next time; NaN where not `reached`."""
        self._code.subroutine("record", self._record, y.address(), due, reached)

    def finish(self, y: Array, clock: Lanes, valid: Lanes, complete: Lanes) -> None:
        """Write where each member ended, and its objective."""
        system, code, arguments = self._system, self._code, self._arguments
        sources = system.sources(clock)
        compute = Evaluator(code, sources | {"state": y.__getitem__})
        for row, output in enumerate(system.problem.outputs):
            self._values[row] = code.where(valid, compute(output), math.nan)
        arguments.write_rows("y_final", self._values, self._outputs)
        arguments.write("t_final", clock * system.direction.value)
        if not self._objective:
            return
        if self._objective.final is not ZERO:
            self._add(
                self._objective.final, sources, y, lambda v: code.where(complete, v, math.nan)
            )
        for at in code.count(0, 1 + self._columns):
            self._flaw.value += 0 * self._totals[at]
        arguments.write("loss", self._totals[0])
        gradient = Array(self._totals.address(1), 0, code.real)
        arguments.write_rows("gradient", gradient, self._columns)

    def _save_count(self) -> Lanes:
        return self._arguments.word("save_count").to(self._code.whole.element).spread()

    def _record(self, address: Lanes, due: Lanes, reached: Lanes) -> None:
        code, arguments = self._code, self._arguments
        y = Array(address, 0, code.real)
        last = self._save_count() - 1
        slot = arguments.read("slots", code.minimum(self._cursor.value, last), element="i32")
        sources = self._system.sources(self.next_time)
        self._save_outputs(sources, y, slot, due, reached)
        if self._objective and self._objective.term is not ZERO:
            self._add_term(sources, y, slot, due, reached)
        self._cursor.value = cursor = self._cursor.value + code.where(due, 1, 0)
        following = arguments.read("saves", code.minimum(cursor, last))
        self._next.value = code.where(cursor <= last, following, math.nan)

    def _save_outputs(
        self, sources: Sources, y: Array, slot: Lanes, due: Lanes, reached: Lanes
    ) -> None:
        system, code = self._system, self._code
        wrt = () if self._objective else system.problem.wrt
        jacobian = code.array(self._outputs * len(wrt))
        flaw = code.variable(code.number(0))

        def kept(value: Lanes) -> Lanes:
            flaw.value = value.times_plus(0, flaw.value)
            return code.where(reached, value, math.nan)

        def value(row: int, found: Lanes) -> None:
            self._values[row] = kept(found)

        def derivative(column: Index, row: int, found: Lanes) -> None:
            jacobian[column + row * len(wrt)] = kept(found)

        outputs = Linearised(system.problem.outputs, system.states, wrt)
        outputs.emit(code, sources, y.__getitem__, value, derivative)
        self._flaw.value += code.where(due & reached, flaw.value, 0)
        self._arguments.write_rows("y", self._values, self._outputs, slot, due)
        if wrt:
            self._arguments.write_rows("jacobian", jacobian, self._outputs * len(wrt), slot, due)

    def _add_term(
        self, sources: Sources, y: Array, slot: Lanes, due: Lanes, reached: Lanes
    ) -> None:
        code, objective = self._code, self._objective
        assert objective
        data = code.array(objective.data_count)
        for column in code.count(0, objective.data_count):
            data[column] = self._arguments.read("data", slot, nth=column)
        sources = sources | {"data": data.__getitem__}
        needed = Evaluator(code, sources)(objective.needed).differs(0)
        counts = due & needed & self.next_time.is_finite()
        self._add(
            objective.term,
            sources,
            y,
            lambda value: code.where(counts, code.where(reached, value, math.nan), 0),
        )

    def _add(self, term: Expr, sources: Sources, y: Array, share: Callable[[Lanes], Lanes]) -> None:
        def add(at: Index, value: Lanes) -> None:
            self._totals[at] += share(value)

        system = self._system
        Linearised([term], system.states, system.problem.wrt).emit(
            self._code,
            sources,
            y.__getitem__,
            add,
            lambda column, _, value: add(column + 1, value),
        )
