"""The ensemble as a table. Grids and samples are only made when their rows are asked for."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from ... import devices
from ...errors import JobError
from ...spec import Ensemble
from ...spec.arrays import precision_of
from ...spec.ensemble import axis_length
from ..arrays import Operands, require_shape
from . import grids
from .samples import Recipe, sample_recipe


@dataclass(frozen=True)
class Members:
    size: int
    names: list[str]
    field: str
    """Where the job lists `names`."""
    parts: Callable[[], list[Any]] | None = None
    """The table's columns in order, as arrays [member] or [member, column] on any device."""
    recipe: Callable[[slice], Recipe] | None = None
    """In place of `parts`, for a span of members."""
    dtype: str = "float64"
    library: str | None = None
    ids: list[Any] | None = None

    @property
    def generated(self) -> bool:
        """The job does not list the values, so the result does."""
        return self.recipe is not None

    def held_as(self, table: Any) -> "Members":
        return self.with_parts([table])

    def with_parts(self, parts: list[Any]) -> "Members":
        return replace(self, parts=lambda: parts)


def lower_members(ensemble: Ensemble | None, operands: Operands) -> Members:
    if ensemble is None or not ensemble.names:
        ids = ensemble.ids if ensemble else None
        return Members(len(ids) if ids else 1, [], "ensemble", list, ids=ids)
    members = _with_columns(ensemble, operands)
    if ensemble.ids is None:
        return members
    if len(ensemble.ids) != members.size:
        reason = f"there are {len(ensemble.ids):,} ids and {members.size:,} members. Give as many."
        raise JobError("ensemble.ids", reason)
    return replace(members, ids=ensemble.ids)


def _with_columns(ensemble: Ensemble, operands: Operands) -> Members:
    if values := ensemble.values:
        columns = [operands.resolve(v, f"ensemble.values.{name}") for name, v in values.items()]
        return _listed(list(values), "ensemble.values", columns, columns)
    if grid := ensemble.grid:
        axes = cache(lambda: [grids.axis_values(axis) for axis in grid.values()])
        return Members(
            math.prod(map(axis_length, grid.values())),
            list(grid),
            "ensemble.grid",
            recipe=lambda span: Recipe(grids.grid_maker(span.stop - span.start), axes()),
        )
    if sample := ensemble.sample:
        field = "ensemble.sample.distributions"
        return Members(sample.size, list(sample.distributions), field, recipe=sample_recipe(sample))
    names, table = ensemble.columns or [], operands.resolve(ensemble.tensor, "ensemble.tensor")
    size = table.shape[0] if table.shape else 1
    if not size:
        raise JobError("ensemble.tensor", "it has no rows. Give at least one member.")
    require_shape(table, "ensemble.tensor", {"member": size, "column": len(names)})
    return _listed(names, "ensemble.columns", [table], [ensemble.tensor])


def _listed(names: list[str], field: str, parts: list[Any], given: list[Any]) -> Members:
    library = next(filter(None, map(devices.library_of, given)), None)
    size, dtype = parts[0].shape[0], precision_of(parts)
    return Members(size, names, field, lambda: parts, dtype=dtype, library=library)
