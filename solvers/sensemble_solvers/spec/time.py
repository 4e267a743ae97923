"""The `time` of a job."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, TypeAdapter, model_validator

from .arrays import Array, Tensor, as_padded_rows
from .base import Number, Positive, SaveCount, Spec, chosen_by, refusal


class SaveRule(Spec):
    """Evenly spaced save times."""

    every: Positive | None = Field(
        default=None, description="Save at the start and after each such interval.", examples=[0.5]
    )
    count: SaveCount | None = Field(
        default=None, description="Save this many times, from the start to the end.", examples=[101]
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.require_one_of("every", "count")
        return self


def _save(value: Any) -> Any:
    if isinstance(value, Tensor) or (isinstance(value, Mapping) and "tensor" in value):
        return Tensor.model_validate(value)
    if isinstance(value, Mapping | SaveRule):
        return SaveRule.model_validate(value)
    if isinstance(value, int | float):
        raise refusal(f"a lone number is ambiguous. Write [{value}], or {{every: {value}}}.")
    return as_padded_rows(value)


_NUMBER: TypeAdapter[float] = TypeAdapter(Number)


def _end(value: Any) -> Any:
    try:
        float(value)
    except (ValueError, TypeError, OverflowError):
        if isinstance(value, str):
            return value
    return _NUMBER.validate_python(value)


class Time(Spec):
    """The span to integrate over, and the times to report."""

    start: Number = Field(default=0.0, description="The time of the initial values.")
    end: Annotated[Number | str | None, chosen_by(_end)] = Field(
        default=None,
        description="A number, which may lie before start, or an expression of parameters."
        " Default: each member's farthest save time.",
        examples=[10],
    )
    save: Annotated[SaveRule | Tensor | Array | None, chosen_by(_save)] = Field(
        default=None,
        description="A list in any order, one list for each member, or a rule. Default: the end.",
        examples=[[0.5, 1, 2], {"every": 1}, {"count": 101}],
    )
    steady: bool = Field(
        default=False,
        description="In place of end and save: one save, at the steady state that is reached.",
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = [field for field in ("end", "save") if getattr(self, field) is not None]
        if self.steady and given:
            raise refusal("a steady state has no time. Leave it out, or steady.", given[0])
        return self
