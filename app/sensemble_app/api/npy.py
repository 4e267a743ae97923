"""`.npy` bodies, read as they arrive. Only numbers are accepted, so nothing is ever unpickled."""

import math
from collections.abc import Callable, Iterator
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from sensemble_solvers import limits

from ..faults import Fault

LONGEST_HEADER = 10_000
_MOST_AXES = limits.ARRAY_AXES + 2
"""Data have a member and a time before an array's own."""
_BYTES_AT_ONCE = 1 << 22


def _invalid(cause: str) -> Fault:
    return Fault("invalid_tensor", f"{cause} Send an array of real numbers, from numpy.save.")


class NpyStream:
    """float32 stays float32, and every other type of real number becomes float64."""

    def __init__(self, more: Callable[[], bytes | None]) -> None:
        """`more` gives the next piece of the body, or None at its end."""
        self._more, self._buffer = more, bytearray()
        try:
            major, _ = npy.read_magic(self)
            read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
            shape, fortran_order, self._given = read_header(self, LONGEST_HEADER)
        except (ValueError, TypeError, SyntaxError, TokenError, RecursionError, MemoryError):
            raise _invalid("The body does not start as a .npy file does.") from None
        if self._given.kind not in "fiu" or self._given.itemsize > 8:
            raise _invalid(f"The array holds {self._given.name}.")
        if not 1 <= len(shape) <= _MOST_AXES or min(shape) < 1:
            raise _invalid(f"A tensor has 1 to {_MOST_AXES} axes, none of them empty.")
        self.shape = [int(length) for length in shape]
        self.order = "F" if fortran_order else "C"
        self.dtype = np.dtype("float32" if self._given.name == "float32" else "float64")
        self.stored_bytes = math.prod(self.shape) * self.dtype.itemsize

    def read(self, size: int = 0, /) -> bytes:
        if size > _BYTES_AT_ONCE:
            raise ValueError("only a damaged header asks for so much")
        while len(self._buffer) < size and (piece := self._more()) is not None:
            self._buffer += piece
        taken = bytes(memoryview(self._buffer)[:size])
        del self._buffer[:size]
        return taken

    def pieces(self) -> Iterator[NDArray[Any]]:
        left = math.prod(self.shape) * self._given.itemsize
        while left:
            wanted = min(left, _BYTES_AT_ONCE)
            if len(raw := self.read(wanted)) < wanted:
                raise _invalid("The body ends before the array does.")
            left -= wanted
            yield np.frombuffer(raw, self._given)
        if self.read(1):
            raise _invalid("The body goes on after the array.")
