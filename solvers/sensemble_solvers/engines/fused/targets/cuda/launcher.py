"""A kernel on a card: where it comes from, and how a batch is cut into launches."""

import ctypes
import struct
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import llvmlite
import numpy as np
from numpy.typing import NDArray

from ..... import devices
from .....compiler import build
from .....errors import DeviceFullError
from .....formats.disk_cache import KERNELS
from .....machine import card_adjoint_budget
from .....problem import Batch, Block, Problem
from ...codegen.layout import ENTRY, Plan, Strided, Table, array_positions, result_types
from . import arrays
from .code import BLOCK, ThreadCode
from .driver import Card, Function, Stream
from .ptx import compile_ptx, write_threads

_FIRST_WAVES, _FEWEST_WAVES = 32, 4
"""A wave is as many members as the card runs at once. Each launch ends with a partly idle one."""
_LAUNCH_SECONDS = 0.1
_LEAST_TAPE, _MOST_TAPE = 8, 512
"""A thread's tape, in multiples of the least that would do."""
_PARCEL_BYTES = 1 << 14


class Needs(NamedTuple):
    """What a kernel asks of its launcher."""

    least_tape: int
    workspace: int
    """These two are bytes of the card's memory for each thread."""
    is_by_value: bool
    """Whether it takes its table, or else the table's address."""
    solves_one_member: bool


_NEEDS = struct.Struct("<qq??")


def compiled(code: ThreadCode) -> tuple[bytes, str]:
    """Its needs, and its PTX."""
    is_once = code.solves_one_member and not code.reserved_bytes
    needs = _NEEDS.pack(code.reserved_bytes, code.global_bytes, code.words_by_value, is_once)
    return needs, compile_ptx(code)


def _build(problem: Problem, *kind: Any) -> tuple[bytes, str]:
    return compiled(write_threads(problem, *kind))


def load(card: Card, key: object, make: Callable[[], tuple[bytes, str]]) -> tuple[Function, Needs]:
    name = repr((key, llvmlite.__version__, str(card)))
    if (stored := KERNELS.read(name)) is None:
        needs, ptx = make()
        KERNELS.write(name, stored := needs + card.assemble(ptx))
    return Function(card, stored[_NEEDS.size :], ENTRY, BLOCK), Needs(*_NEEDS.unpack_from(stored))


