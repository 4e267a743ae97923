"""Jobs as a dispatcher sees them. It may change a job only while it holds that job's lease."""

import contextlib
import socket
import time
from collections.abc import Mapping, Sequence
from typing import Any

import psutil
import sqlalchemy as sa

from .database import Database
from .files import Span
from .jobs import JobRow, end_job
from .schema import IS_UNFINISHED, chunks, jobs, tensors

LEASE_SECONDS = 30.0


def holder_name(pid: int | None = None) -> str:
    process = psutil.Process(pid)
    return f"{socket.gethostname()} {process.pid} {process.create_time():.0f}"


class Leases:
    def __init__(self, database: Database, holder: str) -> None:
        self._database, self.holder = database, holder
        self._held = (jobs.c.lease_holder == holder) & (jobs.c.state == "running")
        self._update = sa.update(jobs).where(self._held, jobs.c.id == sa.bindparam("job_id"))
        # Our own leases count as free, so that a job which we dropped is taken up again.
        self._free = IS_UNFINISHED & sa.or_(
            jobs.c.lease_holder.is_(None),
            jobs.c.lease_holder == holder,
            jobs.c.lease_until < sa.bindparam("now"),
        )
        self._claim = (
            sa.update(jobs)
            .where(self._free, jobs.c.id == sa.bindparam("job_id"))
            .values(
                state="running",
                phase="compiling",
                lease_holder=holder,
                lease_until=sa.bindparam("until"),
                started_at=sa.func.coalesce(jobs.c.started_at, sa.bindparam("now")),
            )
            .returning(jobs)
        )

    def claimable(self) -> list[str]:
        query = sa.select(jobs.c.id).where(self._free).order_by(jobs.c.serial)
        with self._database.reading() as connection:
            return list(connection.scalars(query, {"now": time.time()}))

    def claim(self, job_id: str) -> JobRow | None:
        now = time.time()
        values = {"job_id": job_id, "now": now, "until": now + LEASE_SECONDS}
        with self._database.writing(durable=False) as connection:
            return connection.execute(self._claim, values).first()

    def renew(self, changes: Mapping[str, dict[str, Any]]) -> set[str]:
        """Extend every lease, store the `changes` by job id, and return the jobs still held."""
        extend = sa.update(jobs).where(self._held).values(lease_until=time.time() + LEASE_SECONDS)
        with self._database.writing(durable=False) as connection:
            for job_id, values in changes.items():
                connection.execute(self._update, values | {"job_id": job_id})
            return set(connection.scalars(extend.returning(jobs.c.id)))

    def add_chunk(self, job_id: str, span: Span, values: dict[str, Any]) -> bool:
        with self._database.writing() as connection:
            held = bool(connection.execute(self._update, values | {"job_id": job_id}).rowcount)
            if held:
                _insert_chunk(connection, job_id, span)
        return held

    def restart(self, job_id: str, **values: Any) -> bool:
        """Forget the job's chunks and its route."""
        values |= {"job_id": job_id, "members_done": 0, "route": None, "build": None}
        with self._database.writing() as connection:
            held = bool(connection.execute(self._update, values).rowcount)
            if held:
                connection.execute(sa.delete(chunks).where(chunks.c.job_id == job_id))
        return held

    def succeed(
        self, row: JobRow, span: Span, values: dict[str, Any], kept: Sequence[dict[str, Any]]
    ) -> bool:
        """Record the last chunk. The bytes reserved for `kept` arrays pass to their tensors."""
        stored = row.stored_bytes - sum(record["stored_bytes"] for record in kept)
        with self._database.writing() as connection:
            held = end_job(
                connection, row, self.holder, state="succeeded", stored_bytes=stored, **values
            )
            if held:
                _insert_chunk(connection, row.id, span)
                for record in kept:
                    connection.execute(sa.insert(tensors), record)
        return held

    def release(self, holder: str) -> None:
        waiting = {"state": "queued", "phase": "queued", "lease_holder": None, "lease_until": None}
        with self._database.writing() as connection:
            running = (jobs.c.state == "running") & (jobs.c.lease_holder == holder)
            connection.execute(sa.update(jobs).where(running).values(waiting))

    def release_dead_holders(self) -> None:
        """A process of this machine that has ended need not be waited out."""
        query = sa.select(jobs.c.lease_holder).where(jobs.c.state == "running").distinct()
        with self._database.reading() as connection:
            holders = list(connection.scalars(query))
        for holder in holders:
            if holder.startswith(f"{socket.gethostname()} ") and not _is_alive(holder):
                self.release(holder)


def _is_alive(holder: str) -> bool:
    pid = int(holder.split()[-2])
    with contextlib.suppress(psutil.Error):
        return holder_name(pid) == holder and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def _insert_chunk(connection: sa.Connection, job_id: str, span: Span) -> None:
    connection.execute(sa.insert(chunks), {"job_id": job_id, "start": span[0], "stop": span[1]})
