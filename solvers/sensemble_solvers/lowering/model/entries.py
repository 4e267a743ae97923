"""The names of arrays' entries, such as `W[0, 1]`. An array's own name stands for them all."""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ...array_labels import entry_labels as entry_labels
from ...errors import JobError
from ...symbolic.shaped import Shape


@functools.lru_cache(maxsize=64)
def _by_array(labels: tuple[str, ...], shapes: tuple[tuple[str, Shape], ...]) -> list[str]:
    known, found = dict(shapes), list[str]()
    for name, run in itertools.groupby(labels, array_name):
        own = tuple(run)
        found += [name] if name in known and own == entry_labels(name, known[name]) else own
    return found


def contracted(labels: Sequence[str], shapes: Mapping[str, Shape]) -> Sequence[str]:
    """The reverse of `expanded`."""
    return _by_array(tuple(labels), tuple(shapes.items())) if shapes else labels


def array_name(reference: str) -> str:
    return reference.partition("[")[0]


def position(reference: str, shape: Shape, field: str) -> int | None:
    """Of an entry in its flat array. None for a name that has no index."""
    name, _, rest = reference.partition("[")
    if not rest:
        return None
    place = [int(part) for part in rest.removesuffix("]").split(",")]
    if len(place) != len(shape) or not all(
        -n <= at < n for at, n in zip(place, shape, strict=True)
    ):
        remedy = "Give an index for each axis, from 0." if shape else "Leave the index out."
        raise JobError(field, f"{reference!r} is no entry of {name}, of shape {shape}. {remedy}")
    return int(np.ravel_multi_index(place, shape, mode="wrap"))


def expanded(references: Iterable[str], shapes: Mapping[str, Shape], field: str) -> list[str]:
    labels: list[str] = []
    for reference in references:
        shape = shapes.get(name := array_name(reference), ())
        if (at := position(reference, shape, field)) is None:
            labels += entry_labels(name, shape) if shape else [name]
        else:
            labels.append(f"{name}[{', '.join(map(str, np.unravel_index(at, shape)))}]")
    if shapes and len(set(labels)) < len(labels):
        twice = next(a for a, b in itertools.pairwise(sorted(labels)) if a == b)
        raise JobError(field, f"{twice!r} is listed twice. An array's name has all its entries.")
    return labels
