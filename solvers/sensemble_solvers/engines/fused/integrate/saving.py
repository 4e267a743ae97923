"""What happens at a save time: outputs, their derivatives, and the objective's share."""

import math

from ....memo import cached_property
from ....problem import ENDLESS
from ....symbolic.graph import ZERO
from ..codegen.routines import Forward
from ..codegen.system import System
from ..ir.accumulator import all_finite
from ..ir.code import Array
from ..ir.values import Lanes


class SaveAt:
    """Each lane walks through its own sorted save times. Results have the system's derivatives."""

    def __init__(self, system: System) -> None:
        code, problem = system.code, system.problem
        self._system, self._env, self._code = system, system.env, code
        self._arguments, self._objective = system.env.arguments, problem.objective
        self._outputs, self._columns = problem.output_count, system.most_blocks - 1
        self.cursor, self.reached = code.cell(code.whole), code.cell(code.whole)
        """How many save times it has dealt with, and how many of those it got to."""
        self._next, self._flaw = code.cell(code.real), code.cell(code.real)
        self.totals = code.array(1 + self._columns)
        """The objective and its derivatives."""

    @property
    def next_time(self) -> Lanes:
        """NaN for padding and after the last."""
        return self._next.value

    @property
    def pending(self) -> Lanes:
        return self.cursor.value < self._save_count()

    @property
    def all_finite(self) -> Lanes:
        return self._flaw.value.is_finite()

    def start(self, lanes: Lanes) -> None:
        for cell in (self.cursor, self.reached, self._flaw):
            cell.update(lanes, 0)
        self._next.update(lanes, self._arguments.read("saves"))
        if self._objective:
            for at in self._code.count(0, 1 + self._columns):
                self.totals.update(at, lanes, 0)

    def record(self, y: Array, due: Lanes, reached: Lanes, counted: Lanes) -> None:
        """In the lanes that are `due`, save `y` for the next time; NaN where not `reached`.

        The objective skips it unless it is `counted`.
        """
        self._code.subroutine("record", self._record, y.address(), due, reached, counted)

    def finish(self, y: Array, clock: Lanes, lanes: Lanes, valid: Lanes, complete: Lanes) -> None:
        """Write where each member ended, and its objective."""
        code, arguments = self._code, self._arguments
        values = self._plain_outputs(clock, y)
        for row in code.entries(self._outputs):
            values[row] = code.where(valid, values[row], math.nan)
        arguments.write_rows("y_final", values, self._outputs, only=lanes)
        time = self._env.time(clock)
        if self._system.problem.is_steady:
            time = code.where(time > ENDLESS / 2, math.inf, time)
        arguments.write("t_final", time, lanes)
        if not self._objective:
            return
        if self._objective.final is not ZERO:
            final = self._system.routine("final", [self._objective.final])
            self._add(final(clock, y), lanes, complete)
        self._flaw.update(lanes & ~all_finite(code, self.totals, 1 + self._columns), math.nan)
        arguments.write("loss", self.totals[0], lanes)
        if self._columns:
            arguments.write_rows("gradient", self.totals.at(1), self._columns, only=lanes)

    def time_at(self, index: Lanes) -> Lanes:
        return self._arguments.read("saves", self._within_saves(index))

    def load_data(self, index: Lanes, y: Array) -> Lanes:
        """Those of this sorted save time. Returns whether the objective needs that time."""
        assert self._objective
        slot, data = self._slot(index), self._env.arrays["data"]
        for column in self._code.count(0, self._objective.data_count):
            data[column] = self._arguments.read("data", slot, nth=column)
        return self._needed(self._code.number(0), y)[0].differs(0)

    @cached_property
    def _needed(self) -> Forward:
        assert self._objective
        return Forward(self._env, "needed", [self._objective.needed])

    @cached_property
    def _plain_outputs(self) -> Forward:
        return Forward(self._env, "outputs", self._system.problem.outputs)

    def _save_count(self) -> Lanes:
        return self._arguments.word("save_count").to(self._code.whole.element).spread()

    def _within_saves(self, index: Lanes) -> Lanes:
        return self._code.maximum(self._code.minimum(index, self._save_count() - 1), 0)

    def _slot(self, index: Lanes) -> Lanes:
        return self._arguments.read("slots", self._within_saves(index), element="i32")

    def _record(self, address: Lanes, due: Lanes, reached: Lanes, counted: Lanes) -> None:
        code, y = self._code, self._code.view(address)
        self._save_outputs(y, self._slot(self.cursor.value), due, reached)
        if self._objective and self._objective.term is not ZERO:
            needed = self.load_data(self.cursor.value, y) & self.next_time.is_finite()
            term = self._system.routine("term", [self._objective.term])
            self._add(term(self.next_time, y), due & counted & needed, reached)
        self.cursor.value = cursor = self.cursor.value + code.where(due, 1, 0)
        self.reached.update(due & reached, cursor)
        self._next.value = code.where(self.pending, self.time_at(cursor), math.nan)

    def _save_outputs(self, y: Array, slot: Lanes, due: Lanes, reached: Lanes) -> None:
        code, outputs = self._code, self._outputs
        columns = 0 if self._objective else self._columns
        system = self._system
        routine = (
            system.routine("outputs", system.problem.outputs) if columns else self._plain_outputs
        )
        found, jacobian = routine(self.next_time, y), code.array(outputs * columns)
        self._flaw.update(
            due & reached & ~all_finite(code, found, outputs * (1 + columns)), math.nan
        )
        for row in code.entries(outputs):
            found[row] = code.where(reached, found[row], math.nan)
        for row in code.count(0, outputs) if columns else ():
            for column in code.count(0, columns):
                derivative = found[(column + 1) * outputs + row]
                jacobian[row * columns + column] = code.where(reached, derivative, math.nan)
        self._arguments.write_rows("y", found, outputs, slot, only=due)
        if columns:
            self._arguments.write_rows("jacobian", jacobian, outputs * columns, slot, only=due)

    def _add(self, terms: Array, lanes: Lanes, known: Lanes) -> None:
        code = self._code
        for at in code.count(0, 1 + self._columns):
            self.totals[at] += code.where(lanes, code.where(known, terms[at], math.nan), 0)
