"""A kernel's view of its arguments: see `layout` for the table."""

from ...problem import Problem
from . import layout
from .llvm.code import Array, Code
from .llvm.values import INDEX, POINTER, Index, Lanes, Type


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
        return self._code.peek(self.word_address("stop")).equals(0)

    def entry(self, index: Lanes) -> Lanes:
        """From the problem's table. An index outside it, or NaN, reads one of its ends."""
        code, address = self._code, self._array("table")[0]
        last = (self.word("table_length") - 1).to(code.real.element).spread()
        within = code.minimum(code.maximum(index, 0), last).to("i32").to("i64")
        return (address + within * self._scalar.bytes).load(code.real)

    def setting(self, name: str) -> Lanes:
        return self._shared("settings", layout.SETTINGS.index(name))

    def atol(self, state: Index) -> Lanes:
        return self._shared("atol", state)

    def _shared(self, name: str, entry: Index) -> Lanes:
        address, _, entry_stride = self._array(name)
        return (address + entry_stride * entry).load(self._scalar).spread()

    def seat(self, lane: Index, turn: Lanes) -> None:
        """Put the member whose `turn` it is in the lane."""
        self._members[lane] = turn
        with self._code.when(self.word("has_rows").differs(0), rarely=True):
            self._members[lane] = Array(self._array("rows")[0], 0, INDEX)[turn]

    def read(
        self, name: str, entry: Lanes | None = None, nth: Index = 0, element: str = ""
    ) -> Lanes:
        """From the `nth` array of the run `name`, each member's value at its own `entry`."""
        scalar = Type(element) if element else self._scalar
        return self._code.assemble([at.load(scalar) for at in self._addresses(name, entry, nth)])

    def write(self, name: str, value: Lanes, only: Lanes) -> None:
        for lane, address in enumerate(self._or_scrap(self._addresses(name), only, 1)):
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
        addresses = self._or_scrap(self._addresses(name, entry), only, length)
        for i in code.count(0, length):
            source, offset = values.address(i), i * size
            for lane, address in enumerate(addresses):
                (address + offset).store((source + lane * size).load(self._scalar))

    def _or_scrap(self, addresses: list[Lanes], only: Lanes, length: int) -> list[Lanes]:
        """The other lanes write to scrap, which is cheaper than a branch."""
        scrap, bits = self._code.array(length, self._scalar).address(), only.bits()
        return [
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
