"""Connections, transactions and migrations, on either database."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import sqlalchemy as sa

from sensemble_solvers.errors import SensembleError

from ...faults import Fault
from .reserve import Reserve
from .sqlite import SQLite

if TYPE_CHECKING:
    from .postgresql import PostgreSQL

Answer = TypeVar("Answer")
_OUR_MISTAKES = (sa.exc.IntegrityError, sa.exc.ProgrammingError, sa.exc.DataError)


class Database:
    def __init__(self, location: Path | str) -> None:
        """The path of a SQLite file, or the URL of a PostgreSQL database."""
        self.backend: SQLite | PostgreSQL
        self.reserve = Reserve(location.parent) if isinstance(location, Path) else None
        if isinstance(location, Path):
            self.backend = SQLite(location)
        else:
            from . import postgresql

            self.backend = postgresql.PostgreSQL(location)
        self._engine = self.backend.engine
        self.kind = self._engine.dialect.name

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """Each statement sees the latest records."""
        with self._translated(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[sa.Connection]:
        """Every statement sees the records of one moment."""
        with self.reading() as connection:
            self.backend.begin_snapshot(connection)
            yield connection

    @contextmanager
    def writing(self, durable: bool = True) -> Iterator[sa.Connection]:
        """A transaction. Unless it is `durable`, a power cut soon after may undo it."""
        with self._translated(), self.backend.turn(), self._engine.begin() as connection:
            self.backend.begin(connection, durable)
            yield connection

    def freeing(
        self,
        change: Callable[[sa.Connection], Answer],
        last_resort: Callable[[], None] | None = None,
    ) -> Answer:
        """A transaction that leads to more room, and so must pass on a full disk too.

        `last_resort` removes files ahead of their records.
        """
        for remedy in filter(None, (self._make_room, last_resort)):
            try:
                with self.writing() as connection:
                    return change(connection)
            except Fault as fault:
                if fault.code != "disk_full":
                    raise
            remedy()
        with self.writing() as connection:
            return change(connection)

    def keep_reserve(self) -> None:
        if self.reserve:
            self.reserve.keep()

    def _make_room(self) -> None:
        """After this checkpoint SQLite writes its log from the start again, in room that it has."""
        if self.reserve:
            self.reserve.release()
            with suppress(Fault), self.backend.turn(), self.reading() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(RESTART)")

    @contextmanager
    def migrating(self, revision: str = "head") -> Iterator[sa.Connection]:
        """A transaction that has migrated the store, and that other processes wait for."""
        try:
            with self.backend.turn(), self._engine.begin() as connection:
                self.backend.begin(connection, durable=True)
                self.backend.lock_schema(connection)
                _upgrade(connection, revision)
                yield connection
        except (sa.exc.DBAPIError, sqlite3.DatabaseError) as error:
            raise self.backend.refusal(getattr(error, "orig", error)) from None

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except _OUR_MISTAKES:
            raise
        except (sa.exc.DBAPIError, sa.exc.TimeoutError, sqlite3.DatabaseError) as error:
            raise self.backend.fault(getattr(error, "orig", error)) from error


def _upgrade(connection: sa.Connection, revision: str) -> None:
    from alembic import command
    from alembic.config import Config
    from alembic.runtime.migration import MigrationContext
    from alembic.script import ScriptDirectory

    config = Config()
    folder = Path(__file__).parent.with_name("migrations")
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    found = MigrationContext.configure(connection).get_current_revision()
    if found and found not in known:
        other = "--data-dir" if connection.dialect.name == "sqlite" else "SENSEMBLE_DATABASE_URL"
        raise SensembleError(
            f"The store has format {found}, and this Sensemble knows formats up to"
            f" {max(known)}. Upgrade Sensemble, or choose another {other}."
        )
    config.attributes["connection"] = connection
    command.upgrade(config, revision)
