"""The executor for one machine: a long-lived process for each place."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from sensemble._process import Child
from sensemble_solvers.engines import ENGINES
from sensemble_solvers.engines.contract import EngineInfo
from sensemble_solvers.errors import SensembleError
from sensemble_solvers.machine import usable_cores
from sensemble_solvers.routing import DEFAULT_PLACE, Place

from ..faults import Fault
from ..logs import log
from .environment import child_environment
from .executor import HERE, Crashed, Dropped, Event, Failed, Order, Progressed
from .process import READY, SPENT

ALWAYS_WARM = DEFAULT_PLACE
_ABORT_GRACE_SECONDS = 0.75
_RESTART_PAUSE_SECONDS = 0.5


class _Worker:
    """Threads do the reading and the writing, so that a stuck process holds up nobody."""

    def __init__(self, place: Place, listen: Callable[["_Worker"], None]) -> None:
        self.place, engine = place, ENGINES[place.engine]
        environment = child_environment() | engine.environment()
        self.child = Child(f"{__package__}.process", environment, engine.first_import)
        self.tickets: set[int] = set()
        self.is_ready = self.was_killed = False
        self.outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.outbox.put(place.engine)
        threading.Thread(target=self._write, daemon=True).start()
        self.reader = threading.Thread(target=listen, args=(self,), daemon=True)
        self.reader.start()
        log("worker started", pid=self.child.pid, **place._asdict())

    def _write(self) -> None:
        for message in iter(self.outbox.get, None):
            self.child.send(message)

    def kill(self) -> None:
        self.was_killed = True
        self.child.kill()


class LocalExecutor:
    def __init__(self, keeps_warm: bool = True) -> None:
        self._keeps_warm, self._threads = keeps_warm, usable_cores()
        self._workers: dict[Place, _Worker] = {}
        self._lock, self._surveying = threading.Lock(), threading.Lock()
        self._engines: list[EngineInfo] | None = None
        self._closed = False

    def start(self, listener: Callable[[Event], None], lost: Callable[[Place, str], None]) -> None:
        self._listener, self._lost = listener, lost
        if self._keeps_warm:
            with self._lock:
                self._worker(ALWAYS_WARM)

    def engines(self) -> list[EngineInfo]:
        with self._surveying:
            if self._engines is None:
                environment = child_environment()
                for engine in ENGINES.values():
                    environment |= {} if engine.needs_own_process else engine.environment()
                child = Child(f"{__package__}.survey", environment)
                try:
                    self._engines = list(child.receive())
                except EOFError:
                    detail = f"Loading the engines ended with {child.wait()}. See the server's log."
                    raise Fault("unavailable", detail) from None
                threading.Thread(target=child.wait, daemon=True).start()
            return self._engines

    def nodes(self, place: Place) -> Sequence[str]:
        return [HERE]

    def capacity(self, place: Place) -> int:
        return ENGINES[place.engine].concurrency

    def threads(self, node: str) -> int:
        return self._threads

    def submit(self, order: Order) -> None:
        with self._lock:
            try:
                worker = self._worker(order.place)
            except (SensembleError, OSError) as error:
                message = f"No worker can start: {error}"
                self._listener(Failed(order.ticket, "unavailable", message, is_engines_fault=True))
                return
            worker.tickets.add(order.ticket)
            worker.outbox.put(order)

    def abort(self, ticket: int) -> None:
        def force(worker: _Worker) -> None:
            if ticket in worker.tickets:
                worker.kill()

        with self._lock:
            for worker in self._workers.values():
                if ticket in worker.tickets:
                    worker.outbox.put(ticket)
                    timer = threading.Timer(_ABORT_GRACE_SECONDS, force, [worker])
                    timer.daemon = True
                    timer.start()

    def is_ready(self) -> bool:
        worker = self._workers.get(ALWAYS_WARM)
        return worker is not None and worker.is_ready

    def close(self) -> None:
        with self._lock:
            self._closed, workers = True, list(self._workers.values())
        for worker in workers:
            worker.kill()
            worker.reader.join()

    def _worker(self, place: Place) -> _Worker:
        if place not in self._workers:
            self._workers[place] = _Worker(place, self._listen)
        return self._workers[place]

    def _listen(self, worker: _Worker) -> None:
        try:
            while True:
                if (message := worker.child.receive()) == READY:
                    worker.is_ready = True
                elif message == SPENT:
                    self._forget(worker)
                else:
                    if not isinstance(message, Progressed):
                        worker.tickets.discard(message.ticket)
                    self._listener(message)
                    if not worker.tickets and self._workers.get(worker.place) is not worker:
                        worker.kill()
        except EOFError:
            self._replace(worker)

    def _forget(self, worker: _Worker) -> None:
        """The next order for its place starts a new worker."""
        with self._lock:
            if self._workers.get(worker.place) is worker:
                del self._workers[worker.place]

    def _replace(self, worker: _Worker) -> None:
        self._forget(worker)
        worker.outbox.put(None)
        cause = worker.child.wait()
        self._lost(worker.place, HERE)
        level = logging.INFO if worker.was_killed else logging.WARNING
        log("worker ended", level, pid=worker.child.pid, cause=cause)
        alone = len(worker.tickets) == 1
        for ticket in worker.tickets:
            self._listener(Dropped(ticket) if worker.was_killed else Crashed(ticket, cause, alone))
        if worker.place == ALWAYS_WARM and not self._closed:
            time.sleep(0 if worker.is_ready else _RESTART_PAUSE_SECONDS)
            with self._lock:
                if not self._closed:
                    self._worker(worker.place)
