"""A module of LLVM IR in the making: its functions, control flow and memory."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .values import INDEX, POINTER, Index, Lanes, Type

_ELEMENTS = {"float32": "float", "float64": "double"}
RUN_BYTES = 64
"""Of the entries that lanes hold at once, on any processor."""
_LONG_TABLE = 256


@dataclass
class Body:
    variables: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)


class Code(ABC):
    """Every function takes a table of arguments and a workspace that belongs to its thread.

    A target's subclass settles the lanes, the storage, calls to a library and the entry point.
    """

    is_vector: bool
    """False where a thread has one lane, whose values are then plain scalars."""
    solves_one_member = False
    """Whether a thread of a forward solve ends after its first member."""
    alignment: int
    """Of each array in the workspace, in bytes."""
    most_sums = 1
    """How many of a product's sums fit in registers at once."""

    def __init__(self, dtype: str, lanes: int) -> None:
        self.dtype = dtype
        self._set_lanes(lanes)
        self.single = Type(self.real.element, 1)
        """Of a number that is the same for all members, or that of the only one."""
        self.width = self.run = 1
        """How many entries of an array the lanes may hold, and how many they hold at present."""
        self.epsilon, self.tiny = float(np.finfo(dtype).eps), float(np.finfo(dtype).tiny)
        self.real_flags = ""
        self.arguments = Lanes(self, POINTER, "%arguments")
        self.workspace = Lanes(self, POINTER, "%workspace")
        self.workspace_bytes = 0
        self.reserved_bytes = 0
        """Wanted after the workspace, whose size is known only once all the code is written."""
        self._body = Body()
        self._functions: dict[str, str] = {}
        self._postponed: dict[str, Callable[[], None]] = {}
        self._numbers = itertools.count()

    def _set_lanes(self, lanes: int) -> None:
        self.lanes, self.real = lanes, Type(_ELEMENTS[self.dtype], lanes if self.is_vector else 0)
        self.whole = self.real.of(f"i{8 * self.real.element_bytes}")
        self.mask = self.real.of("i1")

    @abstractmethod
    def __str__(self) -> str:
        """The module's text."""

    # Values

    def write(self, instruction: str) -> None:
        self._body.lines.append(instruction)

    def emit(self, type: Type, instruction: str) -> Lanes:
        name = f"%v{next(self._numbers)}"
        self._body.lines.append(f"{name} = {instruction}")
        return Lanes(self, type, name)

    def constant(self, type: Type, number: float) -> Lanes:
        return Lanes(self, type, type.literal(number))

    def number(self, value: float) -> Lanes:
        return self.constant(self.real, value)

    def index(self, value: Index) -> Lanes:
        return value if isinstance(value, Lanes) else self.constant(INDEX, value)

    def assemble(self, scalars: Sequence[Lanes]) -> Lanes:
        if len(scalars) == 1:
            return scalars[0].spread()
        type = Type(scalars[0].type.element, len(scalars))
        vector = Lanes(self, type, "poison")
        for at, scalar in enumerate(scalars):
            vector = self.emit(type, f"insertelement {vector}, {scalar}, i64 {at}")
        return vector

    def where(self, condition: Lanes, a: Lanes | float, b: Lanes | float) -> Lanes:
        """Two plain numbers are taken as whole if both are `int`, else as real."""
        model = a if isinstance(a, Lanes) else b
        if not isinstance(model, Lanes):
            model = self.constant(self.whole if type(a) is type(b) is int else self.real, 0)
        condition, model = condition.fitted(), model.fitted()
        return self.emit(model.type, f"select {condition}, {model.like(a)}, {model.like(b)}")

    def minimum(self, a: Lanes, b: Lanes | float) -> Lanes:
        """`b` where either is NaN, as the processor's own instruction has it."""
        return self.where(a < b, a, b)

    def maximum(self, a: Lanes, b: Lanes | float) -> Lanes:
        return self.where(a > b, a, b)

    def larger_size(self, a: Lanes, b: Lanes) -> Lanes:
        """Of |a| and |b|. If one is NaN, it may be either."""
        return self.maximum(abs(a), abs(b))

    def rough_quotient(self, a: Lanes, b: Lanes) -> Lanes:
        """a / b to six digits or more. A subnormal `b` may count as 0."""
        return a / b

    @contextmanager
    def fusing(self, allowed: bool) -> Iterator[None]:
        """Whether LLVM may join the products and sums written meanwhile."""
        before, self.real_flags = self.real_flags, " contract" if allowed else ""
        yield
        self.real_flags = before

    def ramp(self, i: Lanes) -> Lanes:
        """An index from `entries`, as a real number."""
        first = i.to(self.real.element).spread()
        steps = ", ".join(
            f"{first.type.element} {Type(first.type.element).literal(at)}" for at in range(self.run)
        )
        return first + Lanes(self, first.type, f"<{steps}>") if self.run > 1 else first

    def transposed(self, rows: Sequence[Lanes]) -> list[Lanes]:
        """For each lane, its value in each of the rows, whose number is a power of 2."""
        count, lanes, half = len(rows), self.lanes, len(rows) // 2
        zipped = [at // 2 + at % 2 * lanes for at in range(2 * lanes)]
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [a.shuffled(b, zipped[at : at + lanes]) for a, b in pairs for at in (0, lanes)]
        while rows[0].type.lanes < count:
            both = range(2 * rows[0].type.lanes)
            rows = [a.shuffled(b, both) for a, b in zip(rows[::2], rows[1::2], strict=True)]
        starts = range(0, rows[0].type.lanes, count)
        return [row.shuffled(row, range(at, at + count)) for row in rows for at in starts]

    # Functions

    def unique(self, name: str) -> str:
        return f"{name}_{next(self._numbers)}"

    def call(self, result: Type, name: str, *args: Lanes) -> Lanes:
        """Call an intrinsic or a function of the C library."""
        self.declare(result, name, [arg.type for arg in args])
        return self.emit(result, f"call {result} @{name}({', '.join(map(str, args))})")

    def declare(self, result: Type, name: str, types: Sequence[Type]) -> str:
        if name not in self._functions:
            listed = ", ".join(map(str, types))
            self._functions[name] = f"declare {result} @{name}({listed}) nonlazybind"
        return name

    @abstractmethod
    def library(self, name: str, *args: Lanes) -> Lanes:
        """A function of the C library, by its name there."""

    @abstractmethod
    def entry(self, name: str, body: Callable[[], None]) -> None:
        """Write the kernel, whose code `body` gives, and then what was postponed."""

    def subroutine(
        self, name: str, body: Callable[..., None], *args: Lanes, last: bool = False
    ) -> None:
        """Call `body(*args)` as a function, which is written at its first call, or `last` of all.

        It sees the workspace and the table of arguments, but no other value of its caller.
        """
        if name not in self._functions:
            parameters = [Lanes(self, arg.type, f"%p{at}") for at, arg in enumerate(args)]
            define = partial(self._define, f"internal fastcc void @{name}", name, body, parameters)
            if last:
                self._postponed[name] = define
            else:
                define()
        passed = ", ".join(map(str, (self.arguments, self.workspace, *args)))
        self.write(f"call fastcc void @{name}({passed})")

    def piece(self, name: str, body: Callable[..., None], *args: Lanes, is_hot: bool) -> None:
        """A subroutine that is part of a long run of straight code."""
        self.subroutine(name, body, *args)

    def _define(self, head: str, name: str, body: Callable[..., None], args: list[Lanes]) -> None:
        with self._apart() as own:
            body(*args)
        shared = ["ptr %arguments", f"ptr align {self.alignment} %workspace"]
        signature = f"{head}({', '.join([*shared, *map(str, args)])})"
        self._functions[name] = self._definition(signature, [*own.variables, *own.lines])

    @contextmanager
    def _apart(self) -> Iterator[Body]:
        """What is written within goes to a new body, and not to the present function's."""
        caller, self._body = self._body, Body()
        with self.fusing(False):
            yield self._body
        self._body = caller

    @abstractmethod
    def _definition(self, signature: str, lines: list[str]) -> str:
        """A subroutine's text."""

    # Control flow

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    @contextmanager
    def when(self, condition: Lanes, rarely: bool = False) -> Iterator[None]:
        if rarely:
            condition = condition.intrinsic("expect", 0)
        then, after = self._label(), self._label()
        self.write(f"br {condition}, label %{then}, label %{after}\n{then}:")
        yield
        self.write(f"br label %{after}\n{after}:")

    @contextmanager
    def loop(self) -> Iterator[Callable[[Lanes], None]]:
        """Repeats its body, which calls the given function with the condition for going on."""
        top, after = self._label(), self._label()

        def go_on_if(condition: Lanes) -> None:
            rest = self._label()
            self.write(f"br {condition}, label %{rest}, label %{after}\n{rest}:")

        self.write(f"br label %{top}\n{top}:")
        yield go_on_if
        self.write(f"br label %{top}\n{after}:")

    def bisect(self, start: Lanes, stop: Lanes, passes: Callable[[Lanes], Lanes]) -> Lanes:
        """In each lane, the first place from `start` that fails, or `stop`. Places are reals."""
        low, high = self.variable(start), self.variable(stop)
        with self.loop() as go_on_if:
            is_open = low.value < high.value
            go_on_if(is_open.any())
            middle = (0.5 * (low.value + high.value)).intrinsic("floor")
            is_passed = passes(middle)
            low.update(is_open & is_passed, middle + 1)
            high.update(is_open & ~is_passed, middle)
        return low.value

    def count(self, start: Index, stop: Index, step: int = 1) -> Iterator[Lanes]:
        """A loop in the generated code: the body of the `for` is written once."""
        counter = self.variable(self.index(start))
        with self.loop() as go_on_if:
            current = counter.value
            go_on_if(current < stop)
            yield current
            counter.value = current + step

    def each(self, length: Index, unroll_up_to: int) -> Iterator[Index]:
        is_short = isinstance(length, int) and length <= unroll_up_to
        yield from range(length) if is_short else self.count(0, length)  # type: ignore[arg-type]

    def entries(self, length: Index, unroll_up_to: int = 0) -> Iterator[Index]:
        """A loop over an array of reals. With one member, each turn is for a run of entries."""
        if (width := self.width) == 1:
            yield from self.each(length, unroll_up_to)
            return
        whole = length & -width
        if not isinstance(whole, int) or whole:
            for i in self.count(0, whole, width):
                with self.across(width):
                    yield i
        if not isinstance(length, int):
            yield from self.count(whole, length)
        elif length % width:
            with self.across(length % width):
                yield self.index(whole)

    @contextmanager
    def across(self, run: int) -> Iterator[None]:
        """Within, lanes hold so many neighbours, and arrays of one member's reals give as many."""
        before = self.lanes, self.run
        if run > 1:
            self._set_lanes(run)
            self.run = run
        yield
        self._set_lanes(before[0])
        self.run = before[1]

    @contextmanager
    def for_all_members(self) -> Iterator[None]:
        """Within, code is written as for one member, on arrays of the type `single`."""
        before = self.lanes, self.width
        self._set_lanes(1)
        self.width = RUN_BYTES // self.real.element_bytes
        yield
        self._set_lanes(before[0])
        self.width = before[1]

    # Memory

    def variable(self, initial: Lanes) -> "Cell":
        """A value that can change, local to the function being written."""
        address = Lanes(self, POINTER, f"%v{next(self._numbers)}")
        self._body.variables.append(f"{address.name} = alloca {initial.type}")
        cell = Cell(lambda: address, initial.type)
        cell.value = initial
        return cell

    def local_array(self, length: int, type: Type | None = None) -> "Array":
        """Reals that belong to the function being written."""
        address, type = Lanes(self, POINTER, f"%v{next(self._numbers)}"), type or self.real
        self._body.variables.append(f"{address.name} = alloca [{length} x {type}]")
        return Array(address, 0, type)

    def cell(self, type: Type) -> "Cell":
        """A value in the workspace, which subroutines share."""
        return Cell(self.array(1, type).address, type)

    def array(self, length: int, type: Type | None = None) -> "Array":
        type = type or self.real
        offset = self.workspace_bytes
        self.workspace_bytes += self.padded(length * type.bytes)
        return Array(self.workspace, offset, type)

    def padded(self, size: int) -> int:
        return -(-size // self.alignment) * self.alignment

    def view(self, address: Lanes) -> "Array":
        return Array(address, 0, self.real)

    def constants(self, numbers: Sequence[int] | NDArray[Any]) -> "Array":
        """Indices that the code can look up."""
        name, count = self.unique("constants"), len(numbers)
        if count > _LONG_TABLE:  # LLVM reads a string many times faster than a list.
            text = np.asarray(numbers, np.int64).tobytes().hex("\\")
            value = f'[{8 * count} x i8] c"\\{text}", align 8'
        else:
            value = f"[{count} x i64] [{', '.join(f'i64 {n}' for n in numbers)}]"
        self._functions[name] = f"@{name} = private constant {value}"
        return Array(Lanes(self, POINTER, f"@{name}"), 0, INDEX)

    def clear(self, array: "Array", length: int) -> None:
        for i in self.entries(length, 1):
            array[i] = self.number(0)

    def copy_array(self, target: "Array", source: "Array", length: int) -> None:
        for i in self.entries(length, 1):
            target[i] = source[i]

    @abstractmethod
    def tape(self, start: Lanes, size: Lanes, offset: Lanes) -> Lanes:
        """The address of byte `offset` of this thread's tape, which has `size` bytes."""

    @abstractmethod
    def on_tape(self, address: Lanes, offset: int, type: Type) -> "Array":
        """The array that lies `offset` bytes after an address that `tape` gave."""

    @abstractmethod
    def off_tape(self, array: "Array", length: int) -> "Array":
        """An array of the tape as one that a subroutine can read."""

    @abstractmethod
    def save_workspace(self, address: Lanes, size: int) -> None:
        """Copy its first `size` bytes to the tape."""

    @abstractmethod
    def restore_workspace(self, address: Lanes, size: int) -> None:
        """Copy them back."""

    @abstractmethod
    def thread(self) -> Lanes:
        """This thread's number in a launch."""

    def fetch_and_add(self, address: Lanes, amount: Lanes) -> Lanes:
        return self.emit(INDEX, f"atomicrmw add {address}, {amount} monotonic")

    @abstractmethod
    def may_go_on(self, stop: Lanes) -> Lanes:
        """False once the launcher has asked the kernel to stop, through the word at `stop`."""


class Cell:
    def __init__(self, address: Callable[[], Lanes], type: Type) -> None:
        self._address, self._type = address, type

    @property
    def value(self) -> Lanes:
        return self._address().load(self._type)

    @value.setter
    def value(self, value: Lanes) -> None:
        self._address().store(value)

    def update(self, lanes: Lanes, value: Lanes | float) -> None:
        self.value = lanes.code.where(lanes, value, self.value)


@dataclass(frozen=True)
class Array:
    base: Lanes
    offset: int
    type: Type

    def address(self, index: Index = 0) -> Lanes:
        return self.base + (index * self.type.bytes + self.offset)

    def __getitem__(self, index: Index) -> Lanes:
        run = self.base.code.run if self.type.lanes == 1 else 1
        return self.address(index).load(self.type._replace(lanes=run) if run > 1 else self.type)

    def __setitem__(self, index: Index, value: Lanes) -> None:
        self.address(index).store(value.fitted())

    def strided(self, index: Index, stride: int) -> Lanes:
        """With neighbours in a run so far apart. It fills the lanes, whatever they hold."""
        code = self.base.code
        if stride == 1 or code.run == 1:
            return self[index].spread()
        if stride == 0:
            return self.address(index).load(self.type).spread()
        places = (self.address(index + at * stride) for at in range(code.run))
        return code.assemble([place.load(Type(self.type.element)) for place in places])

    def set_strided(self, index: Index, stride: int, value: Lanes) -> None:
        if stride == 1 or value.code.run == 1:
            self[index] = value
            return
        for at in range(value.code.run):
            self.address(index + at * stride).store(value.lane(at))

    def update(self, index: Index, lanes: Lanes, value: Lanes | float) -> None:
        self[index] = lanes.code.where(lanes, value, self[index])

    def at(self, index: Index) -> "Array":
        """The rest of the array, from `index` on."""
        if isinstance(index, int):
            return Array(self.base, self.offset + index * self.type.bytes, self.type)
        return Array(self.address(index), 0, self.type)
