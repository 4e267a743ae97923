"""A kernel's view of its arguments: see `layout` for the table."""

from collections.abc import Iterator
from contextlib import contextmanager

from ....problem import Problem
from ..ir.code import Array, Code
from ..ir.values import INDEX, POINTER, Index, Lanes, Type
from . import layout


class Arguments:
    """Reads and writes the rows of the members that are in the lanes."""

    def __init__(self, code: Code, problem: Problem) -> None:
        self._code = code
        self._positions = layout.array_positions(problem)
        self._members = code.array(code.lanes, INDEX)
        self._scalar = Type(code.real.element)

    def word_address(self, name: str) -> Lanes:
        return self._code.arguments + 8 * layout.word_position(name)

    def word(self, name: str) -> Lanes:
        return self.word_address(name).load(INDEX)

    @property
    def is_wanted(self) -> Lanes:
        """False once the caller has asked the kernel to stop."""
        return self._code.may_go_on(self.word_address("stop"))

    def entry(self, index: Lanes) -> Lanes:
        """From the problem's table. An index outside it, or NaN, reads one of its ends."""
        code, address = self._code, self._array("table")[0]
        last = (self.word("table_length") - 1).to(code.real.element).spread()
        within = code.minimum(code.maximum(index, 0), last).to("i32").to("i64")
        return (address + within * self._scalar.bytes).load(code.real)

    def address(self, name: str) -> Lanes:
        return self._array(name)[0]

    def setting(self, name: str) -> Lanes:
        return self.word_address(name).load(self._scalar).spread()

    def atol(self, state: Index) -> Lanes:
        address, _, entry_stride = self._array("atol")
        return (address + entry_stride * state).load(self._scalar).spread()

    def assign(self, lane: Index, turn: Lanes) -> Lanes:
        """Put the member whose `turn` it is in the lane, and give its number."""
        self._members[lane] = turn
        with self._code.when(self.word("has_rows").differs(0), rarely=True):
            self._members[lane] = Array(self._array("rows")[0], 0, INDEX)[turn]
        return self._members[lane]

    def read(
        self, name: str, entry: Lanes | None = None, nth: Index = 0, element: str = ""
    ) -> Lanes:
        """From the `nth` array of the run `name`, each member's value at its own `entry`."""
        scalar = Type(element) if element else self._scalar
        return self._code.assemble([at.load(scalar) for at in self._addresses(name, entry, nth)])

    def write(self, name: str, value: Lanes, only: Lanes) -> None:
        with self._targets(self._addresses(name), only, 1) as addresses:
            for lane, address in enumerate(addresses):
                address.store(value.lane(lane))

    def write_rows(
        self,
        name: str,
        values: Array,
        length: int,
        entry: Lanes | None = None,
        *,
        only: Lanes,
    ) -> None:
        """Copy `length` values from each lane in `only` to that member's `entry`."""
        code, size = self._code, self._scalar.bytes
        with self._targets(self._addresses(name, entry), only, length) as addresses:
            for i in code.count(0, length):
                source, offset = values.address(i), i * size
                for lane, address in enumerate(addresses):
                    (address + offset).store((source + lane * size).load(self._scalar))

    @contextmanager
    def _targets(self, addresses: list[Lanes], only: Lanes, length: int) -> Iterator[list[Lanes]]:
        """In a vector the other lanes write to scrap, which is cheaper than a branch."""
        if not self._code.is_vector:
            with self._code.when(only):
                yield addresses
            return
        scrap, bits = self._code.array(length, self._scalar).address(), only.bits()
        yield [
            self._code.where((bits & (1 << lane)).differs(0), address, scrap)
            for lane, address in enumerate(addresses)
        ]

    def _array(self, name: str, nth: Index = 0) -> tuple[Lanes, Lanes, Lanes]:
        at = self._code.arguments + 8 * (nth * layout.WORDS_PER_ARRAY + self._positions[name])
        return at.load(POINTER), (at + 8).load(INDEX), (at + 16).load(INDEX)

    def _addresses(self, name: str, entry: Lanes | None = None, nth: Index = 0) -> list[Lanes]:
        base, member_stride, entry_stride = self._array(name, nth)
        rows = [base + self._members[lane] * member_stride for lane in range(self._code.lanes)]
        if entry is None:
            return rows
        return [row + entry.lane(lane).to("i64") * entry_stride for lane, row in enumerate(rows)]
