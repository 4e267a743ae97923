"""The client for asyncio. Each method is that of `Client`, awaited."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from datetime import date
from types import EllipsisType
from typing import Any, Self

import httpx
from numpy.typing import NDArray

from sensemble_solvers.result import Result

from .._jobs import JobLike
from .._progress import Listener
from .blocking import fetcher
from .exchange import Answer, Flow, Reply, Request
from .flows import Flows
from .handles import JobHandle, TensorHandle


class AsyncClient:
    """`Client`, for asyncio."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float = 60,
        retries: int = 6,
    ) -> None:
        self._flows = Flows(url, api_key, timeout, retries)
        self._http = httpx.AsyncClient(**self._flows.options)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    async def run(
        self, job: JobLike, *, progress: bool | Listener = False, store: bool = True
    ) -> Result:
        """Cancelling the task cancels the job."""
        if not store:
            return await self._drive(self._flows.run_unstored(job))
        submission = await self._drive(self._flows.submission(job))
        try:
            return await self._drive(self._flows.run(submission, progress, fetcher(self._flows)))
        except BaseException as error:
            await self._drive(self._flows.withdraw(submission, error))
            raise

    async def submit(self, job: JobLike, *, idempotency_key: str | None = None) -> "AsyncRemoteJob":
        return AsyncRemoteJob(self, await self._drive(self._flows.submit(job, idempotency_key)))

    async def plan(self, job: JobLike) -> dict[str, Any]:
        return dict(await self._drive(self._flows.plan(job)))

    async def job(self, job_id: str) -> "AsyncRemoteJob":
        return AsyncRemoteJob(self, await self._drive(self._flows.describe("jobs", job_id)))

    async def jobs(
        self,
        *,
        state: str | None = None,
        limit: int | None = None,
        tag: str | Sequence[str] | None = None,
        name: str | None = None,
        since: date | str | None = None,
        owner: str | None = None,
    ) -> list["AsyncRemoteJob"]:
        flow = self._flows.jobs(limit, tag, since, state=state, name=name, owner=owner)
        return [AsyncRemoteJob(self, info) for info in await self._drive(flow)]

    async def upload(self, array: Any, *, device: str | None = None) -> "AsyncRemoteTensor":
        return AsyncRemoteTensor(self, await self._drive(self._flows.upload(array, device)))

    async def tensor(self, tensor_id: str) -> "AsyncRemoteTensor":
        info = await self._drive(self._flows.describe("tensors", tensor_id))
        return AsyncRemoteTensor(self, info)

    async def tensors(self) -> list["AsyncRemoteTensor"]:
        found = await self._drive(self._flows.listing("tensors"))
        return [AsyncRemoteTensor(self, info) for info in found]

    async def engines(self) -> list[dict[str, Any]]:
        return await self._drive(self._flows.listing("engines"))

    async def _drive(self, flow: Flow[Answer]) -> Answer:
        with contextlib.closing(flow):
            outcome: Reply | Exception | None = None
            while True:
                try:
                    wanted = flow.send(outcome)
                except StopIteration as end:
                    answer: Answer = end.value
                    return answer
                outcome = await (
                    self._send(wanted) if isinstance(wanted, Request) else asyncio.sleep(wanted)
                )

    async def _send(self, request: Request) -> Reply | Exception:
        content = _awaitable(request.content()) if callable(request.content) else request.content
        try:
            async with self._http.stream(
                content=content, **self._flows.arguments(request)
            ) as response:
                reply = Reply(response)
                async for piece in response.aiter_bytes():
                    reply.write(piece)
        except httpx.TransportError as error:
            return error
        return reply


class AsyncRemoteJob(JobHandle):
    def __init__(self, client: AsyncClient, info: dict[str, Any]) -> None:
        super().__init__(info)
        self._drive, self._flows = client._drive, client._flows

    async def wait(
        self, timeout: float | None = None, *, progress: bool | Listener = False
    ) -> Self:
        await self._drive(self._flows.wait(self, timeout, progress))
        return self

    async def result(
        self,
        *,
        arrays: Sequence[str] | None = None,
        members: range | slice | None = None,
        progress: bool | Listener = False,
    ) -> Result:
        flow = self._flows.result(self, arrays, members, progress, fetcher(self._flows))
        return await self._drive(flow)

    async def update(
        self,
        *,
        name: str | EllipsisType | None = ...,
        description: str | EllipsisType | None = ...,
        tags: Sequence[str] | EllipsisType = ...,
        share: Sequence[str] | EllipsisType = ...,
    ) -> Self:
        await self._drive(self._flows.update(self, name, description, tags, share))
        return self

    async def spec(self) -> dict[str, Any]:
        return dict(await self._drive(self._flows.spec(self.id)))

    async def cancel(self) -> Self:
        await self._drive(self._flows.cancel(self))
        return self

    async def delete(self) -> None:
        await self._drive(self._flows.delete("jobs", self.id))


class AsyncRemoteTensor(TensorHandle):
    def __init__(self, client: AsyncClient, info: dict[str, Any]) -> None:
        super().__init__(info)
        self._drive, self._flows = client._drive, client._flows

    async def numpy(self) -> NDArray[Any]:
        array: NDArray[Any] = await self._drive(self._flows.download(self.id))
        return array

    async def delete(self) -> None:
        await self._drive(self._flows.delete("tensors", self.id))


async def _awaitable(pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
    for piece in pieces:
        yield piece
