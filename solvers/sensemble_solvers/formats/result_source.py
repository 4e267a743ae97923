"""A result as its writers read it, from memory or from a server's files."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import devices
from ..result_data import ResultData, axes_of, facts_of


@dataclass(frozen=True)
class Source:
    facts: dict[str, Any]
    """As `facts_of` gives them."""
    layout: dict[str, tuple[tuple[int, ...], str]]
    """The shape and type of each array to write."""
    span: range
    """The members."""
    blocks: Callable[[Sequence[str]], Iterator[dict[str, NDArray[Any]]]]
    """The named arrays for successive runs of members. Shared save times come whole each time."""

    @classmethod
    def of(cls, result: ResultData) -> "Source":
        arrays = {name: devices.as_numpy(array) for name, array in result.items()}
        layout = {name: (array.shape, array.dtype.str) for name, array in arrays.items()}
        members = result.labels.member
        span = members if isinstance(members, range) else range(len(members))
        return cls(
            facts_of(result), layout, span, lambda names: iter([{n: arrays[n] for n in names}])
        )

    def pieces(self, name: str, numbers: int) -> Iterator[NDArray[Any]]:
        """The array cut along its first axis, about `numbers` entries at a time.

        A scalar comes as an array of one entry.
        """
        shape = self.layout[name][0]
        rows = max(1, numbers // max(1, math.prod(shape[1:])))
        for block in self.blocks([name]):
            array = np.atleast_1d(block[name])
            for first in range(0, len(array), rows):
                yield array[first : first + rows]
            if is_shared(name, shape):
                return


def is_shared(name: str, shape: Sequence[int]) -> bool:
    """Whether the array has no member axis."""
    return axes_of(name, len(shape))[:1] != ("member",)
