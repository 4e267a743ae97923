"""Room that is set aside beside SQLite's file, since even recording a deletion needs some."""

import contextlib
import os
from pathlib import Path

_BYTES, _BYTES_AT_ONCE = 2 << 20, 1 << 16


class Reserve:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "reserve"

    def keep(self) -> None:
        """As much of it as there is room for. Random bytes take that on any kind of disk."""
        with contextlib.suppress(OSError), self._path.open("ab", buffering=0) as file:
            while (lacking := _BYTES - file.tell()) > 0:
                file.write(os.urandom(min(lacking, _BYTES_AT_ONCE)))

    def release(self) -> None:
        self._path.unlink(missing_ok=True)
