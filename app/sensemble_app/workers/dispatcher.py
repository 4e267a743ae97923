"""One thread that claims jobs, hands out their chunks, and records what comes back."""

import itertools
import logging
import queue
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial

from sensemble_solvers.execution import fallback_reasons
from sensemble_solvers.progress import Progress, timeout_error
from sensemble_solvers.routing import Experience, Place

from ..logs import log
from ..store.jobs import JobRow
from ..store.leases import Leases, holder_name
from ..store.store import Store
from ..store.tensors import tensor_record
from .executor import (
    Crashed,
    Dropped,
    Event,
    Executor,
    Failed,
    Finished,
    Order,
    Outdated,
    Progressed,
)
from .metrics import Metrics
from .policy import MOST_CRASHES, MOST_SHARED_CRASHES, Pending, next_to_run

_TICK_SECONDS = 0.2
_SCAN_SECONDS = 2.0


class Dispatcher:
    def __init__(
        self, store: Store, executor: Executor, metrics: Metrics, changed: Callable[[str], None]
    ) -> None:
        """`changed` is told the id of each job whose record has changed."""
        self._store, self._executor, self._metrics, self._changed = (
            store,
            executor,
            metrics,
            changed,
        )
        self._leases = Leases(store.database, holder_name())
        self._inbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._jobs: dict[str, Pending] = {}
        self._running: dict[int, Pending] = {}
        self._served: dict[str, int] = {}
        self._held: dict[Place, frozenset[str]] = {}
        self.experience = Experience()
        self._tickets = itertools.count(1)
        self._next_tick = self._next_scan = 0.0
        self._thread = threading.Thread(target=self._run, name="dispatcher", daemon=True)

    def start(self) -> None:
        self._leases.release_dead_holders()
        self._executor.start(
            lambda event: self._inbox.put(partial(self._hear, event)),
            lambda place: self._inbox.put(partial(self._forget, place)),
        )
        self._thread.start()

    def offer(self, row: JobRow) -> None:
        """A new job, which need not wait for the next scan of the store."""
        self._inbox.put(partial(self._consider, row))

    def withdraw(self, job_id: str) -> None:
        self._inbox.put(partial(self._drop, job_id))

    def holders_of(self, tensors: Iterable[str], device: str) -> list[str]:
        """The engines whose workers on that device hold any of the tensors."""
        held = self._held.copy().items()
        return [p.engine for p, ids in held if p.device == device and not ids.isdisjoint(tensors)]

    def is_ready(self) -> bool:
        return self._thread.is_alive() and self._executor.is_ready()

    def stop(self) -> None:
        """Chunks under way are given up, and their jobs go back to the queue."""
        self._inbox.put(None)
        self._thread.join()
        self._executor.close()
        self._leases.release(self._leases.holder)

    def _run(self) -> None:
        while True:
            try:
                action = self._inbox.get(timeout=max(0, self._next_tick - time.monotonic()))
            except queue.Empty:
                action = self._tick
            if action is None:
                return
            try:
                action()
                if time.monotonic() >= self._next_tick:
                    self._tick()
                self._dispatch()
            except Exception:
                # The records are the truth: start again from them, when the store allows.
                log("dispatch failed", logging.ERROR, trace=True)
                for job_id in list(self._jobs):
                    self._drop(job_id)
                self._next_scan = time.monotonic() + _SCAN_SECONDS

    def _consider(self, row: JobRow) -> None:
        if row.id not in self._jobs:
            self._jobs[row.id] = Pending(row)

    def _forget(self, place: Place) -> None:
        self.experience.forget(place)
        self._held.pop(place, None)

    def _drop(self, job_id: str) -> None:
        if (job := self._jobs.pop(job_id, None)) and job.running:
            self._executor.abort(job.ticket)

    def _tick(self) -> None:
        now = time.monotonic()
        self._next_tick = now + _TICK_SECONDS
        running = [job for job in self._running.values() if self._jobs.get(job.id) is job]
        if claimed := [job.id for job in self._jobs.values() if job.chunks is not None]:
            news = {job.id: job.fields | {"run_seconds": job.seconds} for job in running}
            for job_id in set(claimed) - self._leases.renew(news):
                self._drop(job_id)
        for job in running:
            self._changed(job.id)
            if job.row.timeout and job.seconds > job.row.timeout:
                reached = Progress(job.fields["phase"], job.fields["members_done"], job.row.members)
                self._fail(job, "timeout", str(timeout_error(job.row.timeout, reached)))
        if now >= self._next_scan:
            self._next_scan = now + _SCAN_SECONDS
            for job_id in self._leases.claimable():
                if job_id not in self._jobs and (row := self._store.jobs.find(job_id)):
                    self._consider(row)

    def _dispatch(self) -> None:
        for place in {job.place for job in self._jobs.values()}:
            while job := next_to_run(
                (job for job in self._jobs.values() if job.place == place),
                [job for job in self._running.values() if job.place == place],
                self._executor.capacity(place),
                self._served,
            ):
                self._send_chunk(job)

    def _send_chunk(self, job: Pending) -> None:
        if job.chunks is None and (row := self._leases.claim(job.id)):
            job.adopt(row)
            job.chunks = self._store.jobs.chunks(job.id) if row.members_done else []
            job.was_resumed = bool(job.chunks)
            log("job resumed" if job.chunks else "job started", job=job.id, **job.place._asdict())
        if job.chunks is None or (spec := self._store.jobs.spec(job.id)) is None:
            del self._jobs[job.id]
            return
        span, ticket = job.next_span(), next(self._tickets)
        earlier = list(job.chunks) if span[1] == job.row.members else None
        route, build = job.fields["route"], job.fields["build"]
        self._executor.submit(
            Order(
                ticket,
                job.id,
                spec,
                job.place,
                self._store.files,
                span,
                earlier,
                job.was_resumed,
                job.routing["reasons"],
                route,
                build,
            )
        )
        job.running, job.ticket, job.since = span, ticket, time.monotonic()
        self._running[ticket], self._served[job.owner] = job, ticket

    def _hear(self, event: Event) -> None:
        job = self._running[event.ticket]
        if isinstance(event, Progressed):
            job.fields |= {"route": event.route, "build": event.build}
            if event.phase == "queued":  # Behind another job's compile, which its timeout omits.
                job.since = time.monotonic()
            job.fields |= {"phase": event.phase, "members_done": event.done}
            return
        del self._running[event.ticket]
        if not isinstance(event, Dropped):
            job.fields["run_seconds"] = job.seconds
        span, job.running = job.running, None
        assert span
        if self._jobs.get(job.id) is not job:
            self._discard_late_files(job)
        elif isinstance(event, Finished):
            self._finish_chunk(job, span, event)
        elif isinstance(event, Failed):
            if not (event.is_engines_fault and self._falls_back(job, event.message)):
                self._fail(job, event.code, event.message)
        elif isinstance(event, Outdated):
            log("job restarted", job=job.id)
            self._leases.restart(job.id)
            self._store.files.remove_result(job.id)
            job.chunks = None
        elif isinstance(event, Crashed):
            self._count_crash(job, event)

    def _finish_chunk(self, job: Pending, span: tuple[int, int], event: Finished) -> None:
        assert job.chunks is not None
        job.fields |= {"members_done": span[1], "crashes": 0, "phase": "solving"}
        job.fields |= {"route": event.route, "build": event.build}
        self.experience.learn(event.observation, is_new_job=span[0] == 0)
        self._held[job.place] = event.held
        self._metrics.members.labels(job.place.engine).inc(span[1] - span[0])
        if (summary := event.summary) is None:
            job.chunks.append(span)
            job.learn_speed(span, event.seconds)
            held = self._leases.add_chunk(job.id, span, job.fields)
        else:
            kept = [
                tensor_record(tensor_id, job.owner, job.place.device, *summary["layout"][name])
                for name, tensor_id in summary["tensors"].items()
            ]
            held = self._leases.succeed(job.row, span, job.fields | {"summary": summary}, kept)
            if held:
                self._ended(job, "succeeded")
        if not held:
            self._drop(job.id)
            self._discard_late_files(job)

    def _count_crash(self, job: Pending, crash: Crashed) -> None:
        job.fields["crashes"] = crashes = job.fields["crashes"] + 1
        self._metrics.crashes.inc()
        # A new worker will be compiling, until it says otherwise.
        phase, job.fields["phase"] = job.fields["phase"], "compiling"
        self._leases.renew({job.id: job.fields})
        log("job lost its worker", logging.WARNING, job=job.id, cause=crash.cause)
        if crashes < (MOST_CRASHES if crash.alone else MOST_SHARED_CRASHES):
            return
        cause = f"The worker died {crashes} times in a row, last with {crash.cause} while {phase}."
        if not self._falls_back(job, cause):
            remedy = "Try another solver.engine. SIGKILL often means that memory ran out."
            self._fail(job, "worker_crashed", f"{cause} {remedy}")

    def _falls_back(self, job: Pending, cause: str) -> bool:
        """Start the job again in the next place that `auto` chose, if there is one."""
        if not job.routing["fallbacks"]:
            return False
        (engine, device), *rest = job.routing["fallbacks"]
        failures = [*job.routing["failures"], f"{job.place} failed: {cause}"]
        routing = {"reasons": fallback_reasons(failures), "fallbacks": rest, "failures": failures}
        log("job moved", logging.WARNING, job=job.id, engine=engine, device=device)
        changes = {"crashes": 0, "run_seconds": job.seconds, "routing": routing}
        self._leases.restart(job.id, engine=engine, device=device, **changes)
        self._store.files.remove_result(job.id)
        del self._jobs[job.id]
        if row := self._store.jobs.find(job.id):
            self._consider(row)
        return True

    def _fail(self, job: Pending, code: str, message: str) -> None:
        self._drop(job.id)
        message = "\n".join([message, *job.routing["failures"]])
        if code == "disk_full":  # Recording the failure needs a little room too.
            self._store.files.remove_result(job.id)
        error = {"code": code, "message": message}
        if self._store.jobs.abandon(job.row, "failed", error, self._leases.holder):
            self._ended(job, "failed", code=code)

    def _ended(self, job: Pending, state: str, code: str | None = None) -> None:
        self._jobs.pop(job.id, None)
        self._changed(job.id)
        self._metrics.ended.labels(state).inc()
        self._metrics.seconds.labels(job.place.engine).observe(job.seconds)
        log(f"job {state}", job=job.id, seconds=round(job.seconds, 4), code=code)

    def _discard_late_files(self, job: Pending) -> None:
        """A worker may write a chunk just after its job was cancelled."""
        row = self._store.jobs.find(job.id)
        if row is None or row.state in ("failed", "cancelled"):
            self._store.files.remove_result(job.id)
