"""The `ensemble` of a job: which values each member takes."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PlainSerializer, PlainValidator, StrictInt, TypeAdapter, model_validator

from .. import limits
from ..errors import quote, suggest
from .arrays import ArrayOrId, Column, Tensor, Vector, to_lists
from .base import MemberCount, Names, Number, Positive, Reference, Seed, Spec, chosen_by, refusal
from .correlation import Correlation, correlation_matrix
from .table_file import File


class Spacing(Spec):
    """Evenly spaced values, both ends included."""

    linspace: tuple[Number, Number, MemberCount] | None = Field(
        default=None,
        description="First, last and count, on a linear scale.",
        examples=[[0, 21, 100]],
    )
    geomspace: tuple[Number, Number, MemberCount] | None = Field(
        default=None,
        description="First, last and count, on a log scale.",
        examples=[[0.01, 100, 5]],
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.require_one_of("linspace", "geomspace")
        if self.geomspace:
            low, high = sorted(self.geomspace[:2])
            if low <= 0 <= high:
                raise refusal("a log scale cannot reach or cross 0. Use linspace.", "geomspace")
        return self


class Distribution(Spec):
    """The distribution of one column."""

    uniform: tuple[Number, Number] | None = Field(
        default=None, description="Lower and upper bound.", examples=[[0, 21]]
    )
    loguniform: tuple[Positive, Positive] | None = Field(
        default=None,
        description="Lower and upper bound of the value itself.",
        examples=[[0.01, 100]],
    )
    normal: tuple[Number, Positive] | None = Field(
        default=None, description="Mean and standard deviation.", examples=[[10, 1]]
    )
    lognormal: tuple[Number, Positive] | None = Field(
        default=None,
        description="Mean and standard deviation of the natural logarithm.",
        examples=[[0, 0.3]],
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.require_one_of("uniform", "loguniform", "normal", "lognormal")
        bounds = self.uniform or self.loguniform
        if bounds and bounds[0] > bounds[1]:
            raise refusal("the lower bound is above the upper one. Swap them.")
        return self


class Sample(Spec):
    """Members drawn from distributions."""

    size: MemberCount = Field(description="The number of members.", examples=[1024])
    method: Literal["sobol", "lhs", "random"] = Field(
        default="sobol",
        description="A scrambled Sobol sequence, a Latin hypercube, or plain draws.",
    )
    seed: Seed = Field(default=0, description="The same seed gives the same members.")
    distributions: dict[Reference, Distribution] = Field(
        min_length=1,
        max_length=limits.NAMES,
        description="A distribution for each column.",
        examples=[{"rho": {"uniform": [0, 21]}}],
    )
    correlation: Correlation = Field(
        default=None,
        description="Pairs as in {a: {b: 0.5}}, or a matrix in the order of distributions. They are"
        " those of the normal numbers behind the columns. Default: independent columns.",
    )

    @property
    def correlated(self) -> tuple[list[str], NDArray[Any]]:
        """The columns that have a correlation with another, and the matrix of just those."""
        names = list(self.distributions)
        if not isinstance(given := self.correlation, list):
            listed = {name for a, others in (given or {}).items() for name in (a, *others)}
            if unknown := min(listed.difference(names), default=None):
                reason = f"{quote(unknown)} is not drawn here. {suggest(unknown, names)}"
                raise refusal(reason, "correlation")
            names = [name for name in names if name in listed]
        if len(names) > limits.CORRELATED_COLUMNS:
            reason = f"it has {len(names):,} columns and the limit is {limits.CORRELATED_COLUMNS}."
            raise refusal(f"{reason} Draw them yourself, and give them as values.", "correlation")
        matrix = correlation_matrix(given, names) if names else np.eye(0)
        places = np.flatnonzero(np.count_nonzero(matrix, axis=1) > 1)
        return [names[at] for at in places], matrix[np.ix_(places, places)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        _ = self.correlated
        return self


_VECTOR: TypeAdapter[Any] = TypeAdapter(Vector)


def _grid_axis(value: Any) -> Any:
    if isinstance(value, Mapping | Spacing):
        return Spacing.model_validate(value)
    return _VECTOR.validate_python(value)


GridAxis = Annotated[Spacing | Vector, chosen_by(_grid_axis)]


def _column(value: Any) -> Any:
    is_tensor = isinstance(value, Mapping | Tensor)
    return Tensor.model_validate(value) if is_tensor else _COLUMN.validate_python(value)


_COLUMN: TypeAdapter[Any] = TypeAdapter(Column)
_Column = Annotated[
    Any,
    PlainValidator(_column, json_schema_input_type=Tensor | Column),
    PlainSerializer(
        lambda x: x.model_dump(mode="json") if isinstance(x, Tensor) else to_lists(x),
        when_used="json",
    ),
]


def axis_length(axis: Any) -> int:
    if isinstance(axis, Spacing):
        return (axis.linspace or axis.geomspace or (0, 0, 0))[2]
    return len(axis)


def _ids(given: Any) -> list[Any]:
    ids = given.tolist() if hasattr(given, "tolist") else given
    if not (isinstance(ids, list | tuple | range) and ids and {*map(type, ids)} <= {int, str}):
        raise refusal("expected a list of whole numbers or of texts.")
    if all(isinstance(each, int) and abs(each) < 2**53 for each in ids):
        return list(ids)
    if max(len(str(each)) for each in ids) > limits.NAME_LENGTH:
        raise refusal(f"an id has at most {limits.NAME_LENGTH} characters. Shorten it.")
    return [str(each).encode(errors="replace").decode() for each in ids]


class Ensemble(Spec):
    """The members, in one of five forms. A column is a parameter or a state's initial value."""

    values: dict[Reference, _Column] | None = Field(
        default=None,
        min_length=1,
        description="One list or tensor for each column, all of one length.",
        examples=[{"rho": [27, 28]}],
    )
    columns: Names | None = Field(
        default=None, description="The names of the columns of tensor.", examples=[["sigma", "rho"]]
    )
    tensor: ArrayOrId = Field(
        default=None,
        description="[member, column]: an uploaded tensor's id or, in Python, any array.",
    )
    grid: dict[Reference, GridAxis] | None = Field(
        default=None,
        min_length=1,
        description="Every combination of these values; the last name changes fastest.",
        examples=[{"sigma": [9, 10], "rho": {"linspace": [0, 21, 100]}}],
    )
    sample: Sample | None = Field(default=None, description="Members drawn from distributions.")
    file: File | None = Field(
        default=None, description="A table of members, for the SDK or the command line to read."
    )
    ids: Annotated[list[StrictInt] | list[str] | None, chosen_by(_ids)] = Field(
        default=None, description="A label for each member, which the result repeats."
    )
    replicates: Annotated[int, Field(ge=1, le=limits.MEMBERS)] = Field(
        default=1,
        description="Each member so many times in a row, each with noise and random effects of its"
        " own. For vpc, the number of simulated studies, by default 500.",
    )

    @property
    def names(self) -> list[str]:
        """Of the columns."""
        drawn = self.sample.distributions if self.sample else ()
        return list(self.values or self.columns or self.grid or drawn)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.file is None and (self.columns is None) != (self.tensor is None):
            raise refusal("columns and tensor go together. Give both.")
        if (
            (self.ids is None and "replicates" not in self.model_fields_set)
            or self.names
            or self.file
        ):
            self.require_one_of("values", "tensor", "grid", "sample", "file")
        if listed := {n: v for n, v in (self.values or {}).items() if not isinstance(v, Tensor)}:
            (first, size), *others = ((name, v.shape[0]) for name, v in listed.items())
            for name, length in others:
                if length != size:
                    raise refusal(
                        f"{name} has {length:,} values but {first} has {size:,}. Give each member"
                        " one of each, or use grid for every combination.",
                        "values",
                    )
        if self.grid and math.prod(map(axis_length, self.grid.values())) > limits.MEMBERS:
            raise refusal(
                f"it has more than the limit of {limits.MEMBERS:,} members. Use fewer values,"
                " or a sample.",
                "grid",
            )
        return self
