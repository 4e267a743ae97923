"""Turns a library that writes to a file into a stream of pieces."""

import io
from typing import Any


class Sink(io.RawIOBase):
    """A file that cannot seek, and holds what was written until it is drained."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._position = self.pending = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._pieces.append(bytes(data))
        self._position += len(data)
        self.pending += len(data)
        return len(data)

    def tell(self) -> int:
        return self._position

    def drain(self) -> bytes:
        pieces, self._pieces, self.pending = self._pieces, [], 0
        return b"".join(pieces)
