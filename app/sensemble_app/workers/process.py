"""A worker process. It is sent its engine's name, then orders, and tickets to abort."""

import contextlib
import os
import queue
import threading

from sensemble._process import Channel, connect_to_parent
from sensemble_solvers.engines import ENGINES
from sensemble_solvers.engines.contract import Engine
from sensemble_solvers.errors import SensembleError

from ..logs import log_to_stderr
from .chunks import AbortedError, run_order
from .executor import Order, Progressed

READY, SPENT = "ready", "spent"


class _Worker:
    def __init__(self, parent: Channel, engine: Engine) -> None:
        self._parent, self._engine = parent, engine
        self._orders: queue.SimpleQueue[Order] = queue.SimpleQueue()
        self._wanted: set[int] = set()

    def listen(self) -> None:
        try:
            while True:
                if isinstance(message := self._parent.receive(), Order):
                    self._wanted.add(message.ticket)
                    self._orders.put(message)
                else:
                    self._wanted.discard(message)
        finally:
            os._exit(0)

    def work(self) -> None:
        try:
            while True:
                order = self._orders.get()
                outcome = run_order(order, self._report)
                if self._engine.is_spent():
                    self._parent.send(SPENT)
                self._parent.send(outcome)
                self._wanted.discard(order.ticket)
        finally:
            os._exit(1)  # The dispatcher deals with a dead worker, but not with half of one.

    def _report(self, progress: Progressed) -> None:
        if progress.ticket not in self._wanted:
            raise AbortedError
        self._parent.send(progress)


def main() -> None:
    parent = connect_to_parent()
    log_to_stderr()
    engine = ENGINES[parent.receive()]
    worker = _Worker(parent, engine)
    threading.Thread(target=worker.listen, daemon=True).start()
    with contextlib.suppress(SensembleError):  # The first order meets it again, and reports it.
        engine.warm_up()
    for _ in range(engine.concurrency - 1):
        threading.Thread(target=worker.work, daemon=True).start()
    parent.send(READY)
    worker.work()
