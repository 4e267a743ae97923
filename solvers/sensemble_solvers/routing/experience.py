"""What finished jobs have shown: of this machine's speed, of each model, and of what is compiled.

The first two are kept in the cache folder. That file only saves time, so any fault in it is a miss.
"""

import contextlib
import hashlib
import json
import math
import threading
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from .. import devices
from ..analyses.tally import Tally
from ..engines import ENGINES
from ..formats.atomic import atomic_file
from ..lowering import Task
from ..machine import cache_directory
from ..memo import free_after_fork
from ..result import Route
from . import cost
from .inventory import Place

_SHORTEST_TIMED_SECONDS = 0.02
_WEIGHT_OF_A_JOB = 0.3
_CHANGE_WORTH_STORING = 0.2
_MOST_MODELS = 512
_LOCK = free_after_fork(threading.Lock())


class Observation(NamedTuple):
    place: Place
    model: str
    evaluations: float
    """For each member, had it been solved at the default tolerance."""
    stiff_share: float
    seconds: float
    expected_seconds: float


def model_key(task: Task) -> str:
    schedule = task.schedule
    span = None if schedule.end is None else schedule.end - schedule.start
    return hashlib.sha256(f"{task.problem.fingerprint}{task.dtype}{span}".encode()).hexdigest()[:24]


def observe(task: Task, route: Route, tally: Tally, seconds: float) -> Observation:
    engine = ENGINES[route.engine]
    share = 1.0 if route.method in engine.stiff_methods else tally.stiff / tally.members
    stages = share * cost.stages("stiff") + (1 - share) * cost.stages(route.method)
    evaluations = max(tally.mean_steps / task.layout.count, 1) * stages
    return Observation(
        Place(route.engine, route.device),
        model_key(task),
        evaluations / cost.tolerance_factor(task),
        share,
        # The other analyses spend time outside the kernel.
        seconds - engine.speed(task, route.device).call
        if task.job.analysis.kind == task.kind
        else 0,
        cost.work_seconds(task, route, tally.members, evaluations, share),
    )


class Experience:
    def __init__(self, is_kept: bool = True) -> None:
        self._is_kept, self._is_read, self._lock = is_kept, not is_kept, _LOCK
        self._slowness: dict[str, float] = {}
        """For each place, the logarithm of the time taken over the time expected."""
        self._models: dict[str, tuple[float, float]] = {}
        self._stored: dict[str, float] = {}
        self._runs: Counter[str] = Counter()
        self._warm: dict[Place, set[str]] = {}

    def slowness(self, place: Place) -> float | None:
        self._read()
        return math.exp(self._slowness[str(place)]) if str(place) in self._slowness else None

    def effort(self, model: str) -> tuple[float, float] | None:
        """The evaluations and the stiff share of its last job."""
        self._read()
        return self._models.get(model)

    def runs(self, model: str) -> int:
        return self._runs[model]

    def is_loaded(self, place: Place) -> bool:
        return place in self._warm

    def has_accelerated(self, engine: str) -> bool:
        return any(p.engine == engine and not devices.is_host(p.device) for p in [*self._warm])

    def is_warm(self, place: Place, model: str) -> bool:
        return model in self._warm.get(place, ())

    def forget(self, place: Place) -> None:
        """Its process has ended, and its kernels with it."""
        self._warm.pop(place, None)

    def learn(self, seen: Observation, is_new_job: bool = True) -> None:
        self._read()
        with self._lock:
            self._warm.setdefault(seen.place, set()).add(seen.model)
            self._runs[seen.model] += is_new_job
            self._models.pop(seen.model, None)
            self._models[seen.model] = seen.evaluations, seen.stiff_share
            if len(self._models) > _MOST_MODELS:
                del self._models[oldest := next(iter(self._models))], self._runs[oldest]
                self._stored.pop(oldest, None)
                for models in self._warm.values():
                    models.discard(oldest)
            # Were the job expected to be short, a long time would only be a stall of the machine.
            if seen.seconds >= _SHORTEST_TIMED_SECONDS <= 10 * seen.expected_seconds:
                now = math.log(seen.seconds / seen.expected_seconds)
                before = self._slowness.get(str(seen.place), now)
                self._slowness[str(seen.place)] = now = before + _WEIGHT_OF_A_JOB * (now - before)
                self._store({str(seen.place): now, seen.model: math.log(seen.evaluations)})

    def _read(self) -> None:
        if self._is_read:
            return
        self._is_read = True
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
            stored = json.loads(_path().read_bytes())
            slowness = {name: float(x) for name, x in stored["slowness"].items()}
            models = {name: (float(a), float(b)) for name, (a, b) in stored["models"].items()}
            if all(abs(x) < 50 for x in slowness.values()) and all(
                0 < a < math.inf and 0 <= b <= 1 for a, b in models.values()
            ):
                self._slowness, self._models = slowness, models

    def _store(self, logarithms: dict[str, float]) -> None:
        changes = (abs(x - self._stored.get(name, math.inf)) for name, x in logarithms.items())
        if self._is_kept and max(changes) > _CHANGE_WORTH_STORING:
            self._stored |= logarithms
            with contextlib.suppress(OSError):
                _path().parent.mkdir(parents=True, exist_ok=True)
                with atomic_file(_path()) as file:
                    content = {"slowness": self._slowness, "models": self._models}
                    file.write(json.dumps(content).encode())


def _path() -> Path:
    return cache_directory() / "speeds.json"
