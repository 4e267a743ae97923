"""A fresh Python process that we exchange objects with, and that ends when we do.

Unlike `multiprocessing`, it neither forks nor imports the caller's main script again.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from typing import IO, Any

_PARENT_CHECK_SECONDS = 0.25


class Channel:
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._sending = threading.Lock()

    def send(self, message: Any) -> None:
        """A message to a process that has ended is dropped: `receive` reports the end."""
        with self._sending, contextlib.suppress(OSError, ValueError):
            pickle.dump(message, self._outgoing, protocol=5)
            self._outgoing.flush()

    def receive(self) -> Any:
        """Raises `EOFError` once the other process has ended."""
        try:
            return pickle.load(self._incoming)
        except (OSError, pickle.UnpicklingError) as error:
            raise EOFError from error


class Child(Channel):
    """Runs `module`, which calls `connect_to_parent`."""

    def __init__(self, module: str, environment: Mapping[str, str]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,  # Ctrl-C is for the parent, which then decides.
        )
        assert self._process.stdin
        assert self._process.stdout
        super().__init__(self._process.stdout, self._process.stdin)
        self.pid = self._process.pid

    def kill(self) -> None:
        self._process.kill()

    def wait(self) -> str:
        """Wait for the end, and say how it came: `signal SIGSEGV` or `exit code 1`."""
        code = self._process.wait()
        for pipe in (self._incoming, self._outgoing):
            with contextlib.suppress(OSError):
                pipe.close()
        names = {-number.value: f"signal {number.name}" for number in signal.Signals}
        return names.get(code, f"exit code {code}")


def connect_to_parent() -> Channel:
    """Take over standard input and output. What libraries print then goes to standard error."""
    channel = Channel(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    threading.Thread(target=_end_with, args=(int(sys.argv[1]),), daemon=True).start()
    return channel


def _end_with(parent: int) -> None:
    import psutil

    with contextlib.suppress(psutil.Error):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_PARENT_CHECK_SECONDS)
    os._exit(0)
