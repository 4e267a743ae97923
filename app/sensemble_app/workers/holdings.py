"""Inside a worker: the tensors that it holds on its device, from job to job."""

import threading
from collections import OrderedDict
from dataclasses import replace
from typing import Any

import numpy as np

from sensemble_solvers import devices
from sensemble_solvers.engines import ENGINES
from sensemble_solvers.lowering import Task
from sensemble_solvers.machine import whole_setting
from sensemble_solvers.spec import Tensor
from sensemble_solvers.spec.model_values import SparseMatrix

from .executor import Order


class Holdings:
    """Those last used, up to a budget. Each has a copy on disk, so any may be let go."""

    def __init__(self) -> None:
        self._arrays: OrderedDict[tuple[str, str, tuple[int, ...]], Any] = OrderedDict()
        self._lock = threading.Lock()

    def ids(self) -> frozenset[str]:
        with self._lock:
            return frozenset(tensor_id for tensor_id, *_ in self._arrays)

    def add(self, tensor_id: str, array: Any) -> None:
        budget = 1_000_000 * whole_setting("SENSEMBLE_DEVICE_TENSORS_MB", 4000)
        with self._lock:
            self._arrays[tensor_id, array.dtype.name, tuple(array.shape)] = array
            while len(self._arrays) > 1 and sum(a.nbytes for a in self._arrays.values()) > budget:
                self._arrays.popitem(last=False)

    def into(self, task: Task, order: Order, transfers: devices.Transfers) -> Task:
        """The task, reading its tensors from the device. Save times are sorted on the host."""
        engine = ENGINES[order.place.engine]
        is_mixed = task.own_inputs and not engine.takes_held_data
        if devices.is_host(order.place.device) or is_mixed or not task.layout.is_plain:
            return task

        def held(given: Any, stored: Any) -> Any:
            """What lowering made of a field, on the device if the field names a tensor."""
            if (tensor_id := _id_of(given)) is None:
                return stored
            with self._lock:
                array = self._arrays.pop((tensor_id, task.dtype, stored.shape), None)
            if array is None:
                stored = np.asarray(stored, task.dtype, "C")
                array = engine.hold(stored, order.place.device, transfers)
            self.add(tensor_id, array)
            return array

        model, ensemble, analysis = task.job.model, task.job.ensemble, task.job.analysis
        values = model.parameters | model.states | model.constants
        if common := {n: held(values[n], task.held[n]) for n in task.equations.common}:
            task = task.with_values(common)
        if ensemble and task.members.parts:
            fields = (ensemble.values or {}).values() or [Tensor(tensor=ensemble.tensor)]
            if any(map(_id_of, fields)):
                parts = [held(*pair) for pair in zip(fields, task.members.parts(), strict=True)]
                task = replace(task, members=task.members.with_parts(parts))
        if analysis.data and not engine.takes_held_data:
            return task
        given = (
            (analysis.data or {}).values() if analysis.cotangent is None else [analysis.cotangent]
        )
        return replace(task, data=[held(*pair) for pair in zip(given, task.data, strict=True)])


def _id_of(given: Any) -> str | None:
    given = given.values if isinstance(given, SparseMatrix) else given
    return given.tensor if isinstance(given, Tensor) and isinstance(given.tensor, str) else None
