"""The lane type: a value in generated code, whose operators write instructions."""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from .code import Code

_BYTES = {"i1": 1, "i8": 1, "i32": 4, "i64": 8, "float": 4, "double": 8, "ptr": 8}
_PREDICATES = {
    "<": ("olt", "slt"),
    "<=": ("ole", "sle"),
    ">": ("ogt", "sgt"),
    ">=": ("oge", "sge"),
    "==": ("oeq", "eq"),
    "!=": ("une", "ne"),
}


class Type(NamedTuple):
    element: str
    lanes: int = 0
    """0 for a scalar. To LLVM one lane is a scalar too, since it aborts on <1 x i1>."""

    @functools.cache  # noqa: B019 - There are few types.
    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes > 1 else self.element

    @property
    def is_real(self) -> bool:
        return self.element in ("float", "double")

    @property
    def element_bytes(self) -> int:
        return _BYTES[self.element]

    @property
    def bytes(self) -> int:
        return self.element_bytes * max(self.lanes, 1)

    @property
    def suffix(self) -> str:
        """This type in the name of an intrinsic."""
        element = {"float": "f32", "double": "f64", "ptr": "p0"}.get(self.element, self.element)
        return f"v{self.lanes}{element}" if self.lanes > 1 else element

    def of(self, element: str) -> Type:
        return Type(element, self.lanes)

    def literal(self, number: float) -> str:
        if self.element == "float":
            with np.errstate(over="ignore"):
                number = float(np.float32(number))
        text = f"0x{struct.pack('>d', number).hex()}" if self.is_real else str(int(number))
        return f"splat ({self.element} {text})" if self.lanes > 1 else text


INDEX, POINTER = Type("i64"), Type("ptr")


