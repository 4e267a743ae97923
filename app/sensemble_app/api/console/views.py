"""What the console asks for beyond the public routes. These change together with its pages."""

import json
import threading
from base64 import b64decode
from dataclasses import replace
from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from sensemble_solvers import __version__
from sensemble_solvers.errors import JobError, quote
from sensemble_solvers.reports.layout import as_cells
from sensemble_solvers.reports.summary import summary
from sensemble_solvers.result import Result
from sensemble_solvers.status import FIRST_FAILURE, cause_and_remedy

from ...faults import Fault, not_found
from ...store import upkeep
from ...store.captions import caption_of
from ...workers.apart import OverLimitError, call_apart
from ..bodies import job_body
from ..delivery import pictures
from ..delivery.stored import result_of
from ..service import Owner, TheService
from . import drafts

_MOST_NAMED_FAILURES = 5
_READING_SECONDS, _READING_BYTES = 120, 2 * 10**9
_reading = threading.BoundedSemaphore(4)

router = APIRouter(prefix="/v1/console", include_in_schema=False)


@router.get("/session")
def console_session(service: TheService, owner: Owner) -> dict[str, Any]:
    pictures.warm_up()
    owners = sorted({*service.settings.api_keys.values()})
    return {"owner": owner, "owners": owners, "version": __version__}


@router.get("/overview")
def console_overview(service: TheService, owner: Owner) -> dict[str, Any]:
    return {
        "workers": service.workers.names(),
        "unfinished": service.store.jobs.count_unfinished(),
        "usage": upkeep.usage(service.store).get(owner, {}),
        "max_stored_bytes": service.settings.max_stored_bytes,
    }


@router.get("/examples")
def console_examples() -> list[dict[str, str]]:
    return drafts.examples()


@router.get("/jobs/{job_id}/draft")
def console_draft(job_id: str, service: TheService, owner: Owner) -> dict[str, Any]:
    jobs = service.store.jobs
    row = jobs.get(owner, job_id)
    if (document := jobs.spec(job_id)) is None:
        raise not_found("job", job_id)
    caption = caption_of(row)
    if row.owner != owner:
        caption["share"] = []
    return drafts.draft_of(document, jobs.as_sent(job_id), caption)


@router.post("/assemble")
async def console_assemble(request: Request, service: TheService) -> Response:
    """A job's text and its files, as one job. A file may unpack to any size, so not here."""
    body, _ = await job_body(request, service.settings.max_job_bytes)

    def assemble() -> bytes:
        try:
            given = json.loads(body)
            files = {name: b64decode(content) for name, content in given["files"].items()}
            call = drafts.assemble, given["text"].encode(errors="replace"), files
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise Fault("invalid_request", "Send text, and files in base64 by name.") from None
        if not _reading.acquire(blocking=False):
            raise Fault("rate_limit", "Other files are being read. Try again in a moment.")
        try:
            return bytes(call_apart(call, _READING_SECONDS, _READING_BYTES))
        except OverLimitError as limit:
            reason = (
                f"reading its files took more than {limit}. Send it with: sensemble run --server"
            )
            raise JobError("job", reason) from None
        finally:
            _reading.release()

    return Response(await run_in_threadpool(assemble), media_type="application/json")


@router.get("/jobs/{job_id}/summary")
def console_summary(job_id: str, service: TheService, owner: Owner) -> dict[str, Any]:
    result = result_of(service.store, service.store.jobs.get(owner, job_id))
    failures = _failures(result)
    told = tuple(f"(status {each['status']};" for each in failures)
    return {
        "blocks": [*map(as_cells, summary(replace(result, warnings=[])))],
        "warnings": [note for note in result.warnings if not any(x in note for x in told)],
        "failures": failures,
    }


def _failures(result: Result) -> list[dict[str, Any]]:
    status = np.asarray(result["status"]) if "status" in result else np.empty(0, int)
    counts = result["status_counts"] if "status_counts" in result else np.bincount(status)
    return [
        dict(zip(("cause", "remedy"), cause_and_remedy(code), strict=True))
        | {
            "status": code,
            "count": int(count),
            "members": [
                str(result.labels.member[at])
                for at in np.flatnonzero(status == code)[:_MOST_NAMED_FAILURES]
            ],
        }
        for code, count in enumerate(counts)
        if count and code >= FIRST_FAILURE
    ]


@router.get("/jobs/{job_id}/plot")
def console_plot(
    job_id: str,
    service: TheService,
    owner: Owner,
    array: str | None = None,
    outputs: str | None = None,
    parameters: str | None = None,
    members: str | None = None,
    format: str | None = None,
) -> Response:
    """`outputs` and `parameters` are positions. `members` are ids, in a job that has them."""
    from sensemble_solvers.reports import plots
    from sensemble_solvers.reports.plots.scene import scene_of

    result = result_of(service.store, service.store.jobs.get(owner, job_id))
    arrays = plots.drawable(result)
    array = array if array in arrays else arrays[0]
    every = plots.output_names(result, array), plots.parameter_names(result, array)
    known = [plots.choices(result, names) for names in every]
    chosen = [
        [names[at] for at in pictures.positions_in(text) if at < len(names)]
        for names, text in zip(known, (outputs, parameters), strict=True)
    ]
    with pictures.drawn(result, chosen[0], _positions(result, members), chosen[1], array) as figure:
        if format in pictures.MEDIA_TYPES:
            return pictures.as_response(figure, format)
        scene = scene_of(figure)
    scene |= {"array": array, "arrays": arrays, "outputs": known[0], "parameters": known[1]}
    ids = [] if "status_counts" in result else result.labels.member
    scene["members"] = None if len(ids) < 2 else [str(ids[0]), str(ids[-1])]
    return Response(json.dumps(scene, separators=(",", ":")), media_type="application/json")


def _positions(result: Result, text: str | None) -> list[int]:
    if isinstance(ids := result.labels.member, range) or not text:
        return pictures.positions_in(text)
    places = {str(label): at for at, label in enumerate(ids)}
    if stray := next((name for name in pictures.names_in(text) if name not in places), None):
        raise Fault(
            "invalid_request", f"members: there is no {quote(stray)}. List ids, with commas."
        )
    return [places[name] for name in pictures.names_in(text)]
