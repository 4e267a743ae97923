"""A model's `metrics`: what its solution has done so far."""

from typing import Any, Self

from pydantic import Field, create_model, model_validator

from .base import Expression, Spec, refusal

METRIC_KINDS = ("max", "min", "argmax", "argmin", "integral", "time_above")

_ENDS: dict[str, Any] = {
    "from": (Expression | None, Field(default=None, description="Default: the start.")),
    "to": (Expression | None, Field(default=None, description="Default: no end.")),
}
_Window: Any = create_model("Window", __base__=Spec, **_ENDS)  # No class can declare `from`.


class Metric(_Window):  # type: ignore[misc]
    """One measure of an expression, between two times that may be expressions of parameters."""

    max: Expression | None = Field(default=None, description="Its peak.", examples=["cp"])
    min: Expression | None = Field(default=None, description="Its trough.")
    argmax: Expression | None = Field(default=None, description="The time of its peak.")
    argmin: Expression | None = Field(default=None, description="The time of its trough.")
    integral: Expression | None = Field(default=None, description="The area under it.")
    time_above: Expression | None = Field(
        default=None, description="For how long it exceeds level, or a condition holds."
    )
    level: Expression | None = Field(default=None, description="For time_above. Default: 0.")

    @property
    def kind(self) -> str:
        return next(kind for kind in METRIC_KINDS if getattr(self, kind) is not None)

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.require_one_of(*METRIC_KINDS)
        if self.level is not None and self.time_above is None:
            raise refusal("only time_above has a level. Remove it.", "level")
        first, last = getattr(self, "from"), self.to
        if isinstance(first, float) and isinstance(last, float) and last <= first:
            raise refusal(f"{last:g} is not after from, which is {first:g}. Swap them.", "to")
        return self
