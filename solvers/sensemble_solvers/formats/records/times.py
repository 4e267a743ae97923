"""The times of the rows. As NM-TRAN does, this turns clock times and dates into hours since a
subject's first row, or since its last reset.
"""

import datetime
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...errors import quote
from ..tables import Table

DATE_COLUMNS = {"DATE": "mdy", "DAT1": "dmy", "DAT2": "ymd", "DAT3": "ydm"}
_WORDS = {"d": "day", "m": "month", "y": "year"}
_CLOCK = re.compile(r"(-?)([0-9]{1,9}):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))?")
_STAMP = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2})[ T](.+)")
_DATE = re.compile(r"([0-9]{1,4})[-/.]([0-9]{1,2})(?:[-/.]([0-9]{1,4}))?(?:[ T]00:00(?::00)?)?")
_LAST_YEAR_AFTER_2000 = 50
_LAST_DAY = 99_999
"""A larger number is a date without separators."""
_NO_LEAP_YEAR, _LEAP_YEAR = 2001, 2004


class _Day(NamedTuple):
    number: int
    parts: int


def hours(table: Table, header: str) -> tuple[Any, bool]:
    """NaN where a cell is empty. With whether some are clock times."""
    if isinstance(table.columns[header], np.ndarray):
        return table.numbers(header, may_lack=True), False
    cells = table.cells(header)
    values = [_hours(cell) if isinstance(cell, str) else cell for cell in cells]
    for row, (cell, value) in enumerate(zip(cells, values, strict=True)):
        if value is None and cell is not None:
            reason = f"{quote(header)} is {quote(cell)}, which is no number and no time."
            raise table.error(f"{reason} Write it as 14.5, 14:30 or 14:30:00.", row)
    return np.array(values, float), any(isinstance(cell, str) for cell in cells)


def read_times(
    table: Table, headers: Mapping[str, str], subjects: Sequence[Any], resets: Any
) -> tuple[Any, list[str]]:
    """`subjects` has the rows of each. The warnings are of dates that can be read in two ways."""
    order = np.concatenate(subjects)
    is_first = resets[order]
    is_first[np.cumsum([0, *map(len, subjects[:-1])])] = True
    firsts = np.empty_like(order)  # The row at which each row's occasion begins.
    firsts[order] = order[np.maximum.accumulate(np.arange(len(order)) * is_first)]

    table, headers = _with_stamps_apart(table, dict(headers))
    times, has_clock = hours(table, headers["TIME"])
    if not (is_known := abs(times) < 1e300).all():
        reason = "TIME has no value, or is infinite. Fill it in, or remove the row."
        raise table.error(reason, int(is_known.argmin()))
    dated = [name for name in DATE_COLUMNS if name in headers and any(table.cells(headers[name]))]
    if dated[1:]:
        raise table.error(f"{dated[0]} and {dated[1]} both give dates. Keep one.")
    is_of_day = has_clock or times.max() <= 24
    times, warnings = times - times[firsts] if has_clock or dated else times, []
    if dated:
        dates = _Dates(table, dated[0], table.cells(headers[dated[0]]), firsts)
        warnings = dates.doubts(order, is_first)
        leaps = np.diff(times[order])[(np.diff(dates.days[order]) != 0) & ~is_first[1:]]
        if not is_of_day or (not has_clock and len(leaps) and (leaps > 0).all()):
            warnings.append(
                f"records: TIME is read as hours into the day that {dated[0]} gives. If it counts"
                f" from the first row, remove {dated[0]}. If not, write it as 14:30."
            )
        times = times + 24 * dates.days
    if (falls := (np.diff(times[order]) < 0) & ~is_first[1:]).any():
        before, row = order[falls.argmax() :][:2]
        remedy = "Sort its rows, or begin a new occasion with EVID 3 or 4."
        if dated:
            remedy += f" Check that {dated[0]} is {_spelled(dated[0])}, and give the years."
        elif has_clock:
            remedy += " For a later day, add a column DATE."
        reason = f"TIME goes back from {times[before]:g} to {times[row]:g} within one ID."
        raise table.error(f"{reason} {remedy}", row)
    return times, warnings


