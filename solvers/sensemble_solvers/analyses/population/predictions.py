"""Each subject's likelihood and its derivatives by x = (θ, η), from the kernels."""

import copy
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...lowering import Task
from ...lowering.model.equations import lower_equations
from ...lowering.population import MEAN, SD
from ...lowering.tolerances import LEAST_RTOL
from ...progress import Monitor
from ...result import Result
from ...status import FIRST_FAILURE, Status
from ..fit.solves import Solves
from ..observed import saving_only, smallness
from .measurements import Measurements, Terms

_ROUGH, _FOR_BENDS, _LOOSEST = 1e4, 1e3, 1e-3
"""Factors of the job's tolerances, and their limit. Second derivatives cost the most, and count the
least: they are no part of FOCE's objective, and a small one of its gradient."""
_LOOSEST_ATOL, _TIGHTER = 1e-8, 100


class Prediction(NamedTuple):
    """Each [member, ...]. `measurements` has the notation."""

    status: Any
    mean: Any
    sd: Any
    terms: Terms
    slopes: Any
    """[member, time, 2, wrt]: a and c."""
    bends: Any = None
    """[member, direction, time, 2, wrt]: ∇²f v/s and ∇²s v/s, for each direction v."""

    @property
    def loss(self) -> Any:
        return np.where(self.status < FIRST_FAILURE, self.terms.loss.sum(axis=1), np.nan)

    @property
    def gradient(self) -> Any:
        return _summed(self.terms.slopes[..., None], self.slopes)[:, 0]

    @property
    def information(self) -> Any:
        return _summed(self.slopes, self.terms.information @ self.slopes)

    def hessian_times(self, directions: Any) -> Any:
        """[member, direction, wrt], for the directions of `bends`."""
        along = self.slopes @ directions.swapaxes(-1, -2)[:, None]
        own = np.einsum("ntc,nktcx->nkx", self.terms.slopes, self.bends)
        return own + _summed(self.terms.curvature @ along, self.slopes)


def _summed(a: Any, b: Any) -> Any:
    """aᵀb, over the times and the two parts."""
    return a.reshape(len(a), -1, a.shape[-1]).swapaxes(1, 2) @ b.reshape(len(b), -1, b.shape[-1])


def with_kernel_for(
    task: Task, wrt: tuple[str, ...], outputs: tuple[str, ...] = (MEAN, SD)
) -> Task:
    """The same job, with first derivatives of these outputs by these names."""
    outline = task.outline._replace(wrt=wrt, outputs=outputs, kind="jacobian" if wrt else "solve")
    equations = lower_equations(outline)
    atol = task.atol[: _own_states(task)]
    atol += [min(atol)] * (equations.problem.state_count - len(atol))
    return replace(task, outline=outline, equations=equations, atol=atol)


def _loosened(task: Task, factor: float) -> Task:
    factor = max(min(factor, _LOOSEST / task.rtol), 1)
    most = _LOOSEST_ATOL * smallness(task)
    atol = [max(x, min(factor * x, most)) for x in task.atol]
    return replace(task, rtol=factor * task.rtol, atol=atol)


def tightened(task: Task) -> Task:
    """For a solve that shows what the job's own tolerances cost."""
    rtol = max(task.rtol / _TIGHTER, LEAST_RTOL)
    return replace(task, rtol=rtol, atol=[x / _TIGHTER for x in task.atol])


def _own_states(task: Task) -> int:
    shapes = dict(task.outline.shapes)
    return sum(math.prod(shapes.get(name, ())) for name, _ in task.outline.states)


class Predictions:
    """A member is any subject, by its row, at any x. So one ensemble can try many."""

    def __init__(
        self,
        task: Task,
        measurements: Measurements,
        effects: int,
        laplace: bool,
        monitor: Monitor,
        result: Result,
    ) -> None:
        """The task was selected, and has second derivatives by x."""
        self.measurements, self.rtol, self.laplace = measurements, task.rtol, laplace
        task = saving_only(task, measurements.is_present)
        self.method, names = np.zeros(task.members.size, np.int8), task.outline.wrt

        def solves(own: Task) -> Solves:
            found = Solves(own, monitor, result, names)
            found.method = self.method
            return found

        by_eta = with_kernel_for(task, names[-effects:])
        self._first = solves(by_eta)
        self._second = solves(task if laplace else _loosened(task, _FOR_BENDS))
        self._by_all = None if laplace else solves(with_kernel_for(task, names))
        self._rough = solves(_loosened(by_eta, _ROUGH)), solves(_loosened(task, _ROUGH))
        self._rough_rtol = _loosened(task, _ROUGH).rtol

    def rough(self) -> "Predictions":
        """At a far looser tolerance, which is enough for most of the way."""
        twin = copy.copy(self)
        (twin._first, twin._second), twin._by_all, twin.rtol = self._rough, None, self._rough_rtol
        return twin

    def first(self, rows: Any, x: Any) -> Prediction:
        """With derivatives by η alone."""
        arrays = self._first.at(rows, x)
        return self._read(rows, arrays["status"], arrays["y"], arrays["jacobian"][:, None])

    def second(self, rows: Any, x: Any, directions: Any) -> Prediction:
        """`directions` is [member, direction, wrt]."""
        size, count, width = directions.shape
        copies = rows.repeat(count), x.repeat(count, axis=0), directions.reshape(-1, width)
        arrays = self._second.at(*copies)
        y, jacobian = arrays["y"][::count], arrays["jacobian"].reshape(size, count, -1, 4, width)
        status = arrays["status"].reshape(size, count).max(axis=1)
        if self._by_all:
            arrays = self._by_all.at(rows, x)
            y, jacobian[:, 0, :, :2] = arrays["y"], arrays["jacobian"]
            status = np.maximum(status, arrays["status"])
        return self._read(rows, status, y, jacobian)

    def _read(self, rows: Any, status: Any, y: Any, jacobian: Any) -> Prediction:
        own, mean, sd = self.measurements.of(rows), y[..., 0], y[..., 1]
        terms = own.terms(mean, sd)
        scaled = jacobian / sd[:, None, :, None, None]
        scaled = np.where(own.is_present[:, None, :, None, None], scaled, 0)
        is_finite = np.isfinite(terms.loss.sum(axis=1) + scaled.sum(axis=(1, 2, 3, 4)))
        status = np.where(is_finite | (status >= FIRST_FAILURE), status, Status.NOT_FINITE.value)
        return Prediction(status, mean, sd, terms, scaled[:, 0, :, :2], scaled[:, :, :, 2:])
