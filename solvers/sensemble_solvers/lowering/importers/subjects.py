"""The doses, times and covariates that each subject of a study has for itself."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ...spec import Job
from ..curves import TablePacker
from ..events.doses import is_on_timeline, pack_timeline
from ..schedule import ROUNDING

if TYPE_CHECKING:
    from ...formats.records import Study


@dataclass(frozen=True)
class Subjects:
    study: "Study"
    times: Any
    """[member, time], as the records give them."""
    curves: dict[str, list[Any]]
    """The covariates that change in time, each with every subject's value at each of its rows."""
    between_rows: dict[str, str]
    """The rule of each."""
    rows: Any
    """[member, time]: the row of each observation, and -1 for padding."""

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
        shared = [dose for dose in job.model.doses if is_on_timeline(dose)]
        settings = []
        for at, subject in enumerate(self.study.subjects.values()):
            packer.settings, clock = {}, np.array(subject.clock)
            # With next, a row's value starts just after the row before, so each reads its own.
            just_after = clock + 4 * ROUNDING[dtype] * np.maximum(abs(clock), subject.scale)
            early = np.append(clock[0], np.minimum(just_after[:-1], clock[1:]))
            if dosed:
                pack_timeline(packer, [*shared, *subject.doses], dosed, dtype, ROUNDING[dtype])
            for name, values in self.curves.items():
                rule = self.between_rows[name]
                knots = early if rule == "next" else clock
                changes = np.append(True, np.diff(values[at]) != 0) | (rule == "linear")
                packer.add_curve(f"inputs.{name}", knots[changes], values[at][changes])
            settings.append(packer.settings)
        return {key: np.array([own[key] for own in settings]) for key in settings[0]}
