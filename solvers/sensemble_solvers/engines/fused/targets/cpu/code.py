"""Code for a CPU: a member in each lane of a vector, and a workspace that ends with the tape."""

import re
from collections.abc import Callable

from ...ir.code import RUN_BYTES, Array, Code
from ...ir.values import INDEX, Lanes, Type
from .jit import host

WORKSPACE_ALIGNMENT = 64
_MODULE_CHARACTERS = 400_000
_CALLS_THROUGH_TABLE = '!llvm.module.flags = !{!0}\n!0 = !{i32 7, !"RtLibUseGOT", i32 1}'
"""With `nonlazybind`: the loader reserves no room for the stubs of direct calls, and aborts."""


class VectorCode(Code):
    is_vector, alignment = True, WORKSPACE_ALIGNMENT

    def __init__(
        self, dtype: str, lanes: int, hand_over: Callable[[str, bool], None] | None = None
    ) -> None:
        """With `hand_over`, pieces go there in modules of their own, told whether they are hot."""
        super().__init__(dtype, lanes)
        self.width = RUN_BYTES // self.real.element_bytes if lanes == 1 else 1
        self._hand_over, self._pieces = hand_over, {True: list[str](), False: list[str]()}

    @property
    def most_sums(self) -> int:  # type: ignore[override]
        registers = 16 if host().vector_bytes == 64 else 12
        vectors = -(-self.real.bytes * self.width // host().vector_bytes)
        return min(registers // vectors, 8)

    def piece(self, name: str, body: Callable[..., None], *args: Lanes, is_hot: bool) -> None:
        is_new = name not in self._functions
        self.subroutine(name, body, *args)
        if self._hand_over and is_new:
            text = self._functions[name].replace("define internal", "define", 1)
            head = text.partition(" noinline")[0].replace("define", "declare", 1)
            self._functions[name] = f"{head} nonlazybind"
            self._pieces[is_hot].append(text)
            if sum(map(len, self._pieces[is_hot])) > _MODULE_CHARACTERS:
                self._hand_pieces_over(is_hot)

    def _hand_pieces_over(self, is_hot: bool) -> None:
        if self._hand_over and (texts := self._pieces[is_hot]):
            seen = {re.findall(r"@([\w.]+)", text[:200])[0] for text in texts}
            for text in texts:  # It grows by what its functions call.
                called = sorted(set(re.findall(r"@([\w.]+)", text)) - seen)
                seen.update(called)
                texts += [self._functions[name] for name in called]
            self._hand_over("\n".join([*texts, _CALLS_THROUGH_TABLE]), is_hot)
            texts.clear()

    def __str__(self) -> str:
        return "\n".join([*self._functions.values(), _CALLS_THROUGH_TABLE])

    def library(self, name: str, *args: Lanes) -> Lanes:
        """Lane by lane, in double precision."""
        slots = self.array(len(args))

        def body(address: Lanes) -> None:
            scalar = Type(self.real.element)
            for offset in self.count(0, self.real.bytes, scalar.bytes):
                places = [address + (offset + at * self.real.bytes) for at in range(len(args))]
                wide = [place.load(scalar).to("double") for place in places]
                places[0].store(self.call(Type("double"), name, *wide).to(scalar.element))

        for at, arg in enumerate(args):
            slots[at] = arg
        self.subroutine(f"lanes_{self.lanes}_{name}", body, slots.address())
        return slots[0]

    def entry(self, name: str, body: Callable[[], None]) -> None:
        self._define(f"void @{name}", name, body, [])
        for define in self._postponed.values():
            define()
        for is_hot in self._pieces:
            self._hand_pieces_over(is_hot)

    def _definition(self, signature: str, lines: list[str]) -> str:
        return "\n".join([f"define {signature} noinline nounwind {{", *lines, "ret void\n}"])

    def tape(self, start: Lanes, size: Lanes, offset: Lanes) -> Lanes:
        return self.workspace + (start + offset)

    def on_tape(self, address: Lanes, offset: int, type: Type) -> Array:
        return Array(address, offset, type)

    def off_tape(self, array: Array, length: int) -> Array:
        return array

    def save_workspace(self, address: Lanes, size: int) -> None:
        self._copy(address, self.workspace, size)

    def restore_workspace(self, address: Lanes, size: int) -> None:
        self._copy(self.workspace, address, size)

    def _copy(self, target: Lanes, source: Lanes, size: int) -> None:
        block = Type("i64", WORKSPACE_ALIGNMENT // 8)
        for i in self.count(0, size // block.bytes):
            Array(target, 0, block)[i] = Array(source, 0, block)[i]

    def thread(self) -> Lanes:
        """A CPU's threads have no numbers. They claim their work instead."""
        return self.index(0)

    def may_go_on(self, stop: Lanes) -> Lanes:
        return self.emit(INDEX, f"load atomic i64, {stop} monotonic, align 8").equals(0)
