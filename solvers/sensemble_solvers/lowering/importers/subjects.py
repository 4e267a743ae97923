"""The doses, times and covariates that each subject of a study has for itself."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ...spec import Job
from ..curves import TablePacker
from ..events.doses import is_on_timeline, pack_timeline
from ..events.timetable import Regimen, pack_rows, pack_timetable
from ..schedule import ROUNDING
from .clocks import Clocks
from .dosing import single_doses, timetables

if TYPE_CHECKING:
    from ...formats.records import Study


@dataclass(frozen=True)
class Subjects:
    study: "Study"
    clocks: Clocks
    states: list[str]
    """What a dose adds to, in the order of CMT."""
    regimen: Regimen | None
    times: Any
    """[member, time], as the records give them."""
    rows: Any
    """[member, time]: the row of each observation, and -1 for padding."""
    curves: dict[str, Any]
    """The covariates that change in time, each with its value at each row."""
    between_rows: dict[str, str]
    """The rule of each."""

    def observed(self, name: str) -> Any:
        """[member, time]: a column at each observation, and NaN where it has no value."""
        return np.where(self.rows < 0, np.nan, self.study.column(name)[self.rows])

    def of(self, members: Any) -> "Subjects":
        """For a task that has been lowered, whose settings hold the rest."""
        return replace(self, times=self.times[members], rows=self.rows[members])

    def pack(
        self, packer: TablePacker, job: Job, dosed: tuple[str, ...], dtype: str
    ) -> dict[str, Any]:
        """Gives the settings that differ by member."""
        study, clocks, regimen = self.study, self.clocks, self.regimen
        shared = [dose for dose in job.model.doses if is_on_timeline(dose)]
        if regimen:
            places = [regimen.dosed.index(y) if y in regimen.dosed else 0 for y in self.states]
            targets = np.take(places, study.events.compartment.astype(int) - 1, mode="clip")
            tables = timetables(study, clocks, targets, [*self.curves.values()], job.time.start)
        settings = []
        for rows in study.rows:
            packer.settings = {}
            if regimen or job.model.metrics:
                ties = (clocks.moves[rows].max() + 1) * clocks.share
                packer.settings = {"ties": ties, "scale": clocks.scale[rows[0]]}
            if regimen:
                pack_timetable(packer, *next(tables))
                if job.model.events:
                    pack_rows(packer, clocks.at[rows])
            elif dosed:
                own = single_doses(study, clocks, rows, self.states)
                pack_timeline(packer, [*shared, *own], dosed, dtype, ROUNDING[dtype])
            if self.curves:
                self._pack_curves(packer, rows)
            settings.append(packer.settings)
        return {key: np.array([own[key] for own in settings]) for key in settings[0]}

    def _pack_curves(self, packer: TablePacker, rows: Any) -> None:
        clocks = self.clocks
        clock = clocks.at[rows]
        if len(steady := np.flatnonzero(clocks.run_in[rows])):  # Its values hold through a run-in.
            clock = np.insert(clock, steady, (clock - clocks.run_in[rows])[steady])
            rows = np.insert(rows, steady, rows[steady])
        # With next, a row's value starts just after the row before, so each reads its own.
        just_after = clock + clocks.tie(clock, rows)
        early = np.append(clock[0], np.minimum(just_after[:-1], clock[1:]))
        for name, rule in self.between_rows.items():
            values, knots = self.curves[name][rows], early if rule == "next" else clock
            changes = np.append(True, np.diff(values) != 0) | (rule == "linear")
            packer.add_curve(f"inputs.{name}", knots[changes], values[changes])
