"""`store=false`: the result is the reply, and nothing is left afterwards.

A job that the quick process does not know passes through the queue like any other, for its turn,
its limits and its engine. But no list shows it, and it is deleted before the reply.
"""

import contextlib

import anyio
from fastapi import Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from sensemble_solvers.formats.results import writer_for
from sensemble_solvers.routing import DEFAULT_PLACE

from ..faults import Fault
from ..store.jobs import JobRow
from ..store.sql.schema import UNFINISHED
from ..workers.quick import QUICK_SECONDS
from .admission import admit
from .delivery.stored import source_of
from .problems import problem
from .service import Service
from .waiting import records


async def run_unstored(
    request: Request, service: Service, body: bytes, is_json: bool, kind: str, seconds: float
) -> Response:
    if service.quick and (content := await service.quick.answer(body, kind)):
        return Response(content, 200, None, writer_for(kind).media_type)
    async with service.passages[request.scope["owner"]]:
        if await request.is_disconnected():
            raise ClientDisconnect
        return await _through_the_queue(request, service, body, is_json, kind, seconds)


async def _through_the_queue(
    request: Request, service: Service, body: bytes, is_json: bool, kind: str, seconds: float
) -> Response:
    writer, owner = writer_for(kind), request.scope["owner"]
    row = await run_in_threadpool(admit, service, owner, None, body, is_json, True)
    try:
        row = await _once_ended(request, service, row, seconds)
        if row.state != "succeeded":
            return _failure(service, row, seconds)

        def read() -> bytes:
            return b"".join(writer.write(source_of(service.store, row, None, range(row.members))))

        content = await run_in_threadpool(read)
    finally:
        with anyio.CancelScope(shield=True):
            await run_in_threadpool(_remove, service, row)
    if service.quick and _is_quick(row):
        await service.quick.show(body)
    return Response(content, 200, None, writer.media_type)


async def _once_ended(request: Request, service: Service, row: JobRow, seconds: float) -> JobRow:
    """Or once its caller has gone."""
    latest = row
    async with contextlib.aclosing(records(service, row.owner, row.id, seconds, row)) as rows:
        async for latest in rows:
            if latest.state in UNFINISHED and await request.is_disconnected():
                break
    return latest


def _failure(service: Service, row: JobRow, seconds: float) -> Response:
    if row.state in UNFINISHED and service.stopping.is_set():
        raise Fault("unavailable", "The server is stopping. Send the job again.")
    late = f"wait: after {seconds:g} s the job had not ended, and was cancelled. Let it be stored."
    error = row.error or {"code": "timeout", "message": late}
    return problem("no_result", f"The job has no result. {error['message']}", error=error)


def _remove(service: Service, row: JobRow) -> None:
    """What cannot be removed now is left for the upkeep."""
    with contextlib.suppress(Fault):
        if row.state in UNFINISHED and service.store.jobs.cancel(None, row.id):
            service.job_cancelled(row.id)
        service.store.jobs.remove(None, row.id)


def _is_quick(row: JobRow) -> bool:
    is_plain = (row.engine, row.device) == DEFAULT_PLACE and not row.routing["tensors"]
    timings = row.summary["facts"]["timings"]
    return is_plain and timings["total"] - timings["compile"] < QUICK_SECONDS / 2
