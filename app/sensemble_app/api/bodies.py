"""Request bodies, read within a limit."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Header, Request

from sensemble_solvers.errors import format_bytes

from ..faults import Fault

IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        pattern=r"^[ -~]{1,255}$",
        description="Sending the same body with the same key again returns what it first made.",
    ),
]


def too_large(limit: int, setting: str, remedy: str) -> Fault:
    detail = f"The body is over the limit of {format_bytes(limit)} (SENSEMBLE_{setting}). {remedy}"
    return Fault("too_large", detail)


async def job_body(request: Request, limit: int) -> tuple[bytes, bool]:
    """With whether it claims to be JSON."""
    refusal = too_large(limit, "MAX_JOB_BYTES", "Upload large arrays as tensors.")
    body = b"".join([piece async for piece in pieces_of(request, limit, refusal)])
    return body, "json" in request.headers.get("content-type", "")


async def pieces_of(request: Request, limit: int, refusal: Fault) -> AsyncIterator[bytes]:
    if int(request.headers.get("content-length", 0)) > limit:
        raise refusal
    async for piece in request.stream():
        if (limit := limit - len(piece)) < 0:
            raise refusal
        yield piece
