"""Connections, transactions and migrations."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from sensemble_solvers.errors import SensembleError

from ..faults import Fault, disk_full

_BUSY_SECONDS = 30
_POSTGRESQL_DISK_FULL = "53100"


class Database:
    def __init__(self, url: sa.URL) -> None:
        self._is_sqlite = url.get_backend_name() == "sqlite"
        options = {"timeout": _BUSY_SECONDS, "isolation_level": None} if self._is_sqlite else {}
        self._engine = sa.create_engine(url, connect_args=options, pool_size=8, max_overflow=64)
        # SQLite's writers poll for its one lock, so those of one process queue here instead.
        self._turn: AbstractContextManager[Any] = nullcontext()
        if self._is_sqlite:
            self._turn = threading.Lock()
            sa.event.listen(self._engine, "connect", _configure_sqlite)

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with _translated(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self, durable: bool = True) -> Iterator[sa.Connection]:
        """A transaction. Unless it is `durable`, a power cut soon after may undo it."""
        with _translated(), self._turn, self._engine.begin() as connection:
            if self._is_sqlite:
                driver: Any = connection.connection.driver_connection
                driver.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                driver.execute("BEGIN IMMEDIATE")
            yield connection

    def migrate(self) -> None:
        config = Config()
        folder = Path(__file__).with_name("migrations")
        config.set_main_option("script_location", str(folder).replace("%", "%%"))
        known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        with self.writing() as connection:
            found = MigrationContext.configure(connection).get_current_revision()
            if found and found not in known:
                raise SensembleError(
                    f"The store has format {found}, and this Sensemble knows formats up to"
                    f" {max(known)}. Upgrade Sensemble, or choose another --data-dir."
                )
            config.attributes["connection"] = connection
            command.upgrade(config, "head")

    def copy_to(self, path: Path) -> None:
        """A consistent copy of a SQLite database that is in use."""
        with self.reading() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(path),))

    def close(self) -> None:
        self._engine.dispose()


def _configure_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    for pragma in ("journal_mode = WAL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (sa.exc.IntegrityError, sa.exc.ProgrammingError, sa.exc.DataError):
        raise
    except (sa.exc.DatabaseError, sqlite3.DatabaseError) as error:
        cause = getattr(error, "orig", error)
        sqlite_full = getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
        if sqlite_full or getattr(cause, "sqlstate", None) == _POSTGRESQL_DISK_FULL:
            raise disk_full() from error
        raise Fault("unavailable", f"The store cannot be used: {cause}.") from error
