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

    def setting(self, name: str) -> Lanes:
        return self._shared("settings", layout.SETTINGS.index(name))

    def atol(self, state: Index) -> Lanes:
        return self._shared("atol", state)

    def _shared(self, name: str, entry: Index) -> Lanes:
        address, _, entry_stride = self._array(name)
        return (address + entry_stride * entry).load(self._scalar).spread()

    def seat(self, first: Lanes, stop: Lanes) -> None:
        """Put the members from `first` in the lanes. Spare lanes repeat the last before `stop`."""
        for lane in range(self._code.lanes):
            self._members[lane] = self._code.minimum(first + lane, stop - 1)

    def read(
        self, name: str, entry: Lanes | None = None, nth: Index = 0, element: str = ""
    ) -> Lanes:
        """From the `nth` array of the run `name`, each member's value at its own `entry`."""
        scalar = Type(element) if element else self._scalar
        return self._code.assemble([at.load(scalar) for at in self._addresses(name, entry, nth)])

    def write(self, name: str, value: Lanes) -> None:
        for lane, address in enumerate(self._addresses(name)):
            address.store(value.lane(lane))

    def write_rows(
        self,
        name: str,
        values: Array,
        length: int,
        entry: Lanes | None = None,
        only: Lanes | None = None,
    ) -> None:
        """Copy `length` values from each lane in `only` to that member's `entry`."""
        code, size = self._code, self._scalar.bytes
        addresses = self._addresses(name, entry)
        if only is not None:  # The other lanes write to scrap, which is cheaper than a branch.
            scrap = code.array(length, self._scalar).address()
            addresses = [code.where(only.lane(n), at, scrap) for n, at in enumerate(addresses)]
        for i in code.count(0, length):
            source, offset = values.address(i), i * size
            for lane, address in enumerate(addresses):
                (address + offset).store((source + lane * size).load(self._scalar))

    def _array(self, name: str, nth: Index = 0) -> tuple[Lanes, Lanes, Lanes]:
        at = self._code.arguments + 8 * (nth * layout.WORDS_PER_ARRAY + self._positions[name])
        return at.load(POINTER), (at + 8).load(INDEX), (at + 16).load(INDEX)

    def _addresses(self, name: str, entry: Lanes | None = None, nth: Index = 0) -> list[Lanes]:
        base, member_stride, entry_stride = self._array(name, nth)
        rows = [base + self._members[lane] * member_stride for lane in range(self._code.lanes)]
        if entry is None:
            return rows
        return [row + entry.lane(lane).to("i64") * entry_stride for lane, row in enumerate(rows)]
