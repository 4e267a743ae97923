"""The `solver` of a job: where and how accurately to solve."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StrictInt, TypeAdapter

from .. import limits
from ..errors import quote
from .base import Positive, Reference, Spec, StepCount, chosen_by, refusal

_DEVICE = re.compile(r"auto|(cpu|gpu|cuda|tpu|metal)(:[0-9]{1,4})?")
_FOR_ALL: TypeAdapter[Any] = TypeAdapter(Positive)
_BY_NAME: TypeAdapter[Any] = TypeAdapter(dict[Reference, Positive])
_TRUTH: TypeAdapter[bool] = TypeAdapter(bool)
_Count = Annotated[StrictInt, Field(ge=1, le=limits.VERIFIED_MEMBERS)]
_IN_ORDER: TypeAdapter[Any] = TypeAdapter(list[Positive])


def _atol(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return _BY_NAME.validate_python(value)
    return (_IN_ORDER if isinstance(value, list | tuple) else _FOR_ALL).validate_python(value)


def _check_device(device: str) -> str:
    if not _DEVICE.fullmatch(device):
        raise refusal(f"unknown device {quote(device)}. Use auto, cpu, gpu, tpu, or as in gpu:1.")
    return device


def _members(value: Any) -> Any:
    if isinstance(value, str) and value == "all":
        return value
    if type(value) is not int or not 1 <= value <= limits.VERIFIED_MEMBERS:
        most = f"{limits.VERIFIED_MEMBERS:,}"
        raise refusal(f"expected a whole number from 1 to {most}, or all, not {quote(value)}.")
    return value


class Verify(Spec):
    """A second opinion: some members are solved again, another way and more tightly."""

    members: Annotated[_Count | Literal["all"], BeforeValidator(_members)] = Field(
        default=32, description="How many, half of them suspects and half a spread; or all."
    )
    engine: Literal["fused", "diffrax"] = Field(default="fused", description="It runs on the cpu.")
    method: str | None = Field(
        default=None, description="Default: one that the job did not use.", examples=["tsit5"]
    )
    rtol: Positive | None = Field(
        default=None, description="Default: a thousandth of the job's.", examples=[1e-12]
    )
    max_step: Positive | None = Field(
        default=None, description="Default: a thousandth of the span, or less.", examples=[0.01]
    )


def _verify(value: Any) -> Any:
    if isinstance(value, str) and value == "all":
        return Verify(members="all")
    if isinstance(value, bool | str):  # In a job file, true is text until a field says otherwise.
        return Verify() if _TRUTH.validate_python(value) else None
    if not isinstance(value, Mapping | Verify | int):
        raise refusal(f"expected true, a number of members, all or a mapping, not {quote(value)}.")
    return Verify.model_validate({"members": value} if isinstance(value, int) else value)


class Solver(Spec):
    """Anything but `auto` is used as given, or the job is refused."""

    engine: str = Field(
        default="auto", description="auto, fused, diffrax or diffeqgpu.", examples=["fused"]
    )
    method: str = Field(
        default="auto",
        description="auto, tsit5, or another method that the engine lists.",
        examples=["tsit5"],
    )
    device: Annotated[str, AfterValidator(_check_device)] = Field(
        default="auto",
        description="auto, cpu, gpu or tpu, with an optional index.",
        examples=["gpu:0"],
    )
    dtype: Literal["auto", "float32", "float64"] = Field(
        default="auto", description="auto is float32 for a float32 parameter array, else float64."
    )
    rtol: Positive | None = Field(
        default=None,
        description="Relative tolerance of a step. Default: 1e-6, or 1e-4 in float32.",
        examples=[1e-8],
    )
    atol: Annotated[
        Positive | dict[Reference, Positive] | list[Positive] | None, chosen_by(_atol)
    ] = Field(
        default=None,
        description="Absolute tolerance of a step: one number, or one for each state, by"
        " name or in order. Default: 1e-9, or 1e-6 in float32.",
        examples=[1e-10, {"x": 1e-12}],
    )
    max_step: Positive | None = Field(
        default=None,
        description="The longest step, to catch short pulses. Default: 1/32 of the span if an"
        " equation uses t, else the span.",
        examples=[0.1],
    )
    max_steps: StepCount = Field(
        default=100_000, description="Steps that one member may try, rejected ones included."
    )
    max_pending: Annotated[int, Field(ge=1, le=limits.PENDING_RUNS)] = Field(
        default=16, description="How many runs of one delayed event may wait at once."
    )
    step: Positive | None = Field(
        default=None, description="The fixed step of a model with noise.", examples=[None]
    )
    seed: Annotated[int, Field(ge=0, lt=2**64)] = Field(
        default=0, description="With a member's number, it decides that member's noise."
    )
    timeout: Positive | None = Field(
        default=None, description="Seconds that the job may run, queueing apart.", examples=[60]
    )
    verify: Annotated[
        Verify | None,
        BeforeValidator(
            lambda value: None if value is None else _verify(value),
            json_schema_input_type=Verify | StrictBool | StrictInt | Literal["all"] | None,
        ),
    ] = Field(
        default=None,
        description="Measure the error achieved: true, a number of members, all, or the details.",
        examples=[True],
    )
