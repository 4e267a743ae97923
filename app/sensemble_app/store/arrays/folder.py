"""Where files are kept: what any such place must do, and a folder on a mounted disk."""

import contextlib
import math
import mmap
import os
import shutil
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, BinaryIO, Protocol

from sensemble_solvers.formats.atomic import PARTIAL_SUFFIX, atomic_file, sync_directory

from ...faults import Fault, UsageError
from .array_file import Content


class Folder(Protocol):
    """Names are relative, with `/`. Its `str` says where it is, and holds no secret."""

    bytes_at_once: int
    """Enough that a read is not mostly overhead."""

    def prepare(self, parts: Sequence[str]) -> None: ...

    def check(self, parts: Sequence[str]) -> None: ...

    def make(self, name: str) -> None:
        """A folder inside it, unless that exists."""

    def create(self, name: str) -> AbstractContextManager[BinaryIO]:
        """The file is stored for good on leaving, and not at all after an error."""

    def content(self, name: str) -> Content | None:
        """For reading parts of a file, once. None if it is missing."""

    def contents(self, names: Sequence[str]) -> Iterator[Content | None]: ...

    def mapped(self, name: str) -> Content | None:
        """For reading a file that never changes, often, without filling memory."""

    def forget(self, name: str) -> None:
        """Let go of any copy that `mapped` made."""

    def rename(self, old: str, new: str) -> None: ...

    def remove(self, name: str) -> None:
        """A file, if it exists."""

    def discard(self, name: str) -> None:
        """A file or a folder, as far as that can be done."""

    def names(self, name: str) -> list[str]:
        """What is directly in a folder."""

    def files(self, name: str) -> list[str]:
        """The files in a folder, at any depth."""

    def partial_files(self, name: str) -> list[str]:
        """Those that `create` has begun, one folder further down."""

    def changed_at(self, name: str) -> float:
        """Infinite if that is not known."""

    def fetch(self, name: str, target: Path) -> None:
        """Copy a file, if it exists."""


def map_file(file: IO[bytes]) -> Content:
    if not os.fstat(file.fileno()).st_size:
        return b""
    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


class _OpenFile:
    """Read by copying. The pages of a mapped file would stay charged to the process."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("rb")
        weakref.finalize(self, self._file.close)
        self._size = os.fstat(self._file.fileno()).st_size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(self._size)
        self._file.seek(start)
        return self._file.read(max(stop - start, 0))


class LocalFolder:
    bytes_at_once = 1 << 19

    def __init__(self, root: Path, setting: str = "--data-dir") -> None:
        self._root, self._setting = root, setting

    def __str__(self) -> str:
        return str(self._root)

    def prepare(self, parts: Sequence[str]) -> None:
        try:
            for folder in (self._root, *(self._root / part for part in parts)):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"Cannot use {self} for data: {error.strerror}. Choose another {self._setting}."
            ) from None

    def check(self, parts: Sequence[str]) -> None:
        if not all(os.access(self._root / part, os.W_OK) for part in parts):
            raise Fault("unavailable", "The data folder is gone, or cannot be written.")
        if not shutil.disk_usage(self._root).free:
            raise Fault("unavailable", "The server's disk is full.")

    def make(self, name: str) -> None:
        if not (folder := self._root / name).is_dir():
            folder.mkdir(exist_ok=True)
            sync_directory(folder.parent)

    def create(self, name: str) -> AbstractContextManager[BinaryIO]:
        return atomic_file(self._root / name, durable=True)

    def content(self, name: str) -> Content | None:
        try:
            return _OpenFile(self._root / name)
        except FileNotFoundError:
            return None

    def contents(self, names: Sequence[str]) -> Iterator[Content | None]:
        return map(self.content, names)

    def mapped(self, name: str) -> Content | None:
        try:
            with (self._root / name).open("rb") as file:
                return map_file(file)
        except FileNotFoundError:
            return None

    def forget(self, name: str) -> None:
        pass

    def rename(self, old: str, new: str) -> None:
        sync_directory((self._root / old).replace(self._root / new).parent)

    def remove(self, name: str) -> None:
        (self._root / name).unlink(missing_ok=True)

    def discard(self, name: str) -> None:
        shutil.rmtree(self._root / name, ignore_errors=True)
        with contextlib.suppress(OSError):
            self.remove(name)

    def names(self, name: str) -> list[str]:
        return self._matching(f"{name}/*")

    def files(self, name: str) -> list[str]:
        return [each for each in self._matching(f"{name}/**/*") if (self._root / each).is_file()]

    def partial_files(self, name: str) -> list[str]:
        return self._matching(f"{name}/*/.*{PARTIAL_SUFFIX}")

    def changed_at(self, name: str) -> float:
        try:
            return (self._root / name).stat().st_mtime
        except OSError:
            return math.inf

    def fetch(self, name: str, target: Path) -> None:
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(self._root / name, target)

    def _matching(self, pattern: str) -> list[str]:
        return [path.relative_to(self._root).as_posix() for path in self._root.glob(pattern)]
