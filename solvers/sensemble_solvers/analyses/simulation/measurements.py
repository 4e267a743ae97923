"""`solve` for a population with an `observation`: dv = mean + sd * a standard normal number."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...engines import ENGINES
from ...lowering import Task
from ...lowering.ensemble.draws import Draws
from ...lowering.population import with_observation
from ...lowering.simulation import replicates_of
from ...progress import Monitor
from ...result import Result
from ...spaces import HostSpace
from ...spec import Job
from ..observed import in_units_of_records, require_one_measurement
from ..protocol import Analysis, Arrays, Shapes
from ..solving import solve
from ..tally import Tally

_NUMBERS_AT_ONCE = 1 << 16


class Measurements(Analysis):
    @classmethod
    def plain_job(cls, job: Job, dtype: str) -> Job:
        return with_observation(job)

    @classmethod
    def transformed(cls, task: Task) -> Task:
        return in_units_of_records(task)

    def check(self) -> None:
        require_one_measurement(self.task)

    def own_shapes(self) -> Shapes:
        times, outputs = (shapes := self.task.solved_shapes)["y"]
        own = {"y": (times, outputs - 2), "y_final": (outputs - 2,)}
        return {n: own.get(n, shape) for n, shape in shapes.items()} | dict.fromkeys(
            ("ipred", "dv"), (times,)
        )

    def run(self, span: slice, monitor: Monitor, result: Result) -> tuple[Arrays, Tally]:
        job, route = self.task.given, result.route
        arrays, found = solve(self.task, span, monitor, result)
        space = ENGINES[route.engine].space(route.device, result.transfers)
        if route.device.startswith("metal"):  # The draws need float64.
            space = HostSpace(route.device, result.transfers)
        draws, own = Draws.of(job, replicates_of(job)), [n for n in ("y_final",) if n in arrays]
        arrays |= space.apply(_measured, arrays["y"], np.asarray(span.start), *draws)
        arrays |= {name: space.apply(_own_outputs, arrays[name]) for name in own}
        result.labels = replace(result.labels, output=self.task.output_labels[:-2])
        return {name: arrays[name] for name in self.array_names}, found


def with_errors(xp: Any, y: Any, members: Any, draws: Draws) -> Any:
    """[member, time], for the members so numbered. `y` ends with the mean and the sd."""
    return y[..., -2] + y[..., -1] * draws.errors(xp, members, y.shape[1]).astype(y.dtype)


def _measured(xp: Any, y: Any, first: Any, *draws: Any) -> Arrays:
    step = max(1, _NUMBERS_AT_ONCE // y.shape[1]) if xp is np else len(y)
    members = first + xp.arange(len(y))
    parts = [
        with_errors(xp, y[at : at + step], members[at : at + step], Draws(*draws))
        for at in range(0, len(y), step)
    ]
    return {"dv": xp.concatenate(parts), "ipred": y[..., -2].copy(), "y": _own_outputs(xp, y)}


def _own_outputs(xp: Any, array: Any) -> Any:
    return array[..., :-2].copy()
