"""The file that holds a tensor, or a chunk of a result.

Raw little-endian arrays, each starting at a multiple of 64 bytes; a JSON index; then the index's
length and CRC-32, the format version and `SENSEMBL`. With the index last a file can be written
as it arrives, and with raw arrays it can be mapped into memory.
"""

import json
import math
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, Protocol

import numpy as np
from numpy.typing import NDArray
from zlib_ng import zlib_ng as zlib

FORMAT_VERSION = 1
_MAGIC = b"SENSEMBL"
_TRAILER = struct.Struct("<III8s")
_ALIGNMENT = 64


class DamagedFileError(Exception):
    """The file is missing, cut short, altered, or of a newer format."""


class Content(Protocol):
    """A file's bytes, which may be fetched only as they are sliced."""

    def __len__(self) -> int: ...

    def __getitem__(self, part: slice, /) -> bytes | memoryview: ...


class ArrayWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.arrays: dict[str, dict[str, Any]] = {}
        self.facts: dict[str, Any] = {}

    def add(
        self,
        name: str,
        shape: Sequence[int],
        dtype: np.dtype[Any],
        pieces: Iterable[NDArray[Any]],
        order: str = "C",
    ) -> None:
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
        stored, offset, checksum = dtype.newbyteorder("<"), self._file.tell(), 0
        for piece in pieces:
            raw = np.ascontiguousarray(piece, stored).reshape(-1).view(np.uint8).data
            checksum = zlib.crc32(raw, checksum)
            self._file.write(raw)
        self.arrays[name] = {
            "shape": list(shape),
            "dtype": stored.str,
            "order": order,
            "offset": offset,
            "crc32": checksum,
        }


@contextmanager
def writing(file: BinaryIO) -> Iterator[ArrayWriter]:
    yield (writer := ArrayWriter(file))
    index = json.dumps({"arrays": writer.arrays, "facts": writer.facts}).encode()
    file.write(index + _TRAILER.pack(len(index), zlib.crc32(index), FORMAT_VERSION, _MAGIC))


class ArrayFile:
    def __init__(self, content: Content | None) -> None:
        if content is None:
            raise DamagedFileError("its file is missing")
        if len(content) < _TRAILER.size:
            raise DamagedFileError("its file is cut short")
        self._content = content
        length, checksum, version, magic = _TRAILER.unpack(content[-_TRAILER.size :])
        index = bytes(content[-_TRAILER.size - length : -_TRAILER.size]) if magic == _MAGIC else b""
        if magic != _MAGIC or zlib.crc32(index) != checksum:
            raise DamagedFileError("its file is damaged")
        if version > FORMAT_VERSION:
            raise DamagedFileError(f"its file has format {version}, from a newer Sensemble")
        parsed = json.loads(index)
        self.arrays: dict[str, dict[str, Any]] = parsed["arrays"]
        self.facts: dict[str, Any] = parsed["facts"]

    def read(self, name: str, verify: bool = True) -> NDArray[Any]:
        """A read-only view. Without `verify`, no page of a mapped file is touched."""
        entry, size = self.arrays[name], self.size(name)
        raw = self._content[entry["offset"] : entry["offset"] + size]
        if len(raw) != size or (verify and zlib.crc32(raw) != entry["crc32"]):
            raise DamagedFileError("its file is damaged")
        return np.frombuffer(raw, entry["dtype"]).reshape(entry["shape"], order=entry["order"])

    def size(self, name: str) -> int:
        entry = self.arrays[name]
        return int(math.prod(entry["shape"]) * np.dtype(entry["dtype"]).itemsize)

    def verify(self, name: str, at_once: int) -> None:
        """With only so many bytes in memory."""
        entry, checksum = self.arrays[name], 0
        end = entry["offset"] + self.size(name)
        for first in range(entry["offset"], end, at_once):
            checksum = zlib.crc32(self._content[first : min(first + at_once, end)], checksum)
        if checksum != entry["crc32"]:
            raise DamagedFileError("its file is damaged")

    def rows(self, name: str, start: int, stop: int) -> NDArray[Any]:
        """Of an array in C's order, unverified."""
        entry = self.arrays[name]
        each = self.size(name) // entry["shape"][0]
        raw = self._content[entry["offset"] + start * each : entry["offset"] + stop * each]
        if len(raw) != (stop - start) * each:
            raise DamagedFileError("its file is damaged")
        return np.frombuffer(raw, entry["dtype"]).reshape(stop - start, *entry["shape"][1:])
