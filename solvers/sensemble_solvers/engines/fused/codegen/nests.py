"""The loops of one nest of a contraction.

The innermost work is a tile: neighbours along one axis, whose sums stay in registers. So a product
reads each entry of its smaller factor once for a whole tile, and streams through the larger one.
The order of every sum depends on the nest alone, and not on whether lanes hold members or entries.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ....symbolic.contraction import MOST_IN_FLOAT32, Access, Nest
from ..ir.accumulator import Accumulator
from ..ir.code import RUN_BYTES, Array, Code
from ..ir.values import Index, Lanes

_SHORT_AXIS = 4
_LONG_SUM = 16

Place = dict[int, Index]
"""The index along each of some axes."""


class Operand(NamedTuple):
    array: Array
    access: Access
    table: Array | None = None

    @classmethod
    def of(cls, code: Code, array: Array, access: Access) -> "Operand":
        return cls(array, access, code.constants(access.table.values) if access.table else None)

    def entry(self, place: Place) -> Index:
        index: Index = self.access.offset
        for d, i in place.items():
            if stride := self.access.strides[d]:
                is_looked_up = self.table and d == len(self.access.strides) - 1
                index = (self.table[i] if self.table and is_looked_up else i) * stride + index
        return index

    def read(self, place: Place, axis: int | None) -> Lanes:
        """Where lanes hold entries, they run along `axis`."""
        return self.array.strided(self.entry(place), self._stride(axis))

    def write(self, place: Place, axis: int | None, value: Lanes) -> None:
        self.array.set_strided(self.entry(place), self._stride(axis), value)

    def _stride(self, axis: int | None) -> int:
        return 0 if axis is None else self.access.strides[axis]


def places(code: Code, shape: Sequence[int], axes: Sequence[int]) -> Iterator[Place]:
    """Loops over these axes, one within another."""
    if not axes:
        yield {}
        return
    for i in code.count(0, shape[axes[0]]):
        yield from ({axes[0]: i} | inner for inner in places(code, shape, axes[1:]))


def best_axis(shape: Sequence[int], axes: Sequence[int], accesses: Sequence[Access]) -> int | None:
    """For a run of entries: a long one, along which few arrays must be gathered."""
    if any(access.table for access in accesses):
        axes = [d for d in axes if d != len(shape) - 1]

    def cost(d: int) -> float:
        gathers = sum(access.strides[d] not in (0, 1) for access in accesses)
        return (1 + gathers) / min(shape[d], 2 * _SHORT_AXIS)

    return min(reversed(axes), key=cost, default=None)


class Plan(NamedTuple):
    tiled: int | None
    """The axis of the tiles."""
    interleaved: int | None
    """In place of that: a summed axis, along which the sum is split into a run's worth of parts."""


def plan_for(nest: Nest, is_common: Sequence[bool]) -> Plan:
    """A common factor can be laid out to suit, so it has no say."""
    own = [access for access, common in zip(nest.sources, is_common, strict=True) if not common]
    own += [access for access in nest.sources if access.table]
    tiled = best_axis(nest.shape, nest.kept, [nest.target, *own])
    summed = [d for d in range(len(nest.shape)) if d not in nest.kept]
    along = best_axis(nest.shape, summed, own)
    if along is None or nest.shape[along] < _LONG_SUM:
        return Plan(tiled, None)
    is_poor = tiled is None or nest.shape[tiled] < _SHORT_AXIS or not _is_direct(own, tiled)
    return Plan(None, along) if is_poor and _is_direct(own, along) else Plan(tiled, None)


def _is_direct(accesses: Sequence[Access], axis: int) -> bool:
    return all(access.strides[axis] in (0, 1) for access in accesses)


