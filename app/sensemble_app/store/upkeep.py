"""Usage and pruning. Both are safe beside a running server."""

import contextlib
import time
from collections.abc import Iterator

import sqlalchemy as sa

from ..faults import Fault
from .sql.schema import jobs, owners, tensors
from .store import Store

DAY = 86_400
_MARKER_SECONDS = 30 * DAY
"""For this long an expired id answers 410, and then 404."""
_STRAY_SECONDS = DAY
"""A younger file without a record may belong to work in progress."""
_PASSING_SECONDS = 600
"""After this, the caller of a job that was not to be stored has surely gone."""


def usage(store: Store) -> dict[str, dict[str, int]]:
    """For each owner: stored bytes, tensors, and jobs by state."""
    by_state = sa.select(jobs.c.owner, jobs.c.state, sa.func.count()).where(
        jobs.c.expired_at.is_(None)
    )
    held = sa.select(tensors.c.owner, sa.func.count()).where(tensors.c.expired_at.is_(None))
    with store.database.reading() as connection:
        found: dict[str, dict[str, int]] = {}
        for owner, count in connection.execute(held.group_by(tensors.c.owner)):
            found.setdefault(owner, {})["tensors"] = count
        for owner, state, count in connection.execute(
            by_state.group_by(jobs.c.owner, jobs.c.state)
        ):
            found.setdefault(owner, {})[state] = count
        for owner, stored in connection.execute(sa.select(owners)):
            found.setdefault(owner, {})["stored_bytes"] = stored
    return dict(sorted(found.items()))


def prune(store: Store, job_days: float | None, tensor_days: float | None) -> tuple[int, int]:
    """Expire jobs that ended, and tensors last used, that long ago. Returns the two counts."""
    now = time.time()
    idle = tensors.c.used_at + tensors.c.idle_limit <= now
    if tensor_days is not None:
        idle |= tensors.c.used_at <= now - tensor_days * DAY
    old = sa.false() if job_days is None else jobs.c.ended_at <= now - job_days * DAY
    with store.database.reading() as connection:
        old_jobs = connection.scalars(
            sa.select(jobs.c.id).where(old, jobs.c.expired_at.is_(None))
        ).all()
        left_over = connection.scalars(
            sa.select(jobs.c.id).where(jobs.c.is_passing, jobs.c.ended_at < now - _PASSING_SECONDS)
        ).all()
        idle_tensors = connection.execute(
            sa.select(tensors).where(idle, tensors.c.expired_at.is_(None))
        ).all()
    expired_jobs = expired_tensors = 0
    for job_id in left_over:
        with _unless_taken():
            store.jobs.remove(None, job_id)
    for job_id in old_jobs:
        with _unless_taken():
            store.jobs.remove(None, job_id, expire=True)
            expired_jobs += 1
    for row in idle_tensors:
        with _unless_taken():
            expired_tensors += store.tensors.remove(row.owner, row.id, unused_since=row.used_at)

    def remove_markers(connection: sa.Connection) -> None:
        for table in (jobs, tensors):
            connection.execute(sa.delete(table).where(table.c.expired_at < now - _MARKER_SECONDS))

    store.database.freeing(remove_markers)
    store.database.keep_reserve()
    return expired_jobs, expired_tensors


@contextlib.contextmanager
def _unless_taken() -> Iterator[None]:
    """What is in use stays, and what another process has removed is no loss."""
    try:
        yield
    except Fault as fault:
        if fault.code not in ("in_use", "not_found", "expired"):
            raise


def sweep(store: Store) -> None:
    """Remove the files that a crash left without a record."""
    with_files = jobs.c.state.not_in(["failed", "cancelled"]) & jobs.c.expired_at.is_(None)
    with store.database.reading() as connection:
        wanted = set(connection.scalars(sa.select(jobs.c.id).where(with_files)))
        wanted |= set(
            connection.scalars(sa.select(tensors.c.id).where(tensors.c.expired_at.is_(None)))
        )
    store.files.sweep(wanted, time.time() - _STRAY_SECONDS)
