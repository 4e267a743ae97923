"""`sobol`, `morris` and `dgsm`: how much each column matters over its whole range."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import JobError
from ...lowering import Task
from ...lowering.ensemble.samples import (
    MORRIS_STEP,
    REPLICATES,
    family_of,
    members_for_each_point,
    sample_recipe,
)
from ...lowering.model.entries import expanded
from ...memo import cached_property
from ...result import Result
from ...spec import Job, Sample
from ..protocol import with_kernel
from .moments import Moments, interval, moments_of
from .reducer import Reducer, Sums

_CONFIDENCE = 0.95
_MOST_NAMED = 5


def _sample_of(job: Job) -> Sample:
    if not (job.ensemble and job.ensemble.sample):
        raise JobError(
            "ensemble.sample",
            f"it is missing, and kind {job.analysis.kind} needs it. Give a size and a distribution"
            " for each uncertain value.",
        )
    if job.ensemble.replicates > 1:
        reason = (
            f"kind {job.analysis.kind} makes its own members. Raise ensemble.sample.size instead."
        )
        raise JobError("ensemble.replicates", reason)
    if names := job.ensemble.sample.correlated[0]:
        raise JobError(
            "ensemble.sample.correlation",
            f"kind {job.analysis.kind} needs independent columns, and {names[0]!r} is correlated"
            " with another. Remove the correlation, or write those columns in the model as"
            " functions of independent ones.",
        )
    return job.ensemble.sample


class _Sensitivity(Reducer):
    """It makes its own members from `ensemble.sample`."""

    @classmethod
    def plain_job(cls, job: Job, dtype: str) -> Job:
        plain, columns = super().plain_job(job, dtype), list(_sample_of(job).distributions)
        return with_kernel(job, "jacobian", wrt=columns) if "jacobian" in cls.needs else plain

    @property
    def width(self) -> int:
        return members_for_each_point(self.task.kind, len(self.task.members.names))

    @cached_property
    def design(self) -> Task:
        task = self.task
        size, recipe = (
            task.members.size * self.width,
            sample_recipe(_sample_of(task.given), task.kind),
        )
        members = replace(task.members, size=size, recipe=recipe, ids=None)
        return replace(task, members=members, paths=self._paths)

    def _paths(self, rows: Any) -> Any:
        """Noise is one more column, which has no index of its own: only B's member has another."""
        point, member = np.divmod(rows, self.width)
        return 2 * point + ((member == 1) & (self.task.kind == "sobol"))

    @property
    def sums_for_a_cell(self) -> int:
        return 4 * (len(self.task.members.names) + 2)

    def _with_interval(
        self, name: str, groups: Moments, estimate: Callable[[Moments], Any], result: Result
    ) -> dict[str, Any]:
        result.labels = replace(result.labels, bound=["low", "high"])
        confidence = self.task.given.analysis.confidence or _CONFIDENCE
        bounds = interval(groups, estimate, confidence).swapaxes(0, 1)
        return {name: estimate(groups.pooled()).T, f"{name}_interval": bounds}

    def _varies(self, mean: Any, variance: Any, result: Result, consequence: str) -> Any:
        """[cell]. What is within the solver's tolerance is its own error, and no effect."""
        task = self.task
        states = expanded(task.job.model.states, dict(task.outline.shapes), "model.states")
        atol = dict(zip(states, task.atol, strict=False))
        floor = np.array([atol.get(name, 0) for name in result.labels.output])
        noise = task.rtol * np.abs(mean).reshape(self.shape) + floor
        is_flat = np.sqrt(variance) <= noise.ravel()
        if places := self._places(is_flat, result):
            result.warnings.append(
                f"There is no variance beyond the solver's tolerance in {places}. {consequence}"
                " If it does vary there, tighten solver.atol and solver.rtol."
            )
        return np.where(is_flat, np.nan, 1)

    def _mind_the_tails(
        self, groups: Moments, variance: Callable[[Moments], Any], varies: Any, result: Result
    ) -> None:
        """Shares of a variance mean nothing while it is itself unknown, and nor do intervals."""
        low = interval(groups, lambda m: variance(m)[None], _CONFIDENCE)[0, :, 0]
        is_unsure = ~(low > 0) & (varies == 1) & groups.taken.any(axis=(0, 1))
        if places := self._places(is_unsure, result):
            result.warnings.append(
                f"A few points make up the variance of {places}, so the answer there and its"
                " interval may be far off. Raise ensemble.sample.size, narrow the ranges, or take"
                " the output's logarithm."
            )

    def _places(self, is_meant: Any, result: Result) -> str:
        """Those cells, in words."""
        times = self.task.times(slice(0))
        places = [
            f"{name} {_when(times[own], own.all())}"
            for name, own in zip(result.labels.output, is_meant.reshape(self.shape).T, strict=True)
            if own.any()
        ]
        return "; ".join(places[:_MOST_NAMED]) + "; and more" * (len(places) > _MOST_NAMED)


def _when(times: Any, is_always: bool) -> str:
    if len(times) == 1:
        return f"at t = {times[0]:g}"
    return "at any time" if is_always else f"at {len(times):,} times, from t = {times[0]:g}"


