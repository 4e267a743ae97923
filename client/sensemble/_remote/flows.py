"""Everything that a client does, written once and without input or output of its own."""

import contextlib
import json
import secrets
import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime
from typing import Any
from urllib.parse import quote

import numpy as np

from sensemble_solvers.errors import JobFailedError, SensembleError
from sensemble_solvers.formats.raw_result import MEDIA_TYPE
from sensemble_solvers.formats.results import Npy, read_npz
from sensemble_solvers.progress import Progress
from sensemble_solvers.result import Result, from_facts
from sensemble_solvers.spec.arrays import checked_array

from .._errors import LimitError, ServerError
from .._jobs import JobLike, as_job
from .._progress import Listener, listening
from .exchange import Connection, Flow, Reply, Request, failure_of
from .handles import ArraysOnDemand, Fetch, JobHandle
from .payloads import from_base64, split

_FIRST_WAIT = 0.25
"""Seconds for which a submission waits, so that a small job needs no second look."""
_LONG_WAIT = 20.0
_ATTACHMENT_SECONDS = 600
"""An array that was uploaded for a job expires this long after its last use."""
_LONGEST_WAIT = 3600
_RAW = {"Accept": f"{MEDIA_TYPE}, */*;q=0.5"}
_CAPTION = ("name", "description", "tags", "share")
Since = date | str | None


