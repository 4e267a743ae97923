"""The `analysis` of a job: what to compute beside the trajectories."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, model_validator

from .. import limits
from .arrays import Array, LargeArray, Tensor, array_or_tensor
from .base import Expression, Name, Names, Spec, chosen_by, refusal
from .table_file import FromFile

Kind = Literal["solve", "jacobian", "vjp", "gradient"]

_Terms = Annotated[list[Expression], Field(min_length=1, max_length=limits.NAMES)]
_TERM: TypeAdapter[Any] = TypeAdapter(Expression)
_TERMS: TypeAdapter[Any] = TypeAdapter(_Terms)

_KINDS_TAKING = {
    "wrt": ("jacobian", "vjp", "gradient"),
    "cotangent": ("vjp",),
    "loss": ("gradient",),
    "data": ("gradient",),
}


def _terms(value: Any) -> Any:
    return (_TERMS if isinstance(value, list | tuple) else _TERM).validate_python(value)


def _data(value: Any) -> Any:
    if isinstance(value, FromFile) or (isinstance(value, Mapping) and "file" in value):
        return FromFile.model_validate(value)
    return array_or_tensor(value)


def _with_whole_file(data: Any) -> Any:
    """Under the name `file`, a path stands for all the data."""
    link = data.get("file") if isinstance(data, Mapping) else None
    is_link = isinstance(link, str | os.PathLike) or (isinstance(link, Mapping) and "path" in link)
    return {**data, "file": {"file": link}} if is_link else data


_Data = Annotated[Tensor | FromFile | Array, chosen_by(_data)]


class Loss(Spec):
    """A number for each member. With both parts, it is their sum."""

    sum: Annotated[_Terms | Expression | None, chosen_by(_terms)] = Field(
        default=None,
        description="An expression, or a list of them, summed over the save times.",
        examples=["(x - seen)^2"],
    )
    integral: Expression | None = Field(
        default=None,
        description="An expression integrated from the start to the end.",
        examples=["x^2"],
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.sum is None and self.integral is None:
            raise refusal("it is empty. Give sum or integral.")
        return self


class Analysis(Spec):
    """What to compute. Every kind also returns the trajectories."""

    kind: Kind = Field(
        default="solve",
        description="Trajectories only, their Jacobian, its product with a cotangent, or a loss"
        " with its gradient.",
    )
    wrt: Names | None = Field(
        default=None,
        description="Parameters and states (their initial values) to differentiate by."
        " Default: all parameters, then the states that are ensemble columns.",
        examples=[["sigma", "rho", "beta"]],
    )
    mode: Literal["auto", "forward", "adjoint"] = Field(
        default="auto", description="How derivatives are computed."
    )
    cotangent: LargeArray | None = Field(
        default=None, description="[member, time, output], for vjp.", examples=[[[[1, 0, 0]]]]
    )
    loss: Loss | None = Field(default=None, description="The loss, for gradient.")
    data: Annotated[dict[Name, _Data] | None, BeforeValidator(_with_whole_file)] = Field(
        default=None,
        max_length=limits.NAMES,
        description="Names for loss.sum, each [time] or [member, time]. A null drops the terms"
        " that name it. {file: PATH} takes them from a table.",
        examples=[{"seen": [1.0, None, 0.5]}],
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        for field, kinds in _KINDS_TAKING.items():
            if getattr(self, field) is not None and self.kind not in kinds:
                raise refusal(
                    f"kind {self.kind} does not use it. Set kind to {' or '.join(kinds)},"
                    f" or remove {field}.",
                    field,
                )
        return self
