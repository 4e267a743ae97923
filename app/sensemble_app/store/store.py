"""A data folder, opened."""

import os
import shutil
from pathlib import Path

import sqlalchemy as sa

from ..faults import Fault, UsageError
from .database import Database
from .files import Files
from .jobs import Jobs
from .tensors import Tensors

DATABASE_FILE = "sensemble.db"


class Store:
    def __init__(self, data_dir: Path, url: sa.URL | None = None) -> None:
        self.files = Files(data_dir)
        try:
            for folder in (data_dir, self.files.results, self.files.tensors):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"Cannot use {data_dir} for data: {error.strerror}. Choose another --data-dir."
            ) from None
        self.database = Database(
            url or sa.URL.create("sqlite", database=str(data_dir / DATABASE_FILE))
        )
        self.database.migrate()
        self.jobs = Jobs(self.database, self.files)
        self.tensors = Tensors(self.database, self.files)

    def check(self) -> None:
        """Raises unless the records can be read and the files written."""
        self.jobs.count_unfinished()
        if not all(
            os.access(folder, os.W_OK) for folder in (self.files.results, self.files.tensors)
        ):
            raise Fault("unavailable", "The data folder is gone, or cannot be written.")
        if not shutil.disk_usage(self.files.root).free:
            raise Fault("unavailable", "The server's disk is full.")

    def close(self) -> None:
        self.database.close()
