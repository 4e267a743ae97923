"""A result as one tidy table: a row for each member, time and output that its arrays have.

A result without members has a row for each time, output, and column or quantile. Other axes spread
over columns, as in `jacobian[rho]`. Every text cell but a member's id is a name, which no
spreadsheet reads as a formula.

An axis with too many entries for columns gets rows instead. The arrays that have it then follow the
rest, in rows of their own whose other cells are empty.
"""

import itertools
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv, parquet

from ..array_labels import EntryLabels
from ..result_data import SECOND_AXES, axes_of
from .result_source import Source, is_shared
from .sink import Sink

_ROW_AXES = ("member", "time", "output")
_POOLED_ROW_AXES = ("bin", "time", "output", "column", "quantile")
_OWN_ROW_AXES = ("wrt", "random", "observation")
"""An array that starts with one of these has rows of its own."""
_CODES = ("method", "ending", "interval_end", "stratum", "endpoint")
_MOST_SPREAD = 256
"""Entries of the model's arrays that become columns."""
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
    """The table, a run of rows at a time."""
    layout, facts = source.layout, source.facts
    labels = {"member": source.span} | facts["labels"]
    labels["entry"] = EntryLabels(labels.get("shared", ()), labels.get("shapes", {}))
    labels |= {second: labels.get(axis, []) for second, axis in SECOND_AXES.items()}
    if profile := next((s for n, (s, _) in layout.items() if n.startswith("profile_")), None):
        labels["point"] = list(range(profile[1]))
    for name, (shape, _) in layout.items():
        if axes_of(name, len(shape))[:1] == ("bin",):
            labels["bin"] = list(range(shape[0]))
    wide = [a for a in ("wrt", "column") if sum("[" in x for x in labels[a]) > _MOST_SPREAD]
    sections: dict[tuple[str, ...], list[str]] = {(): []}
    for name, (shape, _) in layout.items():
        axes = axes_of(name, len(shape))
        is_apart = bool(axes) and (
            axes[0] in _OWN_ROW_AXES or (axes[-1] in (*wide, "entry", "by") and axes[0] != "time")
        )
        if name == "covariance" and math.prod(shape[1:]) <= _MOST_SPREAD:
            is_apart = False
        times = ["t"] * ("time" in axes and "t" in layout)
        sections.setdefault(axes if is_apart else (), times).append(name)
    if "status_counts" in layout and len(layout) > 1:
        counts = next(source.blocks(["status_counts"]))["status_counts"]
        facts = facts | {"status_counts": counts.tolist()}
        sections[()].remove("status_counts")
    if not all(is_shared(name, shape) for name, (shape, _) in layout.items()):
        facts = facts | {"labels": {a: x for a, x in facts["labels"].items() if a != "member"}}

    runs = [_runs(source, own, axes, labels, cells) for axes, own in sections.items() if own]
    firsts = [next(run) for run in runs]
    schema = pa.unify_schemas([table.schema for table in firsts])
    schema = schema.with_metadata({"sensemble": json.dumps(facts)})
    for first, run in zip(firsts, runs, strict=True):
        present = set(first.column_names)
        for table in itertools.chain([first], run):
            own = (
                table[f.name] if f.name in present else pa.nulls(len(table), f.type) for f in schema
            )
            yield pa.table(list(own), schema=schema)


def _runs(
    source: Source, names: list[str], rows: tuple[str, ...], labels: dict[str, Any], cells: int
) -> Iterator[Any]:
    """Of these arrays, with a row for each entry of the axes `rows`, or else of the usual ones."""
    shapes = {name: source.layout[name][0] for name in names}
    axes = {name: axes_of(name, len(shape)) for name, shape in shapes.items()}
    lengths = {a: n for name in names for a, n in zip(axes[name], shapes[name], strict=True)}
    usual = _ROW_AXES if "member" in lengths else _POOLED_ROW_AXES
    grid = {axis: lengths[axis] for axis in rows or usual if axis in lengths} or lengths
    width = sum(math.prod(lengths[a] for a in axes[name] if a not in grid) for name in names)
    own, first = next((name for name in names if "member" in axes[name]), None), 0
    for block in source.blocks(names):
        grid |= {"member": len(block[own])} if own else {}
        for box in _boxes(grid, max(1, cells // width)):
            part = {n: block[n][tuple(box.get(a, slice(None)) for a in axes[n])] for n in names}
            shown = {
                axis: labels[axis][at.start + shift : at.stop + shift]
                for axis, at in box.items()
                for shift in [first * (axis == "member")]
                if axis in labels
            }
            yield _table(part, {a: at.stop - at.start for a, at in box.items()}, labels | shown)
        if not own:
            return
        first += grid["member"]


def _boxes(grid: dict[str, int], rows: int) -> Iterator[dict[str, slice]]:
    """The grid in C order, in pieces of at most so many rows."""
    cuts, lengths = [], [*grid.values()]
    for at, length in enumerate(lengths):
        step = max(1, rows // math.prod(lengths[at + 1 :]))
        cuts.append([slice(a, min(a + step, length)) for a in range(0, length, step)])
    return (dict(zip(grid, box, strict=True)) for box in itertools.product(*cuts))


def _table(arrays: dict[str, NDArray[Any]], grid: dict[str, int], labels: dict[str, Any]) -> Any:
    def spread(array: NDArray[Any], axes: tuple[str, ...]) -> NDArray[Any]:
        shape = [length if axis in axes else 1 for axis, length in grid.items()]
        return np.broadcast_to(np.reshape(array, shape), tuple(grid.values())).ravel()

    columns = {}
    for axis, length in grid.items():
        if axis in labels:
            columns[axis] = pa.array(labels[axis]).take(spread(np.arange(length), (axis,)))
        elif axis == "time" and "t" in arrays:
            columns["t"] = spread(arrays["t"], axes_of("t", arrays["t"].ndim))
    for name, array in arrays.items():
        axes = axes_of(name, array.ndim)
        if axes[-1:] == ("by",) and "by" not in grid:
            for (i, a), (j, b) in itertools.product(enumerate(labels["wrt"]), repeat=2):
                columns[f"{name}[{a}, {b}]"] = spread(array[:, i, j], axes)
        elif axes and axes[-1] not in grid:
            for at, label in enumerate(labels[axes[-1]]):
                columns[f"{name}[{label}]"] = spread(array[..., at], axes)
        elif name in _CODES:
            columns[name] = pa.array(labels[name]).take(spread(array, axes))
        elif name != "t":
            columns[name] = spread(array, axes)
    return pa.table({name: pa.array(column, from_pandas=True) for name, column in columns.items()})
