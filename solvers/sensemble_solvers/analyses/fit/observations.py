"""What a fit compares the model with: the job's own data, or a PEtab problem's measurements."""

from typing import Any

import numpy as np

from ...lowering import Task
from ...lowering.importers.petab.expansion import Experiments
from .squares import compared


class Observations:
    def __init__(self, task: Task) -> None:
        self.task = task

    @property
    def series(self) -> list[str]:
        assert self.task.equations.residuals
        return [each.label for each in self.task.equations.residuals.comparisons]

    @property
    def bounds(self) -> dict[str, tuple[float, float]]:
        """For the parameters that the job gives none."""
        return {}

    @property
    def warnings(self) -> list[str]:
        return []

    def is_logarithm(self, name: str) -> bool:
        return False

    def compared(self, y: Any) -> dict[str, Any]:
        """`fitted` and `observed`, each [member, time, series]."""
        return compared(self.task, y)

    def with_priors(self, values: Any, loss: Any, gradient: Any) -> tuple[Any, Any]:
        return loss, gradient

    def prior_curvature(self, values: Any) -> Any:
        """[member, wrt, wrt]. Each prior is a formula of one parameter, so this needs no solve."""
        step = 1e-6 * np.where(values, np.abs(values), 1)
        up, down = (self.with_priors(values + s, 0, 0 * values)[1] for s in (step, -step))
        bend = np.nan_to_num((up - down) / (2 * step), posinf=0, neginf=0)
        return bend[:, :, None] * np.eye(values.shape[1])


class _Measurements(Observations):
    def __init__(self, task: Task, experiments: Experiments) -> None:
        super().__init__(task)
        self._experiments, self._problem = experiments, experiments.problem

    @property
    def series(self) -> list[str]:
        return list(dict.fromkeys(each.observable for each in self._problem.measurements))

    @property
    def bounds(self) -> dict[str, tuple[float, float]]:
        return self._experiments.bounds

    @property
    def warnings(self) -> list[str]:
        has_priors = any(each.prior for each in self._problem.estimated.values())
        note = "The problem has priors, which the fit leaves out. Set analysis.priors to true."
        return [note] * (has_priors and not self.task.given.analysis.priors)

    def is_logarithm(self, name: str) -> bool:
        return self._problem.parameters[name].scale != "lin"

    def compared(self, y: Any) -> dict[str, Any]:
        measurements = self._problem.measurements
        own = np.equal.outer([each.observable for each in measurements], self.series)
        own = np.where(own, 1, np.nan)
        seen = own * [[each.value] for each in measurements]
        return {"fitted": y * own, "observed": np.repeat(seen[None], len(y), axis=0)}

    def with_priors(self, values: Any, loss: Any, gradient: Any) -> tuple[Any, Any]:
        from ...formats.petab.priors import negative_log_prior

        task = self.task
        names = task.origin.labels(task.outline.wrt) if task.given.analysis.priors else []
        for at, name in enumerate(names):
            value, slope = negative_log_prior(self._problem.parameters[name], values[:, at])
            loss, gradient[:, at] = loss + value, gradient[:, at] + slope
        return loss, gradient


def observations_of(task: Task) -> Observations:
    layout = task.layout
    return _Measurements(task, layout) if isinstance(layout, Experiments) else Observations(task)
