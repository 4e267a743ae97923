"""Values that hold graphs, as bytes. The nodes go in one flat table, so any depth is safe."""

import hashlib
import io
import pickle
from typing import Any

from .formulas import Name, named
from .graph import Expr, intern, walk


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=5)
        self.places: dict[Expr, int] = {}

    def persistent_id(self, value: Any) -> Any:
        if type(value) is frozenset:  # Its order differs from process to process.
            return sorted(value)
        if not isinstance(value, Expr):
            return None
        for node in walk([value], self.places):
            self.places[node] = len(self.places)
        return self.places[value]


def dumps(value: Any, by_value: bool = False) -> bytes:
    """`by_value` gives equal values equal bytes, whichever of their parts are one object."""
    writer = _Writer(body := io.BytesIO())
    writer.fast = by_value
    writer.dump(value)
    places = writer.places
    table = [
        n.text
        if isinstance(n, Name)
        else (n.op, n.number, n.index, n.size, *[places[arg] for arg in n.args])
        for n in places
    ]
    head = pickle.Pickler(file := io.BytesIO(), protocol=5)
    head.fast = by_value
    head.dump(table)
    return file.getvalue() + body.getvalue()


def digest(value: Any) -> str:
    return hashlib.sha256(dumps(value, by_value=True)).hexdigest()


def loads(content: bytes) -> Any:
    """Only for bytes that we wrote ourselves."""
    file, nodes = io.BytesIO(content), list[Expr]()
    for row in pickle.load(file):
        if isinstance(row, str):
            nodes.append(named(row))
        else:
            nodes.append(intern(row[0], tuple([nodes[at] for at in row[4:]]), *row[1:4]))

    class Reader(pickle.Unpickler):
        def persistent_load(self, place: Any) -> Any:
            return frozenset(place) if isinstance(place, list) else nodes[place]

    return Reader(file).load()
