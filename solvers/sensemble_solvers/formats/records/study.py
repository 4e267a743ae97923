"""A table of dosing records, as subjects."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...errors import JobError, suggest
from ...spec.sources import Records
from ..tables import Table
from ..tables.numbers import MISSING
from .events import RECORD_COLUMNS, UNSUPPORTED, Events, read_events
from .times import DATE_COLUMNS, read_times

_INDEX = re.compile(r"|Unnamed: 0|\.\.\.1")
"""What R and pandas head their row names with, as they write or read a file."""


class Subject(NamedTuple):
    rows: Any


class Study(NamedTuple):
    subjects: dict[Any, Subject]
    """By ID."""
    times: Any
    events: Events
    data: dict[str, Any]
    is_missing: Any
    """All four for each row."""
    others: list[str]
    """The headers that are not NONMEM's own."""
    table: Table
    warnings: list[str]

    @property
    def rows(self) -> list[Any]:
        """Of each subject."""
        return [subject.rows for subject in self.subjects.values()]

    def column(self, name: str) -> Any:
        """For each row. It is NaN where there is no value, and for DV where MDV is 1."""
        if name == "TIME":
            return self.times
        if (header := self.table.match([name]).get(name)) is None:
            return np.full(len(self.times), np.nan)
        if name == "CMT":
            is_empty = [cell is None for cell in self.table.cells(header)]
            return np.where(is_empty, np.nan, self.data[name])
        values = self.table.numbers(header, may_lack=True)
        return np.where(self.is_missing, np.nan, values) if name == "DV" else values


def read_study(records: Records, states: Sequence[str]) -> Study:
    """`states` are the names that CMT may give, in their order."""
    assert records.rows
    table = _without_comments(records.rows, records.row_numbers)
    headers = table.match([*RECORD_COLUMNS, *DATE_COLUMNS, *UNSUPPORTED])
    if "TIME" not in headers:
        raise table.error(f"it has no column TIME. {suggest('TIME', table.columns)}")
    listed: dict[Any, list[int]] = {}
    ids = table.labels(headers["ID"]) if "ID" in headers else [1] * len(table.lines)
    for row, label in enumerate(ids):
        listed.setdefault(label, []).append(row)
    subjects = {label: Subject(np.array(rows)) for label, rows in listed.items()}
    events = read_events(table, headers, states)
    times, warnings = read_times(table, headers, [s.rows for s in subjects.values()], events.resets)
    dv, mdv = (
        table.numbers(headers[name], may_lack=True) if name in headers else times * np.nan
        for name in ("DV", "MDV")
    )
    others = [header for header in table.columns if header not in headers.values()]
    data, is_missing = {"DV": dv, "CMT": events.compartment}, np.nan_to_num(mdv) != 0
    return Study(subjects, times, events, data, is_missing, others, table, warnings)


def _without_comments(columns: Mapping[str, list[Any]], numbers: list[int] | None) -> Table:
    """A row is commented out by a # or an @ at its start, or by a C in a first column C."""
    tidy = {header.strip(): _stripped(cells) for header, cells in columns.items()}
    if len(tidy) > 1 and _INDEX.fullmatch(first := next(iter(tidy))):
        del tidy[first]
    first, cells = next(iter(tidy.items()))
    marks = ("#", "@", "C", "c") if first.upper() == "C" else ("#", "@")
    rows = [row for row, cell in enumerate(cells) if not _is_marked(cell, marks)]
    if first.upper() == "C" and all(
        cells[n] == 0 or str(cells[n]).lower() in ("0", *MISSING) for n in rows
    ):
        del tidy[first]
    if not rows:
        raise JobError("records", "every row is commented out. Restore some.")
    if len(rows) < len(cells):
        tidy = {header: [own[row] for row in rows] for header, own in tidy.items()}
    kept = {header: _compact(own) for header, own in tidy.items()}
    lines = [numbers[row] if numbers else row + 1 for row in rows]
    return Table("records", kept, lines, decimal=".")


def _is_marked(cell: Any, marks: tuple[str, ...]) -> bool:
    return isinstance(cell, str) and cell.startswith(marks)


def _stripped(cells: list[Any]) -> list[Any]:
    if str not in {*map(type, cells)}:
        return cells
    return [cell.strip() if isinstance(cell, str) else cell for cell in cells]


def _compact(cells: list[Any]) -> Any:
    """A column of numbers is read far faster from an array. A long ID would lose digits there."""
    if not {*map(type, cells)} <= {float, int, type(None)}:
        return cells
    values = np.array(cells, float)
    return cells if (abs(values) >= 1e15).any() else values
