"""`profile`: a fit, and then the least loss at each value of each parameter, with its interval."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...errors import JobError
from ...progress import Monitor
from ...result import Result
from ..fit import Fit
from ..fit.findings import is_one_problem, some_of
from ..fit.objective import Objective
from ..fit.solves import fitted_task
from ..protocol import Arrays, Spans
from ..selection import select
from ..tally import Tally
from .ensemble import POINTS, blank, profiles
from .walk import End

_MOST_WRT = 200
"""Twice as many members each have a matrix [wrt, wrt]."""
_MOST_ITERATIONS_AT_A_POINT = 200
_BETTER = 0.01
"""Of the rise to the threshold."""
_OPEN = {
    End.BOUND: "The data leave an interval open as far as a bound: {}.",
    End.FLAT: "The data leave an interval open, since the profile is flat: {}.",
    End.UNFINISHED: "A profile ended before its threshold, so its interval has NaN there: {}."
    " Exclude values that cannot be solved with analysis.bounds.",
}


class Profile(Fit):
    def check(self) -> None:
        if (count := len(self.task.outline.wrt)) > _MOST_WRT:
            reason = f"it has {count:,} entries, and kind profile takes {_MOST_WRT}. Fit fewer."
            raise JobError("analysis.wrt", reason)
        if not is_one_problem(self.task):
            raise JobError(
                "ensemble",
                "kind profile takes the members for starts of one fit, but they have their own"
                " data, times, or columns that are not in wrt. Run a job for each.",
            )
        super().check()

    @property
    def is_one_span(self) -> bool:
        return True

    @property
    def shared_names(self) -> list[str]:
        return [*blank(0)]

    @property
    def array_names(self) -> list[str]:
        return super().array_names + self.shared_names

    def whole_bytes(self, names: Sequence[str]) -> int:
        count, size = len(self.task.outline.wrt), np.dtype(self.task.dtype).itemsize
        shared = set(names) & set(self.shared_names)
        widths = (POINTS * (count if name == "profile_estimate" else 1) for name in shared)
        return (
            super().whole_bytes([n for n in names if n not in shared]) + sum(widths) * count * size
        )

    def run(self, span: slice, monitor: Monitor, result: Result) -> tuple[Arrays, Tally]:
        task, count, size = self.task, len(self.task.outline.wrt), span.stop - span.start
        assert size == task.members.size
        arrays, tally = Fit(task).run(span, monitor.counting(lambda done: done // 2), result)
        ends = [end.name.lower() for end in End]
        result.labels = replace(result.labels, bound=["low", "high"], interval_end=ends)
        found, done = blank(count), size // 2

        def report(share: float) -> None:
            nonlocal done
            done = size // 2 + int(share * (size - size // 2))

        if np.isfinite(arrays["loss"]).any():
            rows = np.full(2 * count, np.nanargmin(arrays["loss"]))
            copies = select(task, rows, result.transfers)
            copies = replace(fitted_task(copies, arrays["estimate"][rows]), data=copies.data)
            most = min(self.most_iterations, _MOST_ITERATIONS_AT_A_POINT)
            with np.errstate(all="ignore"):
                objective = Objective(copies, monitor.counting(lambda _: done), result)
                errors = arrays["standard_error"][rows[0]]
                found = profiles(objective, errors, most, report, result.warnings)
        monitor.report("solving", span.stop)
        typed = {n: a.astype(task.dtype) if a.dtype.kind == "f" else a for n, a in found.items()}
        return arrays | typed, tally

    def conclude(self, result: Result, tally: Tally, spans: Spans) -> list[str]:
        warnings, names = super().conclude(result, tally, spans), result.labels.wrt
        arrays = next(spans(["loss", *self.shared_names]))
        confidence = self.task.given.analysis.confidence or 0.95
        result.notes += [f"The intervals are those of {100 * confidence:g}% confidence."]
        if np.isnan(threshold := arrays["threshold"][0]):
            cause = "every start failed, or the data are no more than the parameters"
            return [*warnings, f"There are no profiles: {cause}."]
        least, losses = np.nanmin(arrays["loss"]), arrays["profile_loss"]
        at, point = np.unravel_index(np.nanargmin(losses), losses.shape)
        if losses[at, point] < least - _BETTER * (threshold - least):
            warnings.append(
                f"The profile of {names[at]} found a better optimum, with a loss of"
                f" {losses[at, point]:.7g} against {least:.7g}, so the intervals do not hold. Start"
                f" again from profile_estimate[{at}, {point}]."
            )
        for end, text in _OPEN.items():
            places = np.argwhere(arrays["interval_end"] == end)
            sides = [f"{names[row]} {('below', 'above')[side]}" for row, side in places]
            warnings += [text.format(some_of(sides))] * bool(sides)
        return warnings
