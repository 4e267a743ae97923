"""Each lane's history: a ring of segments and a ring of marks. See `symbolic.past`.

A segment has its start, the inverse of its length, and a polynomial in the share of that length for
each row, first of the values and then of each derivative. The rings lie where an adjoint's tape
would. Counts and places in them are real numbers, as everything in a graph is.
"""

import math

from .... import limits
from ....problem import Problem, Recall
from ....symbolic.graph import Expr
from ....symbolic.past import MARK_TIME
from ..ir.code import Code
from ..ir.values import Index, Lanes
from .arguments import Arguments

START, PER_LENGTH, POLYNOMIALS = range(3)
TERMS = 5
_STAGGER = 64 * 17
"""Bytes between the lanes' rings, which would otherwise meet in one set of the cache."""


class Ring:
    def __init__(self, history: "History", first_byte: int, numbers: int) -> None:
        self._history, self._first_byte = history, first_byte
        code = self._code = history.code
        self._bytes = numbers * code.real.element_bytes
        self.count = code.cell(code.real)
        self.last_byte = first_byte + (history.capacity + 1) * self._bytes

    @property
    def oldest(self) -> Lanes:
        return self._code.maximum(self.count.value - self._history.capacity, 0)

    def address(self, index: Lanes, only: Lanes | None = None) -> Lanes:
        """Of a record, whatever the index. The lanes outside `only` get a spare one."""
        code, capacity = self._code, self._history.capacity
        within = code.minimum(code.maximum(index, 0), 2.0**30).to("i32").to("i64") & (capacity - 1)
        slot = within if only is None else code.where(only, within, capacity)
        return self._history.base + (slot * self._bytes + self._first_byte)

    def read(self, address: Lanes, field: Index) -> Lanes:
        return (address + field * self._code.real.element_bytes).load(self._code.real)

    def write(self, address: Lanes, field: Index, value: Lanes) -> None:
        (address + field * self._code.real.element_bytes).store(value)


class History:
    def __init__(self, code: Code, arguments: Arguments, problem: Problem, recall: Recall) -> None:
        self.code, self._arguments, self.rows = code, arguments, len(recall.states)
        blocks = 1 + len(problem.wrt)
        numbers = POLYNOMIALS + TERMS * self.rows * blocks, MARK_TIME + blocks
        fitting = limits.HISTORY_BYTES // (sum(numbers) * code.real.element_bytes) - 1
        self.capacity = 1 << fitting.bit_length() - 1
        self.segments = Ring(self, 0, numbers[0])
        self.marks = Ring(self, self.segments.last_byte, numbers[1])
        self._lane_bytes = code.padded(self.marks.last_byte) + _STAGGER
        code.reserved_bytes = code.lanes * self._lane_bytes
        self.cursors = code.array(recall.readers)
        self.farthest = code.cell(code.real)
        """The latest time that was read from the last segment."""
        self.is_lost = code.cell(code.mask)
        """Whether something was wanted that the rings no longer have."""

    @property
    def base(self) -> Lanes:
        code = self.code
        lanes = code.assemble([code.index(at * self._lane_bytes) for at in range(code.lanes)])
        return code.workspace + self._arguments.word("tape_start") + lanes

    def operation(self, node: Expr, args: list[Lanes]) -> Lanes:
        numbers = [int(arg.number or 0) for arg in node.args]
        match node.op:
            case "piece":
                return self._piece(*args[:2])
            case "mark":
                return self._mark(args[0], args[2].to("i32").to("i64") + numbers[1])
            case "locate":
                return self._locate(args[0], args[1], args[2], args[3], numbers[4])
        place = args[5].to("i32").to("i64") * self.rows + numbers[1]
        return self.value(place, args[3], args[4], order=numbers[2])

    def value(self, place: Index, time: Lanes, segment: Lanes, order: int = 0) -> Lanes:
        """`place` counts the rows of all the blocks."""
        ring = self.segments
        address = ring.address(segment)
        per_length = ring.read(address, PER_LENGTH)
        share = (time - ring.read(address, START)) * per_length
        address += (place * TERMS + POLYNOMIALS) * self.code.real.element_bytes
        total = segment - segment  # NaN stays NaN.
        for power in reversed(range(order, TERMS)):
            total = total.times_plus(share, ring.read(address, power) * math.perm(power, order))
        for _ in range(order):
            total *= per_length
        return total

    def start_of(self, segment: Lanes) -> Lanes:
        return self.segments.read(self.segments.address(segment), START)

    def _slack(self, time: Lanes, now: Lanes) -> Lanes:
        return self._arguments.setting("rounding") * self.code.larger_size(time, now)

    def _mark(self, index: Lanes, field: Index) -> Lanes:
        code, ring = self.code, self.marks
        value = code.where(index >= ring.oldest, ring.read(ring.address(index), field), math.nan)
        is_value = code.index(field) <= MARK_TIME
        beyond = code.where(is_value, math.inf, 0.0)
        value = code.where(index >= ring.count.value, beyond, value)
        return code.where(index < 0, -beyond, value)

    def _piece(self, time: Lanes, now: Lanes) -> Lanes:
        code, ring, latest = self.code, self.marks, time + self._slack(time, now)

        def is_passed(index: Lanes) -> Lanes:
            return ring.read(ring.address(index), MARK_TIME) <= latest

        return code.bisect(ring.oldest, ring.count.value, is_passed) + (time - time)

    def _locate(self, time: Lanes, now: Lanes, first: Lanes, stop: Lanes, reader: int) -> Lanes:
        code, oldest, count = self.code, self.segments.oldest, self.segments.count.value
        low = code.maximum(first, oldest)
        high = code.maximum(code.minimum(stop, count) - 1, low)
        cursor = code.variable(code.minimum(code.maximum(self.cursors[reader], low), high))
        with code.loop() as go_on_if:
            at = cursor.value
            is_early = self.start_of(at) > time
            rises = (at < high) & (self.start_of(at + 1) <= time)
            falls = (at > low) & is_early & ~rises
            go_on_if((rises | falls).any())
            cursor.value = at + code.where(rises, 1.0, code.where(falls, -1.0, 0.0))
        self.cursors[reader] = at
        is_read = ~(first < 0)
        is_lost = (
            is_read & ~(first >= oldest) & (is_early | ~(stop > oldest) | first.differs(first))
        )
        self.is_lost.value |= is_lost
        farthest = code.maximum(time, self.farthest.value)
        self.farthest.update(is_read & (at >= count - 1), farthest)
        return code.where(is_lost | (time > now + self._slack(time, now)), math.nan, at)
