"""A model compiled by Julia, and its launches."""

import itertools
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ... import devices
from ...lowering import Task
from ...problem import Batch, Problem
from ...result import Route
from ..memo import Memo
from .runtime import Handle, JuliaArray, call
from .source import model_source

_MOST_KERNELS = 64
_HOST_LAUNCH, _DEVICE_LAUNCH = 1 << 15, 1 << 20
_kernels: Memo["JuliaKernel"] = Memo(_MOST_KERNELS)
_compiled = 0


def has_compiled_its_share() -> bool:
    """Julia never frees compiled code, so only a new process bounds it."""
    setting = os.environ.get("SENSEMBLE_MAX_JULIA_KERNELS", "")
    return _compiled >= (int(setting) if setting.isdecimal() else _MOST_KERNELS)


def kernel_for(task: Task, route: Route) -> "JuliaKernel":
    def make() -> JuliaKernel:
        global _compiled
        _compiled += 1
        kernel = JuliaKernel(task.problem, route)
        # Julia compiles at the first launch, which is better not counted as solving.
        first = replace(task.batch(slice(0, 1)), max_steps=1)
        kernel(first, lambda _: None, devices.Transfers())
        return kernel

    return _kernels.get((task.problem.fingerprint, route.method, route.device, route.dtype), make)


class JuliaKernel:
    def __init__(self, problem: Problem, route: Route) -> None:
        self._problem, self._route = problem, route
        source = model_source(problem, route.dtype, with_jacobian=route.method.startswith("rodas"))
        self._model = Handle(call("define", source))

    def __call__(
        self,
        batch: Batch,
        report: Callable[[int], None],
        transfers: devices.Transfers,
        into: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        size, device = batch.count, self._route.device
        if into and devices.is_host(device):
            results = {name: JuliaArray.borrow(array) for name, array in into.items()}
        else:
            results = into or self._allocate(batch)
        job = self._prepare(batch, results, transfers)
        step = _HOST_LAUNCH if device.startswith("cpu") else _DEVICE_LAUNCH
        for first in range(0, size, step):
            done = min(first + step, size)
            call("launch", job.number, first + 1, done, *(index + 1 for index in self._problem.wrt))
            report(done)
        return into or {
            n: np.from_dlpack(a) if devices.is_host(device) else a for n, a in results.items()
        }

    def _allocate(self, batch: Batch) -> dict[str, JuliaArray]:
        size, device = batch.size, self._route.device
        shapes = self._problem.result_shapes(batch.clock.saves.shape[1])
        results = {
            name: JuliaArray.empty((size, *shape), self._route.dtype, device)
            for name, shape in shapes.items()
        }
        results["status"] = JuliaArray.empty((size,), "int8", device)
        results["steps"] = JuliaArray.empty((size,), "int32", device)
        return results

    def _prepare(
        self, batch: Batch, results: dict[str, JuliaArray], transfers: devices.Transfers
    ) -> Handle:
        clock = batch.clock
        on_host = {
            name: getattr(clock, name) for name in ("ends", "longest_steps", "saves", "slots")
        }
        on_host["entries"] = batch.table
        on_host["rows"] = np.array([0] if batch.rows is None else batch.rows, np.int32)
        if batch.data:
            on_host["data"] = np.stack(np.broadcast_arrays(*batch.data), axis=-1)
        if batch.resident is None:
            columns = list(batch.columns.values())
            on_host["table"] = np.stack(columns, axis=1) if columns else batch.defaults[None]
        arrays = {
            name: JuliaArray.send(a, self._route.device, transfers) for name, a in on_host.items()
        }
        arrays |= {"table": batch.resident.table} if batch.resident else {}
        arrays |= {
            "derivatives": results.get("jacobian") or results.get("gradient") or results["y"]
        }
        arrays |= results
        position = {index: column for column, index in enumerate(batch.columns, 1)}
        settings = {
            "defaults": tuple(batch.defaults.tolist()),
            "columns": tuple(position.get(index, 0) for index in range(len(batch.defaults))),
            "atol": tuple(batch.atol.tolist()),
            "direction": clock.direction,
            "start": clock.start,
            "rounding": clock.rounding,
            "rtol": batch.rtol,
            "patience": float(batch.patience),
            "has_rows": batch.rows is not None,
            "max_steps": batch.max_steps,
            "skipped_rows": batch.resident.first_row if batch.resident else 0,
            "data_count": len(batch.data),
        }
        handles = {name: array.handle.number for name, array in arrays.items()}
        flat = (tuple(itertools.chain(*named.items())) for named in (settings, handles))
        return Handle(call("prepare", self._model.number, self._route.method, *flat), arrays)
