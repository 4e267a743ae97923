"""A compiled JAX function over a chunk of members, and the loop that feeds it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ... import devices
from ...lowering import Task
from ...problem import SHARED_GRADIENT, Batch
from ...result import Route
from ...spaces import run_program
from . import sizes
from .member import Member, Shared, solve_members, summed
from .operands import Operands, gather, operands_of, shared_of


class DiffraxKernel:
    def __init__(self, task: Task, route: Route, chunk: int) -> None:
        problem, saves, self._table_length = task.problem, task.schedule.count, sizes.table(task)
        self._device, self._dtype, self._chunk = route.device, route.dtype, chunk
        columns = problem.objective.data_count if problem.objective else 0
        placement = jax.device_put(np.int8(0), devices.jax_device(route.device)).sharding

        def like(*shape: int, dtype: str = route.dtype) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(shape, np.dtype(dtype), sharding=placement)

        with tracing(route.dtype):
            members = Member(
                inputs=like(chunk, problem.input_count),
                end=like(chunk),
                longest_step=like(chunk),
                saves=like(chunk, saves),
                slots=like(chunk, saves, dtype="int32"),
                data=like(chunk, saves, columns),
            )
            vectors = like(problem.state_count), like(self._table_length)
            common = [like(size) for size in problem.common]
            shared = Shared._make(
                [*(like() for _ in range(6)), *vectors, like(dtype="int32"), common]
            )
            solve = jax.jit(partial(solve_members, problem, route.method, route.mode == "adjoint"))
            self._solve = solve.lower(members, shared).compile()

    def __call__(
        self,
        batch: Batch,
        report: Callable[[int], None],
        transfers: devices.Transfers,
        into: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        send = partial(devices.to_device, device=self._device, transfers=transfers)
        feeder = _HostFeeder if devices.is_host(self._device) else _DeviceFeeder
        feed, shared = feeder(batch, self._chunk, send), send(shared_of(batch, self._table_length))
        arrays = dict(into or {})
        for first in range(0, batch.count, self._chunk):
            members, rows = feed.take(first)
            with jax.enable_x64(self._dtype == "float64"):
                found = jax.block_until_ready(self._solve(members, shared))
            total = arrays.pop(SHARED_GRADIENT, None)
            if SHARED_GRADIENT in found:
                total = feed.add(total, found, np.arange(first, first + self._chunk) < batch.count)
                del found[SHARED_GRADIENT]
            arrays = feed.put(arrays, rows, found) | (
                {} if total is None else {SHARED_GRADIENT: total}
            )
            report(min(first + self._chunk, batch.count))
        if isinstance(total := arrays.get(SHARED_GRADIENT), np.ndarray):
            arrays[SHARED_GRADIENT] = total.astype(self._dtype)
        return arrays


@contextmanager
def tracing(dtype: str) -> Iterator[None]:
    """Settings for this thread and block only. Diffrax makes a few constants eagerly."""
    with (
        jax.enable_x64(dtype == "float64"),
        jax.transfer_guard("allow"),
        jax.disable_jit(False),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


def _rows(xp: Any, chunk: int, first: Any, count: Any, indices: Any) -> Any:
    """Padding repeats the last member, so it never takes more steps than the rest."""
    turns = xp.minimum(first + xp.arange(chunk, dtype="int32"), count - 1)
    return turns if indices is None else indices[turns]


class _HostFeeder:
    """Chunks go straight into their place, so memory never holds the result twice."""

    def __init__(self, batch: Batch, chunk: int, send: Callable[[Any], Any]) -> None:
        self._batch, self._chunk, self._send = batch, chunk, send
        self._operands, self._indices = operands_of(batch), batch.rows and batch.rows.indices

    def take(self, first: int) -> tuple[Member, Any]:
        rows = _rows(np, self._chunk, first, self._batch.count, self._indices)
        return self._send(gather(np, self._operands, rows)), rows

    def put(self, arrays: dict[str, Any], rows: Any, found: dict[str, Any]) -> dict[str, Any]:
        for name, part in found.items():
            if name not in arrays:
                arrays[name] = np.empty((self._batch.size, *part.shape[1:]), part.dtype)
            arrays[name][rows] = devices.as_numpy(part)
        return arrays

    def add(self, total: Any, found: dict[str, Any], is_new: Any) -> Any:
        """To the shared gradient."""
        return _add(np, total, jax.tree.map(devices.as_numpy, found), is_new)


class _DeviceFeeder(_HostFeeder):
    """The same, by two small programs on the device. Those compile for each number of members."""

    def __init__(self, batch: Batch, chunk: int, send: Callable[[Any], Any]) -> None:
        super().__init__(batch, chunk, send)
        self._operands = send(self._operands)

    def take(self, first: int) -> tuple[Member, Any]:
        span = self._send(np.array([first, self._batch.count], np.int32))
        members, rows = run_program(
            _take, self._operands, span, self._indices, static=(self._chunk,)
        )
        return members, rows

    def put(self, arrays: dict[str, Any], rows: Any, found: dict[str, Any]) -> dict[str, Any]:
        return dict(run_program(_put, arrays, rows, found, static=(self._batch.size,)))

    def add(self, total: Any, found: dict[str, Any], is_new: Any) -> Any:
        return run_program(_add_on_device, total, found, self._send(is_new))


def _add(xp: Any, total: Any, found: dict[str, Any], is_new: Any) -> Any:
    return summed(xp, found, is_new) + (0 if total is None else total)


_add_on_device = jax.jit(partial(_add, jnp))


@partial(jax.jit, static_argnums=0)
def _take(chunk: int, operands: Operands, span: Any, indices: Any) -> tuple[Member, Any]:
    rows = _rows(jnp, chunk, span[0], span[1], indices)
    return gather(jnp, operands, rows), rows


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _put(size: int, arrays: dict[str, Any], rows: Any, found: dict[str, Any]) -> dict[str, Any]:
    arrays = arrays or {n: jnp.zeros((size, *a.shape[1:]), a.dtype) for n, a in found.items()}
    return {name: arrays[name].at[rows].set(part) for name, part in found.items()}
