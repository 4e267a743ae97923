"""Requests that wait on a job."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from ..faults import Fault
from ..store.jobs import JobRow
from ..store.sql.schema import UNFINISHED
from .service import Service


async def records(
    service: Service, owner: str, job_id: str, seconds: float, known: JobRow | None
) -> AsyncGenerator[JobRow, None]:
    def read() -> JobRow:
        """Once the job is known, a wait outlasts a restart of the database."""
        nonlocal known
        try:
            known = service.store.jobs.get(owner, job_id)
        except Fault as fault:
            if known is None or fault.code != "unavailable":
                raise
        return known

    async with aclosing(service.changes.follow(job_id, read, seconds, known)) as rows:
        async for row in rows:
            yield row
            if row.state not in UNFINISHED or service.stopping.is_set():
                return


async def once_ended(
    service: Service, owner: str, job_id: str, seconds: float, known: JobRow | None = None
) -> JobRow:
    async for row in records(service, owner, job_id, seconds, known):
        latest = row
    return latest
