"""Every error as RFC 9457 problem details."""

import logging
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from sensemble_solvers.errors import JobError

from ..faults import STATUSES, Fault, disk_full, is_disk_full
from ..logs import log
from .schemas import Problem

MEDIA_TYPE = "application/problem+json"
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}


def problem(
    code: str,
    detail: str,
    field: str | None = None,
    status: int = 0,
    headers: Any = None,
    error: Any = None,
) -> Response:
    status = status or STATUSES[code]
    # A job's text may hold half a surrogate pair, which no encoding can carry.
    detail = detail.encode(errors="backslashreplace").decode()
    title = HTTPStatus(status).phrase
    body = Problem(title=title, status=status, code=code, detail=detail, field=field, error=error)
    headers = headers or _HEADERS.get(status)
    return Response(body.model_dump_json(exclude_none=True), status, headers, MEDIA_TYPE)


def documented(*codes: str) -> dict[int | str, dict[str, Any]]:
    """The OpenAPI responses for these codes."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    by_status: dict[int, list[str]] = {}
    for code in (
        "invalid_request",
        "unauthorized",
        "forbidden",
        "rate_limit",
        "unavailable",
        *codes,
    ):
        by_status.setdefault(STATUSES[code], []).append(f"`{code}`")
    return {
        status: {"description": ", ".join(names), "content": content}
        for status, names in sorted(by_status.items())
    }


def report_errors_as_problems(app: FastAPI) -> None:
    kinds = (Fault, JobError, RequestValidationError, HTTPException, ClientDisconnect, OSError)
    for kind in (*kinds, Exception):
        app.add_exception_handler(kind, _respond)


async def _respond(request: Request, error: Exception) -> Response:
    match disk_full() if is_disk_full(error) else error:
        case Fault() as fault:
            return problem(fault.code, str(fault))
        case JobError(field=field):
            return problem("invalid_job", str(error), field)
        case RequestValidationError() as invalid:
            fault = invalid.errors()[0]
            field = str(fault["loc"][1])
            return problem("invalid_request", f"{field}: {fault['msg']}.", field)
        case HTTPException(status_code=status, headers=headers):
            detail = f"{HTTPStatus(status).description}. The routes are listed at /docs."
            return problem(HTTPStatus(status).name.lower(), detail, None, status, headers)
        case ClientDisconnect():
            return problem("invalid_request", "The body ended early. Send it again.")
    log("request failed", logging.ERROR, path=request.url.path, error=repr(error))
    return problem("internal_error", "The server failed. Its log has the details.")
