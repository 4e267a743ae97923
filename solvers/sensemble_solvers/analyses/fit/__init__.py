"""`fit`: each member is a start, or a subject with its own data. The search runs on the host."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import devices
from ...engines import ENGINES
from ...errors import JobError
from ...lowering import Task
from ...lowering.model.entries import array_name
from ...progress import Monitor
from ...result import Result
from ...spaces import HostSpace
from ...spec import Job
from ..protocol import Analysis, Arrays, Shapes, Spans, with_kernel
from ..selection import select
from ..tally import Tally, tally
from .curves import MOST_MEMBERS, curves_of
from .descent import Termination
from .findings import NEEDED, findings
from .objective import Objective
from .observations import observations_of
from .region import region_of, require_starts_on_their_scales
from .search import search
from .solves import as_shown, fitted_task
from .uncertainty import uncertainty

_TOLERANCES = {"rtol": 1e-7, "atol": 1e-12}
"""Near its optimum a loss changes by the square of a step, which the solver's error would hide."""
_MOST_ITERATIONS, _USUAL_SOLVES = 1000, 50
_BYTES_AT_ONCE = 32_000_000
_FEWEST_AT_ONCE = 16
_MOST_OWN_ENTRIES = 1000


class Fit(Analysis):
    minimises = True

    @classmethod
    def plain_job(cls, job: Job, dtype: str) -> Job:
        tight = _TOLERANCES if dtype == "float64" else {}
        unset = {name: x for name, x in tight.items() if getattr(job.solver, name) is None}
        job = job.model_copy(update={"solver": job.solver.model_copy(update=unset)})
        return with_kernel(job, "gradient")

    def check(self) -> None:
        self._require_few_entries()
        region = region_of(self.task)
        self.require_values_for_wrt()
        require_starts_on_their_scales(self.task, region)

    def _require_few_entries(self) -> None:
        """Each member has a matrix [wrt, wrt], which is factorised in every iteration."""
        arrays = Counter(array_name(name) for name in self.task.outline.wrt if "[" in name)
        if not self.is_one_span and arrays.total() > _MOST_OWN_ENTRIES:
            name = arrays.most_common(1)[0][0]
            is_state = name in dict(self.task.outline.states)
            what = f"a parameter that is the initial value of {name}" if is_state else name
            raise JobError(
                "analysis.wrt",
                f"each member would fit {arrays.total():,} entries of arrays on its own, and the"
                f" limit is {_MOST_OWN_ENTRIES:,}. List {what} under analysis.shared, which has no"
                " such limit, or fit fewer.",
            )

    def own_shapes(self) -> Shapes:
        task, series = self.task, len(observations_of(self.task).series)
        times, outputs = task.solved_shapes["y"][0], len(task.output_labels)
        shapes: Shapes = {"y": (times, outputs), "loss": ()}
        shapes |= {"t_final": (), "y_final": (outputs,)} if task.layout.is_plain else {}
        by_wrt = ("estimate", "standard_error", "gradient")
        shapes |= dict.fromkeys(by_wrt, (len(task.outline.wrt),))
        shapes |= {} if task.outline.shared else {"covariance": (len(task.outline.wrt),) * 2}
        return shapes | dict.fromkeys(("fitted", "observed") if series else (), (times, series))

    @property
    def array_names(self) -> list[str]:
        counters = ("ending", "iterations", "confounded", "status", "steps", "method")
        return ["t", *self.shapes, *counters]

    @property
    def member_bytes(self) -> int:
        return super().member_bytes + 5 + 4 * len(self.task.outline.wrt)

    @property
    def rounds(self) -> int:
        return _USUAL_SOLVES

    def run(self, span: slice, monitor: Monitor, result: Result) -> tuple[Arrays, Tally]:
        task = self.task
        self._label(result)
        inner = task.problem.result_shapes(task.schedule.count).values()
        numbers = task.layout.count * sum(map(math.prod, inner)) + 4 * len(task.problem.wrt) ** 2
        step = max(_BYTES_AT_ONCE // (8 * numbers), _FEWEST_AT_ONCE)
        arrays: dict[str, Any] = {}
        for first in range(span.start, span.stop, step):
            rows = np.arange(first, min(first + step, span.stop))
            with np.errstate(all="ignore"):
                for name, part in _fit(task, rows, self.most_iterations, monitor, result).items():
                    if name not in arrays:
                        dtype = task.dtype if part.dtype.kind == "f" and name != "t" else part.dtype
                        arrays[name] = np.empty((span.stop - span.start, *part.shape[1:]), dtype)
                    arrays[name][rows - span.start] = part
        monitor.report("solving", span.stop)
        arrays["t"] = arrays["t"] if task.equations.end else task.times(span)
        found = tally(HostSpace(devices.HOST, result.transfers), arrays, arrays["method"])
        return {name: arrays[name] for name in self.array_names}, found.from_member(span.start)

    @property
    def most_iterations(self) -> int:
        return self.task.given.analysis.max_iterations or _MOST_ITERATIONS

    def _label(self, result: Result) -> None:
        endings = [code.name.lower().replace("_", " ") for code in Termination]
        series = observations_of(self.task).series
        result.labels = replace(result.labels, series=series, ending=endings)

    def conclude(self, result: Result, tally: Tally, spans: Spans) -> list[str]:
        task = self.task
        method = "BFGS in a trust region" if task.problem.objective else "Levenberg-Marquardt"
        self._describe(method, result, spans)
        return findings(task, result.labels.wrt, spans(NEEDED)) + observations_of(task).warnings

    def _describe(self, method: str, result: Result, spans: Spans) -> None:
        """Gives the result its notes and its curves."""
        task, residuals = self.task, self.task.equations.residuals
        is_squares = residuals and residuals.squares
        kind = "a sum of squares" if is_squares else "a negative log-likelihood"
        how = f"{method}: the loss is taken as {kind}"
        result.route = replace(result.route, reasons=[*result.route.reasons, how])
        result.notes = [f"{how}."]
        # An engine that compiles for each number of save times would take seconds for these.
        if not ENGINES[result.route.engine].shapes(task, result.route):
            with np.errstate(all="ignore"):
                result.curves = self._curves(result, spans)

    def _curves(self, result: Result, spans: Spans) -> list[dict[str, Any]]:
        """Of the best member, and then of the first ones, each at its estimate."""
        loss = np.concatenate([arrays["loss"] for arrays in spans(["loss"])])
        first = [int(np.nan_to_num(loss, nan=np.inf).argmin()), *range(len(loss))[:MOST_MEMBERS]]
        rows = np.array(sorted({row for row in first if np.isfinite(loss[row])}), int)
        if not rows.size:
            return []
        selected = select(self.task, rows, result.transfers)
        fitted = replace(self.as_last_solved(selected, rows, spans), data=selected.data)
        return curves_of(rows, fitted, np.argsort(rows != first[0], kind="stable"), result)

    def as_last_solved(self, selected: Task, rows: NDArray[Any], spans: Spans) -> Task:
        first, estimates = 0, []
        for arrays in spans(["estimate"]):
            last = first + len(arrays["estimate"])
            estimates.append(arrays["estimate"][rows[(first <= rows) & (rows < last)] - first])
            first = last
        return fitted_task(selected, np.concatenate(estimates))


def _fit(
    task: Task, rows: Any, most_iterations: int, monitor: Monitor, result: Result
) -> dict[str, Any]:
    done = int(rows[0])

    def report(ended: int) -> None:
        nonlocal done
        done = int(rows[0]) + ended

    own = select(task, rows, result.transfers)
    objective = Objective(own, monitor.counting(lambda _: done), result)
    descent, curvature = search(objective, most_iterations, report)
    best = descent.best
    estimate, stretch = objective.values_at(slice(None), best.place)
    covariance, groups = uncertainty(objective, best, curvature)
    for name in dict.fromkeys(
        map(array_name, np.array(result.labels.wrt)[objective.was_moved.any(axis=0)])
    ):
        note = f"A start for {name} lay outside its bounds, and was moved onto them."
        result.warnings += [note] * (note not in result.warnings)
    failed = np.where(np.isnan(best.loss), np.nan, 1)[:, None]
    return {
        **as_shown(own, best.arrays, estimate),
        "estimate": estimate * failed,
        "loss": best.loss,
        "gradient": best.gradient / stretch * failed,
        "standard_error": np.sqrt(np.diagonal(covariance, axis1=1, axis2=2)),
        "covariance": covariance,
        "confounded": groups,
        "ending": descent.ending,
        "iterations": descent.iterations,
    }
