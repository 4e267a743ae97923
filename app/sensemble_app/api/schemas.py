"""The bodies of responses."""

from datetime import datetime
from typing import Any, Generic, Literal, Self, TypeVar

import numpy as np
from pydantic import BaseModel, Field

from ..store.captions import caption_of
from ..store.jobs import JobRow

State = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Item = TypeVar("Item")
_AN_ID = "5f0c1b6e9a3d4c7f8e2b1a0d9c8b7a6f"


class JobFailure(BaseModel):
    code: str = Field(examples=["timeout", "worker_crashed", "cancelled"])
    message: str


class Problem(BaseModel):
    """RFC 9457 problem details."""

    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="The cause, for programs.", examples=["invalid_job"])
    detail: str = Field(description="The cause and the remedy, for people.")
    field: str | None = Field(
        default=None, description="The part at fault.", examples=["solver.rtol"]
    )
    error: JobFailure | None = Field(default=None, description="Of a job with store=false.")


class Route(BaseModel):
    """What really ran, and why."""

    engine: str
    method: str
    mode: str | None
    device: str
    dtype: str
    reasons: list[str]


class Estimate(BaseModel):
    seconds: float = Field(description="The sum of the three times, queueing apart.")
    solve_seconds: float
    transfer_seconds: float
    compile_seconds: float
    memory_bytes: int
    result_bytes: int
    basis: list[str] = Field(description="Which figures were measured, and which are guesses.")


class Alternative(BaseModel):
    engine: str
    device: str
    seconds: float | None = Field(description="Null if it cannot run the job.")
    reason: str


class Plan(BaseModel):
    route: Route
    members: int
    estimate: Estimate
    alternatives: list[Alternative]


class ArrayLayout(BaseModel):
    shape: list[int]
    dtype: str


class InlineResult(BaseModel):
    facts: dict[str, Any] = Field(description="The JSON result, without its arrays.")
    arrays: dict[str, str] = Field(description="Little-endian bytes in row order, in base64.")


class JobStatus(BaseModel):
    id: str = Field(examples=[_AN_ID])
    name: str | None
    description: str | None
    tags: list[str]
    share: list[str] = Field(description="The other owners who may read the job.")
    owner: str
    kind: str | None = Field(description="Of its analysis.")
    state: State
    phase: str | None = Field(description="queued, compiling or solving; null once it has ended.")
    members: int
    members_done: int
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    route: Route | None
    error: JobFailure | None = Field(description="Members that fail do not fail their job.")
    warnings: list[str]
    arrays: dict[str, ArrayLayout] = Field(description="What the result holds.")
    tensors: dict[str, str] = Field(description="The id of each array that the job kept.")

    @classmethod
    def of(cls, row: JobRow, reader: str | None = None) -> Self:
        """Tensors are their owner's alone, so another `reader` is told of none."""
        summary = row.summary or {"facts": {"warnings": []}, "layout": {}, "tensors": {}}
        arrays = {
            name: {"shape": shape, "dtype": np.dtype(dtype).name}
            for name, (shape, dtype) in summary["layout"].items()
        }
        own = {
            "warnings": summary["facts"]["warnings"],
            "tensors": summary["tensors"] if reader in (None, row.owner) else {},
            "kind": (row.routing or {}).get("kind"),
        }
        return cls.model_validate(row._asdict() | caption_of(row) | own | {"arrays": arrays})


class SubmittedJob(JobStatus):
    result: InlineResult | None = Field(default=None, description="Only if asked for, by inline.")


class TensorInfo(BaseModel, from_attributes=True):
    id: str = Field(examples=[_AN_ID])
    shape: list[int]
    dtype: str
    device: str = Field(description="Jobs that use the tensor run there.", examples=["cpu"])
    created_at: datetime


class EngineInfo(BaseModel, from_attributes=True):
    name: str
    available: bool
    devices: list[str]
    methods: list[str]
    modes: list[str]
    detail: str = Field(description="Its versions, or why it is not available.")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(description="The cursor of the next page; null on the last.")


class ResultDocument(BaseModel):
    """A result as JSON. Numbers that are not finite are null."""

    version: str
    route: Route
    labels: dict[str, list[str] | list[int] | list[float] | dict[str, list[int]]]
    timings: dict[str, float]
    transfers: dict[str, int]
    warnings: list[str]
    notes: list[str] = []
    verification: dict[str, Any] | None = Field(default=None, description="For solver.verify.")
    arrays: dict[str, list[Any]]


class Health(BaseModel):
    status: Literal["ok"] = "ok"
    version: str