class Flows(Connection):
    def describe(self, kind: str, identifier: str) -> Flow[Any]:
        return self.json(Request("GET", _path(kind, identifier)))

    def delete(self, kind: str, identifier: str) -> Flow[None]:
        (yield from self.exchange(Request("DELETE", _path(kind, identifier)))).body.close()

    def listing(self, kind: str, limit: int | None = None, **params: Any) -> Flow[list[Any]]:
        items: list[Any] = []
        while limit is None or len(items) < limit:
            params["limit"] = limit and min(limit - len(items), 1000)
            page = yield from self.json(Request("GET", f"/v1/{kind}", dict(params)))
            items += page["items"]
            if not (cursor := page["next"]):
                break
            params["cursor"] = cursor
        return items

    def upload(self, array: Any, device: str | None, for_one_job: bool = False) -> Flow[Any]:
        npy = Npy(np.ascontiguousarray(checked_array(array, "array")))
        # Keyed by its content, a job's array gets the same id again, and the job the same body.
        key = npy.digest() if for_one_job else secrets.token_hex(16)
        headers = {
            "Idempotency-Key": key,
            "Content-Type": "application/octet-stream",
            "Content-Length": str(npy.size),
        }
        params = {"device": device, "expires_in": _ATTACHMENT_SECONDS if for_one_job else None}
        return (yield from self.json(Request("POST", "/v1/tensors", params, headers, npy.pieces)))

    def download(self, tensor_id: str) -> Flow[Any]:
        reply = yield from self.exchange(Request("GET", _path("tensors", tensor_id, "/data")))
        return reply.take(np.load)

    def submission(self, job: JobLike, key: str | None = None, store: bool = True) -> Flow[Request]:
        """Upload the job's large arrays, and give the request that makes the job, once."""
        document, arrays = split(as_job(job), store)
        for place, array in arrays:
            place["tensor"] = (yield from self.upload(array, None, for_one_job=True))["id"]
        key = key or secrets.token_hex(16)
        headers = {"Idempotency-Key": key, "Content-Type": "application/json"}
        return Request("POST", "/v1/jobs", {}, headers, json.dumps(document).encode())

    def submit(self, job: JobLike, key: str | None) -> Flow[Any]:
        return _heeded((yield from self.json((yield from self.submission(job, key)))))

    def jobs(
        self, limit: int | None, tag: str | Sequence[str] | None, since: Since, **params: Any
    ) -> Flow[list[Any]]:
        if isinstance(since, date):  # Python takes one without a zone as local, and so do we.
            moment = since if isinstance(since, datetime) else datetime(*since.timetuple()[:3])
            since = moment.astimezone().isoformat()
        tags = [tag] if isinstance(tag, str) else tag and list(tag)
        return self.listing("jobs", limit, tag=tags or None, since=since, **params)

    def update(self, job: JobHandle, *changes: Any) -> Flow[None]:
        """Each of the four is left as it is where `changes` has `...`."""
        fields = {name: x for name, x in zip(_CAPTION, changes, strict=True) if x is not ...}
        body, headers = json.dumps(fields, default=list), {"Content-Type": "application/json"}
        request = Request("PATCH", _path("jobs", job.id), {}, headers, body.encode())
        job.info = _heeded((yield from self.json(request)))

    def spec(self, job_id: str) -> Flow[Any]:
        headers = {"Accept": "application/json"}
        return self.json(Request("GET", _path("jobs", job_id, "/spec"), {}, headers))

    def run_unstored(self, job: JobLike) -> Flow[Result]:
        return (yield from self._unstored((yield from self.submission(job, store=False))))

    def _unstored(self, request: Request) -> Flow[Result]:
        params = {"store": False, "wait": _LONGEST_WAIT}
        reply = yield from self.exchange(
            replace(request, params=params, headers=request.headers | _RAW)
        )
        if not reply.raw:
            raise ServerError(
                "This server is too old for store=False, and has stored the job. Upgrade it.",
                reply.status,
                "unknown",
            )
        return from_facts(*_contents(reply), range(reply.raw.head["members"]))

    def run_and_forget(self, job: JobLike, fetch: Fetch) -> Flow[Result]:
        """Of any size, and leaving no job behind."""
        request = yield from self.submission(job, store=False)
        try:
            return (yield from self._unstored(request))
        except LimitError as error:
            if error.code != "too_large":
                raise
        stored = JobHandle((yield from self.json(request)))
        try:
            result = yield from self.result(stored, None, None, False, fetch)
        except JobFailedError:
            yield from self.delete("jobs", stored.id)
            raise
        yield from self.delete("jobs", stored.id)
        return result

    def plan(self, job: JobLike) -> Flow[Any]:
        return (yield from self.json(replace((yield from self.submission(job)), path="/v1/plan")))

    def run(self, submission: Request, progress: bool | Listener, fetch: Fetch) -> Flow[Result]:
        info = yield from self.json(
            replace(submission, params={"wait": _FIRST_WAIT, "inline": True})
        )
        _heeded(info)
        if (small := info.get("result")) and not (progress or info["tensors"]):
            arrays = from_base64(small["arrays"], info["arrays"])
            return from_facts(arrays, small["facts"], range(info["members"]))
        return (yield from self.result(JobHandle(info), None, None, progress, fetch))

    def withdraw(self, submission: Request, error: BaseException) -> Flow[None]:
        """Cancel the job of a caller who has walked away, perhaps before learning its id."""
        if not isinstance(error, SensembleError):
            with contextlib.suppress(SensembleError):
                yield from self.cancel(JobHandle((yield from self.json(submission))))

    def cancel(self, job: JobHandle) -> Flow[None]:
        job.info = yield from self.json(Request("POST", _path("jobs", job.id, "/cancel")))

    def wait(self, job: JobHandle, timeout: float | None, progress: bool | Listener) -> Flow[None]:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        with listening(progress) as listener:
            while True:
                info = job.info
                if listener:
                    listener(
                        Progress(info["phase"] or "solving", info["members_done"], info["members"])
                    )
                if info["ended_at"]:
                    return
                left = max(deadline - time.monotonic(), 0)
                wait = min(left, _FIRST_WAIT if listener else _LONG_WAIT)
                job.info = yield from self.json(
                    Request("GET", _path("jobs", job.id), {"wait": wait})
                )
                if not job.info["ended_at"] and time.monotonic() >= deadline:
                    raise TimeoutError(f"Job {job.id} is still {job.state} after {timeout:g} s.")

    def result(
        self,
        job: JobHandle,
        arrays: Sequence[str] | None,
        members: range | slice | None,
        progress: bool | Listener,
        fetch: Fetch,
    ) -> Flow[Result]:
        yield from self.wait(job, None, progress)
        if job.state != "succeeded":
            error = job.info.get("error") or {"code": job.state, "message": f"It is {job.state}."}
            raise failure_of(error)
        span = range(job.info["members"])
        if members is not None:
            span = span[members.start : members.stop : members.step]
            if span.step != 1 or not span:
                raise ValueError(
                    f"members: give a run of the job's {job.info['members']:,} members."
                )
        kept = job.tensors if arrays is None and members is None else {}
        if kept:
            arrays = [name for name in job.info["arrays"] if name not in kept]
        names = arrays if arrays is None or isinstance(arrays, str) else ",".join(arrays)
        params = {"format": "npz", "arrays": names, "start": span.start, "stop": span.stop}
        request = Request("GET", _path("jobs", job.id, "/result"), params, _RAW)
        here, facts = _contents((yield from self.exchange(request)))
        result = from_facts(ArraysOnDemand(job, here, fetch) if kept else here, facts, span)
        result.tensors = job.tensors
        return result


def _contents(reply: Reply) -> tuple[dict[str, Any], dict[str, Any]]:
    """A result's arrays and facts."""
    if not reply.raw:
        return reply.take(read_npz)  # type: ignore[no-any-return]
    reply.body.close()
    if not reply.raw.is_whole:
        raise ServerError("The result was cut short. Fetch it again.", reply.status, "unknown")
    return reply.raw.arrays, reply.raw.head["facts"]


def _heeded(info: dict[str, Any]) -> dict[str, Any]:
    """A slip in a reader's name would otherwise show nowhere."""
    for note in info.get("warnings", ()):
        if note.startswith("share: "):
            warnings.warn(note, stacklevel=2)
    return info


def _path(kind: str, identifier: str, rest: str = "") -> str:
    return f"/v1/{kind}/{quote(identifier, safe='').replace('.', '%2E') or '%20'}{rest}"
