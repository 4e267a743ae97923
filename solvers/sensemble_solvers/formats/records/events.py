"""What each row of the records does, as NONMEM's PREDPP reads it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import limits
from ...errors import quote
from ..tables import Table
from .times import hours

RECORD_COLUMNS = (
    "ID",
    "TIME",
    "AMT",
    "EVID",
    "CMT",
    "RATE",
    "DUR",
    "II",
    "ADDL",
    "SS",
    "DV",
    "MDV",
)
UNSUPPORTED = {
    "TINF": "Head the column DUR",
    **dict.fromkeys(("PCMT", "CALL", "CONT", "L2"), "Remove the column"),
}
MODELLED_RATE, MODELLED_DURATION = -1, -2
_OBSERVATION, _DOSE, _OTHER, _RESET, _RESET_AND_DOSE = range(5)
_ADDED, _GUESSED = 2, 3
"""Values of SS. The second differs from 1 only in NONMEM's first guess."""


class Events(NamedTuple):
    """Each for each row."""

    observes: Any
    resets: Any
    doses: Any
    is_steady: Any
    is_added: Any
    """The steady state is added to what is there."""
    compartment: Any
    """From 1."""
    amount: Any
    rate: Any
    duration: Any
    interval: Any
    more: Any

    @property
    def starts_anew(self) -> Any:
        return self.resets | (self.is_steady & ~self.is_added)

    @property
    def known_duration(self) -> Any:
        """Of the whole amount. It is 0 where the model gives it."""
        return np.divide(self.amount, self.rate, out=self.duration.copy(), where=self.rate > 0)


def read_events(table: Table, headers: Mapping[str, str], states: Sequence[str]) -> Events:
    def column(name: str) -> Any:
        if name not in headers:
            return np.full(len(table.lines), np.nan)
        if name == "II":
            return hours(table, headers[name])[0]
        return table.numbers(headers[name], may_lack=True)

    for name in UNSUPPORTED.keys() & headers.keys():
        for row, cell in enumerate(table.cells(headers[name])):
            if cell:
                reason = f"{name} is {quote(cell)}, and it is not supported."
                raise table.error(f"{reason} {UNSUPPORTED[name]}.", row)
    given = [column(name) for name in ("AMT", "RATE", "DUR", "II", "ADDL", "SS")]
    _refuse(table, {"a number is infinite. Correct it": (abs(np.array(given)) > 1e300).any(0)})
    amount, rate, duration, interval, more, steady = np.nan_to_num(given)
    kinds, compartment = column("EVID"), _compartments(table, headers.get("CMT"), states)
    kinds = np.where(np.isnan(kinds), ((amount != 0) | (steady * rate != 0)) * _DOSE, kinds)
    # The data sets of nlmixr mark a bolus into the compartment n as 100 n + 1.
    is_coded = np.isin(kinds, 100 * np.arange(1, 100) + _DOSE)
    compartment = np.where(is_coded, kinds // 100, compartment)
    kinds = np.where(is_coded, _DOSE, kinds)
    is_dose, is_steady = np.isin(kinds, (_DOSE, _RESET_AND_DOSE)), steady != 0
    is_constant = is_steady & (amount == 0) & (interval == 0)
    faults = {
        "EVID is none of 0, 1, 2, 3 and 4. Correct it": ~np.isin(kinds, range(5)),
        "SS is none of 0, 1, 2 and 3. If the column is not NONMEM's, rename it, or write"
        " file: {path: ..., ignore: [SS]}": ~np.isin(steady, range(_GUESSED + 1)),
        "AMT is given, but EVID is not 1 or 4. Correct one": (amount != 0) & ~is_dose,
        "SS is given, but the row is no dose. Give it EVID 1, or SS 0": is_steady & ~is_dose,
        "EVID makes it a dose, but AMT is missing. Give it": (
            is_dose & np.isnan(given[0]) & ~is_constant
        ),
        "a negative CMT, which turns a compartment off, is not supported. Remove the row": (
            compartment < 0
        ),
        "RATE is negative, and neither -1 nor -2. Correct it": (
            (rate < 0) & ~np.isin(rate, (MODELLED_RATE, MODELLED_DURATION))
        ),
        "RATE and DUR are both given. Keep one": (rate != 0) & (duration > 0),
        "RATE or DUR needs an AMT above 0. Give one, or SS 1 and II 0 for a constant infusion": (
            ((rate > 0) | (duration > 0)) & (amount <= 0) & ~is_constant
        ),
        "a constant infusion has no duration. Give a RATE above 0, or -1": (
            is_constant & ((rate == MODELLED_DURATION) | (duration > 0))
        ),
        "SS needs II above 0. Give the interval": is_steady & ~is_constant & (interval <= 0),
        "ADDL needs II above 0. Give the interval": (more > 0) & (interval <= 0),
        "ADDL is negative. For a steady state, give SS 1": more < 0,
        "ADDL is no whole number. Correct it": more % 1 != 0,
        "DUR is negative. Correct it": duration < 0,
    }
    _refuse(table, faults)
    doses = is_dose & ((amount != 0) | is_steady)
    if (unknown := doses & ~np.isin(compartment, range(1, len(states) + 1))).any():
        row, known = int(unknown.argmax()), f"its place from 1 to {len(states)}"
        raise table.error(f"CMT is {compartment[row]:g}. Give a state's name, or {known}.", row)
    too_many = f"the doses pass the limit of {limits.CURVE_POINTS:,}. Split the records"
    _refuse(table, {too_many: np.cumsum(doses * (more + 1)) > limits.CURVE_POINTS})
    marks = kinds == _OBSERVATION, kinds >= _RESET, doses, is_steady, steady == _ADDED
    return Events(*marks, compartment, amount, rate, duration, interval, more)


def _compartments(table: Table, header: str | None, states: Sequence[str]) -> Any:
    places: dict[Any, int] = {name: place for place, name in enumerate(states, 1)}
    cells = table.cells(header) if header else [None] * len(table.lines)
    cells = [places.get(cell, cell) or 1 for cell in cells]
    reason = "CMT is neither a number nor a state. Correct it"
    _refuse(table, {reason: np.array([isinstance(cell, str) for cell in cells])})
    return np.array(cells, float)


def _refuse(table: Table, faults: Mapping[str, Any]) -> None:
    for reason, rows in faults.items():
        if rows.any():
            raise table.error(f"{reason}.", int(rows.argmax()))