class CudaKernel:
    def __init__(
        self, card: Card, problem: Problem, method: str, adjoint: bool, dtype: str
    ) -> None:
        self.card, self.problem, self._dtype = card, problem, dtype
        self.positions, kind = array_positions(problem), (method, adjoint, dtype)
        self.function, self.needs = load(
            card, (problem.fingerprint, *kind), lambda: build(_build, problem, *kind)
        )

    def __call__(
        self,
        batch: Batch,
        report: Callable[[int], None],
        transfers: devices.Transfers,
        into: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        card, batch = self.card, self._in_own_types(batch)
        libraries = (devices.library_of(array) for array, _ in (*batch.members, *batch.data))
        owner = next(filter(None, libraries), None)
        with card.stream() as stream:
            results = into or {
                name: arrays.empty(card, stream, *type, owner)
                for name, type in result_types(self.problem, batch).items()
            }
            operands = _Operands(card, stream, transfers)
            plan = self._plan_with_scratch(batch, stream)
            table = Table(self.positions, batch, results, plan, operands.locate)
            table["stop"] = ctypes.addressof(stream.stop)
            operands.send()
            self._launch_all(stream, table, report, transfers)
        return results

    def _in_own_types(self, batch: Batch) -> Batch:
        def cast(blocks: list[Block]) -> list[Block]:
            return [Block(arrays.as_type(array, self._dtype), first) for array, first in blocks]

        rows = batch.rows
        if rows and not isinstance(rows.indices, np.ndarray):
            rows = rows._replace(indices=arrays.as_type(rows.indices, "int64"))
        return replace(batch, members=cast(batch.members), data=cast(batch.data), rows=rows)

    def plan(self, batch: Batch, budget: int) -> Plan:
        """Threads that need scratch take one member after another, and reuse it."""
        least, workspace, _, solves_one_member = self.needs
        if solves_one_member:
            return Plan(0, batch.max_steps, 0, 0, 0)
        threads = budget // max(_LEAST_TAPE * least + workspace, 1)
        threads = min(threads, self.function.resident_threads)
        threads = BLOCK * max(min(threads // BLOCK, -(-batch.count // BLOCK)), 1)
        multiple = (budget // threads - workspace) // max(least, 1)
        each = least * min(max(multiple, 1), _MOST_TAPE)
        return Plan(threads, batch.max_steps, 0, each, each - least)

    def scratch_bytes(self, plan: Plan) -> int:
        """The tapes, and after them the workspaces."""
        return plan.share * (plan.tape_bytes + self.needs.workspace)

    def _plan_with_scratch(self, batch: Batch, stream: Stream) -> Plan:
        budget = card_adjoint_budget()
        while size := self.scratch_bytes(plan := self.plan(batch, budget)):
            try:
                scratch = arrays.CardArray(self.card, stream, (size,), np.uint8)
                return plan._replace(tape_start=scratch.address)
            except DeviceFullError:  # Less scratch costs time, and changes no result.
                if (budget := budget // 4) < BLOCK * (self.needs.least_tape + self.needs.workspace):
                    raise
        return plan

    def _launch_all(
        self,
        stream: Stream,
        table: Table,
        report: Callable[[int], None],
        transfers: devices.Transfers,
    ) -> None:
        count, wave = table["size"], table["share"] or self.function.resident_threads
        size = _FIRST_WAVES * wave
        while (first := table["claimed"]) < count:
            began, table["size"] = time.perf_counter(), min(first + size, count)
            argument = table.words
            if not self.needs.is_by_value:
                copy = arrays.upload(self.card, stream, argument.copy(), transfers)
                argument = np.array([copy.address], np.int64)
            stream.launch(self.function, table["share"] or table["size"] - first, argument)
            stream.wait(lambda: report(table["claimed"]))
            table["claimed"] = table["size"]
            report(table["claimed"])
            growth = min(_LAUNCH_SECONDS / (time.perf_counter() - began), 8)
            size = max(int(size * growth) // wave, _FEWEST_WAVES) * wave


class Parcel:
    """Arrays of the host that travel together, and will lie on the card from `address` on."""

    def __init__(self, address: int) -> None:
        self.address, self._bytes = address, bytearray()

    def __len__(self) -> int:
        return len(self._bytes)

    @property
    def content(self) -> NDArray[np.uint8]:
        return np.frombuffer(self._bytes, np.uint8)

    def pack(self, array: NDArray[Any]) -> Strided:
        address = self.address + len(self)
        self._bytes += array.tobytes() + bytes(-array.nbytes % 8)
        return arrays.in_rows(address, array.shape, array.dtype)


class _Operands:
    """Puts a batch's arrays within the card's reach. The small ones travel in one parcel."""

    def __init__(self, card: Card, stream: Stream, transfers: devices.Transfers) -> None:
        self._card, self._stream, self._transfers = card, stream, transfers
        self._parcel = Parcel(arrays.CardArray(card, stream, (_PARCEL_BYTES,), np.uint8).address)

    def locate(self, array: Any) -> Strided:
        if isinstance(array, np.ndarray):
            if len(self._parcel) + array.nbytes <= _PARCEL_BYTES:
                return self._parcel.pack(array)
            array = arrays.upload(self._card, self._stream, array, self._transfers)
        return arrays.borrow(self._stream, array)

    def send(self) -> None:
        self._stream.upload(self._parcel.address, self._parcel.content)
        devices.count_upload(len(self._parcel), self._card.device, self._transfers)
