"""The parts of a running service, and how routes reach them."""

import asyncio
import logging
import threading
import time
from collections import Counter, defaultdict
from typing import Annotated

from fastapi import Depends, Request

from ..faults import Fault
from ..fleet.views import OwnWorkers, SharedWorkers, Workers
from ..fleet.worker import Worker
from ..logs import log
from ..settings import Settings
from ..store import upkeep
from ..store.jobs import JobRow
from ..store.notices import Notices
from ..store.roster import Roster
from ..store.store import Store
from ..workers.choice import executor_for
from ..workers.dispatch.dispatcher import Dispatcher
from ..workers.dispatch.metrics import Metrics
from ..workers.executor import Executor
from ..workers.quick import QuickProcess
from .changes import Changes

_PRUNE_SECONDS = 60
_SWEEP_SECONDS = 3600
_PASSING_JOBS = 8
"""Of each owner, in the queue at once. More would only keep the store from other owners."""


class Service:
    def __init__(self, settings: Settings, executor: Executor | None = None) -> None:
        self.settings, self.store = settings, Store.of(settings)
        self.metrics, self.changes = Metrics(), Changes()
        self.workers: Workers
        self._dispatcher: Dispatcher | None = None
        self._worker: Worker | None = None
        self._parts: list[Dispatcher | Worker | Notices] = []
        self.downloads: Counter[str] = Counter()
        """Those under way, for each owner."""
        self.passages = defaultdict[str, asyncio.Semaphore](
            lambda: asyncio.Semaphore(_PASSING_JOBS)
        )
        is_solver = not (settings.no_worker or settings.ray_address or executor)
        self.quick = QuickProcess() if is_solver else None
        if settings.database_url or settings.no_worker:
            self._share_the_store(executor)
        else:
            self._work_alone(executor or executor_for(settings))
        self.stopping = threading.Event()
        self._upkeep = threading.Thread(target=self._keep_up, name="upkeep", daemon=True)

    def start(self) -> None:
        for part in self._parts:
            part.start()
        self._upkeep.start()

    def stop(self) -> None:
        self.stopping.set()
        for part in reversed(self._parts):
            part.stop()
        if self.quick:
            self.quick.close()
        self._upkeep.join()
        self.store.close()

    def job_added(self, row: JobRow) -> None:
        """Other processes hear of it, and of a cancelled job, from the database."""
        if self._dispatcher:
            self._dispatcher.offer(row)

    def job_cancelled(self, job_id: str) -> None:
        if self._dispatcher:
            self._dispatcher.withdraw(job_id)
        self.changes.announce(job_id)

    def _work_alone(self, executor: Executor) -> None:
        self._dispatcher = Dispatcher(self.store, executor, self.metrics, self.changes.announce)
        self.workers = OwnWorkers(self._dispatcher, executor, bool(self.settings.ray_address))
        self._parts.append(self._dispatcher)

    def _share_the_store(self, executor: Executor | None) -> None:
        self.workers = SharedWorkers(Roster(self.store.database))
        if not self.settings.no_worker:
            executor = executor or executor_for(self.settings)
            self._worker = Worker(self.store, executor, self.metrics, self.changes.announce)
            self._dispatcher = self._worker.dispatcher
            self._parts.append(self._worker)
        self._parts.append(Notices(self.store.database, self._hear))

    def _hear(self, job_id: str, state: str) -> None:
        self.changes.announce(job_id)
        if self._worker:
            self._worker.hear(job_id, state)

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
            except Fault as fault:
                log("upkeep put off", logging.WARNING, cause=str(fault))
            except Exception:
                log("upkeep failed", logging.ERROR, trace=True)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _owner(request: Request) -> str:
    return str(request.scope["owner"])


TheService = Annotated[Service, Depends(_service)]
Owner = Annotated[str, Depends(_owner)]
