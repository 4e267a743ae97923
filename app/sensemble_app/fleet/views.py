"""What an API process asks of its workers, and its two ways of knowing."""

import math
import threading
import time
from collections.abc import Iterable
from typing import Protocol

from sensemble_solvers.engines.contract import EngineInfo
from sensemble_solvers.routing import DEFAULT_PLACE, Experience, Inventory, Place

from ..faults import Fault
from ..store.roster import Roster
from ..workers.cluster.nodes import merge_engines
from ..workers.dispatch.dispatcher import Dispatcher
from ..workers.executor import Executor
from .inventory import ReportedInventory
from .reports import Report

_FRESH_SECONDS = 0.5


class Workers(Protocol):
    def engines(self) -> list[EngineInfo]: ...

    def inventory(self) -> Inventory: ...

    def experience(self) -> Experience: ...

    def holders_of(self, tensors: Iterable[str], device: str) -> list[str]:
        """The engines whose workers on that device hold any of the tensors."""

    def is_ready(self) -> bool: ...

    def names(self) -> dict[str, bool]:
        """Each worker or node, and whether it is ready."""


class OwnWorkers:
    """Those of this process's dispatcher, when the store has no other."""

    def __init__(self, dispatcher: Dispatcher, executor: Executor, is_cluster: bool) -> None:
        self._dispatcher, self._executor, self._is_cluster = dispatcher, executor, is_cluster

    def engines(self) -> list[EngineInfo]:
        return self._executor.engines()

    def inventory(self) -> Inventory:
        if self._is_cluster:
            return ReportedInventory(self.engines, self.engines)
        return Inventory(lambda name: next(e for e in self.engines() if e.name == name))

    def experience(self) -> Experience:
        return self._dispatcher.experience

    def holders_of(self, tensors: Iterable[str], device: str) -> list[str]:
        return self._dispatcher.holders_of(tensors, device)

    def is_ready(self) -> bool:
        return self._dispatcher.is_ready()

    def names(self) -> dict[str, bool]:
        nodes = self._executor.nodes(DEFAULT_PLACE) if self._is_cluster else ["this server's own"]
        return dict.fromkeys(nodes, self.is_ready())


class SharedWorkers:
    """All those on the roster."""

    def __init__(self, roster: Roster) -> None:
        self._roster, self._experience = roster, Experience()
        self._remembered: list[Report] = []
        self._alive: list[Report] = []
        self._last_lessons: dict[str, int] = {}
        self._warm: set[Place] = set()
        self._lock, self._read_at = threading.Lock(), -math.inf

    def engines(self) -> list[EngineInfo]:
        """With those of a worker that may only be restarting."""
        self._refresh(unless_within=0)
        if engines := merge_engines(info for report in self._remembered for info in report.engines):
            return engines
        raise Fault("unavailable", "No worker has said what it offers. Start sensemble worker.")

    def inventory(self) -> Inventory:
        self._refresh()
        present = merge_engines(info for report in self._alive for info in report.engines)
        return ReportedInventory(self.engines, lambda: present)

    def experience(self) -> Experience:
        self._refresh()
        return self._experience

    def holders_of(self, tensors: Iterable[str], device: str) -> list[str]:
        self._refresh(unless_within=0)
        held = (pair for report in self._alive for pair in report.held.items())
        return [p.engine for p, ids in held if p.device == device and not ids.isdisjoint(tensors)]

    def is_ready(self) -> bool:
        return bool(self._roster.ready())

    def names(self) -> dict[str, bool]:
        ready = self._roster.ready()
        return {row.name: row.name in ready for row in self._roster.remembered() if row.is_alive}

    def _refresh(self, unless_within: float = _FRESH_SECONDS) -> None:
        if (now := time.monotonic()) - self._read_at < unless_within:
            return
        rows = self._roster.remembered()
        reports = {row.name: Report.from_json(row.report) for row in rows}
        with self._lock:
            if now >= self._read_at:
                self._read_at, self._remembered = now, list(reports.values())
                self._alive = [reports[row.name] for row in rows if row.is_alive]
                self._learn_from(reports)

    def _learn_from(self, reports: dict[str, Report]) -> None:
        last = {name: self._last_lessons.get(name, 0) for name in reports}
        for name, report in reports.items():
            for number, seen, is_new_job in report.lessons:
                if number > last[name]:
                    last[name] = number
                    self._experience.learn(seen, is_new_job)
                    self._warm.add(seen.place)
        self._last_lessons = last
        for place in self._warm.difference(*(report.held for report in self._alive)):
            self._warm.remove(place)
            self._experience.forget(place)
