"""Routes for jobs."""

import math
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field
from starlette.concurrency import run_in_threadpool
from starlette.responses import StreamingResponse

from sensemble_solvers.errors import quote, suggest

from ...faults import Fault, not_found
from ...logs import log
from ...store.captions import Search
from ...store.jobs import JobRow
from ...store.sql.schema import UNFINISHED
from ..admission import admit, caption_changes
from ..bodies import IdempotencyKey, job_body
from ..delivery.stored import inline_result
from ..openapi import CAPTION_BODY, JOB_BODY
from ..problems import documented
from ..schemas import JobStatus, Page, ResultDocument, State, SubmittedJob
from ..service import Owner, Service, TheService
from ..unstored import run_unstored
from ..waiting import once_ended, records
from .results import preferred

_MOST_CAPTION_BYTES = 1_000_000
_WITHOUT_NUL = r"^[^\x00]*$"
_LONGEST_WAIT = 3600
_KEEP_ALIVE_SECONDS = 15
_FINDING = ("not_found", "expired")

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])
Wait = Annotated[
    float, Query(ge=0, le=_LONGEST_WAIT, description="Seconds to wait for the job to end.")
]


@router.post(
    "",
    status_code=202,
    response_description="The job is stored, and has not ended yet.",
    response_model=SubmittedJob,
    responses={
        200: {
            "model": SubmittedJob | ResultDocument,
            "description": "The job has ended: read its state. With store=false, its result.",
        }
    }
    | documented(
        "invalid_job",
        "idempotency_key_reused",
        *_FINDING,
        "too_large",
        "storage_limit",
        "queue_full",
        "no_result",
        "disk_full",
    ),
    openapi_extra=JOB_BODY,
)
async def submit_job(
    request: Request,
    response: Response,
    service: TheService,
    owner: Owner,
    key: IdempotencyKey = None,
    wait: Wait = 0,
    inline: Annotated[bool, Query(description="Include a result of up to 64 KiB.")] = False,
    store: Annotated[
        bool, Query(description="If false, the reply is a small job's result, and nothing stays.")
    ] = True,
) -> Any:
    """Check a job and queue it. Once this answers, the job survives any crash."""
    body, is_json = await job_body(request, service.settings.max_job_bytes)
    if not store:
        kind = preferred(request, "json")
        return await run_unstored(request, service, body, is_json, kind, wait or _LONGEST_WAIT)
    row = await run_in_threadpool(admit, service, owner, key, body, is_json)
    if wait:
        row = await once_ended(service, owner, row.id, wait, row)
    response.status_code = 202 if row.state in UNFINISHED else 200
    response.headers["Location"] = f"{router.prefix}/{row.id}"
    job = SubmittedJob.of(row)
    job.warnings += _unknown_readers(service, job.share)
    job.result = await run_in_threadpool(inline_result, service.store, row) if inline else None
    return job


def _unknown_readers(service: Service, readers: list[str]) -> list[str]:
    """They stay on the list, since they may be given a key later."""
    known = {*service.settings.api_keys.values()}
    return [
        f"share: no key here belongs to {quote(name)}. {suggest(name, sorted(known))}"
        for name in readers
        if known and name not in known
    ]


@router.get("", responses=documented())
def list_jobs(
    service: TheService,
    reader: Owner,
    state: State | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$")] = None,
    tag: Annotated[
        list[Annotated[str, Field(pattern=_WITHOUT_NUL)]] | None,
        Query(max_length=20, description="A job must have each one given."),
    ] = None,
    name: Annotated[
        str | None,
        Query(max_length=200, pattern=_WITHOUT_NUL, description="A part of the name, in any case."),
    ] = None,
    since: Annotated[
        datetime | None, Query(description="Submitted then or later. Without a zone, UTC.")
    ] = None,
    owner: Annotated[str | None, Query(pattern=_WITHOUT_NUL, description="Whose jobs.")] = None,
) -> Page[JobStatus]:
    """Your jobs and those shared with you, newest first. Pass a page's `next` as `cursor`."""
    moment = since.replace(tzinfo=since.tzinfo or UTC).timestamp() if since else None
    search = Search(reader, owner, state, tag or (), name, moment)
    rows = service.store.jobs.page(search, int(cursor) if cursor else None, limit + 1)
    following = str(rows[limit - 1].serial) if len(rows) > limit else None
    return Page(items=[JobStatus.of(row, reader) for row in rows[:limit]], next=following)


