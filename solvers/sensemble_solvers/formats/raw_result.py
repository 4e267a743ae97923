"""A result on its way to the SDK: a line of JSON with its facts and layout, then the arrays' bytes.

Neither side makes a checksum or a second copy, as each does for an `.npz` file.
"""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .result_source import Source

MEDIA_TYPE = "application/vnd.sensemble.raw"
MAGIC = b"\x93RESULT1"
_BYTES_A_PIECE = 1 << 19


def write_raw(source: Source) -> Iterator[bytes]:
    head = {"facts": source.facts, "layout": source.layout, "members": len(source.span)}
    small = [MAGIC, json.dumps(head).encode(), b"\n"]
    for name in source.layout:
        for piece in source.pieces(name, _BYTES_A_PIECE // 8):
            small.append(piece.tobytes())
            if sum(map(len, small)) >= _BYTES_A_PIECE // 2:
                yield b"".join(small)
                small.clear()
    yield b"".join(small)


class RawReader:
    """Fills the arrays as the bytes come."""

    def __init__(self) -> None:
        self.arrays: dict[str, NDArray[Any]] = {}
        self.head: dict[str, Any] = {}
        self._line = bytearray()
        self._unfilled: list[memoryview] = []

    def write(self, piece: bytes) -> None:
        if not self.head:
            line, is_whole, piece = piece.partition(b"\n")
            self._line += line
            if not is_whole:
                return
            self.head = json.loads(self._line[len(MAGIC) :])
            self.arrays = {name: np.empty(*type) for name, type in self.head["layout"].items()}
            self._unfilled = [a.data.cast("B") for a in reversed(self.arrays.values()) if a.size]
        rest = memoryview(piece)
        while rest and self._unfilled:
            room = self._unfilled.pop()
            count = min(len(room), len(rest))
            room[:count], rest = rest[:count], rest[count:]
            if count < len(room):
                self._unfilled.append(room[count:])

    @property
    def is_whole(self) -> bool:
        return bool(self.head) and not self._unfilled
