"""Compiled JAX functions over chunks of members. Chunks come in a few sizes, so few compile."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from ... import devices
from ...lowering import Task
from ...problem import Batch, Problem
from ...result import Route
from ..memo import Memo, Waiting
from .adjoint import CHECKPOINTS, SEGMENT_STEPS
from .loops import MEMBERS
from .member import PROBES, Member, Shared, solve_member
from .stepping import METHODS

_HOST_BUCKETS = (8, 256)
"""A chunk steps until its slowest member ends, and larger ones fall out of a CPU's cache."""
_ACCELERATOR_BUCKETS = (256, 4096, 65536)
_HOST_BUDGET_BYTES = 200_000_000
_ACCELERATOR_BUDGET_BYTES = 2_000_000_000
_SHORTEST_TABLE = 4096
"""Tables are padded to a power of 2, so that few lengths compile."""
_kernels: Memo["DiffraxKernel"] = Memo(capacity=32)


def kernel_for(task: Task, route: Route, waiting: Waiting) -> "DiffraxKernel":
    problem, saves, entries = task.problem, task.schedule.count, len(task.settings.table)
    room = 1 if entries == 1 else max(_SHORTEST_TABLE, 1 << (entries - 1).bit_length())
    sizes = (saves, room, _chunk_size(problem, route, saves, task.members.size))
    key = (problem.fingerprint, route.method, route.mode, route.device, route.dtype, *sizes)
    return _kernels.get(key, lambda: DiffraxKernel(problem, route, *sizes), waiting)


def _chunk_size(problem: Problem, route: Route, saves: int, members: int) -> int:
    on_cpu = route.device.startswith("cpu")
    buckets = _HOST_BUCKETS if on_cpu else _ACCELERATOR_BUCKETS
    budget = _HOST_BUDGET_BYTES if on_cpu else _ACCELERATOR_BUDGET_BYTES
    adjoint = route.mode == "adjoint"
    blocks = 1 + PROBES if adjoint else 1 + len(problem.wrt)
    # Stages and their copies, checkpoints, and a few versions of the saved states and outputs.
    states = len(problem.rates) * (
        64 + 4 * saves + (2 * CHECKPOINTS + SEGMENT_STEPS if adjoint else 0)
    )
    matrices = 0 if METHODS[route.method].boundary else 4 * len(problem.rates) ** 2
    numbers = blocks * (states + 3 * saves * len(problem.outputs)) + matrices
    member_bytes = numbers * np.dtype(route.dtype).itemsize
    chunk = next((size for size in buckets if size >= members), buckets[-1])
    while chunk > 1 and chunk * member_bytes > budget:
        chunk //= 2
    return chunk


