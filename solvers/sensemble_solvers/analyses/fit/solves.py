"""The same members solved again and again, each time with what the last solve taught of them."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from ... import devices
from ...engines import ENGINES
from ...errors import JobError
from ...lowering import Task
from ...lowering.importers.petab.expansion import Experiments
from ...lowering.model.equations import lower_equations
from ...lowering.second_order import with_second_derivatives
from ...progress import Monitor
from ...result import Result
from ..hessian import with_hessian
from ..selection import select, table_of, with_table
from ..solving import solve
from .observations import observations_of


def fitted_task(task: Task, values: Any, columns: Sequence[str] = ()) -> Task:
    """A task that was selected, with `values` for these columns, by default those of its wrt."""
    wrt, names = list(columns or task.outline.wrt), task.members.names
    fitted = set(wrt)
    others = [at for at, name in enumerate(names) if name not in fitted]
    table = np.hstack([values, table_of(task)[:, others]], dtype=task.dtype)
    origin = replace(task.origin, own={n: a for n, a in task.origin.own.items() if n not in fitted})
    task = replace(task, origin=origin, data=task.data if task.problem.objective else [])
    return with_table(task, wrt + [names[at] for at in others], table)


def as_shown(task: Task, arrays: dict[str, Any], estimate: Any) -> dict[str, Any]:
    """The arrays of a result that follow from the last solve of a task that was selected."""
    observations, outputs = observations_of(task), len(task.output_labels)
    shown: dict[str, Any] = {n: arrays[n][..., :outputs] for n in ("y", "y_final") if n in arrays}
    shown |= observations.compared(arrays["y"]) if observations.series else {}
    if task.equations.end:
        shown["t"] = fitted_task(task, estimate).times(slice(0, len(estimate)))
    return arrays | shown | {"members": table_of(task)}


class _EverySave(Experiments):
    """Also gives all the outputs at all the saves, with the experiments end to end."""

    def fold(self, arrays: dict[str, Any]) -> dict[str, Any]:
        own = {name: arrays[name] for name in ("y", "jacobian")}
        found = super().fold({name: a for name, a in arrays.items() if name != "jacobian"})
        size = len(found["status"])
        return found | {f"every_{n}": a.reshape(size, -1, *a.shape[2:]) for n, a in own.items()}


class Solves:
    def __init__(
        self, task: Task, monitor: Monitor, result: Result, columns: Sequence[str] = ()
    ) -> None:
        """The task was selected. What solving costs is added to `result`."""
        self._given, self._columns = task, columns
        if isinstance(layout := task.layout, Experiments) and not task.problem.objective:
            every = _EverySave(*(getattr(layout, field.name) for field in fields(layout)))
            task = replace(task, origin=replace(task.origin, layout=every))
        self._task, self._monitor, self._result = task, monitor, result
        self._steps = np.zeros(task.members.size, np.int32)
        self.method = np.zeros(task.members.size, np.int8)

    def at(self, rows: Any, values: Any, directions: Any = None) -> dict[str, Any]:
        """A member that was once stiff is spared the explicit attempt.

        Members that step together wait for the slowest, so like ones are put side by side.
        """
        turns = np.lexsort((self._steps[rows], self.method[rows]))
        groups = np.split(turns, [np.count_nonzero(self.method[rows] == 0)])
        parts = [
            self._solve(rows[g], values[g], None if directions is None else directions[g], at)
            for at, g in enumerate(groups)
            if g.size
        ]
        places = np.argsort(turns)
        arrays = {name: np.concatenate([part[name] for part in parts])[places] for name in parts[0]}
        self._steps[rows], self.method[rows] = arrays["steps"], arrays["method"]
        return arrays

    def hessian(self, rows: Any, values: Any) -> Any:
        """None where second derivatives are not derived, or the engine cannot run them."""
        result = self._result
        engine, device = ENGINES[result.route.engine], result.route.device
        if not (task := self._given).problem.objective:
            outline = task.outline._replace(is_adjoint_fit=True)
            task = replace(task, outline=outline, equations=lower_equations(outline))
        try:
            task = with_second_derivatives(task)
        except JobError:
            return None
        task = fitted_task(select(task, rows, result.transfers), values)
        if engine.refusal(task, device):
            return None
        own = replace(result, route=engine.route(task, device), warnings=[])
        arrays, _ = with_hessian(task, slice(0, len(rows)), self._monitor, own)
        return devices.to_host(arrays["hessian"], device, result.transfers).astype(float)

    def _solve(self, rows: Any, values: Any, directions: Any, method: int) -> dict[str, Any]:
        result, device, turns = self._result, self._result.route.device, np.arange(len(rows))
        if not devices.is_host(device):  # There each new number of members compiles a little.
            turns = np.pad(turns, (0, (1 << (len(rows) - 1).bit_length()) - len(rows)), "edge")
        task = select(self._task, rows[turns], result.transfers)
        task = fitted_task(task, values[turns], self._columns)
        task = task if directions is None else task.along(directions[turns])
        if method:
            result = replace(
                result, route=replace(result.route, method=result.labels.method[method])
            )
            task = task.with_solver(method=result.route.method)
        arrays, _ = solve(task, slice(0, len(turns)), self._monitor, result)
        del arrays["t"]
        arrays = {
            n: devices.to_host(a, device, result.transfers)[: len(rows)] for n, a in arrays.items()
        }
        return arrays | {"method": arrays["method"] + method}
