"""The executor for a Ray cluster.

Ray's driver runs in a process of its own, since Ray ends that process when it loses its head.
"""

import logging
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any

from sensemble._process import Child
from sensemble_solvers.engines import ENGINES
from sensemble_solvers.engines.contract import EngineInfo
from sensemble_solvers.routing import Place

from ...faults import Fault
from ...logs import log
from ...store.arrays.files import Files
from ..environment import child_environment
from ..executor import Dropped, Event, Failed, Order, Progressed
from ..local import ALWAYS_WARM
from .nodes import Left, Lost, NodeState, merge_engines

_RECONNECT_SECONDS = 2.0
_SURVEY_SECONDS = 60.0
_PLAIN_LOGS = {"RAY_DEDUP_LOGS": "0", "RAY_DISABLE_WORKER_LOG_PREFIX": "1"}
"""The workers' JSON lines then reach the server's log as they are."""


class ClusterExecutor:
    def __init__(self, address: str, files: Files) -> None:
        self._address, self._files = address, files
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._nodes: dict[str, NodeState] = {}
        self._engines: list[EngineInfo] = []
        self._tickets: set[int] = set()
        self._driver: Child | None = None
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._stay_connected, name="ray", daemon=True)

    def start(self, listener: Callable[[Event], None], lost: Callable[[Place, str], None]) -> None:
        self._listener, self._lost = listener, lost
        self._thread.start()

    def engines(self) -> list[EngineInfo]:
        """While there is no node, what the last ones offered, so that jobs can still queue."""
        with self._changed:
            self._changed.wait_for(self._can_answer, _SURVEY_SECONDS)
            found = (info for node in self._nodes.values() for info in node.engines or ())
            self._engines = merge_engines(found) or self._engines
            if self._engines:
                return self._engines
            absent = (
                f"No node of the Ray cluster at {self._address} is ready. See the server's log."
            )
            raise Fault("unavailable", next(iter(self._refusals()), absent))

    def nodes(self, place: Place) -> Sequence[str]:
        with self._changed:
            if self._refusals():  # Jobs then fail with the reason, and do not wait for ever.
                return list(self._nodes)
            return [n.node for n in self._nodes.values() if n.is_ready and n.offers(place)]

    def capacity(self, place: Place) -> int:
        return ENGINES[place.engine].concurrency

    def threads(self, node: str) -> int:
        with self._changed:
            return self._nodes.get(node, NodeState(node)).threads

    def submit(self, order: Order) -> None:
        with self._changed:
            node = self._nodes.get(order.node, NodeState(order.node))
            if node.refusal:
                self._listener(Failed(order.ticket, "unavailable", node.refusal))
            elif not node.is_ready:
                self._listener(Dropped(order.ticket))
            else:
                self._tickets.add(order.ticket)
                self._outbox.put(order)

    def abort(self, ticket: int) -> None:
        with self._changed:
            if ticket in self._tickets:
                self._outbox.put(ticket)

    def is_ready(self) -> bool:
        with self._changed:
            return any(node.is_ready for node in self._nodes.values())

    def close(self) -> None:
        """Ray ends the actors with their driver, and the workers end with them."""
        with self._changed:
            self._closed.set()
            self._changed.notify_all()
            if self._driver:
                self._driver.kill()
        if self._thread.is_alive():
            self._thread.join()

    def _can_answer(self) -> bool:
        """The first answer waits for every node, or a job could miss the only one with a GPU."""
        settled = [bool(node.refusal) or node.engines is not None for node in self._nodes.values()]
        return bool(self._engines or (settled and all(settled)) or self._closed.is_set())

    def _refusals(self) -> list[str]:
        """Each node's, if none can be used."""
        refusals = [node.refusal for node in self._nodes.values() if node.refusal]
        return refusals if len(refusals) == len(self._nodes) else []

    def _stay_connected(self) -> None:
        while driver := self._start_driver():
            try:
                while True:
                    self._hear(driver.receive())
            except EOFError:
                self._lose_driver(driver)
            self._closed.wait(_RECONNECT_SECONDS)

    def _start_driver(self) -> Child | None:
        with self._changed:
            if self._closed.is_set():
                return None
            driver = Child(f"{__package__}.ray_driver", _PLAIN_LOGS | child_environment())
            self._driver, self._outbox = driver, queue.SimpleQueue()
            self._outbox.put((self._address, self._files))
            threading.Thread(target=_write, args=(self._outbox, driver), daemon=True).start()
        log("ray driver started", pid=driver.pid, address=self._address)
        return driver

    def _hear(self, message: Event | NodeState | Left | Lost) -> None:
        with self._changed:
            if isinstance(message, Lost):
                self._lost(message.place, message.node)
            elif isinstance(message, Left):
                self._nodes.pop(message.node, None)
            elif isinstance(message, NodeState):
                self._nodes[message.node] = message
            else:
                if not isinstance(message, Progressed):
                    self._tickets.discard(message.ticket)
                self._listener(message)
            self._changed.notify_all()

    def _lose_driver(self, driver: Child) -> None:
        with self._changed:
            nodes, tickets, self._nodes, self._tickets = self._nodes, self._tickets, {}, set()
            self._outbox.put(None)
        cause = driver.wait()
        level = logging.INFO if self._closed.is_set() else logging.WARNING
        log("ray driver ended", level, pid=driver.pid, cause=cause)
        for node in nodes.values():
            offered = (Place(e.name, device) for e in node.engines or () for device in e.devices)
            for place in {ALWAYS_WARM, *offered}:
                self._lost(place, node.node)
        for ticket in tickets:
            self._listener(Dropped(ticket))


def _write(outbox: queue.SimpleQueue[Any], driver: Child) -> None:
    for message in iter(outbox.get, None):
        driver.send(message)
