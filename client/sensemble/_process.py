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

from sensemble_solvers import devices

_PARENT_CHECK_SECONDS = 0.25


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Another library's array travels as NumPy's, so that the child need not load it."""
        if devices.library_of(value):
            return devices.as_numpy(value).__reduce_ex__(5)
        return NotImplemented


class Channel:
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._sending = threading.Lock()

    def send(self, message: Any) -> None:
        """A message to a process that has ended is dropped: `receive` reports the end."""
        with self._sending, contextlib.suppress(OSError, ValueError):
            _Pickler(self._outgoing, protocol=5).dump(message)
            self._outgoing.flush()

    def fileno(self) -> int:
        """Of the pipe that messages come by."""
        return self._incoming.fileno()

    def receive(self) -> Any:
        """Raises `EOFError` once the other process has ended."""
        try:
            return pickle.load(self._incoming)
        except (OSError, pickle.UnpicklingError) as error:
            raise EOFError from error


class Child(Channel):
    """Runs `main` of `module`, which calls `connect_to_parent`. It prints to standard error."""

    def __init__(
        self, module: str, environment: Mapping[str, str], first_import: str | None = None
    ) -> None:
        program = f"import {first_import or 'sys'}, {module} as child; child.main()"
        (their_input, outgoing), (incoming, their_output) = os.pipe(), os.pipe()
        super().__init__(os.fdopen(incoming, "rb"), os.fdopen(outgoing, "wb"))
        arguments = map(str, (os.getpid(), their_input, their_output))
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", program, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=(their_input, their_output),
                env=environment,
                start_new_session=True,  # Ctrl-C is for the parent, which then decides.
            )
        finally:
            os.close(their_input)
            os.close(their_output)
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
    parent, incoming, outgoing = map(int, sys.argv[1:])
    for descriptor in (incoming, outgoing):
        os.set_inheritable(descriptor, False)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    return Channel(os.fdopen(incoming, "rb"), os.fdopen(outgoing, "wb"))


def _end_with(parent: int) -> None:
    import psutil

    with contextlib.suppress(psutil.Error):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_PARENT_CHECK_SECONDS)
    os._exit(0)
