"""One call in a process of its own, which is ended if it takes too much time or memory."""

import contextlib
import os
import queue
import signal
import threading
import time
from collections.abc import Callable
from typing import Any

import psutil

from sensemble._process import Child, connect_to_parent
from sensemble_solvers.errors import JobError, format_bytes
from sensemble_solvers.symbolic import storage

from .environment import child_environment

_PULSE_SECONDS = 0.1
_NICENESS = 10


class OverLimitError(Exception):
    def __init__(self, limit: str, is_time: bool) -> None:
        super().__init__(limit)
        self.is_time = is_time


def call_apart(
    call: tuple[Any, ...], seconds: int, memory: int, pulse: Callable[[], None] = lambda: None
) -> Any:
    """`call` is a function and its arguments. `pulse` is called meanwhile, and may raise."""
    child, began = Child(__name__, child_environment()), time.monotonic()
    answers: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def ask() -> None:
        try:
            child.send(storage.dumps(call))
            answers.put(child.receive())
        except Exception:
            answers.put(None)

    asking = threading.Thread(target=ask, daemon=True)
    asking.start()
    try:
        while asking.is_alive():
            pulse()
            if time.monotonic() - began > seconds:
                raise OverLimitError(f"{seconds:,} s", is_time=True)
            if _memory_of(child.pid) > memory:
                raise OverLimitError(f"{format_bytes(memory)} of memory", is_time=False)
            asking.join(_PULSE_SECONDS)
    finally:
        with contextlib.suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)  # With any that it started.
        end = child.wait()
    if isinstance(answer := answers.get(), tuple):
        return answer[0]
    raise answer or RuntimeError(f"a process ended with {end}")


def _memory_of(pid: int) -> int:
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        return sum(each.memory_info().rss for each in (process, *process.children()))
    return 0


def main() -> None:
    parent = connect_to_parent()
    os.nice(_NICENESS)
    function, *args = storage.loads(parent.receive())
    try:
        parent.send((function(*args),))
    except (JobError, RuntimeError) as error:
        parent.send(error)
    with contextlib.suppress(EOFError):
        parent.receive()
