"""A sum or a maximum over a loop, whose bits are the same whatever the lanes hold."""

import operator
from collections.abc import Callable

from .code import RUN_BYTES, Array, Code
from .values import Index, Lanes


class Accumulator:
    """It starts at 0. Where lanes hold a run of entries, each has a part of its own.

    An `interleaved` one has those parts also where lanes hold members: entry i goes to i mod run.
    """

    def __init__(self, code: Code, interleaved: bool = False, element: str = "") -> None:
        """`element` is the type of the parts, if not the code's own."""
        zero = code.number(0).to(element or code.real.element)
        self._code, self._is_wide = code, code.width > 1
        self._count = RUN_BYTES // code.real.element_bytes if self._is_wide or interleaved else 1
        if self._count == 1:
            self._only = code.variable(zero)
            return
        self._parts = code.local_array(self._count, zero.type)
        for at in range(self._count):
            self._parts[at] = zero

    def update(self, i: Index, change: Callable[[Lanes], Lanes]) -> None:
        """`i` comes from `Code.entries`."""
        if self._count == 1:
            self._only.value = change(self._only.value)
        else:
            at = 0 if self._is_wide else i & (self._count - 1)
            self._parts[at] = change(self._parts[at])

    def add(self, i: Index, value: Lanes) -> None:
        self.update(i, lambda total: total + value)

    def result(self, join: Callable[[Lanes, Lanes], Lanes] = operator.add) -> Lanes:
        if self._count == 1:
            return self._only.value
        parts = [self._parts[at] for at in range(self._count)]
        while half := len(parts) // 2:
            parts = [*map(join, parts[:half], parts[half:])]
        return parts[0]


def all_finite(code: Code, array: Array, length: Index) -> Lanes:
    total = Accumulator(code)
    for i in code.entries(length):
        total.add(i, 0 * array[i])
    return total.result().is_finite()
