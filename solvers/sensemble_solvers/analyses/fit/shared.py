"""`fit` with `shared`: one search for all the members together, on the sum of their losses."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import devices
from ...errors import JobError
from ...lowering import Task
from ...lowering.model.entries import array_name
from ...problem import SHARED_GRADIENT
from ...progress import Monitor
from ...result import Result
from ...spaces import HostSpace
from ...status import FIRST_FAILURE, Status
from ..protocol import Arrays, Spans
from ..selection import select
from ..tally import Tally, tally
from . import Fit
from .arrowhead import Arrowhead
from .descent import Termination
from .findings import STOPPED, UNFINISHED, some_of
from .joint_search import MOST_FOR_HESSIAN, JointSearch
from .region import region_of, shared_labels
from .solves import as_shown
from .squares import root_weights
from .summed_loss import SummedLoss, Trial, with_shared

_ESTIMATE, _ERROR = "shared_estimate", "shared_standard_error"
_OF_THE_KERNEL = ("y", "t_final", "y_final", "loss", "steps", "method")
_PAIRS = (("estimate", _ESTIMATE), ("standard_error", _ERROR), ("gradient", SHARED_GRADIENT))
_MOST_NAMED = 10


class SharedFit(Fit):
    def check(self) -> None:
        if not self.task.layout.is_plain:
            reason = "a PEtab problem's experiments share its parameters already. Use wrt."
            raise JobError("analysis.shared", reason)
        super().check()

    @property
    def is_one_span(self) -> bool:
        return True

    @property
    def shared_names(self) -> list[str]:
        return [_ESTIMATE, _ERROR, SHARED_GRADIENT]

    @property
    def array_names(self) -> list[str]:
        return [name for name in super().array_names if name != "confounded"] + self.shared_names

    def run(self, span: slice, monitor: Monitor, result: Result) -> tuple[Arrays, Tally]:
        assert span.stop - span.start == self.task.members.size
        self._label(result)
        with np.errstate(all="ignore"):
            arrays = self._fit(monitor, result)
        monitor.report("solving", span.stop)
        for name, array in arrays.items():
            arrays[name] = (
                array.astype(self.task.dtype, copy=False)
                if array.dtype.kind == "f" and name != "t"
                else array
            )
        arrays.setdefault("t", self.task.times(span))
        found = tally(HostSpace(devices.HOST, result.transfers), arrays, arrays["method"])
        return {name: arrays[name] for name in self.array_names}, found

    def _fit(self, monitor: Monitor, result: Result) -> Arrays:
        """A member that fails at the start keeps what that solve gave, and is left out."""
        size, done = self.task.members.size, 0

        def report(share: float) -> None:
            nonlocal done
            done = int(share * size)

        task, counting = (
            select(self.task, np.arange(size), result.transfers),
            monitor.counting(lambda _: done),
        )
        whole = loss = SummedLoss(task, counting, result)
        start = loss.at(loss.start)
        is_own, is_shared = loss.split(loss.was_moved)
        moved = [name for name, x in zip(result.labels.wrt, is_own.T, strict=True) if x.any()]
        moved += [p.name for p in shared_labels(task).parts if p.of(is_shared, 0).any()]
        result.warnings += [
            f"A start for {name} lay outside its bounds, and was moved onto them."
            for name in dict.fromkeys(map(array_name, moved))
        ]
        arrays = {name: np.array(loss.read(start.arrays[name])) for name in _OF_THE_KERNEL}
        arrays |= {"status": start.status.copy(), "iterations": np.zeros(size, np.int32)}
        arrays["ending"] = np.full(size, Termination.FAILED, np.int8)
        arrays["loss"][:] = np.nan
        found = np.full((len(_PAIRS), len(loss.start)), np.nan)
        place = loss.values_at(loss.start)[0]
        if 0 < len(rows := np.flatnonzero(start.status < FIRST_FAILURE)) < size:
            loss = SummedLoss(select(task, rows, result.transfers), counting, result)
            start = loss.at(loss.start)
        if np.isfinite(start.loss):
            search = JointSearch(loss, start, self.most_iterations, report)
            arrays["ending"][rows], best = search.run(), search.best
            arrays["iterations"][rows], arrays["status"][rows] = search.solves, best.status
            for name in _OF_THE_KERNEL:
                arrays[name][rows] = loss.read(best.arrays[name])
            values, stretch = loss.values_at(best.place)
            errors = _standard_errors(loss, best) if search.has_hessian else np.nan
            vectors = (values, errors * stretch, best.gradient / stretch, values)
            for every, vector in zip((*found, place), vectors, strict=True):
                own, shared = whole.split(every)
                own[rows], shared[:] = loss.split(vector)
        for names, vector in zip(_PAIRS, found, strict=True):
            arrays.update(zip(names, whole.split(vector), strict=True))
        own, shared = whole.split(place)
        return as_shown(with_shared(task, shared), arrays, own)

    def conclude(self, result: Result, tally: Tally, spans: Spans) -> list[str]:
        self._describe("L-BFGS-B on the sum over the members", result, spans)
        count = len(self.task.outline.wrt) + len(shared_labels(self.task))
        if count > MOST_FOR_HESSIAN:
            result.notes = [
                f"L-BFGS-B on the sum over the members. There are no standard errors: a member has"
                f" {count:,} fitted entries with the shared ones, and the limit is"
                f" {MOST_FOR_HESSIAN}."
            ]
        return self._findings(next(spans(None)), result, count <= MOST_FOR_HESSIAN)

    def _findings(self, arrays: Mapping[str, Any], result: Result, has_errors: bool) -> list[str]:
        ending, warnings = arrays["ending"], []
        if len(failed := np.flatnonzero(ending == Termination.FAILED)):
            names = [result.labels.member[at] for at in failed[:_MOST_NAMED]]
            warnings.append(
                f"The fit leaves out the {len(failed):,} of {len(ending):,} members that failed at"
                f" its start: {some_of(names, len(failed))}. To fit them too, start from values at"
                " which they can be solved."
            )
        warnings += [
            f"The fit {cause}. {remedy}"
            for code, (cause, remedy) in UNFINISHED.items()
            if code in ending
        ]
        rows, task = ending != Termination.FAILED, self.task
        wrt, shared, (low, high, *_) = result.labels.wrt, shared_labels(task), region_of(task)

        def named(is_own: Any, is_shared: Any) -> str:
            entries = np.flatnonzero(is_shared)
            names = [shared[at] for at in entries[:_MOST_NAMED]]
            own = [f"{wrt[at]} for {n:,} members" for at, n in enumerate(is_own.sum(axis=0)) if n]
            return some_of(names + own, len(entries) + len(own))

        pairs = ((arrays["estimate"], slice(len(wrt))), (arrays[_ESTIMATE], slice(len(wrt), None)))
        low, high = low.astype(task.dtype), high.astype(task.dtype)
        inside = [(low[at] < x) & (x < high[at]) for x, at in pairs]
        held = [((x <= low[at]) | (x >= high[at])) & (low[at] < high[at]) for x, at in pairs]
        if names_held := named(*held):
            warnings.append(
                f"At a bound, and so without a standard error: {names_held}. The best value may"
                " lie beyond it."
            )
        errors = arrays["standard_error"], arrays[_ERROR]
        if names_open := named(*map(np.isinf, errors)):
            warnings.append(
                f"The data do not determine {names_open}: near the estimate a change has no effect,"
                " or is made up for by the rest. Fix one of them, or add data."
            )
        if has_errors and any((np.isnan(e) & x).any() for e, x in zip(errors, inside, strict=True)):
            warnings.append(
                "There are no standard errors: the data are no more than the parameters, or a"
                " member fails right beside the estimate."
            )
        if stopped := np.count_nonzero(arrays["status"][rows] == Status.STOPPED):
            warnings.append(STOPPED.format(f" for {stopped:,} of {len(ending):,} members"))
        return warnings

    def as_last_solved(self, selected: Task, rows: NDArray[Any], spans: Spans) -> Task:
        shared = next(spans([_ESTIMATE]))[_ESTIMATE]
        return with_shared(super().as_last_solved(selected, rows, spans), shared)


def _standard_errors(loss: SummedLoss, best: Trial) -> Any:
    """In the search's coordinates. For a sum of squares, the residuals give the noise."""
    is_free = (loss.low < best.place) & (best.place < loss.high)
    variances, residuals = Arrowhead(loss, best, is_free).variances(), loss.task.equations.residuals
    if not (residuals and residuals.squares):
        return np.sqrt(variances)
    spare = np.count_nonzero(root_weights(loss.task, loss.read(best.arrays["y"]))) - is_free.sum()
    scatter = 2 * best.loss / spare if spare > 0 else np.nan
    return np.sqrt(np.where(np.isinf(variances), np.inf, variances * scatter))
