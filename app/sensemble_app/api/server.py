"""Serving the application, and stopping gracefully."""

import gc
import os
import socket
import sys
from types import FrameType

import uvicorn

from ..faults import UsageError
from ..logs import log, log_to_stderr
from ..settings import Settings, is_loopback
from .app import create_app
from .service import Service

_DRAIN_SECONDS = 10
_SWITCH_SECONDS = 0.001
"""How long a busy thread may keep the event loop from the interpreter. The default is 5 ms."""


class _Server(uvicorn.Server):
    service: Service

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Requests that wait on a job answer now, so that they do not hold up the stop."""
        self.force_exit, self.should_exit = self.should_exit, True
        self.service.stopping.set()


def serve(settings: Settings) -> None:
    if not (settings.api_keys or settings.allow_no_keys or is_loopback(settings.host)):
        raise UsageError(
            f"Without keys, anyone who can reach {settings.host} could run and read jobs. Set"
            " SENSEMBLE_API_KEYS to owner:key pairs, or pass --allow-no-keys."
        )
    with _listen(settings.host, settings.port) as listener:
        app = create_app(settings)
        config = uvicorn.Config(
            app, log_config=None, access_log=False, timeout_graceful_shutdown=_DRAIN_SECONDS
        )
        server = _Server(config)
        server.service = app.state.service
        host, port = listener.getsockname()[:2]
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        log_to_stderr()
        log("serving", url=url, docs=f"{url}/docs", data_dir=settings.data_dir)
        sys.setswitchinterval(_SWITCH_SECONDS)
        gc.freeze()  # A full collection over every imported module would stall all requests.
        server.run([listener])
        log("stopped")


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, type=socket.SOCK_STREAM
        )[0]
        # asyncio turns off Nagle's delay only on sockets that name TCP as their protocol.
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        listener.bind(address)
        listener.listen()
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "it is not a host name"
        raise UsageError(
            f"Cannot listen on {host} port {port}: {cause}. Choose another --host or --port."
        ) from None
    return listener
