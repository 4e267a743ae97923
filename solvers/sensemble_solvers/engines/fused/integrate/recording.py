"""Keeping the history that delays read: a segment for each step, and the marks of jumps."""

import math
from collections.abc import Callable, Iterator, Sequence

from ....problem import Recall
from ....symbolic.past import MARK_LEVEL, MARK_SEGMENT, MARK_TIME
from ..codegen.history import PER_LENGTH, POLYNOMIALS, START, TERMS, History
from ..codegen.system import System
from ..ir.values import Index, Lanes
from ..steppers.dense_output import DenseOutput
from ..steppers.norms import Norm
from .state import IntegratorState


class Recorder:
    """A lag that is shorter than the step reads the last segment beyond its end.

    After a mark there is none, so a straight line stands in until the first step replaces it.
    """

    def __init__(
        self, system: System, state: IntegratorState, history: History, recall: Recall
    ) -> None:
        self._system, self._state, self._history, self._recall = system, state, history, recall
        self._code, self._states = system.code, system.code.constants(recall.states)

    def clear(self, lanes: Lanes) -> None:
        history = self._history
        for cell in (history.segments.count, history.marks.count, history.is_lost):
            cell.update(lanes, 0)

    def start(self, lanes: Lanes) -> None:
        self._mark(lanes, self._code.number(self._recall.first_level))

    def after_jump(self, lanes: Lanes) -> None:
        level = self._system.env.discrete[self._recall.level]
        with self._code.when((marked := lanes & (level < math.inf)).any()):
            self._mark(marked, level)

    def before_steps(self, lanes: Lanes) -> None:
        """Give the line its slope, which a derivative by a lag of 0 reads in turn."""
        state = self._state
        with self._code.when((is_fresh := lanes & self._starts_now).any()):
            self._append(is_fresh, self._code.number(1), lambda i: [state.y[i], state.slope[i]])
            slope = self._system.rates(state.t.value, state.y)
            self._system.update(is_fresh, state.slope, slope)

    def before_step(self) -> None:
        self._history.farthest.value = self._code.number(-math.inf)

    def error(self, norm: Norm, dense: DenseOutput, lanes: Lanes) -> Lanes:
        """The squared error of what the step read beyond the history's end."""
        code, system, history = self._code, self._system, self._history
        farthest, error = history.farthest.value, code.variable(code.number(0))
        with code.when((beyond := lanes & (farthest > self._now)).any()):
            point, defect = system.array(), system.array()
            dense.evaluate(farthest - system.env.origin.value, system.components(), point)
            code.clear(defect, system.most_blocks * system.states)
            last = history.segments.count.value - 1
            for place, i in self._places():
                defect[i] = point[i] - history.value(place, farthest, last)
            error.update(beyond, norm.of(defect.__getitem__, point, code.number(1)))
        return error.value

    def add(self, dense: DenseOutput, length: Lanes, lanes: Lanes) -> None:
        self._append(lanes, length, dense.coefficients)

    @property
    def is_lost(self) -> Lanes:
        return self._history.is_lost.value

    @property
    def _now(self) -> Lanes:
        return self._system.env.time(self._state.t.value)

    @property
    def _starts_now(self) -> Lanes:
        count = self._history.segments.count.value
        return (count > 0) & self._history.start_of(count - 1).equals(self._now)

    def _places(self) -> Iterator[tuple[Index, Index]]:
        """Of each number that is kept: in a segment, and in the system."""
        rows = self._history.rows
        for block in self._system.each_block():
            for row in self._code.each(rows, 2):
                yield row + block * rows, self._states[row] + block * self._system.states

    def _append(
        self,
        lanes: Lanes,
        length: Lanes,
        coefficients: Callable[[Index], Sequence[Lanes]],
        keeps_last: Lanes | None = None,
    ) -> None:
        code, ring = self._code, self._history.segments
        replaces = self._starts_now if keeps_last is None else self._starts_now & ~keeps_last
        index = ring.count.value - code.where(replaces, 1.0, 0.0)
        address = ring.address(index, lanes)
        ring.write(address, START, self._now)
        ring.write(address, PER_LENGTH, 1 / length)
        for place, i in self._places():
            given = coefficients(i)
            for power, value in enumerate([*given, *[code.number(0)] * (TERMS - len(given))]):
                ring.write(address, place * TERMS + (POLYNOMIALS + power), value)
        ring.count.update(lanes, index + 1)

    def _mark(self, lanes: Lanes, level: Lanes) -> None:
        self._code.subroutine("mark", self._write_mark, lanes, level)

    def _write_mark(self, lanes: Lanes, level: Lanes) -> None:
        """Of several jumps at one instant, the first of the lowest level counts.

        But jumps of the states that move apart with wrt keep a piece of no length between them.
        """
        code, ring, y = self._code, self._history.marks, self._state.y
        last = ring.address((count := ring.count.value) - 1)
        is_again = (count > 0) & ring.read(last, MARK_TIME).equals(self._now)
        moves_apart = code.variable(is_again & ~is_again)
        for field, motion in self._motions():
            moves_apart.value |= ring.read(last, field).differs(motion)
        is_apart = is_again & moves_apart.value & (level + ring.read(last, MARK_LEVEL)).equals(0)
        self._append(lanes, code.number(1), lambda i: [y[i]], is_apart)
        is_again &= ~is_apart
        lanes &= ~is_again | (level < ring.read(last, MARK_LEVEL))
        address = ring.address(index := count - code.where(is_again, 1.0, 0.0), lanes)
        ring.write(address, MARK_LEVEL, level)
        ring.write(address, MARK_SEGMENT, self._history.segments.count.value - 1)
        ring.write(address, MARK_TIME, self._now)
        for field, motion in self._motions():
            ring.write(address, field, motion)
        ring.count.update(lanes, index + 1)

    def _motions(self) -> Iterator[tuple[Index, Lanes]]:
        """The derivatives of the last jump's time, each with its field in a mark."""
        code, system, y, instant = self._code, self._system, self._state.y, self._recall.instant
        for block in code.count(1, system.blocks()):
            motion = code.number(0) if instant is None else y[block * system.states + instant]
            yield block + MARK_TIME, motion
