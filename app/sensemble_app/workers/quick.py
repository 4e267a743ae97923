"""A process for small jobs that are not stored, and that come again with other numbers.

It is shown a job that the queue has run quickly. From then on it answers that job itself, with no
record, file or thread in between. Whatever it does not know, or takes long over, goes to the queue.
"""

import asyncio
import contextlib
import os
import queue
import threading
import time
from typing import Any

from sensemble._process import Child, connect_to_parent
from sensemble_solvers import compiler, execution, reruns
from sensemble_solvers.formats.job_file import parse_json
from sensemble_solvers.formats.result_source import Source
from sensemble_solvers.formats.results import writer_for
from sensemble_solvers.spec import Job

from .compiling import compiling_for
from .environment import child_environment

QUICK_SECONDS = 0.05
_MOST_BYTES = 1 << 20
_STUCK_SECONDS = 2.0


class QuickProcess:
    """For one event loop. It starts when it is first shown a job."""

    def __init__(self) -> None:
        self._child: Child | None = None
        self._turn, self._is_ready = asyncio.Lock(), False
        self._starting: asyncio.Task[None] | None = None

    async def answer(self, body: bytes, kind: str) -> bytes | None:
        """The result in that format, or None."""
        if not self._is_ready or len(body) > _MOST_BYTES:
            return None
        async with self._turn:
            if not (self._child and self._is_ready):
                return None
            self._child.send((body, kind))
            answer: bytes | None = await self._receive(self._child, _STUCK_SECONDS)
            return answer

    async def show(self, body: bytes) -> None:
        if len(body) > _MOST_BYTES:
            return
        if self._child is None:
            self._child = Child(__name__, child_environment())
            self._starting = asyncio.create_task(self._start(self._child, body))
        elif self._is_ready:
            async with self._turn:
                if self._child and self._is_ready:
                    self._child.send((body, None))

    def close(self) -> None:
        child, self._child, self._is_ready = self._child, None, False
        if child:
            child.kill()
            threading.Thread(target=child.wait, daemon=True).start()

    async def _start(self, child: Child, body: bytes) -> None:
        self._is_ready = bool(await self._receive(child, None))
        if self._is_ready:
            await self.show(body)

    async def _receive(self, child: Child, seconds: float | None) -> Any:
        """Without an answer the process is ended, since a late one would go to the next caller."""
        loop, has_come, pipe = asyncio.get_running_loop(), asyncio.Event(), child.fileno()
        loop.add_reader(pipe, has_come.set)
        try:
            try:
                async with asyncio.timeout(seconds):
                    await has_come.wait()
            finally:
                loop.remove_reader(pipe)
            return child.receive()
        except BaseException as error:
            self.close()
            if not isinstance(error, TimeoutError | EOFError):
                raise
            return None


def _answer(body: bytes, kind: str) -> bytes | None:
    deadline = time.monotonic() + QUICK_SECONDS

    def hurry(_: object) -> None:
        if time.monotonic() > deadline:
            raise TimeoutError

    request = None
    try:
        request = reruns.take_apart(parse_json(body, "job"))
        with compiler.built_by(_nobody):
            result = execution.execute_again(request, hurry) if request else None
        if result is not None:
            return b"".join(writer_for(kind).write(Source.of(result)))
    except Exception:  # The queue meets it again, and reports it.
        if request:
            reruns.forget(request)
    return None


def _nobody(*_: object) -> None:
    raise compiler.NotNowError


def _learn(shown: "queue.Queue[bytes]") -> None:
    while True:
        body = shown.get()
        with contextlib.suppress(Exception), compiling_for(""):
            if request := reruns.take_apart(document := parse_json(body, "job")):
                execution.execute(Job.model_validate(document), request=request)


def main() -> None:
    parent, shown = connect_to_parent(), queue.Queue[bytes](maxsize=4)
    threading.Thread(target=_learn, args=(shown,), daemon=True).start()
    parent.send(True)
    try:
        while True:
            body, kind = parent.receive()
            if kind:
                parent.send(_answer(body, kind))
            elif not shown.full():
                shown.put(body)
    finally:
        os._exit(0)
