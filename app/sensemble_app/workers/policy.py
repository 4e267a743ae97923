"""Whose chunk runs next, and how large it is."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sensemble_solvers import devices
from sensemble_solvers.routing import Place

from ..store.files import Span
from ..store.jobs import JobRow

MOST_CRASHES = 3
"""In a row, with no chunk finished between them, and the last with the worker to itself."""
MOST_SHARED_CRASHES = 10
_CHUNK_SECONDS = 0.5
_CHUNK_BYTES = 64_000_000
_FIRST_CHUNK, _SMALLEST_CHUNK = 256, 16
_MOST_GROWTH = 32
_SHORT_SECONDS = 1.0
_SHORT_JOBS_AT_ONCE = 2
_ISOLATION_SECONDS = 30.0


@dataclass(eq=False)
class Pending:
    """A job that has not ended, as far as this dispatcher knows."""

    row: JobRow
    chunks: list[Span] | None = None
    """Those finished, once the job is claimed."""
    fields: dict[str, Any] = field(default_factory=dict)
    """The columns of its record that change as it runs."""
    was_resumed: bool = False
    chunk_size: int = _FIRST_CHUNK
    seconds_left: float = 0.0
    """An estimate from its last chunk."""
    running: Span | None = None
    ticket: int = 0
    since: float = field(default_factory=time.monotonic)
    """When its chunk began."""

    def __post_init__(self) -> None:
        self.id: str = self.row.id
        self.owner: str = self.row.owner
        self.adopt(self.row)

    def adopt(self, row: JobRow) -> None:
        names = ("phase", "members_done", "run_seconds", "crashes", "route", "build")
        self.row, self.fields = row, {name: getattr(row, name) for name in names}
        self.place = Place(row.engine, row.device)

    @property
    def routing(self) -> dict[str, Any]:
        reasons = [f"{self.place.engine}: chosen when the job was accepted"]
        return self.row.routing or {"reasons": reasons, "fallbacks": [], "failures": []}

    @property
    def seconds(self) -> float:
        """In a worker so far."""
        under_way = time.monotonic() - self.since if self.running else 0
        return float(self.fields["run_seconds"] + under_way)

    @property
    def is_long(self) -> bool:
        return self.seconds_left > _SHORT_SECONDS

    @property
    def is_overdue(self) -> bool:
        """Its chunk may never end, so nothing should wait for it."""
        return time.monotonic() - self.since > _SHORT_SECONDS

    @property
    def is_suspect(self) -> bool:
        return bool(self.fields["crashes"] >= MOST_CRASHES - 1)

    def next_span(self) -> Span:
        start = self.chunks[-1][1] if self.chunks else 0
        size = min(self.chunk_size, max(1, _CHUNK_BYTES // self.row.member_bytes))
        return start, min(start + size, self.row.members)

    def learn_speed(self, span: Span, seconds: float) -> None:
        members = span[1] - span[0]
        wanted = int(members * min(_CHUNK_SECONDS / max(seconds, 1e-9), _MOST_GROWTH))
        multiple = _FIRST_CHUNK if wanted >= _FIRST_CHUNK else _SMALLEST_CHUNK
        self.chunk_size = max(1, wanted // multiple) * multiple
        if not devices.is_host(self.place.device):  # There each new size compiles a little.
            self.chunk_size = 1 << self.chunk_size.bit_length() - 1
        self.seconds_left = seconds * (self.row.members - span[1]) / members


def next_to_run(
    jobs: Iterable[Pending], running: list[Pending], capacity: int, served: Mapping[str, int]
) -> Pending | None:
    """Choose among one place's `jobs`, oldest first. `served` has each owner's latest ticket.

    Owners take turns. A job that was in two crashes gets the worker to itself, to show whether it
    is their cause.
    """
    now = time.monotonic()
    if len(running) >= capacity or any(
        job.is_suspect and now - job.since < _ISOLATION_SECONDS for job in running
    ):
        return None
    waiting: dict[str, list[Pending]] = {}
    for job in jobs:
        if job.running:
            continue
        if job.is_suspect and not any(other.is_overdue for other in running):
            return None if running else job
        waiting.setdefault(job.owner, []).append(job)
    for owner in sorted(waiting, key=lambda name: served.get(name, 0)):
        own = [job for job in running if job.owner == owner]
        if chosen := _owners_next(waiting[owner], own, share=max(1, capacity // 4)):
            return chosen
    return None


def _owners_next(waiting: list[Pending], running: list[Pending], share: int) -> Pending | None:
    """Short jobs go in order, beside one long one: that which is nearest its end."""
    on_time = [job.is_long for job in running if not job.is_overdue]
    short = next((job for job in waiting if not job.is_long), None)
    if short and len(running) < share and on_time.count(False) < _SHORT_JOBS_AT_ONCE:
        return short
    if any(on_time) or len(running) >= max(1, share // 2):
        return None
    return min(
        (job for job in waiting if job.is_long), key=lambda job: job.seconds_left, default=None
    )
