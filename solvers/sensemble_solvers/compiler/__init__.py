"""LLVM in processes of its own: they work side by side, can be stopped, and crash alone."""

import atexit
import contextlib
import contextvars
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from pathlib import Path
from typing import IO, Any, NamedTuple, Self, TypeVar, cast

from ..machine import usable_cores
from ..problem import Problem

_MOST_HELPERS = 8
_PULSE_SECONDS = 0.1
_ATTEMPTS = 2
_pulse = contextvars.ContextVar[Callable[[], None]]("pulse", default=lambda: None)
_idle: list["_Helper"] = []
Built = TypeVar("Built")
Builder = Callable[[Callable[..., Any], Problem, tuple[Any, ...]], Any]
_builder = contextvars.ContextVar[Builder | None]("builder", default=None)
LOADING = threading.RLock()
"""Held while this process loads LLVM or machine code. A fork waits, since LLVM has locks too."""


class NotNowError(Exception):
    """A builder may raise this. A kernel that would only be faster is then done without."""


class Order(NamedTuple):
    source: str
    passes: tuple[str, ...]
    triple: str
    processor: str
    features: str
    effort: int
    """LLVM's level for choosing instructions and registers."""


@contextlib.contextmanager
def watched(pulse: Callable[[], None]) -> Iterator[None]:
    """A compilation within calls `pulse` now and then, and stops if it raises."""
    token = _pulse.set(pulse)
    try:
        yield
    finally:
        _pulse.reset(token)


def current_pulse() -> Callable[[], None]:
    return _pulse.get()


@contextlib.contextmanager
def built_by(builder: Builder) -> Iterator[None]:
    """A server decides where, when and within what limits each kernel is built."""
    token = _builder.set(builder)
    try:
        yield
    finally:
        _builder.reset(token)


def build(function: Callable[..., Built], problem: Problem, *kind: Any) -> Built:
    """`function` writes and compiles a kernel. It may be called in another process."""
    builder = _builder.get()
    return cast(Built, builder(function, problem, kind)) if builder else function(problem, *kind)


class _Helper:
    def __init__(self) -> None:
        import llvmlite

        self._process = subprocess.Popen(
            [sys.executable, "-P", "-S", str(Path(__file__).with_name("backend.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": str(Path(llvmlite.__file__).parents[1])},
        )

    def ask(self, order: Order) -> bytes | str | None:
        """Machine code, or LLVM's complaint. None if the process has ended."""
        sent, received = cast(tuple[IO[bytes], ...], (self._process.stdin, self._process.stdout))
        try:
            pickle.dump(tuple(order), sent)
            sent.flush()
            answer: bytes | str = pickle.load(received)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            return None
        return answer

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> int:
        self.kill()
        with contextlib.suppress(OSError), self._process:
            pass
        return self._process.wait()


class Compilation:
    """Each order is begun as it is added, so that LLVM works while more code is written."""

    def __init__(self) -> None:
        self._threads = futures.ThreadPoolExecutor(min(usable_cores(), _MOST_HELPERS))
        self._orders: list[futures.Future[bytes]] = []
        self._busy: set[_Helper] = set()
        self._is_over, self._last_pulse = False, time.monotonic()

    def __enter__(self) -> Self:
        if helper := _take():  # If it is new, it starts while the code is written.
            _idle.append(helper)
        return self

    def __exit__(self, *_: Any) -> None:
        self._is_over = True
        for helper in [*self._busy]:
            helper.kill()
        self._threads.shutdown(wait=False, cancel_futures=True)

    def add(self, order: Order) -> None:
        self._beat()
        self._orders.append(self._threads.submit(self._fill, order))

    def results(self) -> list[bytes]:
        while futures.wait(self._orders, _PULSE_SECONDS).not_done:
            self._beat()
        return [order.result() for order in self._orders]

    def _beat(self) -> None:
        if time.monotonic() - self._last_pulse >= _PULSE_SECONDS:
            _pulse.get()()
            self._last_pulse = time.monotonic()

    def _fill(self, order: Order) -> bytes:
        for _ in range(_ATTEMPTS):  # An idle helper may have been just about to end.
            if not (helper := _take()):
                from .backend import emit

                return emit(*order)
            self._busy.add(helper)
            answer = None if self._is_over else helper.ask(order)
            self._busy.discard(helper)
            if answer is not None:
                _idle.append(helper)
                if isinstance(answer, str):
                    raise RuntimeError(answer)
                return answer
            code = helper.close()
            if self._is_over:
                break
        raise RuntimeError(f"the compiler's process ended with code {code}")


def compile_one(order: Order) -> bytes:
    with Compilation() as compilation:
        compilation.add(order)
        return compilation.results()[0]


def _take() -> _Helper | None:
    """None where this program cannot start Python."""
    with contextlib.suppress(IndexError):
        while not (helper := _idle.pop()).is_alive:
            helper.close()
        return helper
    if not sys.executable or getattr(sys, "frozen", False):
        return None
    try:
        return _Helper()
    except OSError:
        return None


@atexit.register
def _dismiss() -> None:
    while _idle:
        _idle.pop().close()


os.register_at_fork(after_in_child=_idle.clear)
os.register_at_fork(
    before=LOADING.acquire, after_in_parent=LOADING.release, after_in_child=LOADING.release
)
