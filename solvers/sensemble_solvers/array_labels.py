"""A result's axes are flat. These find the model's arrays along them, by labels like `W[0, 1]`."""

import bisect
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

Shapes = Mapping[str, Sequence[int]]
_FLAT_AXES = ("output", "wrt", "column")


def _labels(name: str, shape: Sequence[int]) -> Iterator[str]:
    places = itertools.product(*([*map(str, range(length))] for length in shape))
    return (f"{name}[{', '.join(place)}]" for place in places) if shape else iter([name])


@functools.lru_cache(maxsize=64)
def entry_labels(name: str, shape: tuple[int, ...]) -> tuple[str, ...]:
    """In C order."""
    return tuple(_labels(name, shape))


class Part(NamedTuple):
    """A stretch of an axis: a whole array, or else one number."""

    name: str
    start: int
    shape: tuple[int, ...]

    @property
    def stop(self) -> int:
        return self.start + math.prod(self.shape)

    def of(self, array: Any, axis: int) -> Any:
        """A view, with the part's own axes in place of that one."""
        own = array[(*[slice(None)] * axis, slice(self.start, self.stop))]
        return own.reshape((*array.shape[:axis], *self.shape, *array.shape[axis + 1 :]))


class EntryLabels(Sequence[str]):
    """The labels of these names' entries, each made when it is asked for."""

    def __init__(self, names: Iterable[str], shapes: Shapes) -> None:
        self.parts: list[Part] = []
        for name in names:
            self.parts.append(Part(name, len(self), tuple(shapes.get(name, ()))))
        self._starts = [part.start for part in self.parts]

    def __len__(self) -> int:
        return self.parts[-1].stop if self.parts else 0

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at := range(len(self))[at], range):
            return [*map(self._label, at)]
        return self._label(at)

    def _label(self, at: int) -> str:
        name, start, shape = self.parts[bisect.bisect(self._starts, at) - 1]
        rest, place = at - start, list[str]()
        for length in reversed(shape):
            rest, index = divmod(rest, length)
            place.insert(0, str(index))
        return f"{name}[{', '.join(place)}]" if shape else name

    def __iter__(self) -> Iterator[str]:
        return (label for name, _, shape in self.parts for label in _labels(name, shape))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(other) == len(self) and [*self] == [*other]

    def __repr__(self) -> str:
        return f"<{len(self):,} entries of {', '.join(p.name for p in self.parts) or 'nothing'}>"


def parts_of(labels: Sequence[str], shapes: Shapes) -> list[Part]:
    """An array is whole where all its entries stand in order."""
    if isinstance(labels, EntryLabels):
        return labels.parts
    parts, at = [], 0
    while at < len(labels):
        name = labels[at].partition("[")[0]
        part = Part(name, at, tuple(shapes.get(name, ())))
        every = entry_labels(name, part.shape) if part.shape else (name,)
        is_whole = labels[at] == every[0] and tuple(labels[at : part.stop]) == every
        parts.append(part if is_whole else Part(labels[at], at, ()))
        at = parts[-1].stop
    return parts


def by_array(facts: Mapping[str, Any]) -> dict[str, Any]:
    """A result's facts, in which an array's name stands for its entries, as a server keeps them."""
    labels = dict(facts["labels"])
    for axis in _FLAT_AXES if (shapes := labels.get("shapes", {})) else ():
        labels[axis] = [part.name for part in parts_of(labels[axis], shapes)]
    return {**facts, "labels": labels}


def by_entry(facts: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes `by_array`."""
    labels = dict(facts["labels"])
    for axis in _FLAT_AXES if (shapes := labels.get("shapes", {})) else ():
        each = (entry_labels(n, tuple(shapes[n])) if n in shapes else [n] for n in labels[axis])
        labels[axis] = [*itertools.chain.from_iterable(each)]
    return {**facts, "labels": labels}
