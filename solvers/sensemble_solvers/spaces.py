"""Small computations on a job's arrays, made where those arrays are."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from . import devices
from .memo import Memo
from .problem import Rows

_FEW = 32
"""So few numbers are added up sooner in Python than by NumPy."""


def sum_of_rows(table: Any) -> Any:
    """NumPy adds them one after another, which float32 cannot bear, so its sum is in float64."""
    return table.sum(axis=0, dtype=float if isinstance(table, np.ndarray) else None)


class HostSpace:
    """NumPy's arrays. Those of a device that only its engine can compute on are copied here."""

    keeps_results = False
    """Whether the device has arrays to give to a caller who named it but brought none of theirs."""

    def __init__(self, device: str, transfers: devices.Transfers) -> None:
        self._device, self._transfers = device, transfers

    def apply(self, function: Callable[..., Any], *arrays: Any) -> Any:
        """`function` is given an array namespace, and then the arrays."""
        return function(np, *map(self.read, arrays))

    def read(self, array: Any) -> Any:
        return devices.to_host(array, self._device, self._transfers)

    def place(self, array: Any) -> Any:
        return array

    def rows(self, mask: Any) -> Rows:
        indices = np.flatnonzero(mask)
        return Rows(indices, len(indices))

    def zeros_like(self, array: Any) -> Any:
        return self.apply(_zeros_like, array)

    def totals(self, status: Any, method: Any, steps: Any) -> list[int]:
        """The worst status, how many members had the second method, and the mean of the steps."""
        if type(steps) is np.ndarray and len(steps) <= _FEW:
            counts = steps.tolist()
            return [max(status.tolist()), sum(method.tolist()), sum(counts) // len(counts)]
        return list(self.read(self.apply(_totals, status, method, steps)).tolist())

    def hand_over(self, array: Any, library: str | None) -> Any:
        """One of a result's arrays, on the device, for a caller who uses `library` there."""
        return devices.as_library(self.place(array), library)


class JaxSpace(HostSpace):
    """A device's arrays, of which only counts come to the host."""

    keeps_results = True

    def apply(self, function: Callable[..., Any], *arrays: Any) -> Any:
        return run_program(_compiled(function), *self.place(arrays))

    def place(self, array: Any) -> Any:
        return devices.to_device(array, self._device, self._transfers)

    def rows(self, mask: Any) -> Rows:
        indices, count = self.apply(_true_rows, mask)
        return Rows(indices, int(self.read(count)))


class _Stopwatch(threading.local):
    seconds = 0.0


_compiling = _Stopwatch()
_programs: Memo[Any] = Memo(capacity=1024)


def seconds_compiling() -> float:
    """That this thread has spent in `compiling`, on what it found only while solving to need."""
    return _compiling.seconds


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    began = time.perf_counter()
    yield
    _compiling.seconds += time.perf_counter() - began


def run_program(program: Any, *arrays: Any, static: tuple[int, ...] = ()) -> Any:
    """A jitted function, which is compiled for each new shape and layout of its arrays."""
    jax = devices.load_jax()

    def compile_it() -> Any:
        with compiling():
            return program.lower(*static, *arrays).compile()

    leaves, structure = jax.tree.flatten(arrays)
    key = (program, static, structure, *((a.shape, a.dtype, a.format) for a in leaves))
    with jax.enable_x64(True):
        return _programs.get(key, compile_it)(*arrays)


def _zeros_like(xp: Any, array: Any) -> Any:
    return xp.zeros_like(array)


def _totals(xp: Any, status: Any, method: Any, steps: Any) -> Any:
    mean_steps = steps.sum(dtype="float32") / len(steps)
    return xp.asarray([status.max(), xp.count_nonzero(method), mean_steps], "int32")


def _true_rows(xp: Any, mask: Any) -> Any:
    return xp.flatnonzero(mask, size=len(mask)).astype("int32"), mask.sum(dtype="int32")


@functools.cache
def _compiled(function: Callable[..., Any]) -> Any:
    jax = devices.load_jax()
    return jax.jit(functools.partial(function, jax.numpy), keep_unused=True)
