"""NONMEM's dosing records, as subjects."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from .. import limits
from ..errors import JobError, quote, suggest
from ..spec.sources import Records
from .tables import Table
from .tables.numbers import MISSING

RECORD_COLUMNS = ("ID", "TIME", "AMT", "EVID", "CMT", "RATE", "DUR", "II", "ADDL", "DV", "MDV")
_REFUSED = {
    "SS": "steady-state doses are not supported. Write the doses that lead there, with ADDL",
    "DATE": "dates are not supported. Give TIME as a number",
    **dict.fromkeys(("DAT1", "DAT2", "DAT3"), "dates are not supported. Give TIME as a number"),
    "TINF": "it is not supported. Head the column DUR",
    **dict.fromkeys(("PCMT", "CALL", "CONT", "L2"), "it is not supported. Remove the column"),
}
_OBSERVATION, _DOSE, _OTHER = range(3)


@dataclass(frozen=True)
class GivenDose:
    state: str
    amount: float
    at: float
    duration: float
    count: float = 1


@dataclass
class Subject:
    doses: list[GivenDose] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    clock: list[float] = field(default_factory=list)
    """The time of each row, moved by a few roundings where that keeps the rows' order."""
    samples: list[int] = field(default_factory=list)
    """The places in `rows` of the observations."""
    scale: float = 0
    """A time that is smaller than this is moved by roundings of this."""


class Study(NamedTuple):
    subjects: dict[Any, Subject]
    times: Any
    data: dict[str, Any]
    is_missing: Any
    """Both for each row."""
    others: dict[str, str]
    """The header of each column that is not one of NONMEM's own."""
    table: Table

    def column(self, name: str) -> Any:
        """For each row. It is NaN where there is no value, and for DV where MDV is 1."""
        if (header := self.table.match([name]).get(name)) is None:
            return np.full(len(self.times), np.nan)
        if name == "CMT":
            is_empty = [cell is None for cell in self.table.cells(header)]
            return np.where(is_empty, np.nan, self.data[name])
        values = self.table.numbers(header, may_lack=True)
        return np.where(self.is_missing, np.nan, values) if name == "DV" else values


def read_study(
    records: Records, states: Mapping[str, str], rounding: float, start: float, reads_cmt: bool
) -> Study:
    """`states` has what a dose adds to, for each name that CMT may give."""
    assert records.rows
    table = _without_comments(records.rows, records.row_numbers)
    reader, subjects = _Reader(table, states), dict[Any, Subject]()
    for row, label in enumerate(reader.ids):
        subjects.setdefault(label, Subject()).rows.append(row)
    others = {header: header for header in table.columns if header not in reader.headers.values()}
    if reads_cmt:
        others["CMT"] = "CMT"
        table.columns.pop(reader.headers.get("CMT", ""), None)
        table.columns["CMT"] = reader.data()["CMT"]
    keys = list(zip(*(table.columns[header] for header in others), reader.ids, strict=True))
    for subject in subjects.values():
        reader.fill(subject, keys, rounding, max(abs(start), -reader.times.min()))
    return Study(subjects, reader.times, reader.data(), reader.is_missing, others, table)


def _without_comments(columns: Mapping[str, list[Any]], numbers: list[int] | None) -> Table:
    """A row is commented out by a # or an @ at its start, or by a C in a first column C."""
    tidy = {
        header.strip(): [cell.strip() if isinstance(cell, str) else cell for cell in cells]
        for header, cells in columns.items()
    }
    first, cells = next(iter(tidy.items()))
    marks = ("#", "@", "C", "c") if first.upper() == "C" else ("#", "@")
    rows = [row for row, cell in enumerate(cells) if not str(cell).startswith(marks)]
    if first.upper() == "C" and all(
        cells[n] == 0 or str(cells[n]).lower() in ("0", *MISSING) for n in rows
    ):
        del tidy[first]
    if not rows:
        raise JobError("records", "every row is commented out. Restore some.")
    kept = {header: [own[row] for row in rows] for header, own in tidy.items()}
    lines = [numbers[row] if numbers else row + 1 for row in rows]
    return Table("records", dict(kept), lines, decimal=".")


