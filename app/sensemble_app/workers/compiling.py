"""Inside a worker: long compiles, each in a process of its own, in turns and within limits."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from sensemble_solvers import compiler
from sensemble_solvers.errors import JobFailedError
from sensemble_solvers.machine import usable_cores, whole_setting
from sensemble_solvers.problem import Problem

from .apart import OverLimitError, call_apart

_MOST_OPERATIONS_IN_PLACE = 500
_MOST_SECONDS_IN_PLACE = 3.0
"""A model that looked small, but takes longer than this, begins again as a long one."""
_FEWEST_AT_ONCE = 3
_PULSE_SECONDS = 0.1
Pulse = Callable[[], None]


class Turns:
    """An owner has one compile at a time. A free place goes to whoever had one longest ago."""

    def __init__(self, places: int) -> None:
        self._places, self._changed = places, threading.Condition()
        self._waiting: list[tuple[str, object]] = []
        self._compiling: set[str] = set()
        self._served: dict[str, float] = {}

    @contextlib.contextmanager
    def taken_by(self, owner: str, pulse: Pulse) -> Iterator[None]:
        """`pulse` is called while it waits, and may raise."""
        ticket = owner, object()
        with self._changed:
            self._waiting.append(ticket)
        try:
            while not self._begins(ticket):
                pulse()
        finally:
            with self._changed:
                self._waiting.remove(ticket)
        try:
            yield
        finally:
            with self._changed:
                self._compiling.remove(owner)
                self._changed.notify_all()

    def _begins(self, ticket: tuple[str, object]) -> bool:
        def is_next() -> bool:
            able = (each for each in self._waiting if each[0] not in self._compiling)
            first = min(able, key=lambda each: self._served.get(each[0], 0), default=None)
            return first is ticket and len(self._compiling) < self._places

        with self._changed:
            if begins := self._changed.wait_for(is_next, _PULSE_SECONDS):
                self._compiling.add(ticket[0])
                self._served[ticket[0]] = time.monotonic()
            return begins


_turns = Turns(max(_FEWEST_AT_ONCE, usable_cores() // 2))


class _OverrunError(Exception):
    pass


def compiling_for(owner: str) -> contextlib.AbstractContextManager[None]:
    return compiler.built_by(partial(_build, owner))


def _build(owner: str, function: Callable[..., Any], problem: Problem, kind: Any) -> Any:
    pulse, deadline = compiler.current_pulse(), time.monotonic() + _MOST_SECONDS_IN_PLACE

    def impatiently() -> None:
        pulse()
        if time.monotonic() > deadline:
            raise _OverrunError

    if problem.code_size + len(problem.outputs) <= _MOST_OPERATIONS_IN_PLACE:
        with contextlib.suppress(_OverrunError), compiler.watched(impatiently):
            return function(problem, *kind)
    seconds = whole_setting("SENSEMBLE_MAX_COMPILE_SECONDS", 1800)
    memory = 1_000_000 * whole_setting("SENSEMBLE_MAX_COMPILE_MB", 8000)
    try:
        with _turns.taken_by(owner, pulse):
            return call_apart((function, problem, *kind), seconds, memory, pulse)
    except OverLimitError as limit:
        raise JobFailedError(
            f"Compiling the model took more than this server's limit of {limit}. Use a smaller"
            f" model, or have SENSEMBLE_MAX_COMPILE_{'SECONDS' if limit.is_time else 'MB'} raised.",
            "compile_limit",
        ) from None
