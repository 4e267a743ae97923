"""Who may make a request, and how often. This runs before any body is read."""

import hashlib
import hmac
import time
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..faults import Fault
from ..settings import Settings, is_loopback
from ..workers.dispatch.metrics import Metrics
from .problems import problem

LOCAL_OWNER = "local"
"""Owns everything on a server without keys."""


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics) -> None:
        self._app, self._settings, self._metrics = app, settings, metrics
        self._owners = [(_digest(key), owner) for key, owner in settings.api_keys.items()]
        self._allowances: dict[str, tuple[float, float]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began = time.perf_counter()

        async def measured(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "name", "none")
                self._metrics.requests.labels(route, message["status"]).observe(
                    time.perf_counter() - began
                )
                message["headers"] = [*message["headers"], (b"x-content-type-options", b"nosniff")]
            await send(message)

        headers = Headers(scope=scope)
        try:
            if not self._owners:
                self._refuse_other_sites(headers, is_page=scope["path"] in ("/", "/docs"))
            if "/v1/" in scope["path"]:
                scope["owner"] = self._identify(headers) if self._owners else LOCAL_OWNER
                self._count_request(scope["owner"])
        except Fault as fault:
            return await problem(fault.code, str(fault))(scope, receive, measured)
        return await self._app(scope, receive, measured)

    def _identify(self, headers: Headers) -> str:
        scheme, _, key = headers.get("authorization", "").partition(" ")
        given = _digest(key.strip())
        # Digests are all one length, and every key is compared, so the time taken tells nothing.
        matches = [owner for digest, owner in self._owners if hmac.compare_digest(digest, given)]
        if scheme.lower() != "bearer" or not matches:
            raise Fault(
                "unauthorized", "Send a valid key, as the header Authorization: Bearer KEY."
            )
        return matches[0]

    def _refuse_other_sites(self, headers: Headers, is_page: bool) -> None:
        """A browser lets any page send requests here, also under a name rebound to this machine.

        A link to one of our pages may stand anywhere, since following it changes nothing.
        """
        host, origin = headers.get("host", ""), headers.get("origin")
        foreign = origin is not None and origin.partition("://")[2] != host
        foreign |= headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if foreign and not is_page:
            raise Fault("forbidden", "A server without keys refuses requests from other sites.")
        if not (self._settings.allow_no_keys or is_loopback(_hostname(host))):
            raise Fault(
                "forbidden",
                "A server without keys answers only as localhost. Set SENSEMBLE_API_KEYS.",
            )

    def _count_request(self, owner: str) -> None:
        """A token bucket that holds one second's requests."""
        rate, now = self._settings.max_requests_per_second, time.monotonic()
        most = max(rate, 1)
        left, then = self._allowances.get(owner, (most, now))
        left = min(most, left + (now - then) * rate)
        if left < 1:
            raise Fault("rate_limit", f"The limit is {rate:g} requests a second. Slow down.")
        self._allowances[owner] = left - 1, now


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


def _hostname(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
