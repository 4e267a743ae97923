"""`vpc`: quantiles of the data in bins of time, against those of simulated studies.

Prediction correction (Bergstrand and others 2011) multiplies each value, observed or simulated, by
its bin's median PRED over its own PRED. PRED is the mean of a measurement without random effects.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import devices, limits
from ...errors import JobError, quote
from ...lowering import Task
from ...lowering.ensemble.draws import Draws
from ...lowering.importers.subjects import Subjects
from ...lowering.population import with_observation
from ...memo import cached_property
from ...progress import Monitor
from ...result import Result
from ...spec import Job
from ...status import FIRST_FAILURE, Status, count_failures
from ..fit.findings import some_of
from ..observed import in_units_of_records, require_one_measurement, saving_only
from ..protocol import Arrays, Pooled, Spans
from ..selection import columns_of, with_table
from ..solving import solve
from ..tally import Tally
from .bins import quantiles
from .measurements import with_errors
from .observations import Observations, header_of, observations_of
from .study import repeated, with_records_of

_REPLICATES, _QUANTILES, _CONFIDENCE = 500, [0.05, 0.5, 0.95], 0.95
_NUMBERS_AT_ONCE = 1 << 19
_SHARE_THAT_BIASES = 0.01


class Vpc(Pooled):
    """The job's members are the subjects. Whole studies are solved a few at a time."""

    @classmethod
    def plain_job(cls, job: Job, dtype: str) -> Job:
        return super().plain_job(with_observation(job), dtype)

    @classmethod
    def transformed(cls, task: Task) -> Task:
        analysis, subjects = task.given.analysis, task.origin.subjects
        assert subjects
        task = saving_only(task, np.isfinite(subjects.observed("DV")))
        # The importer takes the columns that only the check reads for unused.
        read = [header_of(subjects, name, "stratify") for name in analysis.stratify or ()]
        read += [header_of(subjects, analysis.against, "against")] if analysis.against else []
        needless = tuple(f"records: the column {quote(header)} is not used." for header in read)
        warnings = [each for each in task.origin.warnings if not each.startswith(needless)]
        return in_units_of_records(replace(task, origin=replace(task.origin, warnings=warnings)))

    def check(self) -> None:
        require_one_measurement(self.task)
        if self.width < 2:
            reason = (
                "an interval needs many simulated studies. Give some hundreds, or leave it out."
            )
            raise JobError("ensemble.replicates", reason)
        if (size := self.width * self.task.members.size) > limits.MEMBERS:
            reason = f"they make {size:,} members and the limit is {limits.MEMBERS:,}. Use fewer."
            raise JobError("ensemble.replicates", reason)
        _ = self._observations
        if self.task.job.solver.verify:
            _ = self.design

    @property
    def _subjects(self) -> Subjects:
        assert self.task.origin.subjects
        return self.task.origin.subjects

    @cached_property
    def _observations(self) -> Observations:
        return observations_of(self._subjects, self.task.given.analysis)

    @property
    def _levels(self) -> NDArray[Any]:
        return np.array(self.task.given.analysis.quantiles or _QUANTILES)

    @property
    def width(self) -> int:
        ensemble = self.task.given.ensemble
        is_given = ensemble and "replicates" in ensemble.model_fields_set
        return ensemble.replicates if ensemble and is_given else _REPLICATES

    @cached_property
    def design(self) -> Task:
        return repeated(self.task, self.width)

    @property
    def is_one_span(self) -> bool:
        return True

    @property
    def result_bytes(self) -> int:
        """With the statuses and each study's statistics, which it holds while it runs."""
        data = self._observations
        each = 8 * len(data.edges) * (len(self._levels) + 2) + self.task.members.size
        return self.width * each + 24 * len(data.places)

    def run(self, span: slice, monitor: Monitor, result: Result) -> tuple[Arrays, Tally]:
        task, analysis = self.task, self.task.given.analysis
        assert span.stop - span.start == task.members.size
        data, factors = self._observations, np.ones(1)
        if analysis.prediction_corrected:
            data, factors = self._corrected(monitor.counting(lambda _: 0), result)
        statistics = np.empty((self.width, len(data.edges), len(self._levels) + 2))
        status, stiff, steps = np.empty((task.members.size, self.width), np.int8), 0, 0.0
        lacking = 0
        for studies, dv, codes, found in self._simulations(monitor, result):
            values = dv.reshape(len(dv), -1)[:, data.places]
            statistics[studies] = self._statistics(data, values, factors)
            status[:, studies], lacking = codes.T, lacking + int(np.isnan(values).sum())
            stiff, steps = stiff + found.stiff, steps + found.mean_steps * found.members
        arrays = self._answer(data, factors, statistics, result)
        arrays["status_counts"] = np.array([np.count_nonzero(status == code) for code in Status])
        result.warnings += data.warnings + self._left_out(status, lacking, data)
        failures = None
        if status.max() >= FIRST_FAILURE:
            failures = count_failures(np, status.ravel()).tolist()
        monitor.report("solving", span.stop)
        return arrays, Tally(status.size, stiff, steps / status.size, failures)

    def conclude(self, result: Result, tally: Tally, spans: Spans) -> list[str]:
        result.arrays = dict(next(spans(None)))
        return []

    @cached_property
    def _columns(self) -> NDArray[Any]:
        """[subject, column], without the random effects."""
        task, population = self.task, self.task.given.population
        assert population
        table = columns_of(task, np.arange(task.members.size), task.operands.transfers)
        return table[:, : -len(population.random)]

    def _solved(
        self, numbers: Any, effects: Any, monitor: Monitor, result: Result
    ) -> tuple[Any, Any, Tally]:
        """The outputs and the statuses of these members of `design`, on the host."""
        subjects = numbers // self.width
        table = np.hstack([self._columns[subjects], effects])
        task = with_table(with_records_of(self.task, subjects), self.task.members.names, table)
        task = replace(task, paths=numbers.take)
        arrays, found = solve(task, slice(0, len(numbers)), monitor, result)
        y, status = (
            devices.to_host(arrays[name], result.route.device, result.transfers)
            for name in ("y", "status")
        )
        return np.where((status < FIRST_FAILURE)[:, None, None], y, np.nan), status, found

    def _simulations(
        self, monitor: Monitor, result: Result
    ) -> Iterator[tuple[slice, Any, Any, Tally]]:
        """Some studies, with their dv [study, subject, time] and their statuses."""
        size, draws = self.task.members.size, Draws.of(self.task.given, self.width)
        step, first = max(1, _NUMBERS_AT_ONCE // (size * self.task.solved_numbers)), 0
        counting = monitor.counting(lambda done: max(first * size + done - 1, 0) // self.width)
        for first in range(0, self.width, step):
            studies = np.arange(first, min(first + step, self.width))
            numbers = (studies[:, None] + self.width * np.arange(size)).ravel()
            y, status, found = self._solved(numbers, draws.effects(np, numbers), counting, result)
            dv = with_errors(np, y, numbers, draws).reshape(len(studies), size, -1)
            yield slice(first, first + step), dv, status.reshape(-1, size), found

    def _corrected(self, monitor: Monitor, result: Result) -> tuple[Observations, NDArray[Any]]:
        """The observations whose PRED is above 0, and the factor of each."""
        task, size = self.task, self.task.members.size
        zeros = np.zeros((size, len(task.members.names) - self._columns.shape[1]))
        pred = self._solved(self.width * np.arange(size), zeros, monitor, result)[0][..., -2]
        has_dv = np.isfinite(self._subjects.observed("DV"))
        if not (pred > 0).ravel()[self._observations.places].any():
            raise JobError(
                "analysis.prediction_corrected",
                "without random effects, the model fails or predicts nothing above 0. Use kind"
                " solve to see why, or leave the correction out.",
            )
        if (is_lost := has_dv & ~(pred > 0)).any():
            result.warnings.append(
                f"{is_lost.sum():,} observations are left out, since prediction correction divides"
                " by a prediction that is not above 0 there, or that failed. They are of"
                f" {self._named(is_lost.any(axis=1))}."
            )
        data = observations_of(self._subjects, task.given.analysis, pred > 0)
        own = pred.ravel()[data.places].astype(float)
        return data, np.array([np.median(own[run]) for run in data.runs])[data.bins] / own

    def _statistics(self, data: Observations, values: Any, factors: Any, censored: Any = 0) -> Any:
        """[study, bin, :]: the quantiles, and then the shares below and above the limits.

        A value beyond a limit counts as that limit, in the data and in the simulations alike.
        """
        low, high = data.limits[data.bins].T
        starts, scaled = [run.start for run in data.runs], np.clip(values, low, high) * factors
        sides = (values < low) | (censored > 0), (values > high) | (censored < 0), values == values
        *beyond, counts = (np.add.reduceat(x, starts, axis=1, dtype=float) for x in sides)
        found = np.stack([quantiles(scaled[:, run], self._levels) for run in data.runs], axis=1)
        return np.dstack([found, *(x / np.where(counts, counts, np.nan) for x in beyond)])

    def _answer(self, data: Observations, factors: Any, statistics: Any, result: Result) -> Arrays:
        analysis = self.task.given.analysis
        confidence = analysis.confidence or _CONFIDENCE
        observed = self._statistics(data, data.values[None], factors, data.censored)[0]
        levels = np.array([0.5, (1 - confidence) / 2, (1 + confidence) / 2])
        simulated = np.stack([quantiles(own.T, levels) for own in statistics.swapaxes(0, 1)])
        arrays = {
            "stratum": data.strata,
            "bin_time": np.array([np.median(data.times[run]) for run in data.runs]),
            "bin_edges": data.edges,
            "bin_count": np.bincount(data.bins),
        }
        is_limited = np.isfinite(data.limits).any(axis=0)
        parts: dict[str, Any] = {"quantiles": slice(-2)}
        parts |= {name: at for name, at in (("below", -2), ("above", -1)) if is_limited[at]}
        for name, at in parts.items():
            arrays[f"observed_{name}"] = observed[:, at]
            arrays[f"simulated_{name}"] = simulated[:, at, 0]
            arrays[f"simulated_{name}_interval"] = simulated[:, at, 1:]
        if is_limited.any():
            arrays["limits"] = np.where(np.isfinite(data.limits), data.limits, np.nan)
        shown = np.clip(data.values, *data.limits[data.bins].T) * factors
        arrays |= {"point_time": data.times, "point_value": shown, "point_bin": data.bins}
        arrays |= {"confidence": np.array(confidence), "replicates": np.array(self.width)}
        upward = "prediction-corrected DV" if analysis.prediction_corrected else "DV"
        result.labels = replace(
            result.labels,
            output=self.task.output_labels[:-2],
            quantile=self._levels.tolist(),
            bound=["low", "high"],
            stratum=data.names,
            plotted=[analysis.against or "t", upward],
        )
        return {name: np.array(array, order="C") for name, array in arrays.items()}

    def _left_out(self, status: Any, lacking: int, data: Observations) -> list[str]:
        """`status` is [subject, study], and `lacking` counts simulated values that are NaN."""
        if not lacking:
            return []
        is_failed = status >= FIRST_FAILURE
        share = lacking / (self.width * len(data.places))
        note = f"{share:.2%} of the simulated values are left out."
        if is_failed.any():
            subject, study = np.unravel_index(is_failed.argmax(), status.shape)
            note += (
                f" {is_failed.sum():,} of {status.size:,} simulations failed, of"
                f" {self._named(is_failed.any(axis=1))}. The first is replicate {study} of its"
                f" subject, and member {subject * self.width + study} of the same job with kind"
                f" solve and {self.width:,} replicates."
            )
        if (is_stopped := (status == Status.STOPPED).any(axis=1)).any():
            note += f" An event stopped simulations of {self._named(is_stopped)}."
        return [note + " That could bias the intervals." * (share >= _SHARE_THAT_BIASES)]

    def _named(self, is_meant: Any) -> str:
        ids = self.task.members.ids
        assert ids
        return some_of([f"ID {quote(ids[at])}" for at in np.flatnonzero(is_meant)])
