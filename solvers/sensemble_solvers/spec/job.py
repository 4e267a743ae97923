"""The whole job."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, ModelWrapValidatorHandler, ValidationError, model_validator

from ..errors import JobError
from .analysis import Analysis
from .base import Names
from .caption import Caption
from .ensemble import Ensemble
from .messages import to_job_error
from .model import Model
from .population import Population
from .solver import Solver
from .sources import Petab, Records
from .table_file import FromFile
from .time import SaveRule, Time

_NO_MODEL = Model.model_construct()
_REQUIRED_BY = {"vjp": "cotangent", "gradient": "loss", "fit": "loss", "profile": "loss"}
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


class Job(Caption):
    """One model, solved for every member of an ensemble."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    model: Model = Field(default_factory=lambda: _NO_MODEL, description="The equations.")
    ensemble: Ensemble | None = Field(
        default=None, description="The members. Default: one, at the model's own values."
    )
    time: Time = Field(default_factory=Time, description="The span and the save times.")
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

    records: Records | None = Field(
        default=None, description="Each subject's doses, times, data and covariates."
    )
    population: Population | None = Field(
        default=None, description="Random effects and residual error, to draw or to estimate."
    )
    petab: Petab = Field(default=None, description="A PEtab problem, in place of model and time.")
    warnings: list[Annotated[str, Field(max_length=1000)]] = Field(
        default_factory=list,
        max_length=20,
        description="What the SDK found doubtful in the job's files. The result repeats them.",
    )

    @property
    def links(self) -> list[str]:
        """The fields that name a file which has not been read into the job."""
        model, found = self.model, {"petab": isinstance(self.petab, str)}
        found["model.sbml"] = model.sbml is not None
        found["ensemble.file"] = bool(self.ensemble and self.ensemble.file)
        found["records.file"] = bool(self.records and self.records.file)
        found["model.inputs"] = any(curve.file for curve in model.inputs.values())
        found["model.tables"] = any(curve.file for curve in model.tables.values())
        found["analysis.data"] = any(
            isinstance(v, FromFile) for v in (self.analysis.data or {}).values()
        )
        return [field for field, is_linked in found.items() if is_linked]

    @model_validator(mode="wrap")
    @classmethod
    def _raise_job_errors(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        lacks_model = isinstance(given, Mapping) and {"model", "petab"}.isdisjoint(given)
        try:
            job = validate({**given, "model": None} if lacks_model else given)
        except ValidationError as error:
            raise to_job_error(error) from None
        job._require_parts()
        return job

    def _require_parts(self) -> None:
        time, analysis = self.time, self.analysis
        if self.petab is not None:
            own: dict[str, Any] = {
                "model": self.model.states or self.model.sbml or self.model.sbml_text
            }
            own |= {
                "time": time.end is not None or time.save is not None or time.start or time.steady,
                "records": self.records,
                "population": self.population,
            }
            if doubled := next((field for field, is_given in own.items() if is_given), None):
                raise JobError(doubled, "the PEtab problem has its own. Leave it out.")
            return
        if analysis.priors:
            raise JobError("analysis.priors", "only PEtab has priors. Add yours to the loss.")
        if "model" not in self.model_fields_set:
            raise JobError("model", "it is missing. Add it.")
        if analysis.kind in ("population_fit", "vpc"):
            needed: dict[str, Any] = {"records": self.records, "population": self.population}
            needed["population.observation"] = self.population and self.population.observation
            if lacking := next((field for field, part in needed.items() if not part), None):
                raise JobError(
                    lacking, f"it is missing, and kind {analysis.kind} needs it. Add it."
                )
        has_times = self.records or "analysis.data" in self.links
        if time.steady and self.records:
            raise JobError("time.steady", "records have their own times. Leave it out.")
        if (
            not (has_times or time.steady)
            and time.end is None
            and (time.save is None or isinstance(time.save, SaveRule))
        ):
            field = "time.end" if "time" in self.model_fields_set else "time"
            raise JobError(field, "it is missing. Give the end, or a list of times under save.")
        if (field := _REQUIRED_BY.get(analysis.kind, "")) and getattr(analysis, field) is None:
            raise JobError(
                f"analysis.{field}", f"it is missing, and kind {analysis.kind} needs it. Add it."
            )
