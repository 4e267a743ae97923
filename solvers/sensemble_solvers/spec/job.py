"""The whole job."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import ConfigDict, Field, ModelWrapValidatorHandler, ValidationError, model_validator

from .analysis import Analysis
from .base import Names, Spec
from .ensemble import Ensemble
from .messages import to_job_error
from .model import Model
from .solver import Solver
from .time import Time

_EXAMPLE: dict[str, Any] = {
    "model": {
        "states": {"x": 1, "y": 0, "z": 0},
        "parameters": {"sigma": 10, "rho": 28, "beta": "8/3"},
        "equations": {"x": "sigma*(y - x)", "y": "x*(rho - z) - y", "z": "x*y - beta*z"},
    },
    "ensemble": {"values": {"rho": [27, 28]}},
    "time": {"end": 10, "save": {"every": 1}},
    "analysis": {"kind": "jacobian"},
}


class Job(Spec):
    """One model, solved for every member of an ensemble."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})
    unsupported: ClassVar[Mapping[str, str]] = {
        "petab": "Give the problem as model, time and analysis.",
        "records": "Give each subject as a member, with its own save times and data.",
    }

    model: Model = Field(description="The equations.")
    ensemble: Ensemble | None = Field(
        default=None, description="The members. Default: one, at the model's own values."
    )
    time: Time = Field(description="The span and the save times.")
    outputs: Names | None = Field(
        default=None,
        description="States and definitions to report. Default: all states.",
        examples=[["x", "z"]],
    )
    analysis: Analysis = Field(default=Analysis(), description="What to compute.")
    solver: Solver = Field(default=Solver(), description="Where and how accurately.")
    keep: Names | None = Field(
        default=None,
        description="Arrays of the result that a server keeps as tensors, for later jobs.",
        examples=[["gradient"]],
    )

    @model_validator(mode="wrap")
    @classmethod
    def _raise_job_errors(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            return validate(given)
        except ValidationError as error:
            raise to_job_error(error) from None
