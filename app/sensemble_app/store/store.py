"""Records and their files, opened."""

from pathlib import Path
from typing import Self

from ..faults import Fault, UsageError
from ..settings import Settings
from .arrays.files import Files
from .arrays.folder import LocalFolder
from .jobs import Jobs
from .pairing import pair, require_none_left_behind, require_unpaired
from .sql.database import Database
from .tensors import Tensors

DATABASE_FILE = "sensemble.db"


class Store:
    def __init__(
        self, data_dir: Path, database_url: str | None = None, results_url: str | None = None
    ) -> None:
        """Without a `database_url`, the records are in SQLite, in `data_dir`."""
        self.files, sqlite_file = Files(data_dir, results_url), data_dir / DATABASE_FILE
        self.database = Database(database_url or sqlite_file)
        self.files.prepare()
        if database_url and sqlite_file.exists():
            raise UsageError(
                f"{data_dir} has its records in SQLite. Unset SENSEMBLE_DATABASE_URL, choose"
                " another --data-dir, or move them with: sensemble admin transfer"
            )
        if sqlite_file.exists():
            require_none_left_behind(self.files)
        elif not database_url:
            require_unpaired(self.files)
            LocalFolder(data_dir).prepare(())
        try:
            self._migrate(is_paired=bool(database_url))
        except BaseException:
            self.close()
            raise
        self.database.keep_reserve()
        self.jobs = Jobs(self.database, self.files)
        self.tensors = Tensors(self.database, self.files)

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings.data_dir, settings.database_url, settings.results_url)

    def check(self) -> None:
        """Raises unless the records can be read and the files written."""
        self.jobs.count_unfinished()
        self.files.check()

    def _migrate(self, is_paired: bool, is_last_try: bool = False) -> None:
        try:
            with self.database.migrating() as connection:
                if is_paired:
                    pair(connection, self.files)
        except Fault as fault:
            if is_last_try or fault.code != "disk_full" or not self.database.reserve:
                raise
            self.database.reserve.release()
            self._migrate(is_paired, is_last_try=True)

    def close(self) -> None:
        self.database.close()
