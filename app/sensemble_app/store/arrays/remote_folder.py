"""Files at an fsspec URL, so that the nodes of a cluster need no disk in common."""

import contextlib
import functools
import math
import re
import tempfile
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

import fsspec
from fsspec.implementations.local import LocalFileSystem

from sensemble_solvers.errors import SensembleError
from sensemble_solvers.formats.atomic import PARTIAL_SUFFIX

from ...faults import Fault, UsageError, disk_full, is_disk_full
from ..ids import new_id
from .array_file import Content
from .folder import Folder, LocalFolder, map_file

_SETTING = "SENSEMBLE_RESULTS_URL"
_BLOCK_BYTES = 32 << 20
_TAIL_BYTES = 256 << 10
"""One request for this much brings a file's index, and the whole of a small file."""
_COPIES_BYTES = 4 * 10**9
_CHECK_SECONDS = 10
_REQUESTS_AT_ONCE = 32
_OBJECT_STORES = frozenset({"s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "oss"})
_USER = re.compile(r"(?<=://).*@")
_QUERY = re.compile(r"\?\S*")


@functools.cache
def folder_at(url: str) -> Folder:
    protocol = fsspec.core.split_protocol(url)[0]
    if protocol is None and not Path(url).is_absolute():  # A folder would be made of a typing slip.
        raise UsageError(f"{_SETTING}: it is not a URL. Write PROTOCOL://..., or a full path.")
    if "::" not in url and protocol in (None, *LocalFileSystem.protocol):
        return LocalFolder(Path(fsspec.url_to_fs(url)[1]), _SETTING)
    return RemoteFolder(url)


class _Ranges:
    def __init__(self, size: int, tail: bytes, fetch: Callable[[int, int], bytes]) -> None:
        self._size, self._tail, self._fetch = size, memoryview(tail), fetch

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, part: slice) -> bytes | memoryview:
        start, stop, _ = part.indices(self._size)
        first = self._size - len(self._tail)
        if start >= first:
            return self._tail[start - first : stop - first]
        return self._fetch(start, stop) if start < stop else b""


class RemoteFolder:
    """Writing need not be atomic there, since a record is made only once its file is whole."""

    bytes_at_once = 1 << 23

    def __init__(self, url: str) -> None:
        self._url, self._checked_at = url, -math.inf
        self._protocols = [fsspec.core.split_protocol(part)[0] for part in url.split("::")]
        self._copies: OrderedDict[str, Content] = OrderedDict()
        self._lock = threading.Lock()
        self._readers = ThreadPoolExecutor(_REQUESTS_AT_ONCE, "store")

    def __str__(self) -> str:
        return _QUERY.sub("", _USER.sub("", self._url))

    def prepare(self, parts: Sequence[str]) -> None:
        try:
            for part in parts:
                self.make(part)
            self.check(parts)
        except Fault as fault:
            raise UsageError(str(fault)) from None

    def check(self, parts: Sequence[str]) -> None:
        """Not at every call, since a store may charge for each request."""
        if time.monotonic() > self._checked_at + _CHECK_SECONDS:
            with self.create(probe := f"{parts[0]}/.{new_id()}{PARTIAL_SUFFIX}"):
                pass
            self.remove(probe)
            self._checked_at = time.monotonic()

    def make(self, name: str) -> None:
        """An object store has no folders, and would take this for an order to make the bucket."""
        with self._reaching() as (system, root):
            if _OBJECT_STORES.intersection(self._protocols):
                return
            try:
                system.makedirs(f"{root}/{name}", exist_ok=True)
            except Exception:  # Another node may have made it meanwhile.
                system.invalidate_cache()
                if not system.isdir(f"{root}/{name}"):
                    raise

    @contextlib.contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        # Gathered on disk first, so that a slow or failed upload to us holds no connection.
        with tempfile.SpooledTemporaryFile(_BLOCK_BYTES) as gathered:
            yield gathered  # type: ignore[misc]
            gathered.seek(0)
            with (
                self._reaching() as (system, root),
                system.open(f"{root}/{name}", "wb", block_size=_BLOCK_BYTES) as file,
            ):
                while block := gathered.read(_BLOCK_BYTES):
                    file.write(block)

    def content(self, name: str) -> Content | None:
        def fetch(start: int, stop: int) -> bytes:
            with self._reaching() as (system, root), contextlib.suppress(FileNotFoundError):
                return bytes(system.cat_file(f"{root}/{name}", start=start, end=stop))
            return b""

        with self._reaching() as (system, root), contextlib.suppress(FileNotFoundError):
            size = system.size(path := f"{root}/{name}")
            tail = system.cat_file(path, start=max(0, size - _TAIL_BYTES)) if size else b""
            return _Ranges(size, tail, fetch)
        return None

    def contents(self, names: Sequence[str]) -> Iterator[Content | None]:
        for first in range(0, len(names), _REQUESTS_AT_ONCE):
            yield from self._readers.map(self.content, names[first : first + _REQUESTS_AT_ONCE])

    def mapped(self, name: str) -> Content | None:
        """A temporary copy. Those last used are kept, since many jobs use one tensor."""
        with self._lock:
            if name in self._copies:
                self._copies.move_to_end(name)
                return self._copies[name]
        with tempfile.TemporaryDirectory() as folder:
            self.fetch(name, path := Path(folder, "copy"))
            if not path.exists():
                return None
            with path.open("rb") as file:
                copy = map_file(file)
        with self._lock:
            self._copies[name] = copy
            while len(self._copies) > 1 and not _is_modest(list(self._copies.values())):
                self._copies.popitem(last=False)
        return copy

    def forget(self, name: str) -> None:
        with self._lock:
            self._copies.pop(name, None)

    def rename(self, old: str, new: str) -> None:
        self.forget(new)
        with self._reaching() as (system, root):
            system.mv(f"{root}/{old}", f"{root}/{new}")

    def remove(self, name: str) -> None:
        self.forget(name)
        with self._reaching() as (system, root), contextlib.suppress(FileNotFoundError):
            system.info(path := f"{root}/{name}")  # Some have no clear error for a missing file.
            system.rm_file(path)

    def discard(self, name: str) -> None:
        with contextlib.suppress(Fault), self._reaching() as (system, root):
            path = f"{root}/{name}"
            system.rm(path, recursive=not system.isfile(path))

    def names(self, name: str) -> list[str]:
        return self._list(name, lambda system, path: [e["name"] for e in system.ls(path, True)])

    def files(self, name: str) -> list[str]:
        return self._list(name, lambda system, path: system.find(path))

    def partial_files(self, name: str) -> list[str]:
        return []

    def changed_at(self, name: str) -> float:
        """An object store's folders have no time, so it is that of their newest file."""
        with contextlib.suppress(Fault), self._reaching() as (system, root):
            path = f"{root}/{name}"
            found = [path] if system.isfile(path) else system.find(path)
            return max((_modified(system, each) for each in found), default=math.inf)
        return math.inf

    def fetch(self, name: str, target: Path) -> None:
        with self._reaching() as (system, root), contextlib.suppress(FileNotFoundError):
            system.info(path := f"{root}/{name}")
            system.get_file(path, str(target))

    def _list(self, name: str, find: Callable[[Any, str], list[str]]) -> list[str]:
        with self._reaching() as (system, root), contextlib.suppress(FileNotFoundError):
            start = f"{root}/{name}".strip("/")
            found = (path.strip("/").removeprefix(start) for path in find(system, f"{root}/{name}"))
            return [name + rest for rest in found if rest]
        return []

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[tuple[Any, str]]:
        """The filesystem, and our path in it. fsspec keeps the connections that can be shared."""
        try:
            system, root = fsspec.url_to_fs(self._url)
            system.invalidate_cache()  # Other machines write there too.
            yield system, root.rstrip("/")
        except SensembleError:
            raise
        except Exception as error:  # Each protocol's library has errors of its own.
            if is_disk_full(error):
                raise disk_full() from None
            cause = self._without_secrets(f"{type(error).__name__}: {error}").rstrip(". :")
            remedy = "Check the URL, the credentials, and that its fsspec package is installed."
            raise Fault("unavailable", f"{_SETTING}: {self} gave {cause}. {remedy}") from None

    def _without_secrets(self, text: str) -> str:
        text = _QUERY.sub("", text.replace(self._url, str(self)))
        for user in _USER.findall(self._url):
            secret = user.removesuffix("@").split(":", 1)[-1]
            # A parser may cut a password at any of these, and then quote a piece.
            for piece in filter(None, (secret, unquote(secret), *re.split(r"[/?#@:]", secret))):
                text = text.replace(piece, "***")
        return text


def _modified(system: Any, path: str) -> float:
    try:
        return float(system.modified(path).timestamp())
    except NotImplementedError:  # FTP has it only in its listings.
        return datetime.strptime(
            system.info(path)["modify"][:14] + "Z", "%Y%m%d%H%M%S%z"
        ).timestamp()


def _is_modest(copies: Sequence[Content]) -> bool:
    """Each holds a file descriptor."""
    return len(copies) <= 64 and sum(map(len, copies)) <= _COPIES_BYTES