def _by_point(is_solved: Any, y: Any) -> tuple[Any, Any]:
    """[point, member, cell], and [point, cell] where every member of a point has a value."""
    y = y.reshape(len(is_solved), -1, math.prod(y.shape[1:]))
    return y, is_solved[:, None] & (y == y).all(axis=1)


class Sobol(_Sensitivity):
    """A point has two sets of values, A and B, and then A with each column in turn from B.

    The estimators are Saltelli's (2010) about the sample's mean, and Jansen's for the total.
    """

    def summing(self) -> Callable[..., Sums]:
        return _sobol_sums

    def answer(self, sums: Sums, result: Result) -> dict[str, Any]:
        groups = Moments.among(sums)
        whole = groups.pooled()
        mean, variance = whole.average()[:2].mean(axis=0), _variance(whole)
        varies = self._varies(mean, variance, result, "The indices there are NaN.")
        self._mind_the_tails(groups, _variance, varies, result)

        def first(m: Moments) -> Any:
            return varies * m.cross[2:] / m.taken / _variance(m)

        def total(m: Moments) -> Any:
            return varies * m.mean_square()[2:] / 2 / _variance(m)

        arrays = self._with_interval("first_order", groups, first, result)
        arrays |= self._with_interval("total_order", groups, total, result)
        return arrays | {"mean": mean, "variance": variance}


def _sobol_sums(xp: Any, is_solved: Any, y: Any) -> Sums:
    y, is_valid = _by_point(is_solved, y)
    values = xp.concatenate([y[:, 1:2], y[:, :1], y[:, 2:] - y[:, :1]], axis=1)
    return moments_of(xp, values, is_valid, REPLICATES)._asdict()


def _variance(m: Moments) -> Any:
    """Of A and B together."""
    return (m.square[0] + m.square[1]) / (2 * m.taken[0]) + (m.mean[0] - m.mean[1]) ** 2 / 4


class Morris(_Sensitivity):
    """From a point, each column in turn moves by a large share of its probability."""

    needs = ("y", "members")

    def summing(self) -> Callable[..., Sums]:
        return _morris_sums

    def answer(self, sums: Sums, result: Result) -> dict[str, Any]:
        groups, sizes = Moments.among(sums), 1 + len(self.task.members.names)
        whole = groups.pooled()
        self._varies(whole.average()[0], whole.variance()[0], result, "Any effect there is noise.")
        arrays = self._with_interval("mu_star", groups, lambda m: m.average()[sizes:], result)
        effects = {"mu": whole.average(), "sigma": np.sqrt(whole.variance())}
        return arrays | {name: array[1:sizes].T for name, array in effects.items()}


def _morris_sums(xp: Any, is_solved: Any, y: Any, members: Any) -> Sums:
    y, is_valid = _by_point(is_solved, y)
    members = members.reshape(len(y), y.shape[1], -1)
    is_down = xp.diagonal(members[:, 1:], axis1=1, axis2=2) < members[:, 0]
    effects = (y[:, 1:] - y[:, :1]) / xp.where(is_down, MORRIS_STEP - 1, MORRIS_STEP)[..., None]
    values = xp.concatenate([y[:, :1], effects, xp.abs(effects)], axis=1)
    return moments_of(xp, values, is_valid, REPLICATES)._asdict()


class Dgsm(_Sensitivity):
    """The mean squared derivative, which bounds the total index by Poincare's inequality."""

    needs = ("y", "jacobian", "members")

    @property
    def _families(self) -> list[tuple[str, tuple[float, float]]]:
        return [*map(family_of, _sample_of(self.task.given).distributions.values())]

    def summing(self) -> Callable[..., Sums]:
        return _dgsm_summing(tuple(family.startswith("log") for family, _ in self._families))

    def answer(self, sums: Sums, result: Result) -> dict[str, Any]:
        groups = Moments.among(sums)
        whole = groups.pooled()
        mean, variance = whole.average()[0], whole.variance()[0]
        varies = self._varies(mean, variance, result, "The bounds there are NaN.")
        self._mind_the_tails(groups, lambda m: m.variance()[0], varies, result)
        constants = np.array([[_poincare(*each)] for each in self._families])

        def bound(m: Moments) -> Any:
            return varies * constants * m.mean_square()[1:] / m.variance()[0]

        arrays = self._with_interval("total_order_bound", groups, bound, result)
        arrays |= self._with_interval("dgsm", groups, lambda m: m.mean_square()[1:], result)
        return arrays | {"mean": mean, "variance": variance}


def _poincare(family: str, numbers: tuple[float, float]) -> float:
    a, b = map(math.log, numbers) if family == "loguniform" else numbers
    width = (b - a) / math.pi if family.endswith("uniform") else b
    return width * width


@functools.lru_cache(maxsize=64)
def _dgsm_summing(is_log: tuple[bool, ...]) -> Callable[..., Sums]:
    def sums(xp: Any, is_solved: Any, y: Any, jacobian: Any, members: Any) -> Sums:
        y, is_valid = _by_point(is_solved, y)
        slopes = jacobian.reshape(len(y), -1, len(is_log)).swapaxes(1, 2)
        slopes = slopes * xp.where(np.array(is_log), members, 1)[..., None]
        return moments_of(xp, xp.concatenate([y, slopes], axis=1), is_valid, REPLICATES)._asdict()

    return sums
