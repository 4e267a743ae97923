"""Room that is set aside beside SQLite's file, since even recording a deletion needs some."""

import contextlib
import os
import shutil
from pathlib import Path

from sensemble_solvers.formats.atomic import atomic_file

_BYTES = 2 << 20


class Reserve:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "reserve"

    def keep(self) -> None:
        """Once there is room to spare. Random bytes take it on a disk that compresses, too."""
        with contextlib.suppress(OSError):
            if not self._path.exists() and shutil.disk_usage(self._path.parent).free > 2 * _BYTES:
                with atomic_file(self._path) as file:
                    file.write(os.urandom(_BYTES))

    def release(self) -> None:
        self._path.unlink(missing_ok=True)
