"""A routine's arguments, and where its results go."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from ....symbolic.graph import Expr
from ..ir.code import Array, Cell
from ..ir.values import Lanes


class Call(NamedTuple):
    clock: Lanes
    state: Lanes
    weights: Lanes
    """The seeds of the states, or the cotangents of the roots."""
    seeds: Lanes
    into: Lanes
    direction: Lanes


class Sink(NamedTuple):
    array: Callable[[Call], Array]
    size: int = 1
    lanes: Cell | None = None
    """If given, the value is added, and only in the lanes that this says."""
    is_pooled: bool = False
    """The value is an outer product, and all those lanes add to one array."""


Write = tuple[Expr, Sink]


def result_at(at: int, size: int = 1) -> Sink:
    return Sink(partial(_result, at), size)


def _result(at: int, call: Call) -> Array:
    return call.into.code.view(call.into).at(at)


def stores(roots: Sequence[Expr], like: Sequence[Expr]) -> list[Write]:
    """One after another, with the sizes of `like`."""
    starts = itertools.accumulate((x.size for x in like), initial=0)
    return [(root, result_at(at, x.size)) for root, x, at in zip(roots, like, starts, strict=False)]
