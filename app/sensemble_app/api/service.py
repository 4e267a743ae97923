"""The parts of a running service, and how routes reach them."""

import logging
import threading
import time
from typing import Annotated

from fastapi import Depends, Request

from ..logs import log
from ..settings import Settings
from ..store import upkeep
from ..store.store import Store
from ..workers.dispatcher import Dispatcher
from ..workers.executor import Executor
from ..workers.metrics import Metrics
from .changes import Changes

_PRUNE_SECONDS = 60
_SWEEP_SECONDS = 3600


class Service:
    def __init__(self, settings: Settings, executor: Executor) -> None:
        self.settings, self.executor = settings, executor
        self.store = Store(settings.data_dir)
        self.metrics, self.changes = Metrics(), Changes()
        self.dispatcher = Dispatcher(self.store, executor, self.metrics, self.changes.announce)
        self.stopping = threading.Event()
        self._upkeep = threading.Thread(target=self._keep_up, name="upkeep", daemon=True)

    def start(self) -> None:
        self.dispatcher.start()
        self._upkeep.start()

    def stop(self) -> None:
        self.stopping.set()
        self.dispatcher.stop()
        self._upkeep.join()
        self.store.close()

    def _keep_up(self) -> None:
        retention = self.settings.job_retention_days, self.settings.tensor_retention_days
        pause = min([_PRUNE_SECONDS, *(max(days * upkeep.DAY, 1) for days in retention if days)])
        next_sweep = 0.0
        while not self.stopping.wait(pause):
            try:
                upkeep.prune(self.store, *retention)
                if time.monotonic() >= next_sweep:
                    next_sweep = time.monotonic() + _SWEEP_SECONDS
                    upkeep.sweep(self.store)
            except Exception:
                log("upkeep failed", logging.ERROR, trace=True)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _owner(request: Request) -> str:
    return str(request.scope["owner"])


TheService = Annotated[Service, Depends(_service)]
Owner = Annotated[str, Depends(_owner)]
