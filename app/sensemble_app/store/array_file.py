"""The file that holds a tensor, or a chunk of a result.

Raw little-endian arrays, each starting at a multiple of 64 bytes; a JSON index; then the index's
length and CRC-32, the format version and `SENSEMBL`. With the index last a file can be written
as it arrives, and with raw arrays it can be mapped into memory.
"""

import json
import math
import mmap
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from sensemble_solvers.formats.atomic import atomic_file

FORMAT_VERSION = 1
_MAGIC = b"SENSEMBL"
_TRAILER = struct.Struct("<III8s")
_ALIGNMENT = 64


class DamagedFileError(Exception):
    """The file is missing, cut short, altered, or of a newer format."""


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
def writing(path: Path) -> Iterator[ArrayWriter]:
    with atomic_file(path, durable=True) as file:
        yield (writer := ArrayWriter(file))
        index = json.dumps({"arrays": writer.arrays, "facts": writer.facts}).encode()
        file.write(index + _TRAILER.pack(len(index), zlib.crc32(index), FORMAT_VERSION, _MAGIC))


class ArrayFile:
    def __init__(self, path: Path) -> None:
        try:
            with path.open("rb") as file:
                self._bytes = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            length, checksum, version, magic = _TRAILER.unpack(self._bytes[-_TRAILER.size :])
        except FileNotFoundError:
            raise DamagedFileError("its file is missing") from None
        except (ValueError, struct.error):
            raise DamagedFileError("its file is cut short") from None
        index = self._bytes[-_TRAILER.size - length : -_TRAILER.size]
        if magic != _MAGIC or zlib.crc32(index) != checksum:
            raise DamagedFileError("its file is damaged")
        if version > FORMAT_VERSION:
            raise DamagedFileError(f"its file has format {version}, from a newer Sensemble")
        parsed = json.loads(index)
        self.arrays: dict[str, dict[str, Any]] = parsed["arrays"]
        self.facts: dict[str, Any] = parsed["facts"]

    def read(self, name: str, verify: bool = True) -> NDArray[Any]:
        """A read-only view of the file. Without `verify`, no page of it is touched."""
        entry = self.arrays[name]
        size = math.prod(entry["shape"]) * np.dtype(entry["dtype"]).itemsize
        raw = memoryview(self._bytes)[entry["offset"] : entry["offset"] + size]
        if len(raw) != size or (verify and zlib.crc32(raw) != entry["crc32"]):
            raise DamagedFileError("its file is damaged")
        return np.frombuffer(raw, entry["dtype"]).reshape(entry["shape"], order=entry["order"])
