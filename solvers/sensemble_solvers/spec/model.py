"""The `model` of a job."""

from collections.abc import Mapping
from typing import ClassVar

from pydantic import Field

from .. import limits
from .base import Expression, Name, Spec
from .model_parts import Dose, Event, Input, Reaction, Table


class Model(Spec):
    """A system of ordinary differential equations. All its names share one space."""

    unsupported: ClassVar[Mapping[str, str]] = {
        "sbml": "Write the model as states, parameters and equations.",
        "sbml_text": "Write the model as states, parameters and equations.",
    }

    states: dict[Name, Expression] = Field(
        min_length=1,
        max_length=limits.NAMES,
        description="Each state's initial value: a number or an expression of parameters.",
        examples=[{"x": 1, "y": 0, "z": 0}],
    )
    parameters: dict[Name, Expression] = Field(
        default_factory=dict,
        max_length=limits.NAMES,
        description="Each parameter's default value: a number or a constant expression.",
        examples=[{"sigma": 10, "rho": 28, "beta": "8/3"}],
    )
    definitions: dict[Name, Expression] = Field(
        default_factory=dict,
        max_length=limits.NAMES,
        description="Named expressions, in any order.",
        examples=[{"radius": "sqrt(x^2 + y^2)"}],
    )
    equations: dict[Name, Expression] = Field(
        default_factory=dict,
        max_length=limits.NAMES,
        description="Each state's derivative by the time t, to which reactions add.",
        examples=[{"x": "sigma*(y - x)", "y": "x*(rho - z) - y", "z": "x*y - beta*z"}],
    )
    reactions: list[Reaction] = Field(
        default_factory=list, max_length=limits.NAMES, description="Flows between states."
    )
    doses: list[Dose] = Field(
        default_factory=list, max_length=limits.DOSES, description="Boluses and infusions."
    )
    events: list[Event] = Field(
        default_factory=list,
        max_length=limits.EVENTS,
        description="Changes of state, or stops, at a time or as a condition turns true.",
    )
    inputs: dict[Name, Input] = Field(
        default_factory=dict,
        max_length=limits.NAMES,
        description="Functions of time, each used by its name.",
    )
    tables: dict[Name, Table] = Field(
        default_factory=dict,
        max_length=limits.NAMES,
        description="Functions of any expression, each called as name(expression).",
    )
