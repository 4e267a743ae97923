"""A bounded store of compiled kernels, shared by threads."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")
Waiting = Callable[[bool], None]
"""Told True now and then while another thread is compiling, and then False. It may raise."""
_WAIT_SECONDS = 0.1


class Memo(Generic[Value]):
    """Keeps the `capacity` values last used. Each is made once, and a hit never waits for that."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._values: OrderedDict[Hashable, Value] = OrderedDict()
        self._reading, self._making = threading.Lock(), threading.Lock()

    def get(
        self, key: Hashable, make: Callable[[], Value], waiting: Waiting = lambda _: None
    ) -> Value:
        if (value := self._recall(key)) is not None:
            return value
        while not self._making.acquire(timeout=_WAIT_SECONDS):
            waiting(True)
        try:
            waiting(False)
            if (value := self._recall(key)) is None:
                value = make()
                with self._reading:
                    self._values[key] = value
                    if len(self._values) > self._capacity:
                        self._values.popitem(last=False)
        finally:
            self._making.release()
        return value

    def __contains__(self, key: Hashable) -> bool:
        return key in self._values

    def _recall(self, key: Hashable) -> Value | None:
        with self._reading:
            if key in self._values:
                self._values.move_to_end(key)
            return self._values.get(key)
