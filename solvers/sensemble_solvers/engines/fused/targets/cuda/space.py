"""What analyses compute from a card's arrays.

A job in which no member fails needs only the driver. Anything more is computed by JAX if that is
built for the card, and otherwise on the host, from copies that are counted.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..... import devices
from .....spaces import HostSpace, JaxSpace
from ...codegen.layout import ENTRY
from ...ir.code import Array
from ...ir.values import INDEX, POINTER, Type
from . import arrays
from .code import BLOCK, ThreadCode
from .driver import Card, Function, card_of
from .launcher import compiled, load

_MEMBERS_TO_A_THREAD = 32


class CardSpace(HostSpace):
    def place(self, array: Any) -> Any:
        return self._upload(array, None) if isinstance(array, np.ndarray) else array

    def read(self, array: Any) -> Any:
        if not (devices.library_of(array) or hasattr(array, "__array__")):
            array = arrays.join([array])  # Of a library that offers only DLPack.
        return super().read(array)

    def zeros_like(self, array: Any) -> Any:
        card, dtype = card_of(self._device), np.dtype(devices.type_name(array))
        with card.stream() as stream:
            zeros = arrays.empty(card, stream, (len(array),), dtype, devices.library_of(array))
            stream.clear(arrays.borrow(stream, zeros).address, len(array) * dtype.itemsize)
        return zeros

    def totals(self, status: Any, method: Any, steps: Any) -> list[int]:
        card, size = card_of(self._device), len(status)
        method, threads = self.place(method), BLOCK * -(-size // (BLOCK * _MEMBERS_TO_A_THREAD))
        with card.stream() as stream:
            sums = arrays.CardArray(card, stream, (3,), np.int64)
            stream.clear(sums.address, sums.nbytes)
            addresses = [arrays.borrow(stream, a).address for a in (status, method, steps, sums)]
            stream.launch(_totals(card), threads, np.array([*addresses, size, threads], np.int64))
        worst, stiff, all_steps = self.read(sums).tolist()
        return [worst, stiff, all_steps // size]

    def hand_over(self, array: Any, library: str | None) -> Any:
        if library in arrays.ALLOCATORS:
            if isinstance(array, np.ndarray):
                return self._upload(array, library)
            if isinstance(array, arrays.CardArray):
                return arrays.join([array], library)
            return devices.as_library(array, library)
        return self._without_allocator(array)

    def _without_allocator(self, array: Any) -> Any:
        return self.place(array)

    def _upload(self, array: Any, library: str | None) -> Any:
        card = card_of(self._device)
        with card.stream() as stream:
            return arrays.upload(card, stream, array, self._transfers, library)


class JaxCardSpace(CardSpace, JaxSpace):
    def apply(self, function: Callable[..., Any], *given: Any) -> Any:
        """JAX is waited for, since a kernel may next overwrite what it reads."""
        space = JaxSpace(self._device, self._transfers)
        adopted = (devices.adopt(a) if devices.is_resident(a) else a for a in given)
        return devices.load_jax().block_until_ready(space.apply(function, *adopted))

    def _without_allocator(self, array: Any) -> Any:
        return devices.adopt(self.place(array))


@functools.cache
def _totals(card: Card) -> Function:
    return load(card, "totals", lambda: compiled(_write_totals()))[0]


def _write_totals() -> ThreadCode:
    """The worst status, the members of the second method, and all their steps."""
    code = ThreadCode("float64", in_registers=True, words_by_value=6)

    def body() -> None:
        status, method, steps, sums = (
            Array((code.arguments + 8 * at).load(POINTER), 0, Type(element))
            for at, element in enumerate(("i8", "i8", "i32", "i64"))
        )
        size, threads = ((code.arguments + 8 * at).load(INDEX) for at in (4, 5))
        member = code.variable(code.thread())
        worst, stiff, total = (code.variable(code.index(0)) for _ in range(3))
        with code.loop() as go_on_if:
            go_on_if(member.value < size)
            worst.value = code.maximum(worst.value, status[member.value].to("i64"))
            stiff.value += method[member.value].to("i64")
            total.value += steps[member.value].to("i64")
            member.value += threads
        for at, (op, own) in enumerate((("max", worst), ("add", stiff), ("add", total))):
            with code.when(own.value > 0):
                code.emit(INDEX, f"atomicrmw {op} {sums.address(at)}, {own.value} monotonic")

    code.entry(ENTRY, body)
    return code
