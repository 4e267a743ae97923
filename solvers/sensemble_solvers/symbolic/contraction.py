"""The one operation that moves entries between arrays: a sum of loop nests, each of the form

    for i in shape:  result[target(i)] += a[first(i)] * b[second(i)],

with one factor or two, and addresses that are affine in i. Slices, shifts, broadcasts, sums, joins
and matrix products are all such nests. So are their derivatives, in which the target and a source
change places. In a graph every array is flat, and only the nests know of axes.
"""

import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

Value = TypeVar("Value")
MOST_IN_FLOAT32 = 2048
"""Of the terms that are added one after another. A longer sum is kept in float64."""


class Indices:
    """Whole numbers, such as a sparse matrix's rows. Equal ones compare equal."""

    def __init__(self, values: Any) -> None:
        self.values: NDArray[Any] = np.array(values, np.int64)
        self._digest = hashlib.sha256(self.values.tobytes()).hexdigest()

    def __repr__(self) -> str:
        return self._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Indices) and self._digest == other._digest


class Access(NamedTuple):
    """Entry offset + Σ strides[d] i[d], of an array that has `size` entries."""

    size: int
    offset: int
    strides: tuple[int, ...]
    table: Indices | None = None
    """If given, table[i] stands for the last axis's own index."""

    @classmethod
    def whole(cls, shape: Sequence[int]) -> "Access":
        """Every entry, in C order."""
        return cls(math.prod(shape), 0, tuple(math.prod(shape[d + 1 :]) for d in range(len(shape))))

    @classmethod
    def scalar(cls, axes: int) -> "Access":
        return cls(1, 0, (0,) * axes)

    def along(self, axes: Sequence[int]) -> "Access":
        return self._replace(strides=tuple(self.strides[d] for d in axes))

    def addresses(self, shape: Sequence[int]) -> NDArray[Any]:
        grids = list(np.indices(shape, sparse=True))
        if self.table:
            grids[-1] = self.table.values
        steps = (stride * grid for stride, grid in zip(self.strides, grids, strict=True))
        return np.broadcast_to(self.offset + sum(steps), shape)

    def view(self, array: NDArray[Any], shape: Sequence[int]) -> NDArray[Any]:
        """Of a flat array. With a table, it is a copy."""
        if self.table:
            return np.take(array, self.addresses(shape))
        return as_strided(array[self.offset :], shape, [s * array.strides[0] for s in self.strides])


class Nest(NamedTuple):
    shape: tuple[int, ...]
    target: Access
    sources: tuple[Access, ...]

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self.target, *self.sources

    @property
    def kept(self) -> list[int]:
        """The axes that are not summed over."""
        return [d for d, stride in enumerate(self.target.strides) if stride]

    @property
    def is_view(self) -> bool:
        """Whether each entry of the result, in order, is one entry of one source."""
        is_affine = len(self.sources) == 1 and not self.sources[0].table
        return is_affine and self.target == Access.whole(self.shape)

    def with_accesses(self, shape: Sequence[int], accesses: Sequence[Access]) -> "Nest":
        return Nest(tuple(shape), accesses[0], tuple(accesses[1:]))

    def transposed(self, at: int) -> "Nest":
        """From the result's cotangent in the place of source `at`, that source's cotangent."""
        sources = (*self.sources[:at], self.target, *self.sources[at + 1 :])
        return Nest(self.shape, self.sources[at], sources)

    def simplified(self) -> "Nest":
        """Without axes of length 1, and with neighbours joined that all step through as one."""
        accesses, last = self.accesses, len(self.shape) - 1
        has_table = any(access.table for access in accesses)
        axes: list[int] = []
        shape: list[int] = []
        for d, length in enumerate(self.shape):
            is_looked_up = has_table and d == last
            if length == 1 and not is_looked_up:
                continue
            joins = axes and all(a.strides[axes[-1]] == length * a.strides[d] for a in accesses)
            if joins and not is_looked_up:
                axes[-1], shape[-1] = d, shape[-1] * length
            else:
                axes.append(d)
                shape.append(length)
        return self.with_accesses(shape, [access.along(axes) for access in accesses])


class Contraction(str):
    """An operation, whose name spells out its nests. They take its arguments in turn."""

    nests: tuple[Nest, ...]

    def __new__(cls, nests: Sequence[Nest]) -> Self:
        self = super().__new__(cls, repr([(n.shape, *map(tuple, n.accesses)) for n in nests]))
        self.nests = tuple(nests)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Contraction, (self.nests,)

    @property
    def size(self) -> int:
        return self.nests[0].target.size

    @property
    def work(self) -> int:
        return sum(math.prod(nest.shape) for nest in self.nests)

    def terms(self, args: Sequence[Value]) -> Iterator[tuple[Nest, list[Value]]]:
        """Each nest with its factors."""
        rest = iter(args)
        return ((nest, [next(rest) for _ in nest.sources]) for nest in self.nests)

    def __call__(self, *args: Any) -> NDArray[Any]:
        """On NumPy's flat arrays, of numbers or of objects. A scalar stands for equal entries."""
        result = np.zeros(self.size, np.result_type(*map(np.asarray, args)))
        for nest, factors in self.terms(args):
            shape, target, every = nest.shape, nest.target, list(range(len(nest.shape)))
            kept, operands = nest.kept, list[Any]()
            for access, factor in zip(nest.sources, factors, strict=True):
                operands += access.view(np.broadcast_to(factor, access.size), shape), every
            target, lengths = target.along(kept), [shape[d] for d in kept]
            is_long = math.prod(shape) > MOST_IN_FLOAT32 * math.prod(lengths)
            wide = np.result_type(result, np.float64) if is_long else None
            sums = np.einsum(*operands, kept, dtype=wide)
            if target.table:
                np.add.at(result, target.addresses(lengths), sums)
            else:
                target.view(result, lengths)[...] += sums
        return result
