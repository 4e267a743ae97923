"""A result as one tidy table: a row for each member, time and output that its arrays have.

A result without members has a row for each time, output, and column or quantile. Other axes spread
over columns, as in `jacobian[rho]`. Every text cell but a member's id is a name, which no
spreadsheet reads as a formula.
"""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv, parquet

from ..result_data import axes_of
from .result_source import Source, is_shared
from .sink import Sink

_ROW_AXES = ("member", "time", "output")
_POOLED_ROW_AXES = ("time", "output", "column", "quantile")
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
_CELLS_AT_ONCE, _CELLS_AS_TEXT = 1 << 20, 1 << 16


def write_csv(source: Source) -> Iterator[bytes]:
    labels = source.facts["labels"]
    if "member" in labels:
        labels = labels | {"member": [*map(_as_plain_text, labels["member"])]}
    source = replace(source, facts=source.facts | {"labels": labels})
    return _write(tables(source, _CELLS_AS_TEXT), csv.CSVWriter)


def _as_plain_text(label: Any) -> Any:
    is_formula = isinstance(label, str) and label.lstrip(" \t\r\n").startswith(_FORMULA_STARTS)
    return f"'{label}" if is_formula else label


def write_parquet(source: Source) -> Iterator[bytes]:
    return _write(tables(source), parquet.ParquetWriter)


def _write(parts: Iterator[Any], open_writer: Callable[..., Any]) -> Iterator[bytes]:
    sink, table = Sink(), next(parts)
    with open_writer(sink, table.schema) as writer:
        while table is not None:
            writer.write_table(table)
            if (table := next(parts, None)) is not None:
                yield sink.drain()
    yield sink.drain()


def tables(source: Source, cells: int = _CELLS_AT_ONCE) -> Iterator[Any]:
    """The table, a run of members at a time."""
    layout = source.layout
    lengths = {
        axis: length
        for name, (shape, _) in layout.items()
        for axis, length in zip(axes_of(name, len(shape)), shape, strict=True)
    }
    if "member" not in lengths:
        arrays = next(source.blocks([*layout]))
        grid = {axis: lengths[axis] for axis in _POOLED_ROW_AXES if axis in lengths}
        counts = {"status_counts": arrays["status_counts"].tolist()} if "status" in lengths else {}
        rest = {name: arrays[name] for name in layout if name not in counts}
        yield _table(rest or arrays, grid or lengths, source.facts | counts)
        return
    inner = {axis: lengths[axis] for axis in _ROW_AXES[1:] if axis in lengths}
    width = len(layout) + sum(lengths.get(axis, 0) for axis in ("wrt", "column", "series"))
    step = max(1, cells // (width * math.prod(inner.values())))
    shared = {name for name, (shape, _) in layout.items() if is_shared(name, shape)}
    ids, member = source.facts["labels"].get("member", source.span), 0
    labels = {axis: names for axis, names in source.facts["labels"].items() if axis != "member"}
    facts = source.facts | {"labels": labels}
    own = next(name for name in layout if name not in shared)
    for block in source.blocks([*layout]):
        for first in range(0, len(block[own]), step):
            rows = slice(first, first + step)
            count = len(block[own][rows])
            part = {name: block[name] if name in shared else block[name][rows] for name in layout}
            yield _table(part, {"member": count, **inner}, facts, ids[member : member + count])
            member += count


def _table(
    arrays: dict[str, NDArray[Any]], grid: dict[str, int], facts: dict[str, Any], members: Any = ()
) -> Any:
    labels = facts["labels"] | {"member": members}

    def spread(array: NDArray[Any], axes: tuple[str, ...]) -> NDArray[Any]:
        shape = [length if axis in axes else 1 for axis, length in grid.items()]
        return np.broadcast_to(array.reshape(shape), tuple(grid.values())).ravel()

    columns = {}
    for axis, length in grid.items():
        if axis in labels:
            columns[axis] = pa.array(labels[axis]).take(spread(np.arange(length), (axis,)))
        elif axis == "time" and "t" in arrays:
            columns["t"] = spread(arrays["t"], axes_of("t", arrays["t"].ndim))
    for name, array in arrays.items():
        axes = axes_of(name, array.ndim)
        if axes[-1] not in grid:
            for at, label in enumerate(labels[axes[-1]]):
                columns[f"{name}[{label}]"] = spread(array[..., at], axes)
        elif name in ("method", "ending"):
            columns[name] = pa.array(labels[name]).take(spread(array, axes))
        elif name != "t":
            columns[name] = spread(array, axes)
    cells = {name: pa.array(column, from_pandas=True) for name, column in columns.items()}
    return pa.table(cells, metadata={"sensemble": json.dumps(facts)})
