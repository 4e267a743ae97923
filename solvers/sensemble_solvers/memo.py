"""Values that are made once and shared by threads. Making one never holds up another."""

import functools
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

Value = TypeVar("Value")
Waiting = Callable[[bool], None]
"""Told True now and then while another thread makes the value, and then False. It may raise."""
_WAIT_SECONDS = 0.1
_memos: "weakref.WeakSet[Memo[Any]]" = weakref.WeakSet()


def free_after_fork(lock: Value) -> Value:
    """For a lock around steps that each leave their data whole. Its holder is not in the child."""
    os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock


if TYPE_CHECKING:
    cached_property = functools.cached_property
else:

    class cached_property(functools.cached_property):  # noqa: N801
        """Python 3.11's own has one lock for all instances, so one model would stop the rest."""

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))


class Memo(Generic[Value]):
    """Keeps the `capacity` values last used."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._values: OrderedDict[Hashable, Value] = OrderedDict()
        self._forget_threads()
        _memos.add(self)

    def get(
        self, key: Hashable, make: Callable[[], Value], waiting: Waiting = lambda _: None
    ) -> Value:
        if (value := self._recall(key)) is not None:
            return value
        with self._reading:
            making = self._making.setdefault(key, threading.Lock())
        while not making.acquire(timeout=_WAIT_SECONDS):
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
            making.release()
        return value

    def __contains__(self, key: Hashable) -> bool:
        return key in self._values

    def _recall(self, key: Hashable) -> Value | None:
        with self._reading:
            if key in self._values:
                self._values.move_to_end(key)
            return self._values.get(key)

    def _forget_threads(self) -> None:
        self._reading = threading.Lock()
        self._making: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()


def _after_fork() -> None:
    for memo in _memos:
        memo._forget_threads()


os.register_at_fork(after_in_child=_after_fork)
