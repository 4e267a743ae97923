"""A subject's timetable: the rows of its records that dose or reset it, in the order of the clock.

A member's lag, bioavailability and duration decide when a row's doses come and go, and in which
order. So the row takes a free slot, which holds just its place in the table, until they are over.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...symbolic.graph import ZERO, Expr
from ..curves import Stretch, TablePacker
from ..frame import Frame

_KEY, _ROWS = "timetable", "rows"


class Regimen(NamedTuple):
    """What of the timetables decides the kernel."""

    dosed: tuple[str, ...] = ()
    steadily_dosed: tuple[str, ...] = ()
    slots: int = 0
    has_infusions: bool = False
    has_own_time: bool = False
    """Whether there are resets or steady states."""
    has_sums: bool = False
    """Whether a steady state is added to what is there."""


class Entry(NamedTuple):
    """The columns, as numbers or as expressions. The covariates that change follow them."""

    time: Any
    offset: Any
    """Of the clock from the model's time, from here on."""
    starts_anew: Any = 0
    run_in: Any = 0
    """Its length on the clock. The next entry ends it."""
    doses: Any = 0
    target: Any = 0
    amount: Any = 0
    rate: Any = 0
    duration: Any = 0
    every: Any = 0
    number: Any = 0
    is_constant: Any = 0
    """An infusion that has run for ever, and ends here."""


class Timetable:
    def __init__(self, frame: Frame) -> None:
        self._frame, self._stretch = frame, Stretch(frame, _KEY)
        self.passed = frame.variable(ZERO)

    @property
    def next_clock(self) -> Expr:
        return self._stretch.upper_edge(self.passed)

    def has_row_at(self, clock: Expr) -> Expr:
        """Of any kind. It needs `pack_rows`."""
        rows, ties = Stretch(self._frame, _ROWS), self._frame.ties_at(clock)
        return rows.upper_edge(rows.cell(clock - ties)) <= clock + ties

    def entry(self, place: Expr) -> Entry:
        return Entry(*(self._stretch.column(at, place) for at in range(len(Entry._fields))))

    def covariates(self, place: Expr, curves: Sequence[Expr]) -> dict[Expr, Expr]:
        columns = enumerate(curves, len(Entry._fields))
        return {curve: self._stretch.column(at, place) for at, curve in columns}


def run_in_length(span: Any) -> Any:
    """A power of two, so that all its cycles are rounded alike."""
    return 2.0 ** np.ceil(np.log2(np.where(span > 0, span, 1)))


def pack_timetable(packer: TablePacker, clocks: Any, columns: Any) -> None:
    packer.add(_KEY, clocks, [np.column_stack([columns, columns[:, -1]]).ravel()])


def pack_rows(packer: TablePacker, clocks: Any) -> None:
    packer.add(_ROWS, clocks, [])


def pack_run_in(packer: TablePacker, first: float, start: float) -> None:
    """For a model's own steady doses: a run-in from the clock `first` to the start."""
    entries = [Entry(start, 0, starts_anew=1, run_in=start - first), Entry(start, 0)]
    pack_timetable(packer, np.array([first, start]), np.array(entries, float).T)
