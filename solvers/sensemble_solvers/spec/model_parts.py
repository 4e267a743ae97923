"""What a model can have besides equations: reactions, doses, events, inputs and tables."""

from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, model_validator

from .. import limits
from .arrays import Vector
from .base import Expression, Reference, Spec, refusal
from .model_values import finite
from .table_file import File


class Reaction(Spec):
    """Adds its rate, times each state's net coefficient, to that state's derivative."""

    equation: str = Field(
        max_length=limits.EXPRESSION_LENGTH,
        description="Reactants -> products. Either side may be empty.",
        examples=["2 A + B -> C"],
    )
    rate: Expression = Field(description="The whole rate law.", examples=["k*A^2*B"])


def _require_repeats(entry: "Dose | Event", what: str) -> None:
    if isinstance(entry.every, float) and entry.every <= 0:
        raise refusal(f"it must be above 0. For a single {what}, leave it out.", "every")
    if isinstance(entry.count, float) and (entry.count < 0 or not entry.count.is_integer()):
        raise refusal(f"{entry.count:g} is no number of {what}s. Give a whole one.", "count")
    if entry.every is None and entry.count not in (None, 0, 1):
        raise refusal("count asks for repeats. Give the interval between them.", "every")


class Dose(Spec):
    """An amount added to a state. Each number may be an expression of parameters."""

    state: Reference = Field(description="The state that receives it.", examples=["gut"])
    amount: Expression = Field(description="Of each dose.", examples=["F*dose"])
    at: Expression = Field(description="The time of the first dose.", examples=["lag"])
    every: Expression | None = Field(default=None, description="The interval between doses.")
    count: Expression | None = Field(
        default=None, description="With the first. Default: 1 or, with every, no limit."
    )
    duration: Expression | None = Field(
        default=None, description="Spreads each dose evenly over this time. Default: 0, a bolus."
    )
    steady: bool = Field(
        default=False, description="It has been given for ever, so the start is its steady state."
    )

    @model_validator(mode="after")
    def _check_numbers(self) -> Self:
        if self.steady and self.every is None:
            raise refusal("a steady dose repeats. Give the interval.", "every")
        if isinstance(self.duration, float) and self.duration < 0:
            raise refusal("it is negative. Give 0 for a bolus, or more.", "duration")
        _require_repeats(self, "dose")
        return self


class Compartment(Spec):
    """What a state does to each dose into it, in terms of parameters and covariates."""

    lag: Expression | None = Field(default=None, description="The dose arrives this much later.")
    bioavailability: Expression | None = Field(
        default=None, description="The share of the amount that arrives.", examples=["F"]
    )
    rate: Expression | None = Field(
        default=None, description="For RATE -1, and for a model's dose without a duration."
    )
    duration: Expression | None = Field(
        default=None, description="For RATE -2, and for a model's dose without one."
    )

    @model_validator(mode="after")
    def _check_numbers(self) -> Self:
        for name, value in self:
            if isinstance(value, float) and (value < 0 or (name == "rate" and value == 0)):
                least = "above 0" if name == "rate" else "of 0 or more"
                raise refusal(f"it is {value:g}. Give a number {least}.", name)
        return self


class Event(Spec):
    """Sets states, ends the member's run, or both."""

    at: Expression | None = Field(default=None, description="A time, in terms of parameters.")
    when: str | None = Field(
        default=None, description="Fires each time that this turns true.", examples=["h < 0"]
    )
    set: dict[Reference, Expression] = Field(
        default_factory=dict,
        max_length=limits.NAMES,
        description="New values of states, from the values just before.",
        examples=[{"v": "-r*v"}],
    )
    stop: bool = Field(default=False, description="Whether the member's run ends there.")
    delay: Expression | None = Field(
        default=None, description="It acts this long after it fires, as evaluated at that time."
    )
    every: Expression | None = Field(default=None, description="With at: it repeats this often.")
    count: Expression | None = Field(
        default=None, description="With the first. Default: 1 or, with every, no limit."
    )

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        self.require_one_of("at", "when")
        if not (self.set or self.stop):
            raise refusal("this event does nothing. Give it set, or stop: true.")
        if isinstance(self.delay, float) and self.delay < 0:
            raise refusal("it is negative. Give 0 or more.", "delay")
        if self.when is not None and (self.every, self.count) != (None, None):
            field = "count" if self.every is None else "every"
            raise refusal("an event with when fires each time by itself. Use at, to repeat.", field)
        _require_repeats(self, "event")
        return self


class EventRules(NamedTuple):
    """What SBML can say of an event, beyond what a job can."""

    priority: Any = None
    """An expression. Of the events that are waiting, the highest goes first."""
    is_persistent: bool = True
    fires_at_start: bool = False
    reads_when_triggered: bool = False
    may_close_in: bool = False
    """Firings that close in on one time go on until rounding ends them, as SBML's tests expect."""


class RuledEvent(Event):
    rules: EventRules


def _rising(values: NDArray[Any]) -> NDArray[Any]:
    if (falls := values[1:] < values[:-1]).any():
        at = int(falls.argmax())
        raise refusal(f"entry {at + 1}, {values[at + 1]:g}, follows {values[at]:g}. Sort them.")
    return values


_Values = Annotated[Vector, AfterValidator(finite)]
_Knots = Annotated[_Values, AfterValidator(_rising)]


_NONE_YET = partial(np.empty, 0)
_KNOTS = Field(default_factory=_NONE_YET, description="Where it is known, in rising order.")
_VALUES = Field(default_factory=_NONE_YET, description="One for each of those points.")
_FILE = Field(default=None, description="Its points, for the SDK or the command line to read.")


_NUMBERS: TypeAdapter[Any] = TypeAdapter(_Values)


def _values_or_name(value: Any) -> Any:
    return value if isinstance(value, str) else _NUMBERS.validate_python(value)


def _require_points(curve: "Input | Table", name: str) -> None:
    knots, values = getattr(curve, name), curve.values
    if bool(len(knots)) == bool(curve.file):
        raise refusal(f"give either {name} and values, or file.")
    if not isinstance(values, str) and len(knots) != len(values):
        reason = f"it has {len(values)} entries and {name} has {len(knots)}. Give as many."
        raise refusal(reason, "values")


class Input(Spec):
    """A known function of time. It holds its first and last values outside its times."""

    times: _Knots = _KNOTS
    values: Annotated[str | _Values, BeforeValidator(_values_or_name)] = Field(
        default_factory=_NONE_YET,
        description="One for each time: numbers, or the name of an array parameter.",
    )
    file: File | None = _FILE
    interpolation: Literal["linear", "previous"] = Field(
        default="linear", description="previous holds each value until the next time."
    )

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        _require_points(self, "times")
        return self


class Table(Spec):
    """A function to call in expressions. It is level outside its points."""

    x: _Knots = _KNOTS
    values: _Values = _VALUES
    file: File | None = _FILE
    slopes: _Values | None = Field(
        default=None, description="One for each point. With them it is cubic, and else linear."
    )

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        _require_points(self, "x")
        if self.slopes is not None and (self.file or len(self.slopes) != len(self.x)):
            raise refusal("give one for each entry of x, in the job itself.", "slopes")
        return self
