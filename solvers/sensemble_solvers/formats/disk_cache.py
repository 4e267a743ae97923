"""Machine code and lowered models on disk. It only saves time: whatever goes wrong is a miss."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from .. import __version__
from ..machine import cache_directory
from ..symbolic import storage
from .atomic import atomic_file

Function = TypeVar("Function", bound=Callable[..., Any])
_MOST_BYTES = 256_000_000
_DIGEST_BYTES = hashlib.sha256().digest_size
_SECONDS_WORTH_KEEPING = 0.02
_unpruned: dict[Path, int] = {}
"""The bytes that this process has written to each folder since it pruned it."""


@functools.cache
def code_version() -> str:
    """Changes with any edit to the solvers, released or not."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return __version__ + hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


class Shelf(NamedTuple):
    folder: str
    suffix: str

    def read(self, key: str) -> bytes | None:
        path = self.path(key)
        try:
            with path.open("rb") as file:
                owner, stored = os.fstat(file.fileno()).st_uid, file.read()
        except OSError:
            return None
        digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        # This is code that we will run, so another user's file is not trusted.
        if digest != _digest(key, content) or (hasattr(os, "getuid") and owner != os.getuid()):
            return None
        with contextlib.suppress(OSError):
            path.touch()
        return content

    def write(self, key: str, content: bytes) -> None:
        path = self.path(key)
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with atomic_file(path) as file:
                file.write(_digest(key, content) + content)
            # Listing a full folder costs as much as compiling a small kernel, so it is rare.
            written = _unpruned.get(path.parent, _MOST_BYTES) + len(content)
            _unpruned[path.parent] = written
            if written > _MOST_BYTES // 100:
                self._prune(path.parent)
                _unpruned[path.parent] = 0

    def path(self, key: str) -> Path:
        name = hashlib.sha256((code_version() + key).encode()).hexdigest()
        return cache_directory() / self.folder / f"{name}{self.suffix}"

    def _prune(self, directory: Path) -> None:
        """Remove the files that were used longest ago, down to the limit."""
        files = [(path.stat(), path) for path in directory.glob(f"*{self.suffix}")]
        total = 0
        for facts, path in sorted(files, key=lambda file: -file[0].st_mtime):
            total += facts.st_size
            if total > _MOST_BYTES:
                path.unlink(missing_ok=True)


KERNELS, _MODELS = Shelf("fused", ".kernel"), Shelf("models", ".model")


def kept(capacity: int, *libraries: str) -> Callable[[Function], Function]:
    """As `lru_cache`, and on disk if it was slow, until one of the `libraries` is replaced."""

    def decorate(function: Function) -> Function:
        @functools.lru_cache(maxsize=capacity)
        @functools.wraps(function)
        def recall(*args: Any) -> Any:
            identity = function.__module__, function.__name__, *map(_installed, libraries)
            key = storage.digest((identity, args))
            if (stored := _MODELS.read(key)) is not None:
                return storage.loads(stored)
            began, value = time.perf_counter(), function(*args)
            if libraries or time.perf_counter() - began > _SECONDS_WORTH_KEEPING:
                _MODELS.write(key, storage.dumps(value))
            return value

        return cast(Function, recall)

    return decorate


def _installed(library: str) -> float | None:
    found = importlib.util.find_spec(library)
    return Path(found.origin).stat().st_mtime if found and found.origin else None


def _digest(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()
