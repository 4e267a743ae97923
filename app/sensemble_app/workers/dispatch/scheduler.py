"""Handing out the chunks of claimed jobs to the workers that have room."""

import itertools
from collections.abc import Iterable

from sensemble_solvers.routing import Place

from ..executor import Order
from .claims import Claims
from .pending import Flight, Pending
from .policy import next_to_run, nodes_for, shortlist


class Scheduler:
    def __init__(self, claims: Claims) -> None:
        self._claims, self._store, self._executor = claims, claims.store, claims.executor
        self.running: dict[int, Flight] = {}
        """By ticket."""
        self.held: dict[tuple[Place, str], frozenset[str]] = {}
        """The tensors on the device of each place and node."""
        self._served: dict[str, int] = {}
        self._tickets = itertools.count(1)

    def dispatch(self) -> None:
        # A job that was dropped and taken up again waits for its old chunks, which may yet write.
        leaving = {f.job.id for f in self.running.values() if not self._claims.has(f.job)}
        for place in {job.place for job in self._claims.jobs.values()}:
            jobs = (job for job in self._claims.jobs.values() if job.place == place)
            self._fill(place, (job for job in jobs if job.id not in leaving))

    def _fill(self, place: Place, jobs: Iterable[Pending]) -> None:
        """Give chunks to that place's workers, the least busy first, while any takes one."""
        running: dict[str, list[Flight]] = {node: [] for node in self._executor.nodes(place)}
        for flight in self.running.values():
            if flight.job.place == place and flight.node in running:
                running[flight.node].append(flight)

        def choices_of(job: Pending) -> set[str]:
            if not (self._claims.has(job) and job.place == place):
                return set()
            tensors = job.routing.get("tensors", ())
            holders = [n for n in running for t in tensors if t in self.held.get((place, n), ())]
            return nodes_for(job, running, holders)

        choices = {job: choices_of(job) for job in shortlist(jobs, len(running))}
        capacity, with_room = self._executor.capacity(place), list(running)
        while choices and with_room:
            node = min(with_room, key=lambda each: len(running[each]))
            willing = (job for job, nodes in choices.items() if node in nodes)
            if (job := next_to_run(willing, running[node], capacity, self._served)) is None:
                with_room.remove(node)
                continue
            if self._claims.claim(job) and job.place == place:
                running[node] += self._send_chunk(job, node, len(running.keys() - job.unlike))
            choices[job] = choices_of(job)

    def _send_chunk(self, job: Pending, node: str, nodes: int) -> list[Flight]:
        """The flight, unless the job is gone."""
        if job.chunks is None or (spec := self._store.jobs.spec(job.id)) is None:
            self._claims.drop(job.id)
            return []
        flight = job.take_off(node, next(self._tickets), nodes, self._executor.threads(node))
        self._executor.submit(
            Order(
                flight.ticket,
                job.id,
                spec,
                job.place,
                self._store.files,
                flight.span,
                list(job.chunks) if flight.span[1] == job.row.members else None,
                job.was_resumed,
                job.routing["reasons"],
                job.fields["route"],
                job.fields["build"],
                node,
                job.owner,
            )
        )
        self.running[flight.ticket], self._served[job.owner] = flight, flight.ticket
        return [flight]