def _hours(text: str) -> float | None:
    if not (found := _CLOCK.fullmatch(text)):
        return None
    value = int(found[2]) + (60 * int(found[3]) + float(found[4] or 0)) / 3600
    return -value if found[1] else value


def _with_stamps_apart(table: Table, headers: dict[str, str]) -> tuple[Table, dict[str, str]]:
    """A TIME such as 2024-03-01 08:00 is a date and a clock time."""
    cells = table.columns[headers["TIME"]]
    if not _STAMP.fullmatch(str(cells[0])):
        return table, headers
    found = [_STAMP.fullmatch(str(cell)) for cell in cells]
    if None in found:
        reason = "TIME has no date, and the first row's has one. Write them alike."
        raise table.error(reason, found.index(None))
    dates, times = zip(*(each.groups() for each in found if each), strict=True)
    columns: dict[str, Any] = {"DAT2": dates, "TIME": times}
    return Table(table.field, columns, table.lines, "."), {name: name for name in columns}


def _spelled(name: str) -> str:
    return "/".join(_WORDS[letter] for letter in DATE_COLUMNS[name])


class _Dates:
    def __init__(self, table: Table, name: str, cells: list[Any], firsts: Any) -> None:
        self._name, self._cells, self._firsts = name, cells, firsts
        found = self._read(DATE_COLUMNS[name], _NO_LEAP_YEAR)
        if None in found:
            row = found.index(None)
            shown = "empty" if cells[row] is None else quote(cells[row])
            others = ", ".join(f"{n} for {_spelled(n)}" for n in DATE_COLUMNS if n != name)
            raise table.error(
                f"{name} is {shown}, which is no day's number and no date as {_spelled(name)}."
                f" Correct it, or head the column {others}.",
                row,
            )
        parts = np.array([day.parts for day in found if day])
        if (differs := parts != parts[firsts]).any():
            reason = f"{name} has other parts than the first date of its ID. Write them alike."
            raise table.error(reason, int(differs.argmax()))
        self.days = self._since_first(found)

    def doubts(self, order: Any, is_first: Any) -> list[str]:
        """Where another reading also makes sense, and gives other times."""

        def is_rival(letters: str, usual_year: int) -> bool:
            if None in (found := self._read(letters, usual_year)):
                return False
            days = self._since_first(found)
            rises = (np.diff(days[order]) >= 0) | is_first[1:]
            return bool(rises.all() and (days != self.days).any())

        found = []
        if self._name == "DATE" and is_rival(DATE_COLUMNS["DAT1"], _NO_LEAP_YEAR):
            found.append(
                "records: DATE is read as month/day/year, but these dates could also be"
                " day/month/year. If they are, head the column DAT1."
            )
        if is_rival(DATE_COLUMNS[self._name], _LEAP_YEAR):
            found.append(
                f"records: {self._name} has no years, so February has 28 days. Add the years."
            )
        return found

    def _read(self, letters: str, usual_year: int) -> list[_Day | None]:
        return [_day(cell, letters, usual_year) for cell in self._cells]

    def _since_first(self, days: list[_Day | None]) -> Any:
        numbers = np.array([day.number for day in days if day])
        return numbers - numbers[self._firsts]


@functools.lru_cache(maxsize=4096)
def _day(cell: Any, letters: str, usual_year: int) -> _Day | None:
    if isinstance(cell, float):
        return _Day(int(cell), 1) if cell.is_integer() and abs(cell) <= _LAST_DAY else None
    if cell is None or not (found := _DATE.fullmatch(cell)):
        return None
    texts = [text for text in found.groups() if text]
    if len(texts[0]) == 4 and letters[0] != "y":  # Only ISO 8601 begins so.
        letters = "ymd"
    parts = dict(zip(letters if texts[2:] else letters.replace("y", ""), texts, strict=True))
    year = int(parts.get("y", usual_year))
    if len(parts.get("y", "none")) <= 2:
        year += 2000 if year <= _LAST_YEAR_AFTER_2000 else 1900
    try:
        return _Day(datetime.date(year, int(parts["m"]), int(parts["d"])).toordinal(), len(texts))
    except ValueError:
        return None
