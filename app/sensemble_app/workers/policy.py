"""Whose chunk runs next, and how large it is."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..store.files import Span
from ..store.jobs import JobRow
from .executor import Place

_CHUNK_SECONDS = 0.5
_CHUNK_BYTES = 64_000_000
_CHUNK_MULTIPLE = 256
_MOST_GROWTH = 32
_SHORT_JOB_SECONDS = 1.0
_HEAD_START_SECONDS = 5.0
"""A short job goes before its owner's long ones, unless they have waited this much longer."""
_LONG_JOBS_IN_TURN = 4
"""Of one owner. More would only crowd the disk and the worker's caches with half-done jobs."""


@dataclass(eq=False)
class Pending:
    """A job that has not ended, as far as this dispatcher knows."""

    row: JobRow
    chunks: list[Span] | None = None
    """Those finished, once the job is claimed."""
    fields: dict[str, Any] = field(default_factory=dict)
    """The columns of its record that change as it runs."""
    chunk_size: int = _CHUNK_MULTIPLE
    running: Span | None = None
    ticket: int = 0
    since: float = field(default_factory=time.monotonic)
    """When it began to run or to wait."""

    def __post_init__(self) -> None:
        self.id: str = self.row.id
        self.owner: str = self.row.owner
        self.place = Place(self.row.engine, self.row.device)
        self.adopt(self.row)

    def adopt(self, row: JobRow) -> None:
        names = ("phase", "members_done", "run_seconds", "crashes", "route", "build")
        self.row, self.fields = row, {name: getattr(row, name) for name in names}

    @property
    def seconds(self) -> float:
        """In a worker so far."""
        under_way = time.monotonic() - self.since if self.running else 0
        return float(self.fields["run_seconds"] + under_way)

    @property
    def is_long(self) -> bool:
        return self.seconds > _SHORT_JOB_SECONDS

    @property
    def is_suspect(self) -> bool:
        return bool(self.fields["crashes"])

    def next_span(self) -> Span:
        start = self.chunks[-1][1] if self.chunks else 0
        size = min(self.chunk_size, max(1, _CHUNK_BYTES // self.row.member_bytes))
        return start, min(start + size, self.row.members)

    def learn_speed(self, members: int, seconds: float) -> None:
        wanted = members * min(_CHUNK_SECONDS / max(seconds, 1e-9), _MOST_GROWTH)
        self.chunk_size = max(1, int(wanted) // _CHUNK_MULTIPLE) * _CHUNK_MULTIPLE


def next_to_run(
    jobs: Iterable[Pending], running: list[Pending], capacity: int, served: Mapping[str, int]
) -> Pending | None:
    """Choose among one place's `jobs`, oldest first. `served` has each owner's latest ticket.

    Owners take turns. Each runs one long job at a time, so they share the worker evenly, and none
    holds its last slot. Jobs that were in a crash never run together, which finds the one at fault.
    """
    if len(running) >= capacity:
        return None
    slots = Counter(job.owner for job in running)
    running_long = {job.owner for job in running if job.is_long}
    suspect_is_running = any(job.is_suspect for job in running)
    long_jobs: Counter[str] = Counter()
    choices: dict[str, list[Pending]] = {}
    settled = {owner for owner, count in slots.items() if count >= max(1, capacity - 1)}
    for job in jobs:
        if job.owner in settled or job.running or (job.is_suspect and suspect_is_running):
            continue
        if job.is_long:
            long_jobs[job.owner] += 1
            if job.owner in running_long or long_jobs[job.owner] > _LONG_JOBS_IN_TURN:
                continue
        elif job.chunks is None:
            settled.add(job.owner)  # Their later jobs wait behind this one.
        choices.setdefault(job.owner, []).append(job)
    if not choices:
        return None
    owner = min(choices, key=lambda name: (slots[name], served.get(name, 0)))
    return min(choices[owner], key=lambda job: job.since + job.is_long * _HEAD_START_SECONDS)
