"""The `analysis` of a job: what to compute beside the trajectories."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, model_validator

from .. import limits
from ..errors import quote
from .arrays import Array, LargeArray, Tensor, array_or_tensor
from .base import (
    Expression,
    Name,
    Names,
    NamesOrNone,
    Number,
    Reference,
    Spec,
    StepCount,
    chosen_by,
    refusal,
)
from .table_file import FromFile

Kind = Literal[
    "solve",
    "jacobian",
    "vjp",
    "gradient",
    "hessian",
    "local",
    "sobol",
    "morris",
    "dgsm",
    "bands",
    "fit",
    "profile",
    "population_fit",
    "vpc",
]

_Terms = Annotated[list[Expression], Field(min_length=1, max_length=limits.NAMES)]
_TERM: TypeAdapter[Any] = TypeAdapter(Expression)
_TERMS: TypeAdapter[Any] = TypeAdapter(_Terms)

_FITS = ("fit", "profile", "population_fit")
_KINDS_TAKING = {
    "wrt": ("jacobian", "vjp", "gradient", "hessian", "local", *_FITS),
    "shared": ("vjp", "gradient", "hessian", "fit"),
    "direction": ("hessian",),
    "cotangent": ("vjp", "hessian"),
    "loss": ("gradient", "hessian", "fit", "profile"),
    "data": ("gradient", "hessian", "fit", "profile"),
    "confidence": ("sobol", "morris", "dgsm", "profile", "vpc"),
    "quantiles": ("bands", "vpc"),
    "priors": ("fit", "profile"),
    "approximation": ("population_fit",),
    "errors": ("population_fit",),
} | dict.fromkeys(("bounds", "scale", "max_iterations"), _FITS)
_KINDS_TAKING |= dict.fromkeys(("bins", "stratify", "against", "prediction_corrected"), ("vpc",))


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


def _open_ends(pair: Any) -> Any:
    """JSON has no infinity."""
    pair = pair.tolist() if hasattr(pair, "tolist") else pair
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise refusal("expected [low, high]. Write null for a side that has no bound.")
    ends = zip(pair, ("-inf", "inf"), strict=True)
    return [None if str(end).lower().lstrip("+") == far else end for end, far in ends]


def _in_order(pair: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    if pair[0] is not None and pair[1] is not None and pair[0] > pair[1]:
        raise refusal("the lower bound is above the upper one. Swap them.")
    return pair


def _share(value: float) -> float:
    if not 0 <= value <= 1:
        raise refusal(f"{value:g} is not between 0 and 1. Write 95% as 0.95.")
    return value


def _scales(value: Any) -> Any:
    return (_SCALES if isinstance(value, Mapping) else _SCALE).validate_python(value)


def _bins(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple) and 2 <= len(value) <= limits.BINS + 1:
        edges = _EDGES.validate_python(value)
        if edges != sorted(set(edges)):
            raise refusal("the edges do not rise. Sort them, and list each once.")
        return edges
    if value in (None, "auto") or (type(value) is int and 1 <= value <= limits.BINS):
        return value
    raise refusal(
        f"expected auto, a number of bins from 1 to {limits.BINS}, or a list of their edges, not"
        f" {quote(value)}."
    )


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


_EDGES: TypeAdapter[Any] = TypeAdapter(list[Number])
_Columns = Annotated[list[Name], Field(min_length=1, max_length=limits.STRATA)]
_Bounds = Annotated[
    tuple[Number | None, Number | None], BeforeValidator(_open_ends), AfterValidator(_in_order)
]
_Share = Annotated[Number, AfterValidator(_share)]
_Scale = Literal["auto", "linear", "log"]
_SCALE: TypeAdapter[Any] = TypeAdapter(_Scale)
_SCALES: TypeAdapter[Any] = TypeAdapter(dict[Reference, _Scale])
_Data = Annotated[Tensor | FromFile | Array, chosen_by(_data)]


class Loss(Spec):
    """A number for each member. With several parts, it is their sum."""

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

    final: Expression | None = Field(
        default=None,
        description="An expression taken where the member ends or stops.",
        examples=["(x - 1)^2"],
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.sum is None and self.integral is None and self.final is None:
            raise refusal("it is empty. Give sum, integral or final.")
        return self


class Analysis(Spec):
    """A `kind` of answer, with the fields that it takes."""

    kind: Kind = Field(
        default="solve",
        description="For each member: trajectories only, their Jacobian, its product with a"
        " cotangent, a loss with its gradient or Hessian, normalised local sensitivities, or a"
        " fit. For the whole ensemble: Sobol indices, Morris effects, derivative-based measures,"
        " bands, the profiles of the best fit, a population fit, or a visual predictive check.",
    )
    wrt: NamesOrNone | None = Field(
        default=None,
        description="Parameters and states (their initial values) to differentiate by, or to fit."
        " Default: all parameters, then the states that are ensemble columns. With shared it may"
        " be empty.",
        examples=[["sigma", "rho", "beta"]],
    )
    shared: Names | None = Field(
        default=None,
        description="Parameters that all members have in common. They leave the default wrt, and"
        " get one gradient, summed over the members.",
        examples=[["sigma"]],
    )
    mode: Literal["auto", "forward", "adjoint"] = Field(
        default="auto", description="How derivatives are computed."
    )
    cotangent: LargeArray | None = Field(
        default=None, description="[member, time, output], for vjp.", examples=[[[[1, 0, 0]]]]
    )
    direction: LargeArray | None = Field(
        default=None,
        description="[wrt] or [member, wrt], for hessian: give only the product with this.",
        examples=[[1, 0, 0]],
    )
    loss: Loss | None = Field(default=None, description="For gradient, hessian, fit and profile.")
    data: Annotated[dict[Name, _Data] | None, BeforeValidator(_with_whole_file)] = Field(
        default=None,
        max_length=limits.NAMES,
        description="Names for loss.sum, each [time], [member, time] or [member or 1, time, ...]."
        " A null drops the terms that name it. {file: PATH} takes them from a table.",
        examples=[{"seen": [1.0, None, 0.5]}],
    )
    bounds: dict[Reference, _Bounds] | None = Field(
        default=None,
        max_length=limits.NAMES,
        description="[low, high] for names in wrt, for fit. A null leaves that side open.",
        examples=[{"rho": [0.1, 100]}],
    )
    scale: Annotated[_Scale | dict[Reference, _Scale] | None, chosen_by(_scales)] = Field(
        default=None,
        description="The scale on which fit searches: for all of wrt, or by name. Default: log"
        " where the lower bound is above 0.",
        examples=["log"],
    )
    max_iterations: StepCount | None = Field(
        default=None, description="For each start of a fit. Default: 1,000.", examples=[200]
    )
    priors: bool | None = Field(
        default=None, description="Whether a PEtab fit adds the problem's priors. Default: no."
    )
    approximation: Literal["foce", "laplace"] | None = Field(
        default=None,
        description="For population_fit. Default: laplace if some data are censored, else foce.",
    )
    errors: Literal["hessian", "sandwich", "none"] | None = Field(
        default=None,
        description="Where population_fit takes its standard errors from. Default: hessian.",
    )
    confidence: _Share | None = Field(
        default=None,
        description="Of the intervals of sobol, morris, dgsm, profile and vpc. Default: 0.95.",
        examples=[0.9],
    )
    quantiles: list[_Share] | None = Field(
        default=None,
        min_length=1,
        max_length=limits.QUANTILES,
        description="For bands, by default 0.025, 0.25, 0.5, 0.75 and 0.975. For vpc, by"
        " default 0.05, 0.5 and 0.95.",
        examples=[[0.05, 0.5, 0.95]],
    )
    bins: Annotated[Literal["auto"] | int | list[Number] | None, chosen_by(_bins)] = Field(
        default=None,
        description="For vpc: auto (default), a number of bins, or their edges.",
        examples=[[0, 1, 4, 12, 25]],
    )
    stratify: Annotated[
        _Columns | None, BeforeValidator(_as_list, json_schema_input_type=Name | _Columns | None)
    ] = Field(
        default=None,
        description="For vpc: columns of the records, each of whose values gets its own check.",
        examples=["CMT"],
    )
    against: Name | None = Field(
        default=None,
        description="For vpc: a column of the records to bin by. Default: the time.",
        examples=["TAD"],
    )
    prediction_corrected: bool | None = Field(
        default=None,
        description="For vpc: scale each value by its bin's median prediction over its own.",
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
        if self.wrt == [] and not self.shared:
            raise refusal("it has too few entries. Give at least 1, or list shared ones.", "wrt")
        if self.confidence in (0, 1):
            raise refusal("it must lie between 0 and 1. Try 0.95.", "confidence")
        if self.quantiles and len(set(self.quantiles)) < len(self.quantiles):
            raise refusal("a quantile is listed twice. Keep one.", "quantiles")
        return self
