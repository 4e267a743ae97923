"""Wakes the requests that wait on a job."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Callable

from starlette.concurrency import run_in_threadpool

from ..store.jobs import JobRow

_RECHECK_SECONDS = 0.5
"""News of what another process has changed may never come."""


class Changes:
    def __init__(self) -> None:
        self._waiting: dict[str, list[Callable[[], object]]] = {}
        self._latest: deque[str] = deque(maxlen=256)

    def announce(self, job_id: str) -> None:
        """From any thread."""
        self._latest.append(job_id)
        for wake in list(self._waiting.get(job_id, ())):
            wake()

    async def follow(
        self, job_id: str, read: Callable[[], JobRow], seconds: float, new: JobRow | None = None
    ) -> AsyncGenerator[JobRow, None]:
        """The job's record now, and then whenever it may have changed, for `seconds`.

        A `new` record need not be read again, unless there has been news of it.
        """
        loop, changed = asyncio.get_running_loop(), asyncio.Event()
        deadline = loop.time() + seconds

        def wake() -> None:
            loop.call_soon_threadsafe(changed.set)

        waiting = self._waiting.setdefault(job_id, [])
        waiting.append(wake)
        try:
            while True:
                changed.clear()
                yield new if new and job_id not in self._latest else await run_in_threadpool(read)
                if (left := deadline - loop.time()) <= 0 and not new:
                    return
                new = None
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(left, _RECHECK_SECONDS)):
                        await changed.wait()
        finally:
            waiting.remove(wake)
            if not waiting:
                del self._waiting[job_id]
