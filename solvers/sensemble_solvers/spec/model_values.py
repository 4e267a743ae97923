"""The value of a state, a parameter or a constant: a number, an expression or an array."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator, TypeAdapter, model_validator

from .. import limits
from .arrays import Array, Tensor, Vector, array_or_tensor, to_lists
from .base import Expression, Length, Spec, chosen_by, refusal

_EXPRESSION: TypeAdapter[Any] = TypeAdapter(Expression)
_VECTOR: TypeAdapter[Any] = TypeAdapter(Vector)


def finite(values: Any) -> Any:
    if not (is_finite := np.isfinite(values)).all():
        place = ", ".join(str(at) for at in np.unravel_index(is_finite.argmin(), values.shape))
        raise refusal(f"entry {place} is missing or infinite. Give a finite number, or remove it.")
    return values


class Filled(Spec):
    """An array by its shape."""

    shape: list[Length] = Field(
        min_length=1,
        max_length=limits.ARRAY_AXES,
        description="The length of each axis.",
        examples=[[32, 32]],
    )
    value: Expression = Field(
        description="Of every entry. A state's may be any expression that stretches to the shape.",
        examples=[0],
    )


def _entries(value: Any) -> Any:
    is_tensor = isinstance(value, Mapping | Tensor)
    return Tensor.model_validate(value) if is_tensor else _VECTOR.validate_python(value)


_Entries = Annotated[Tensor | Vector, chosen_by(_entries)]


class SparseMatrix(Spec):
    """The entries that are not 0. Those that share a place add up."""

    shape: tuple[Length, Length] = Field(description="Rows and columns.", examples=[[3, 3]])
    rows: _Entries = Field(description="Of each entry, from 0.", examples=[[0, 2]])
    columns: _Entries = Field(description="Of each entry, from 0.", examples=[[1, 1]])
    values: _Entries = Field(description="One for each entry.", examples=[[0.5, -1]])

    @model_validator(mode="after")
    def _check(self) -> Self:
        """Lowering checks it again, once its tensors have been read."""
        if any(isinstance(part, Tensor) for part in (self.rows, self.columns, self.values)):
            return self
        if not np.isfinite(values := np.asarray(self.values)).all():
            raise refusal("one is missing or infinite. Give finite numbers.", "values")
        for field, length in zip(("rows", "columns"), self.shape, strict=True):
            if len(places := getattr(self, field)) != len(values):
                reason = f"it has {len(places):,} entries and values has {len(values):,}."
                raise refusal(f"{reason} Give as many.", field)
            if not ((places >= 0) & (places < length) & (places == np.floor(places))).all():
                raise refusal(f"expected whole numbers from 0 to {length - 1:,}.", field)
        return self


def is_sparse(value: Any) -> bool:
    return hasattr(value, "tocoo")


def _value(value: Any) -> Any:
    if isinstance(value, float | int | str):
        return _EXPRESSION.validate_python(value)
    if isinstance(value, Filled) or (isinstance(value, Mapping) and "tensor" not in value):
        return Filled.model_validate(value)
    if is_sparse(value) or isinstance(value, SparseMatrix):
        raise refusal("a sparse matrix is a constant. Move it to model.constants.")
    if isinstance(value, list | tuple | range):
        return finite(array_or_tensor(value))
    if isinstance(value, Mapping | Tensor) or len(getattr(value, "shape", ())):
        return array_or_tensor(value)
    return _EXPRESSION.validate_python(value)


def _to_json(value: Any) -> Any:
    return to_lists(value) if isinstance(value, np.ndarray) else value


def _constant(value: Any) -> Any:
    if is_sparse(value):
        entries = value.tocoo()
        parts = (*entries.coords, entries.data) if entries.nnz else ([0], [0], [0])
        value = dict(
            zip(("shape", "rows", "columns", "values"), (value.shape, *parts), strict=False)
        )
    if isinstance(value, SparseMatrix) or (isinstance(value, Mapping) and "rows" in value):
        return SparseMatrix.model_validate(value)
    return _value(value)


_Dense = Expression | Filled | Tensor | Array
_as_json = PlainSerializer(_to_json, when_used="json")
Value = Annotated[Any, PlainValidator(_value, json_schema_input_type=_Dense), _as_json]
Constant = Annotated[
    Any, PlainValidator(_constant, json_schema_input_type=_Dense | SparseMatrix), _as_json
]
