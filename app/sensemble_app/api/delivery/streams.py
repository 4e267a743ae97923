"""Downloads. Each holds one piece in memory, and one that stalls is given up."""

from collections.abc import Iterator
from typing import Any

import anyio
from starlette.responses import Response, StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from ..problems import problem
from ..service import Service

_STALLED_SECONDS = 120


def respond_with(
    pieces: Iterator[Any], media_type: str, headers: dict[str, str] | None = None
) -> Response:
    """Stream the pieces. A lone one goes as a plain body, which spares a small result a thread."""
    head = [next(pieces)]
    if (second := next(pieces, None)) is None:
        return Response(head[0], 200, headers, media_type)
    head.append(second)

    def every_piece() -> Iterator[Any]:
        while head:
            yield head.pop(0)
        yield from pieces

    return _Download(every_piece(), 200, headers, media_type)


class _Download(StreamingResponse):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service: Service = scope["app"].state.service
        owner, most = scope["owner"], service.settings.max_downloads
        if service.downloads[owner] >= most:
            detail = f"You have {most:,} downloads under way. Let some end first."
            return await problem("rate_limit", detail)(scope, receive, send)

        async def unless_stalled(message: Message) -> None:
            stall.deadline = anyio.current_time() + _STALLED_SECONDS
            await send(message)

        service.downloads[owner] += 1
        try:
            with anyio.CancelScope() as stall:
                await super().__call__(scope, receive, unless_stalled)
        finally:
            service.downloads[owner] -= 1