def write_nest(
    code: Code,
    shape: Sequence[int],
    plan: Plan,
    target: Operand,
    factors: Sequence[Operand],
    adds: bool,
) -> None:
    """Unless it `adds`, each entry of the target that it reaches is replaced."""
    kept = [d for d, stride in enumerate(target.access.strides) if stride]
    summed = [d for d in range(len(shape)) if d not in kept]

    def store(place: Place, axis: int | None, value: Lanes) -> None:
        value = value.to(code.real.element)
        target.write(place, axis, target.read(place, axis) + value if adds else value)

    for outer in places(code, shape, [d for d in kept if d != plan.tiled]):
        if (along := plan.interleaved) is not None:
            element = _element_of_sum(code, shape, summed, RUN_BYTES // code.real.element_bytes)
            parts = Accumulator(code, interleaved=True, element=element)
            for inner in places(code, shape, [d for d in summed if d != along]):
                for i in code.entries(shape[along]):
                    values = [x.read(outer | inner | {along: i}, along) for x in factors]
                    parts.update(i, lambda total, values=values: _added(values, total))  # type: ignore[misc]
            store(outer, None, parts.result())
            continue
        most = code.most_sums if summed else 1
        for tile in _tiles(code, 1 if plan.tiled is None else shape[plan.tiled], most):
            own = [outer if plan.tiled is None else outer | {plan.tiled: i} for i, _ in tile]
            runs = [run for _, run in tile]
            sums = _tile_sums(code, shape, summed, plan.tiled, own, runs, factors)
            for place, run, total in zip(own, runs, sums, strict=True):
                with code.across(run):
                    store(place, plan.tiled, total)


def _element_of_sum(code: Code, shape: Sequence[int], axes: Sequence[int], parts: int = 1) -> str:
    is_long = math.prod(shape[d] for d in axes) > MOST_IN_FLOAT32 * parts
    return "double" if is_long else code.real.element


def _added(values: Sequence[Lanes], total: Lanes) -> Lanes:
    values = [value.to(total.type.element) for value in values]
    return values[0].times_plus(values[1], total) if values[1:] else total + values[0]


def _tiles(code: Code, length: int, most: int) -> Iterator[list[tuple[Index, int]]]:
    """The start and the length of each run of entries in a tile."""
    size = code.width * most

    def runs(first: Index, count: int) -> list[tuple[Index, int]]:
        return [(first + at, min(code.width, count - at)) for at in range(0, count, code.width)]

    if whole := length - length % size:
        yield from (runs(first, size) for first in code.count(0, whole, size))
    if length > whole:
        yield runs(whole, length - whole)


def _tile_sums(
    code: Code,
    shape: Sequence[int],
    summed: Sequence[int],
    axis: int | None,
    tile: Sequence[Place],
    runs: Sequence[int],
    factors: Sequence[Operand],
) -> list[Lanes]:
    cells, element = [], _element_of_sum(code, shape, summed)
    for run in runs:
        with code.across(run):
            cells.append(code.variable(code.number(0).to(element)))
    for inner in places(code, shape, summed):
        is_fixed = [axis is None or not x.access.strides[axis] for x in factors]
        fixed = [
            x.read(tile[0] | inner, None) if once else None
            for x, once in zip(factors, is_fixed, strict=True)
        ]
        for place, run, cell in zip(tile, runs, cells, strict=True):
            with code.across(run):
                values = [
                    x.read(place | inner, axis) if known is None else known.spread()
                    for x, known in zip(factors, fixed, strict=True)
                ]
                cell.value = (
                    _added(values, cell.value) if summed else math.prod(values[1:], start=values[0])
                )
    return [cell.value for cell in cells]


def write_summed_over_lanes(
    code: Code, nest: Nest, target: Array, factors: Sequence[Array], lanes: Lanes
) -> None:
    """Add an outer product of each of these `lanes` to one target: a matrix product over them."""
    plan = Plan(best_axis(nest.shape, nest.kept, nest.accesses), None)
    if code.lanes == 1:
        with code.when(lanes.any()):
            operands = [
                Operand(*pair) for pair in zip((target, *factors), nest.accesses, strict=True)
            ]
            write_nest(code, nest.shape, plan, operands[0], operands[1:], adds=True)
        return
    run, count = RUN_BYTES // code.real.element_bytes, code.lanes
    operands = [Operand(target, nest.target._replace(strides=(*nest.target.strides, 0)))]
    for array, (size, offset, strides, _) in zip(factors, nest.sources, strict=True):
        padded = -(-size // run) * run
        copy = code.array(count * padded, code.single)
        if plan.tiled is not None and strides[plan.tiled]:
            for i in code.count(0, size, run):
                rows = [code.where(lanes, array[i + at], 0) for at in range(run)]
                for lane, entries in enumerate(code.transposed(rows)):
                    copy.address(i + lane * padded).store(entries)
            access = Access(size, offset, (*strides, padded))
        else:
            for i in code.count(0, size):
                copy.address(i * count).store(code.where(lanes, array[i], 0))
            access = Access(size, offset * count, (*(count * stride for stride in strides), 1))
        operands.append(Operand(copy, access))
    with code.for_all_members():
        write_nest(code, (*nest.shape, count), plan, operands[0], operands[1:], adds=True)
