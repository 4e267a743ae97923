"""Usage, pruning and backups. All are safe beside a running server."""

import contextlib
import shutil
import time
from pathlib import Path

import sqlalchemy as sa

from sensemble_solvers.formats.atomic import PARTIAL_SUFFIX

from ..faults import Fault, UsageError
from .ids import is_id
from .schema import jobs, owners, tensors
from .store import DATABASE_FILE, Store

DAY = 86_400
_MARKER_SECONDS = 30 * DAY
"""For this long an expired id answers 410, and then 404."""
_STRAY_SECONDS = DAY
"""A younger file without a record may belong to work in progress."""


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
        idle_tensors = connection.execute(
            sa.select(tensors).where(idle, tensors.c.expired_at.is_(None))
        ).all()
    expired_jobs = expired_tensors = 0
    for job_id in old_jobs:
        with contextlib.suppress(Fault):
            store.jobs.remove(None, job_id, expire=True)
            expired_jobs += 1
    for row in idle_tensors:
        with contextlib.suppress(Fault):  # One that is in use stays.
            expired_tensors += store.tensors.remove(row.owner, row.id, unused_since=row.used_at)
    with store.database.writing() as connection:
        for table in (jobs, tensors):
            connection.execute(sa.delete(table).where(table.c.expired_at < now - _MARKER_SECONDS))
    return expired_jobs, expired_tensors


def sweep(store: Store) -> None:
    """Remove the files that a crash left without a record."""
    with_files = jobs.c.state.not_in(["failed", "cancelled"]) & jobs.c.expired_at.is_(None)
    with store.database.reading() as connection:
        wanted = set(connection.scalars(sa.select(jobs.c.id).where(with_files)))
        wanted |= set(
            connection.scalars(sa.select(tensors.c.id).where(tensors.c.expired_at.is_(None)))
        )
    files = store.files
    for path in (*files.tensors.iterdir(), *files.results.iterdir(), *files.results.glob("*/.*")):
        ours = is_id(path.name) or path.name.endswith(PARTIAL_SUFFIX)
        with contextlib.suppress(OSError):
            if (
                ours
                and path.name not in wanted
                and path.stat().st_mtime < time.time() - _STRAY_SECONDS
            ):
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def back_up(store: Store, target: Path) -> None:
    """Make `target` a data folder of its own.

    Files never change and are written before their records, so copying the records first leaves
    none without its file, unless a user deletes it meanwhile.
    """
    if target.resolve().is_relative_to(store.files.root.resolve()):
        raise UsageError(f"{target} is inside the data folder. Choose a place outside it.")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UsageError(f"{target} is not an empty folder. Name a new one.")
    target.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Named last, so that a backup which was cut short is not taken for a whole one.
    records = target / f"{DATABASE_FILE}{PARTIAL_SUFFIX}"
    store.database.copy_to(records)
    for folder in (store.files.results, store.files.tensors):
        (target / folder.name).mkdir()
        for path in folder.iterdir():
            _copy(path, target / folder.name / path.name)
    records.rename(target / DATABASE_FILE)


def _copy(source: Path, target: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        if source.is_dir():
            target.mkdir()
            for path in source.iterdir():
                _copy(path, target / path.name)
        elif not source.name.endswith(PARTIAL_SUFFIX):
            shutil.copyfile(source, target)
