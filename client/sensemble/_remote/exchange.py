"""One request with its retries, and the errors that its answer stands for.

A flow is a generator. It yields a `Request` and is sent the `Reply`, or yields seconds to sleep.
"""

import itertools
import json
import os
import random
import tempfile
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from typing import IO, Any, TypeVar

import httpx

from sensemble_solvers import __version__
from sensemble_solvers.errors import JobError, JobFailedError, JobTimeoutError, SensembleError
from sensemble_solvers.formats.raw_result import MAGIC, RawReader

from .. import _errors as errors

_CONNECT_SECONDS = 5.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 8.0
_BODY_IN_MEMORY = 1 << 30
_WORTH_RETRYING = (429, 502, 503, 504)
_ERRORS: dict[int, type[errors.ServerError]] = {
    **dict.fromkeys((401, 403), errors.AuthenticationError),
    **dict.fromkeys((404, 410), errors.NotFoundError),
    409: errors.ConflictError,
    **dict.fromkeys((413, 429, 507), errors.LimitError),
}


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    params: dict[str, Any] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    content: bytes | Callable[[], Iterator[bytes]] | None = None
    """A stream comes as a function, so that a retry can start it again."""


class Reply:
    def __init__(self, response: httpx.Response) -> None:
        self.status, self.headers = response.status_code, response.headers
        self.body: IO[bytes] = tempfile.SpooledTemporaryFile(_BODY_IN_MEMORY)  # noqa: SIM115
        self.raw: RawReader | None = None
        self._start = b""

    def write(self, piece: bytes) -> None:
        """A result is told by its first bytes, since a proxy may change the content's type."""
        if len(self._start) < len(MAGIC):
            self._start += piece
            if self._start.startswith(MAGIC):
                self.raw, piece = RawReader(), self._start
        (self.raw or self.body).write(piece)

    def take(self, read: Callable[[IO[bytes]], Any]) -> Any:
        with self.body as body:
            body.seek(0)
            return read(body)


Answer = TypeVar("Answer")
Flow = Generator[Request | float, Any, Answer]


class Connection:
    """A client's settings, without any input or output."""

    def __init__(self, url: str | None, api_key: str | None, timeout: float, retries: int) -> None:
        url = url or os.environ.get("SENSEMBLE_SERVER") or "http://127.0.0.1:8000"
        key = (api_key or os.environ.get("SENSEMBLE_API_KEY", "")).strip()
        if not (key.isascii() and key.isprintable()):
            raise SensembleError("api_key: it holds a character that no key has. Copy it again.")
        try:
            self.url = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL:
            self.url = httpx.URL()
        if self.url.scheme not in ("http", "https") or not self.url.host:
            raise SensembleError(f"{url!r} is not a server's address, as http://localhost:8000 is.")
        headers = {"User-Agent": f"sensemble/{__version__}"}
        self.options: dict[str, Any] = {
            "base_url": self.url,
            "headers": headers | ({"Authorization": f"Bearer {key}"} if key else {}),
        }
        self._timeout, self._retries = timeout, retries

    def arguments(self, request: Request) -> dict[str, Any]:
        """For httpx, all but the content."""
        seconds = self._timeout + request.params.get("wait", 0)
        return {
            "method": request.method,
            "url": request.path,
            "params": {name: value for name, value in request.params.items() if value is not None},
            "headers": request.headers,
            "timeout": httpx.Timeout(seconds, connect=min(_CONNECT_SECONDS, self._timeout)),
        }

    def exchange(self, request: Request) -> Flow[Reply]:
        """Every request of ours can be repeated: those that create something carry a key."""
        longest, patient_until = _FIRST_PAUSE, None
        for attempt in itertools.count():
            pause, longest = longest * random.uniform(0.75, 1.25), min(2 * longest, _LONGEST_PAUSE)
            reply = yield request
            if isinstance(reply, Exception):
                error: SensembleError = errors.UnreachableError(
                    f"No answer from {self.url.netloc.decode()}: {reply or type(reply).__name__}."
                    " Check the address, and that sensemble serve is running."
                )
            elif reply.status < 300 or (
                attempt and (request.method, reply.status) == ("DELETE", 404)
            ):
                answer: Reply = reply
                return answer
            else:
                error = _error_of(reply)
                if reply.status not in _WORTH_RETRYING:
                    break
                if (asked := reply.headers.get("retry-after", "")).isdecimal():
                    pause = max(pause, min(float(asked), 60))
                if reply.status == 503 and self._retries:
                    # A database can take longer to restart than the retries last.
                    patient_until = patient_until or time.monotonic() + self._timeout
            if attempt >= self._retries and time.monotonic() >= (patient_until or 0):
                break
            yield pause
        raise error

    def json(self, request: Request) -> Flow[Any]:
        reply = yield from self.exchange(request)
        try:
            return reply.take(json.load)
        except ValueError:
            detail = f"{self.url.netloc.decode()} does not answer as Sensemble does."
            raise errors.ServerError(detail, reply.status, "unknown") from None


def failure_of(error: dict[str, str]) -> JobFailedError:
    kinds = {"cancelled": errors.JobCancelledError, "timeout": JobTimeoutError}
    return kinds.get(error["code"], JobFailedError)(error["message"], error["code"])


def _error_of(reply: Reply) -> SensembleError:
    try:
        problem = reply.take(json.load)
        detail, code = str(problem["detail"]), str(problem["code"])
    except (ValueError, KeyError, TypeError):
        problem, detail, code = {}, f"The server answered with HTTP {reply.status}.", "unknown"
    if failure := problem.get("error"):
        return failure_of(failure)
    if code == "invalid_job":
        place = problem.get("field", "")
        return JobError(place, detail.removeprefix(f"{place}: "))
    return _ERRORS.get(reply.status, errors.ServerError)(detail, reply.status, code)
