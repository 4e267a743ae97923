"""The `model` of a job."""

from collections.abc import Mapping
from typing import ClassVar

from pydantic import Field

from .. import limits
from .base import Expression, Name, Spec


class Model(Spec):
    """A system of ordinary differential equations. All its names share one space."""

    unsupported: ClassVar[Mapping[str, str]] = {
        "reactions": "Write each species' rate of change under equations.",
        "doses": "Give a single dose as an initial value.",
        "events": "Run one job for each stretch between events.",
        "inputs": "Write the input as a definition in terms of t.",
        "tables": "Write the curve as a definition.",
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
        max_length=limits.NAMES,
        description="Each state's derivative by the time t.",
        examples=[{"x": "sigma*(y - x)", "y": "x*(rho - z) - y", "z": "x*y - beta*z"}],
    )
