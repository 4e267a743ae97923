"""What is particular to SQLite, whose one lock orders all writers."""

import shutil
import sqlite3
import threading
import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ...faults import Fault, disk_full

_BUSY_SECONDS = 30
_LEAST_ROOM = 1 << 16


class SQLite:
    def __init__(self, path: Path) -> None:
        self.engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(path)),
            connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None},
            pool_size=8,
            max_overflow=64,
        )
        sa.event.listen(self.engine, "connect", _configure)
        self._turn, self._folder = threading.Lock(), path.parent

    def turn(self) -> AbstractContextManager[Any]:
        """Writers poll for SQLite's lock, so those of one process queue here instead."""
        return self._turn

    def begin(self, connection: sa.Connection, durable: bool) -> None:
        driver: Any = connection.connection.driver_connection
        driver.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
        driver.execute("BEGIN IMMEDIATE")

    def begin_snapshot(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    def lock_schema(self, connection: sa.Connection) -> None:
        """`begin` has locked everything."""

    def fault(self, cause: BaseException) -> Fault:
        """Where its index or its log cannot grow, SQLite may say only that a write failed."""
        code = getattr(cause, "sqlite_errorcode", 0)
        is_vague = code & 0xFF in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)
        if code == sqlite3.SQLITE_FULL or (is_vague and self._has_no_room()):
            return disk_full()
        return Fault("unavailable", f"The store cannot be used: {cause}.")

    refusal = fault

    def _has_no_room(self) -> bool:
        return self._folder.is_dir() and shutil.disk_usage(self._folder).free < _LEAST_ROOM


def _configure(connection: sqlite3.Connection, _: Any) -> None:
    # Turning WAL on fails at once, whatever the timeout, while another process does the same.
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    connection.execute("PRAGMA foreign_keys = ON")
