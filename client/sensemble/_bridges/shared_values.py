"""The values of shared parameters, which a solve takes as one flat vector."""

import itertools
import math
from collections.abc import Collection, Mapping
from typing import Any

from sensemble_solvers.errors import JobError, listed


class SharedValues:
    def __init__(self, shapes: Mapping[str, tuple[int, ...]], parameters: Collection[str]) -> None:
        """`parameters` are all of the model's."""
        self.shapes, self._fixed = shapes, [name for name in parameters if name not in shapes]
        self.in_model_order = [name for name in parameters if name in shapes] or list(shapes)
        self._ends = [*itertools.accumulate(map(math.prod, shapes.values()), initial=0)]
        self.size = self._ends[-1]

    def is_by_name(self, given: Any) -> bool:
        return isinstance(given, Mapping) and all(name in given for name in self.shapes)

    def chosen(self, leaves: Mapping[str, Any]) -> list[Any]:
        """In the order of `shared`."""
        if missing := next((name for name in self.shapes if name not in leaves), None):
            reason = (
                f"it has no value for {missing!r}, but only for {listed([*leaves]) or 'nothing'}."
            )
            raise JobError("shared_values", f"{reason} Give one for each name in shared.")
        if other := next((name for name in self._fixed if name in leaves), None):
            reason = f"{other!r} is not shared, so its value would be ignored."
            raise JobError("shared_values", f"{reason} Remove it, or add it to shared.")
        return [leaves[name] for name in self.shapes]

    def require_shapes(self, arrays: Collection[Any]) -> None:
        for (name, shape), array in zip(self.shapes.items(), arrays, strict=True):
            if tuple(array.shape) != shape:
                reason = f"its shape is {list(array.shape)}. Give {list(shape)}, as in the model."
                raise JobError(f"shared_values.{name}", reason)

    def unpack(self, flat: Any) -> dict[str, Any]:
        spans = zip(self.shapes.items(), itertools.pairwise(self._ends), strict=True)
        return {name: flat[start:end].reshape(shape) for (name, shape), (start, end) in spans}


def require_values(shared: SharedValues | None, given: Any) -> None:
    if shared and given is None:
        raise JobError("shared_values", "it is missing. Call f(parameters, shared_values).")
    if not shared and given is not None:
        raise JobError("shared", "it is missing. Give function() the names of shared_values.")
