"""Backups, and the move from SQLite to PostgreSQL."""

from contextlib import closing
from pathlib import Path

import sqlalchemy as sa

from sensemble_solvers.formats.atomic import PARTIAL_SUFFIX

from ..faults import UsageError
from .leases import RELEASED
from .pairing import pair
from .sql.database import Database
from .sql.schema import chunks, job_marks, job_specs, jobs, owners, pairing, tensor_uses, tensors
from .store import DATABASE_FILE, Store

_RECORDS = (owners, jobs, job_specs, job_marks, chunks, tensors, tensor_uses)
_ROWS_AT_ONCE = 1000


def back_up(store: Store, target: Path) -> None:
    """Make `target` a data folder of its own, on SQLite. This is safe beside a running server.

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
    with closing(Database(records)) as copy, copy.migrating() as connection:
        _copy_records(store.database, connection)
    store.files.copy_to(target)
    records.rename(target / DATABASE_FILE)


def transfer(data_dir: Path, database_url: str, results_url: str | None) -> Path:
    """Move a folder's records to a new database. Returns where SQLite's file is set aside."""
    with (
        closing(Store(data_dir, None, results_url)) as store,
        closing(Database(database_url)) as target,
        target.migrating() as connection,
    ):
        if connection.scalar(sa.select(owners.c.name).limit(1)):
            raise UsageError("SENSEMBLE_DATABASE_URL: that database is in use. Create a new one.")
        _copy_records(store.database, connection)
        last = sa.func.max(jobs.c.serial)
        connection.scalar(sa.select(sa.func.setval(sa.literal_column("'jobs_serial_seq'"), last)))
        connection.execute(sa.delete(pairing))
        pair(connection, store.files, takes_over=True)
    return (data_dir / DATABASE_FILE).replace(data_dir / f"{DATABASE_FILE}.transferred")


def _copy_records(source: Database, target: sa.Connection) -> None:
    with source.snapshot() as connection:
        for table in _RECORDS:
            # In pages, since a driver would hold all that one query gives, and a job can be large.
            key = list(table.primary_key)
            size = 16 if table is job_specs else _ROWS_AT_ONCE
            query = page = sa.select(table).order_by(*key).limit(size)
            while rows := [row._asdict() for row in connection.execute(page)]:
                target.execute(sa.insert(table), rows)
                page = query.where(sa.tuple_(*key) > tuple(rows[-1][c.name] for c in key))
    # No process holds a lease in the copy.
    target.execute(sa.update(jobs).where(jobs.c.state == "running").values(RELEASED))