@router.get("/{job_id}", responses=documented(*_FINDING))
async def get_job(job_id: str, service: TheService, owner: Owner, wait: Wait = 0) -> JobStatus:
    return JobStatus.of(await once_ended(service, owner, job_id, wait), owner)


@router.patch(
    "/{job_id}",
    responses=documented(*_FINDING, "invalid_job", "too_large", "disk_full"),
    openapi_extra=CAPTION_BODY,
)
async def change_job(request: Request, job_id: str, service: TheService, owner: Owner) -> JobStatus:
    """Change a job's name, description, tags or readers, at any time."""
    body, _ = await job_body(request, _MOST_CAPTION_BYTES)
    await run_in_threadpool(service.store.jobs.get, owner, job_id)
    changes = await run_in_threadpool(caption_changes, body)
    row = await run_in_threadpool(service.store.jobs.change_caption, owner, job_id, changes)
    job = JobStatus.of(row)
    job.warnings += _unknown_readers(service, changes.get("share", []))
    return job


@router.get(
    "/{job_id}/spec",
    response_class=Response,
    responses={200: {"content": {"application/json": {}, "application/yaml": {}}}}
    | documented(*_FINDING),
)
def get_spec(request: Request, job_id: str, service: TheService, owner: Owner) -> Response:
    """The job as it was sent. YAML comes as JSON to a caller who accepts only that."""
    jobs, accepted = service.store.jobs, request.headers.get("accept", "")
    jobs.get(owner, job_id)
    if ("json" not in accepted or "yaml" in accepted) and (text := jobs.as_sent(job_id)):
        return Response(text, media_type="application/yaml")
    if (document := jobs.spec(job_id)) is None:
        raise not_found("job", job_id)
    return Response(document, media_type="application/json")


@router.delete("/{job_id}", status_code=204, responses=documented(*_FINDING, "in_use"))
def delete_job(job_id: str, service: TheService, owner: Owner) -> None:
    """Delete a job that has ended, with its result. The tensors that it kept remain."""
    service.store.jobs.remove(owner, job_id)


@router.post("/{job_id}/cancel", responses=documented(*_FINDING))
def cancel_job(job_id: str, service: TheService, owner: Owner) -> JobStatus:
    """Cancel a job. One that has ended is returned as it is."""
    if service.store.jobs.cancel(owner, job_id):
        service.job_cancelled(job_id)
        service.metrics.ended.labels("cancelled").inc()
        log("job cancelled", job=job_id)
    return JobStatus.of(service.store.jobs.get(owner, job_id))


@router.get(
    "/{job_id}/events",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/event-stream": {}}}} | documented(*_FINDING),
)
def follow_job(job_id: str, service: TheService, owner: Owner) -> StreamingResponse:
    """Server-sent events, each with the job as its data, until the job ends."""
    row = service.store.jobs.get(owner, job_id)
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(_events(service, owner, row), 200, headers, "text/event-stream")


async def _events(service: Service, reader: str, first: JobRow) -> AsyncIterator[str]:
    sent, sent_at = "", time.monotonic()
    try:
        async for row in records(service, reader, first.id, math.inf, first):
            data = JobStatus.of(row, reader).model_dump_json()
            if data != sent or time.monotonic() - sent_at > _KEEP_ALIVE_SECONDS:
                yield f"data: {data}\n\n" if data != sent else ": still working\n\n"
                sent, sent_at = data, time.monotonic()
    except Fault:
        return  # The job was deleted. A client that asks again learns that.
