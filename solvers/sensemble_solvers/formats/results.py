"""Results as files. Writers stream, so a result never has to fit in memory twice."""

import hashlib
import io
import json
import zipfile
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..spec.arrays import to_lists
from . import raw_result
from .result_source import Source
from .sink import Sink

_FACTS_ENTRY = "metadata"
_BYTES_AT_ONCE, _BYTES_A_PIECE = 1 << 22, 1 << 19
_NUMBERS_AT_ONCE = 8192
"""Turning more into text at once would hold up a server's other threads."""


def _npy_header(shape: Sequence[int], dtype: str, fortran_order: bool = False) -> bytes:
    header = io.BytesIO()
    fields = {"descr": dtype, "fortran_order": fortran_order, "shape": tuple(shape)}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


class Npy:
    """An array as the pieces of a `.npy` file. One in Fortran's order is not copied."""

    def __init__(self, array: NDArray[Any]) -> None:
        is_fortran = array.flags.fnc
        self._header = _npy_header(array.shape, array.dtype.str, is_fortran)
        self._raw = array.ravel("F" if is_fortran else "C").view(np.uint8)
        self.size = len(self._header) + len(self._raw)

    def pieces(self) -> Iterator[bytes]:
        yield self._header
        for first in range(0, len(self._raw), _BYTES_A_PIECE):
            yield self._raw[first : first + _BYTES_A_PIECE].tobytes()

    def digest(self) -> str:
        digest = hashlib.sha256(self._header)
        digest.update(self._raw.data)
        return digest.hexdigest()


def write_npz(source: Source) -> Iterator[bytes]:
    sink = Sink()
    with zipfile.ZipFile(sink, "w") as archive:
        for name, (shape, dtype) in source.layout.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                entry.write(_npy_header(shape, dtype))
                for piece in source.pieces(name, _BYTES_AT_ONCE // 8):
                    entry.write(np.ascontiguousarray(piece).ravel().view(np.uint8).data)
                    if sink.pending >= _BYTES_A_PIECE:
                        yield sink.drain()
        facts = np.array(json.dumps(source.facts))
        archive.writestr(f"{_FACTS_ENTRY}.npy", b"".join(Npy(facts).pieces()))
    yield sink.drain()


def read_npz(file: IO[bytes]) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    """The arrays and the facts."""
    with np.load(file, allow_pickle=False) as archive:
        arrays = dict(archive)
    return arrays, json.loads(arrays.pop(_FACTS_ENTRY).item())


def write_json(source: Source) -> Iterator[bytes]:
    sink = Sink()
    sink.write(json.dumps(source.facts)[:-1].encode() + b', "arrays": {')
    for position, (name, (shape, _)) in enumerate(source.layout.items()):
        sink.write(f'{", " if position else ""}"{name}": {"[" if shape else ""}'.encode())
        for at, piece in enumerate(source.pieces(name, _NUMBERS_AT_ONCE)):
            sink.write(b"," if at else b"")
            for text in _json_entries(piece):
                sink.write(text.encode())
                if sink.pending >= _BYTES_AT_ONCE // 16:
                    yield sink.drain()
        sink.write(b"]" if shape else b"")
    yield sink.drain() + b"}}\n"


def _json_entries(array: NDArray[Any]) -> Iterator[str]:
    """The entries along the first axis, without the brackets around them."""
    if array.size <= _NUMBERS_AT_ONCE:
        yield json.dumps(to_lists(array), separators=(",", ":"))[1:-1]
    elif len(array) == 1:
        yield from ("[", *_json_entries(array[0]), "]")
    else:
        yield from _json_entries(array[: len(array) // 2])
        yield ","
        yield from _json_entries(array[len(array) // 2 :])


def _tabular(writer: str) -> Callable[[Source], Iterator[bytes]]:
    def write(source: Source) -> Iterator[bytes]:
        from . import result_tables

        yield from getattr(result_tables, writer)(source)

    return write


class Format(NamedTuple):
    media_type: str
    write: Callable[[Source], Iterator[bytes]]


FORMATS = {
    "json": Format("application/json", write_json),
    "npz": Format("application/octet-stream", write_npz),
    "parquet": Format("application/vnd.apache.parquet", _tabular("write_parquet")),
    "csv": Format("text/csv", _tabular("write_csv")),
}


def writer_for(kind: str) -> Format:
    """One of the files' formats, or `raw`."""
    return Format(raw_result.MEDIA_TYPE, raw_result.write_raw) if kind == "raw" else FORMATS[kind]
