"""The ensemble as a table. Grids and samples are only made when their rows are asked for."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ... import devices, limits
from ...errors import JobError
from ...spec import Ensemble, Sample
from ...spec.arrays import precision_of
from ...spec.ensemble import axis_length
from ...symbolic.shaped import Shape
from ..arrays import Operands, require_shape
from ..model.entries import expanded
from . import grids
from .points import Copula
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


def lower_members(
    ensemble: Ensemble | None, shapes: Mapping[str, Shape], operands: Operands
) -> Members:
    """`shapes` are those of the model's arrays, whose names stand for their entries."""
    members = _each_once(ensemble, shapes, operands)
    return (
        replicated(members, ensemble.replicates)
        if ensemble and ensemble.replicates > 1
        else members
    )


def replicated(once: Members, count: int) -> Members:
    if (size := once.size * count) > limits.MEMBERS:
        reason = f"they make {size:,} members and the limit is {limits.MEMBERS:,}. Use fewer."
        raise JobError("ensemble.replicates", reason)
    members = replace(once, size=size, ids=once.ids and np.repeat(once.ids, count).tolist())
    if parts := once.parts:
        if any(map(devices.is_resident, parts())):
            raise JobError("ensemble.replicates", "the members lie on a device. Repeat them there.")
        return replace(members, parts=cache(lambda: [part.repeat(count, 0) for part in parts()]))

    def recipe(span: slice) -> Recipe:
        assert once.recipe
        make, arrays = once.recipe(slice(span.start // count, -(-span.stop // count)))
        return Recipe(_repeating(make, count, span.start % count, span.stop - span.start), arrays)

    return replace(members, recipe=recipe)


@lru_cache(maxsize=64)
def _repeating(make: Callable[..., Any], count: int, skipped: int, size: int) -> Callable[..., Any]:
    def repeated(xp: Any, first: Any, *arrays: Any) -> Any:
        return make(xp, first // count, *arrays)[(skipped + xp.arange(size)) // count]

    return repeated


def _each_once(
    ensemble: Ensemble | None, shapes: Mapping[str, Shape], operands: Operands
) -> Members:
    if ensemble is None or not ensemble.names:
        ids = ensemble.ids if ensemble else None
        return Members(len(ids) if ids else 1, [], "ensemble", list, ids=ids)
    members = _with_columns(ensemble, shapes, operands)
    if ensemble.ids is None:
        return members
    if len(ensemble.ids) != members.size:
        reason = f"there are {len(ensemble.ids):,} ids and {members.size:,} members. Give as many."
        raise JobError("ensemble.ids", reason)
    return replace(members, ids=ensemble.ids)


def _with_columns(ensemble: Ensemble, shapes: Mapping[str, Shape], operands: Operands) -> Members:
    def by_entry(given: Mapping[str, Any], field: str) -> dict[str, Any]:
        labels = expanded(given, shapes, field)
        each = (x for name, x in given.items() for _ in range(math.prod(shapes.get(name, ()))))
        return dict(zip(labels, each, strict=True))

    if values := ensemble.values:
        columns = [_column(name, v, shapes.get(name, ()), operands) for name, v in values.items()]
        if len(sizes := sorted({column.shape[0] for column in columns})) > 1:
            reason = f"one column has {sizes[0]:,} values but another has {sizes[-1]:,}."
            raise JobError("ensemble.values", f"{reason} Give each member one of each.")
        return _listed(
            expanded(values, shapes, field := "ensemble.values"), field, columns, columns
        )
    if ensemble.grid:
        grid = by_entry(ensemble.grid, "ensemble.grid")
        if (size := math.prod(map(axis_length, grid.values()))) > limits.MEMBERS:
            reason = (
                f"with an axis for each entry it passes the limit of {limits.MEMBERS:,} members."
            )
            raise JobError("ensemble.grid", f"{reason} Name single entries, or use a sample.")
        axes = cache(lambda: [grids.axis_values(axis) for axis in grid.values()])
        return Members(
            size,
            list(grid),
            "ensemble.grid",
            recipe=lambda span: Recipe(grids.grid_maker(span.stop - span.start), axes()),
        )
    if sample := ensemble.sample:
        drawn = by_entry(sample.distributions, field := "ensemble.sample.distributions")
        if len(drawn) > limits.NAMES:
            reason = f"it draws {len(drawn):,} entries and the limit is {limits.NAMES:,}."
            raise JobError(field, f"{reason} Draw them yourself, and give them as values.")
        copula = _copula(sample, list(drawn), shapes)
        recipe = sample_recipe(sample.model_copy(update={"distributions": drawn}), copula=copula)
        return Members(sample.size, list(drawn), field, recipe=recipe)
    names = expanded(ensemble.columns or [], shapes, "ensemble.columns")
    table = operands.resolve(ensemble.tensor, "ensemble.tensor")
    size = table.shape[0] if table.shape else 1
    if not size:
        raise JobError("ensemble.tensor", "it has no rows. Give at least one member.")
    require_shape(table, "ensemble.tensor", {"member": size, "column": len(names)})
    return _listed(names, "ensemble.columns", [table], [ensemble.tensor])


def _copula(sample: Sample, columns: list[str], shapes: Mapping[str, Shape]) -> Copula | None:
    names, matrix = sample.correlated
    if array := next((name for name in names if shapes.get(name)), None):
        reason = f"{array!r} is an array. Give its entries their own distributions, and name those."
        raise JobError("ensemble.sample.correlation", reason)
    labels = expanded(names, shapes, "ensemble.sample.correlation")
    return Copula(tuple(map(columns.index, labels)), np.linalg.cholesky(matrix)) if names else None


def _column(name: str, given: Any, shape: Shape, operands: Operands) -> Any:
    """[member], or for an array [member, entry]."""
    column = operands.resolve(given, field := f"ensemble.values.{name}")
    if tuple(column.shape[1:]) != shape or not any(column.shape[:1]):
        wanted = f"an array of shape {shape} for each member" if shape else "a flat list"
        raise JobError(field, f"its shape is {tuple(column.shape)}. Give {wanted}.")
    return column.reshape(column.shape[0], -1) if shape[1:] else column


def _listed(names: list[str], field: str, parts: list[Any], given: list[Any]) -> Members:
    library = next(filter(None, map(devices.library_of, given)), None)
    size, dtype = parts[0].shape[0], precision_of(parts)
    return Members(size, names, field, lambda: parts, dtype=dtype, library=library)
