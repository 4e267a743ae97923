"""A worker process. It is sent its engine's name, then orders, and tickets to abort."""

import os
import queue
import threading

from sensemble._process import Channel, connect_to_parent
from sensemble_solvers.engines import ENGINES

from ..logs import log_to_stderr
from .chunks import AbortedError, run_order
from .executor import Order, Progressed

READY = "ready"


class _Worker:
    def __init__(self, parent: Channel) -> None:
        self._parent = parent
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
                self._parent.send(run_order(order, self._report))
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
    worker = _Worker(parent)
    threading.Thread(target=worker.listen, daemon=True).start()
    engine.warm_up()
    for _ in range(engine.concurrency - 1):
        threading.Thread(target=worker.work, daemon=True).start()
    parent.send(READY)
    worker.work()


if __name__ == "__main__":
    main()