class Lanes:
    """One number, truth value or address for each lane; or a single one, if its type is scalar."""

    __slots__ = ("code", "name", "type")

    def __init__(self, code: Code, type: Type, name: str) -> None:
        self.code, self.type, self.name = code, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("Lanes have no value yet: branch with `Code.when` or `Code.where`.")

    def like(self, other: Lanes | float) -> Lanes:
        """`other` in this value's type."""
        if not isinstance(other, Lanes):
            return self.code.constant(self.type, other)
        return other.spread() if self.type.lanes > other.type.lanes else other

    def fitted(self) -> Lanes:
        """Within a loop over runs of entries, one member's value is repeated for each."""
        return self.spread() if self.type.lanes == 1 else self

    def shuffled(self, other: Lanes, order: Sequence[int]) -> Lanes:
        """Some of its lanes and then those of `other`, by their numbers."""
        if len(order) == 1:
            return self.lane(order[0])._with_lanes(1)
        mask = f"<{len(order)} x i32> <{', '.join(f'i32 {at}' for at in order)}>"
        type = Type(self.type.element, len(order))
        return self.code.emit(type, f"shufflevector {self}, {other}, {mask}")

    def lane_sum(self) -> Lanes:
        """By halves, as one lane."""
        while half := self.type.lanes // 2:
            low, high = (self.shuffled(self, range(at, at + half)) for at in (0, half))
            self = self.code.emit(low.type, f"fadd {low}, {high.name}")
        return self

    def spread(self) -> Lanes:
        """This scalar, or this one lane, in every lane."""
        code = self.code
        if not code.is_vector or self.type.lanes == code.lanes:
            return self
        if code.lanes == 1:
            return self._with_lanes(1)
        type = Type(self.type.element, code.lanes)
        first = code.emit(type, f"insertelement {type} poison, {self}, i64 0")
        return code.emit(
            type, f"shufflevector {first}, {type} poison, {type.of('i32')} zeroinitializer"
        )

    def lane(self, index: Index) -> Lanes:
        if self.type.lanes < 2:
            return self._with_lanes(0)
        at = self.code.index(index)
        return self.code.emit(Type(self.type.element), f"extractelement {self}, {at}")

    def with_lane(self, index: Lanes, number: float) -> Lanes:
        value = self.code.constant(Type(self.type.element), number)
        if self.type.lanes < 2:
            return value._with_lanes(self.type.lanes)
        return self.code.emit(self.type, f"insertelement {self}, {value}, {index}")

    def _with_lanes(self, lanes: int) -> Lanes:
        return Lanes(self.code, Type(self.type.element, lanes), self.name)

    def _binary(self, real: str, whole: str, other: Lanes | float) -> Lanes:
        self = self.fitted()
        op = f"{real}{self.code.real_flags}" if self.type.is_real else whole
        return self.code.emit(self.type, f"{op} {self}, {self.like(other).name}")

    def _compare(self, relation: str, other: Lanes | float) -> Lanes:
        self, (real, whole) = self.fitted(), _PREDICATES[relation]
        op = f"fcmp {real}" if self.type.is_real else f"icmp {whole}"
        return self.code.emit(self.type.of("i1"), f"{op} {self}, {self.like(other).name}")

    def __add__(self, other: Lanes | float) -> Lanes:
        if self.type.element == "ptr":
            if not isinstance(other, Lanes):
                return self.code.emit(self.type, f"getelementptr i8, {self}, i64 {int(other)}")
            type = Type("ptr", self.type.lanes or other.type.lanes)
            return self.code.emit(type, f"getelementptr i8, {self}, {other}")
        return self._binary("fadd", "add", other)

    def __sub__(self, other: Lanes | float) -> Lanes:
        return self._binary("fsub", "sub", other)

    def __mul__(self, other: Lanes | float) -> Lanes:
        return self._binary("fmul", "mul", other)

    def __truediv__(self, other: Lanes | float) -> Lanes:
        return self._binary("fdiv", "sdiv", other)

    def __and__(self, other: Lanes | int) -> Lanes:
        return self._binary("", "and", other)

    def __or__(self, other: Lanes | int) -> Lanes:
        return self._binary("", "or", other)

    def __xor__(self, other: Lanes | int) -> Lanes:
        return self._binary("", "xor", other)

    def __lshift__(self, count: Lanes | int) -> Lanes:
        return self._binary("", "shl", count)

    def __rshift__(self, count: Lanes | int) -> Lanes:
        return self._binary("", "lshr", count)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Lanes:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Lanes:
        return self.like(other) / self

    def __neg__(self) -> Lanes:
        return self.code.emit(self.type, f"fneg {self}")

    def __invert__(self) -> Lanes:
        return self ^ -1

    def __abs__(self) -> Lanes:
        return self.intrinsic("fabs")

    def __lt__(self, other: Lanes | float) -> Lanes:
        return self._compare("<", other)

    def __le__(self, other: Lanes | float) -> Lanes:
        return self._compare("<=", other)

    def __gt__(self, other: Lanes | float) -> Lanes:
        return self._compare(">", other)

    def __ge__(self, other: Lanes | float) -> Lanes:
        return self._compare(">=", other)

    def equals(self, other: Lanes | float) -> Lanes:
        return self._compare("==", other)

    def differs(self, other: Lanes | float) -> Lanes:
        return self._compare("!=", other)

    def is_finite(self) -> Lanes:
        return abs(self) < float("inf")

    def any(self) -> Lanes:
        if self.type.lanes < 2:
            return self.lane(0)
        return self.code.call(Type("i1"), f"llvm.vector.reduce.or.{self.type.suffix}", self)

    def bits(self) -> Lanes:
        """A truth value for each lane, as the bits of one index."""
        if self.type.lanes < 2:
            return self.lane(0).to("i64")
        packed = self.code.emit(
            Type(f"i{self.type.lanes}"), f"bitcast {self} to i{self.type.lanes}"
        )
        return self.code.emit(INDEX, f"zext {packed} to i64")

    def count(self) -> Lanes:
        """How many lanes are true."""
        return self.bits().intrinsic("ctpop")

    def intrinsic(self, name: str, *others: Lanes | float) -> Lanes:
        self = self.fitted()
        args = map(self.like, others)
        return self.code.call(self.type, f"llvm.{name}.{self.type.suffix}", self, *args)

    def times_plus(self, factor: Lanes | float, addend: Lanes | float) -> Lanes:
        """Fused where the processor can."""
        return self.intrinsic("fmuladd", factor, addend)

    def exact_times_plus(self, factor: Lanes | float, addend: Lanes | float) -> Lanes:
        """Rounded once, on any processor."""
        return self.intrinsic("fma", factor, addend)

    def reinterpret(self) -> Lanes:
        """A real's bits as an integer, or the reverse."""
        twin = {"float": "i32", "i32": "float", "double": "i64", "i64": "double"}
        return self._cast("bitcast", twin[self.type.element])

    def to(self, element: str) -> Lanes:
        source, target = self.type, self.type.of(element)
        if source == target:
            return self
        wider = source.element == "i1" or target.element_bytes > source.element_bytes
        if source.is_real and target.is_real:
            return self._cast("fpext" if wider else "fptrunc", element)
        if source.is_real or target.is_real:
            return self._cast("fptosi" if source.is_real else "sitofp", element)
        return self._cast("zext" if wider else "trunc", element)

    def _cast(self, op: str, element: str) -> Lanes:
        target = self.type.of(element)
        return self.code.emit(target, f"{op} {self} to {target}")

    def load(self, element: Type) -> Lanes:
        """What this address holds; with an address in each lane, one element from each."""
        if not self.type.lanes:
            return self.code.emit(element, f"load {element}, {self}, align {element.element_bytes}")
        scalar = Type(element.element)
        return self.code.assemble([self.lane(at).load(scalar) for at in range(self.type.lanes)])

    def store(self, value: Lanes) -> None:
        if not self.type.lanes:
            self.code.write(f"store {value}, {self}, align {value.type.element_bytes}")
        for at in range(self.type.lanes):
            self.lane(at).store(value.lane(at))


Index = Lanes | int