class DiffraxKernel:
    def __init__(self, problem: Problem, route: Route, saves: int, table: int, chunk: int) -> None:
        self._table_length = table
        self._device, self._dtype, self._chunk = route.device, route.dtype, chunk
        columns = problem.objective.data_count if problem.objective else 0
        placement = jax.sharding.SingleDeviceSharding(devices.jax_device(route.device))

        def like(*shape: int, dtype: str = route.dtype) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(shape, np.dtype(dtype), sharding=placement)

        with self._settings():
            members = Member(
                inputs=like(chunk, problem.input_count),
                end=like(chunk),
                longest_step=like(chunk),
                saves=like(chunk, saves),
                slots=like(chunk, saves, dtype="int32"),
                data=like(chunk, saves, columns),
            )
            vectors = like(len(problem.rates)), like(table)
            shared = Shared(like(), like(), like(), like(), like(), *vectors, like(dtype="int32"))
            solve = partial(solve_member, problem, route.method, route.mode == "adjoint")
            solve_all = jax.jit(jax.vmap(solve, (0, None), axis_name=MEMBERS))
            self._solve = solve_all.lower(members, shared).compile()

    def _settings(self) -> Any:
        """Precision for this thread and this call only, whatever the caller's own JAX settings."""
        return jax.enable_x64(self._dtype == "float64")

    def __call__(
        self,
        batch: Batch,
        report: Callable[[int], None],
        transfers: devices.Transfers,
        into: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        def send(arrays: Any) -> Any:
            return jax.tree.map(lambda a: devices.to_device(a, self._device, transfers), arrays)

        size = batch.count
        collector = _HostArrays(size) if devices.is_host(self._device) else _DeviceArrays()
        with self._settings():
            shared = send(self._shared(batch))
            for first in range(0, size, self._chunk):
                # Padding repeats the last member, so it never takes more steps than the rest.
                rows = np.minimum(np.arange(first, first + self._chunk), size - 1)
                rows = rows if batch.rows is None else batch.rows[rows]
                members = send(_members(batch, rows))
                if resident := batch.resident:
                    where = send((resident.first_row + rows, np.array(list(batch.columns))))
                    members = members._replace(
                        inputs=_inputs(members.inputs, resident.table, *where)
                    )
                found = self._solve(members, shared)
                done = min(first + self._chunk, size)
                collector.add(first, done, jax.block_until_ready(found))
                report(done)
            if into is None or batch.rows is None:
                return collector.arrays()
            rows = batch.rows if devices.is_host(self._device) else send(batch.rows)
            return collector.merged(into, rows)

    def _shared(self, batch: Batch) -> Shared:
        clock = batch.clock
        numbers = (clock.direction, clock.start, clock.rounding, batch.rtol, batch.patience)
        table = np.pad(batch.table, (0, self._table_length - len(batch.table)))
        scalars = [np.asarray(number, self._dtype) for number in numbers]
        return Shared._make([*scalars, batch.atol, table, np.asarray(batch.max_steps, np.int32)])


def _members(batch: Batch, rows: NDArray[Any]) -> Member:
    def take(array: NDArray[Any]) -> NDArray[Any]:
        return np.take(array, rows, axis=0, mode="clip")

    inputs = batch.defaults  # `_inputs` adds the columns of a resident table.
    if batch.resident is None:
        inputs = np.tile(inputs, (len(rows), 1))
        for index, column in batch.columns.items():
            inputs[:, index] = column[rows]
    clock = batch.clock
    data = np.empty((len(rows), clock.saves.shape[1], len(batch.data)), inputs.dtype)
    for index, column in enumerate(batch.data):
        data[:, :, index] = take(column)
    return Member(
        inputs,
        take(clock.ends),
        take(clock.longest_steps),
        take(clock.saves),
        take(clock.slots),
        data,
    )


@jax.jit
def _inputs(defaults: Any, table: Any, rows: Any, indices: Any) -> Any:
    return jnp.tile(defaults, (len(rows), 1)).at[:, indices].set(table[rows])


class _HostArrays:
    """Chunks go straight into their place, so memory never holds the result twice."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._arrays: dict[str, Any] = {}

    def add(self, first: int, stop: int, chunk: dict[str, Any]) -> None:
        for name, part in chunk.items():
            if name not in self._arrays:
                self._arrays[name] = np.empty((self._size, *part.shape[1:]), part.dtype)
            self._arrays[name][first:stop] = np.asarray(part)[: stop - first]

    def arrays(self) -> dict[str, Any]:
        return self._arrays

    def merged(self, into: dict[str, Any], rows: Any) -> dict[str, Any]:
        for name, array in self._arrays.items():
            into[name][rows] = array
        return into


class _DeviceArrays:
    def __init__(self) -> None:
        self._parts: dict[str, list[Any]] = {}

    def add(self, first: int, stop: int, chunk: dict[str, Any]) -> None:
        for name, part in chunk.items():
            self._parts.setdefault(name, []).append(part[: stop - first])

    def arrays(self) -> dict[str, Any]:
        return {name: jnp.concatenate(parts) for name, parts in self._parts.items()}

    def merged(self, into: dict[str, Any], rows: Any) -> dict[str, Any]:
        return {name: into[name].at[rows].set(array) for name, array in self.arrays().items()}
