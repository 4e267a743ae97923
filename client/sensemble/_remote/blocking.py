"""The client for ordinary code."""

import contextlib
import time
from collections.abc import Sequence
from datetime import date
from types import EllipsisType
from typing import Any, Self

import httpx
from numpy.typing import NDArray

from sensemble_solvers.result import Result

from .._jobs import JobLike
from .._progress import Listener
from .exchange import Answer, Flow, Reply, Request
from .flows import Flows
from .handles import Fetch, JobHandle, TensorHandle


class Client:
    """A connection to a server. Threads may share it.

    Args:
        url: Default: `SENSEMBLE_SERVER`, or else http://127.0.0.1:8000.
        api_key: Default: `SENSEMBLE_API_KEY`.
        timeout: Seconds of silence after which a request is given up. It does not limit a job.
        retries: How often to repeat a request that got no answer, or was asked to come back.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float = 60,
        retries: int = 6,
    ) -> None:
        self._flows = Flows(url, api_key, timeout, retries)
        self._http = httpx.Client(**self._flows.options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def run(self, job: JobLike, *, progress: bool | Listener = False, store: bool = True) -> Result:
        """Run a job on the server, as `sensemble.run` does here. Ctrl-C cancels it.

        With `store=False` a small job's result comes sooner, with no progress and no record.
        """
        if not store:
            return self._drive(self._flows.run_unstored(job))
        submission = self._drive(self._flows.submission(job))
        try:
            return self._drive(self._flows.run(submission, progress, fetcher(self._flows)))
        except BaseException as error:
            self._drive(self._flows.withdraw(submission, error))
            raise

    def submit(self, job: JobLike, *, idempotency_key: str | None = None) -> "RemoteJob":
        """Queue a job. Submitting it again with the same key returns the first."""
        return RemoteJob(self, self._drive(self._flows.submit(job, idempotency_key)))

    def plan(self, job: JobLike) -> dict[str, Any]:
        """As `sensemble.plan`, for the server. Large arrays are uploaded, as for `run`."""
        return dict(self._drive(self._flows.plan(job)))

    def job(self, job_id: str) -> "RemoteJob":
        return RemoteJob(self, self._drive(self._flows.describe("jobs", job_id)))

    def jobs(
        self,
        *,
        state: str | None = None,
        limit: int | None = None,
        tag: str | Sequence[str] | None = None,
        name: str | None = None,
        since: date | str | None = None,
        owner: str | None = None,
    ) -> list["RemoteJob"]:
        """Your jobs and those shared with you, newest first.

        Args:
            tag: A job must have each one given.
            name: Any part of the name, in any case.
            since: Submitted then or later. A date or time without a zone is local; such text, UTC.
        """
        flow = self._flows.jobs(limit, tag, since, state=state, name=name, owner=owner)
        return [RemoteJob(self, info) for info in self._drive(flow)]

    def upload(self, array: Any, *, device: str | None = None) -> "RemoteTensor":
        """Store an array on the server. A job takes the tensor, or its id, as `tensor`."""
        return RemoteTensor(self, self._drive(self._flows.upload(array, device)))

    def tensor(self, tensor_id: str) -> "RemoteTensor":
        return RemoteTensor(self, self._drive(self._flows.describe("tensors", tensor_id)))

    def tensors(self) -> list["RemoteTensor"]:
        return [RemoteTensor(self, info) for info in self._drive(self._flows.listing("tensors"))]

    def engines(self) -> list[dict[str, Any]]:
        return self._drive(self._flows.listing("engines"))

    def _run_and_forget(self, job: JobLike) -> Result:
        return self._drive(self._flows.run_and_forget(job, fetcher(self._flows)))

    def _drive(self, flow: Flow[Answer]) -> Answer:
        return drive(self._flows, self._http, flow)


class RemoteJob(JobHandle):
    """A job on a server."""

    def __init__(self, client: Client, info: dict[str, Any]) -> None:
        super().__init__(info)
        self._drive, self._flows = client._drive, client._flows

    def wait(self, timeout: float | None = None, *, progress: bool | Listener = False) -> Self:
        """Return once the job has ended in any way. After `timeout`, raise `TimeoutError`."""
        self._drive(self._flows.wait(self, timeout, progress))
        return self

    def result(
        self,
        *,
        arrays: Sequence[str] | None = None,
        members: range | slice | None = None,
        progress: bool | Listener = False,
    ) -> Result:
        """Wait for the result, and fetch all of it or a part. Raises `JobFailedError`."""
        return self._drive(
            self._flows.result(self, arrays, members, progress, fetcher(self._flows))
        )

    def update(
        self,
        *,
        name: str | EllipsisType | None = ...,
        description: str | EllipsisType | None = ...,
        tags: Sequence[str] | EllipsisType = ...,
        share: Sequence[str] | EllipsisType = ...,
    ) -> Self:
        """Change those that are given. `share` lists every owner who may read the job."""
        self._drive(self._flows.update(self, name, description, tags, share))
        return self

    def spec(self) -> dict[str, Any]:
        """The job as it was sent. Large arrays stand there as the ids of tensors."""
        return dict(self._drive(self._flows.spec(self.id)))

    def cancel(self) -> Self:
        self._drive(self._flows.cancel(self))
        return self

    def delete(self) -> None:
        self._drive(self._flows.delete("jobs", self.id))


class RemoteTensor(TensorHandle):
    """An array on a server."""

    def __init__(self, client: Client, info: dict[str, Any]) -> None:
        super().__init__(info)
        self._drive, self._flows = client._drive, client._flows

    def numpy(self) -> NDArray[Any]:
        array: NDArray[Any] = self._drive(self._flows.download(self.id))
        return array

    def delete(self) -> None:
        self._drive(self._flows.delete("tensors", self.id))


def fetcher(flows: Flows) -> Fetch:
    """Downloads a tensor on a connection of its own, since a result may outlive its client."""

    def fetch(tensor_id: str) -> Any:
        with httpx.Client(**flows.options) as http:
            return drive(flows, http, flows.download(tensor_id))

    return fetch


def drive(flows: Flows, http: httpx.Client, flow: Flow[Answer]) -> Answer:
    with contextlib.closing(flow):
        outcome: Reply | Exception | None = None
        while True:
            try:
                wanted = flow.send(outcome)
            except StopIteration as end:
                answer: Answer = end.value
                return answer
            if isinstance(wanted, Request):
                outcome = _send(flows, http, wanted)
            else:
                time.sleep(wanted)


def _send(flows: Flows, http: httpx.Client, request: Request) -> Reply | Exception:
    content = request.content() if callable(request.content) else request.content
    try:
        with http.stream(content=content, **flows.arguments(request)) as response:
            reply = Reply(response)
            for piece in response.iter_bytes():
                reply.write(piece)
    except httpx.TransportError as error:
        return error
    return reply
