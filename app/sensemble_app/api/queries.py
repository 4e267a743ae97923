"""A warning in the reply, for each query parameter that its route does not take."""

import json
from urllib.parse import parse_qsl

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sensemble_solvers.errors import quote, suggest

_MOST_WARNINGS = 5


class QueryWarnings:
    """It goes in a `Warning` header and, if the body is one JSON object, in its `warnings`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["query_string"]:
            return await self._app(scope, receive, send)
        held: Message = {}
        warnings: list[str] = []

        async def warning(message: Message) -> None:
            if message["type"] == "http.response.start":
                warnings.extend(_warnings(scope))
                if warnings:
                    held.update(message)
                    return
            elif held:
                await send(_with_warnings(held, message, warnings))
                held.clear()
            await send(message)

        return await self._app(scope, receive, warning)


def _warnings(scope: Scope) -> list[str]:
    if "/v1/" not in scope["path"] or not hasattr(route := scope.get("route"), "dependant"):
        return []
    known = [field.alias for field in route.dependant.query_params]  # type: ignore[union-attr]
    given = dict(parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=True))
    return [
        f"The query parameter {quote(name)} is unknown, and was ignored."
        f" {suggest(name, known) if known else 'This route takes none.'}"
        for name in [name for name in given if name not in known][:_MOST_WARNINGS]
    ]


def _with_warnings(start: Message, first: Message, warnings: list[str]) -> Message:
    """The `first` piece of the body is changed in place."""
    start = dict(start, headers=[*start["headers"]])
    headers, body = MutableHeaders(scope=start), bytes(first.get("body", b""))
    for warning in warnings:
        headers.append("warning", f"299 sensemble {json.dumps(warning)}")
    is_whole_object = not first.get("more_body") and body.startswith(b"{")
    if is_whole_object and "json" in headers.get("content-type", ""):
        document = json.loads(body)
        document["warnings"] = [*document.get("warnings", ()), *warnings]
        first["body"] = json.dumps(document, separators=(",", ":")).encode()
        headers["content-length"] = str(len(first["body"]))
    return start