class _Reader:
    def __init__(self, table: Table, states: Mapping[str, str]) -> None:
        self._table, self._states, self._dosed = table, list(states), states
        self.headers = table.match([*RECORD_COLUMNS, *_REFUSED])
        if "TIME" not in self.headers:
            raise table.error(f"it has no column TIME. {suggest('TIME', table.columns)}")
        for name in _REFUSED.keys() & self.headers.keys():
            for row, cell in enumerate(table.cells(self.headers[name])):
                if cell:
                    raise table.error(f"{name} is {quote(cell)}, and {_REFUSED[name]}.", row)
        self.times, self._dose_count = table.numbers(self.headers["TIME"]), 0
        has_ids = "ID" in self.headers
        self.ids = table.labels(self.headers["ID"]) if has_ids else [1] * len(self.times)
        self._own = {
            n: np.nan_to_num(self._column(n)) for n in ("AMT", "RATE", "DUR", "II", "ADDL")
        }
        kinds = self._column("EVID")
        self._kinds = np.where(np.isnan(kinds), (self._own["AMT"] != 0) * _DOSE, kinds)
        has_targets = "CMT" in self.headers
        self._targets = table.cells(self.headers["CMT"]) if has_targets else [None] * len(kinds)
        self.is_missing = np.nan_to_num(self._column("MDV")) != 0
        self._check()

    def data(self) -> dict[str, Any]:
        numbered = [self._states.index(c) + 1 if c in self._states else c for c in self._targets]
        return {"DV": self._column("DV"), "CMT": np.array([c or 1 for c in numbered], float)}

    def fill(self, subject: Subject, covariates: list[Any], rounding: float, start: float) -> None:
        """A change that follows an observation at its time comes just after it."""
        subject.scale = scale = max(abs(start), 1e-3 * abs(self.times[subject.rows]).max(), 1e-30)
        shift, last = 0.0, None
        repeats: list[GivenDose] = []
        for row in subject.rows:
            time, kind = float(self.times[row]), self._kinds[row]
            if last is not None and time < self.times[last]:
                reason = f"TIME goes back from {self.times[last]:g} to {time:g} within one ID."
                raise self._table.error(f"{reason} Sort its rows, or give it a new ID.", row)
            if last is None or time > self.times[last]:
                shift = 0.0
            elif self._kinds[last] == _OBSERVATION and (
                kind or covariates[row] != covariates[last]
            ):
                shift += 4 * rounding * max(abs(time), scale)
            if kind == _OBSERVATION:
                subject.samples.append(len(subject.clock))
            elif kind == _DOSE and self._own["AMT"][row]:
                first, *later = self._doses(row)
                subject.doses.append(replace(first, at=time + shift))
                repeats += later
            subject.clock.append(time + shift)
            last = row
        # As in NONMEM, an additional dose comes after the rows at its time.
        subject.doses += [_after_rows(dose, subject.clock, 4 * rounding, scale) for dose in repeats]

    def _doses(self, row: int) -> list[GivenDose]:
        amount, rate, duration, interval, more = (float(own[row]) for own in self._own.values())
        target = self._targets[row] or 1
        if not isinstance(target, str) and target in range(1, len(self._states) + 1):
            target = self._states[int(target) - 1]
        if target not in self._states:
            known = f"Give a state's name, or its place from 1 to {len(self._states)}."
            raise self._table.error(f"CMT is {quote(target)}. {known}", row)
        if (count := self._dose_count + int(more) + 1) > limits.CURVE_POINTS:
            reason = f"the doses pass the limit of {limits.CURVE_POINTS:,}. Split the records."
            raise self._table.error(reason, row)
        self._dose_count, length = count, amount / rate if rate else duration
        times = self.times[row] + interval * np.arange(int(more) + 1)
        return [GivenDose(self._dosed[target], amount, at, length) for at in times.tolist()]

    def _column(self, name: str) -> Any:
        if name not in self.headers:
            return np.full(len(self.times), np.nan)
        return self._table.numbers(self.headers[name], may_lack=True)

    def _check(self) -> None:
        own, kinds = self._own, self._kinds
        faults = {
            "EVID 3 and 4 reset the system, which is not supported. Give each occasion an ID": (
                np.isin(kinds, (3, 4))
            ),
            "EVID is none of 0, 1 and 2. Correct it": ~np.isin(kinds, range(3)),
            "a negative RATE, for a modelled rate or duration, is not supported. Give the rate": (
                own["RATE"] < 0
            ),
            "AMT is given, but EVID is not 1. Correct one": (own["AMT"] != 0) & (kinds != _DOSE),
            "EVID is 1, but AMT is missing. Give it": (kinds == _DOSE)
            & np.isnan(self._column("AMT")),
            "a negative CMT, which turns a compartment off, is not supported. Remove the row": (
                np.array([isinstance(target, float) and target < 0 for target in self._targets])
            ),
            "CMT is neither a number nor a state. Correct it": (
                np.array([isinstance(c, str) and c not in self._states for c in self._targets])
            ),
            "RATE and DUR are both given. Keep one": (own["RATE"] > 0) & (own["DUR"] > 0),
            "RATE or DUR needs an AMT above 0. Give one": (own["RATE"] + own["DUR"] > 0)
            & (own["AMT"] <= 0),
            "ADDL needs II above 0. Give the interval": (own["ADDL"] > 0) & (own["II"] <= 0),
            "ADDL is no whole number. Correct it": (own["ADDL"] < 0) | (own["ADDL"] % 1 != 0),
            "DUR is negative. Correct it": own["DUR"] < 0,
            "a number is infinite. Correct it": (
                abs(np.array([self.times, *own.values()])) > 1e300
            ).any(0),
        }
        for reason, rows in faults.items():
            if rows.any():
                raise self._table.error(f"{reason}.", int(rows.argmax()))


def _after_rows(dose: GivenDose, clock: list[float], share: float, scale: float) -> GivenDose:
    shift = share * max(abs(dose.at), scale)
    near = clock[bisect_left(clock, dose.at - shift) : bisect_right(clock, dose.at + 4 * shift)]
    return replace(dose, at=near[-1] + shift) if near else dose
