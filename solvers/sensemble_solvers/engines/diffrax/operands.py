"""A batch as the arrays that `solve_members` takes. The host and a device cut chunks alike."""

from typing import Any, NamedTuple

import numpy as np

from ... import devices
from ...problem import Batch, Block
from .member import Member, Shared


class Operands(NamedTuple):
    """Of all the members."""

    defaults: Any
    sources: Any
    """For each input, its place among the defaults and then the members' columns."""
    members: list[Block]
    clock: list[Any]
    data: list[Block]


def operands_of(batch: Batch) -> Operands:
    def blocks(given: list[Block]) -> list[Block]:
        return [
            Block(a if isinstance(a, np.ndarray) else devices.adopt(a), np.int32(first))
            for a, first in given
        ]

    sources, clock = np.arange(len(batch.defaults), dtype=np.int32), batch.clock
    sources[batch.varied] = len(sources) + np.arange(len(batch.varied))
    times = [clock.ends, clock.longest_steps, clock.saves, clock.slots]
    return Operands(batch.defaults, sources, blocks(batch.members), times, blocks(batch.data))


def shared_of(batch: Batch, table_length: int) -> Shared:
    clock = batch.clock
    numbers = (
        clock.direction,
        clock.origin,
        clock.start,
        clock.rounding,
        batch.rtol,
        batch.patience,
    )
    table = np.pad(batch.table, (0, table_length - len(batch.table)))
    scalars = [np.asarray(number, batch.defaults.dtype) for number in numbers]
    common = [a if isinstance(a, np.ndarray) else _flat(a, table.dtype) for a in batch.common]
    return Shared._make(
        [*scalars, batch.atol, table, np.asarray(batch.max_steps, np.int32), common]
    )


def _flat(array: Any, dtype: Any) -> Any:
    with devices.load_jax().enable_x64(True):
        return (array if devices.is_traced(array) else devices.adopt(array)).astype(dtype).ravel()


def gather(xp: Any, operands: Operands, rows: Any) -> Member:
    size, dtype, times = len(rows), operands.defaults.dtype, operands.clock[-1].shape[1]

    def take(array: Any, first: Any = 0) -> Any:
        return xp.asarray(array)[xp.minimum(rows + first, len(array) - 1)]

    columns = [take(*block).reshape(size, -1) for block in operands.members]
    inputs = [xp.tile(operands.defaults, (size, 1)), *columns]
    data = [
        take(array[None] if array.ndim == 1 else array, first).reshape(size, times, -1)
        for array, first in operands.data
    ]
    inputs = xp.concatenate([part.astype(dtype) for part in inputs], axis=1)[:, operands.sources]
    data = xp.concatenate([xp.zeros((size, times, 0), dtype), *(d.astype(dtype) for d in data)], 2)
    return Member._make([inputs, *map(take, operands.clock), data])
