"""`diffeqgpu`: DiffEqGPU's kernel methods through juliacall, one thread for each member."""

import ctypes
import os
from typing import Any

from numpy.typing import NDArray

from ... import devices
from ...errors import JobError
from ...lowering import Task
from ...machine import usable_cores
from ...result import Route
from ..contract import Engine, EngineInfo, Kernel, method_by_tolerance
from ..memo import Waiting
from . import installation, kernel, runtime

_HIGH_ORDER_UP_TO = {"float64": 1e-6, "float32": 0}
_MOST_STATES = 64
"""A thread holds its member in registers, and Julia's time to compile grows steeply with it."""
_MOST_DISCRETE_VARIABLES = 256


class DiffEqGpuEngine(Engine):
    name = "diffeqgpu"
    methods = ("tsit5", "vern7", "vern9", "rodas4", "rodas5p")
    modes = ("forward",)
    concurrency = 1
    needs_own_process = True
    # Before anything loads OpenSSL, of which Julia may need a newer one than Python's.
    first_import = "juliacall"

    def refusal(self, task: Task) -> JobError | None:
        if refusal := super().refusal(task):
            return refusal
        if (states := len(task.problem.rates)) > _MOST_STATES:
            reason = f"diffeqgpu takes at most {_MOST_STATES} states, not {states}. Use auto."
            return JobError("solver.engine", reason)
        if (jumps := task.problem.jumps) and len(jumps.initial) > _MOST_DISCRETE_VARIABLES:
            reason = "diffeqgpu cannot hold so many doses, events and switches. Use auto."
            return JobError("solver.engine", reason)
        try:
            installation.find()
        except installation.NotInstalledError as error:
            return JobError("solver.engine", str(error))
        return None

    def describe(self) -> EngineInfo:
        try:
            found, detail = _devices(installation.find()), self.build()
        except installation.NotInstalledError as error:
            found, detail = [], str(error)
        return EngineInfo(self.name, bool(found), found, [*self.methods], [*self.modes], detail)

    def environment(self) -> dict[str, str]:
        """With its Julia and its project named, juliacall never resolves or downloads."""
        found = installation.find()
        return {
            installation.EXECUTABLE_VARIABLE: found.executable,
            installation.PROJECT_VARIABLE: found.project,
            "PYTHON_JULIACALL_HANDLE_SIGNALS": "yes",
            "PYTHON_JULIACALL_THREADS": str(usable_cores()),
            "PYTHON_JULIACALL_STARTUP_FILE": "no",
            "JULIA_PKG_OFFLINE": "true",
            "JULIA_CONDAPKG_BACKEND": "Null",
        }

    def warm_up(self) -> None:
        runtime.call("object_count")

    def is_spent(self) -> bool:
        return kernel.has_compiled_its_share()

    def build(self) -> str:
        versions = installation.find().versions
        return f"DiffEqGPU {versions['DiffEqGPU']} on Julia {versions['Julia']}"

    def stiff_method(self, task: Task) -> str:
        return "rodas5p" if task.dtype == "float64" else "rodas4"

    def route(self, task: Task) -> Route:
        method, reasons = method_by_tolerance(task, "vern7", _HIGH_ORDER_UP_TO[task.dtype])
        found, device = _devices(installation.find()), devices.canonical(task.job.solver.device)
        if device not in ("auto", *found):
            reason = f"diffeqgpu finds no {device} here. Choose from {', '.join(found)}."
            raise JobError("solver.device", reason)
        mode = "forward" if task.problem.wrt else None
        return Route(
            self.name, method, mode, found[0] if device == "auto" else device, task.dtype, reasons
        )

    def hold(self, array: NDArray[Any], device: str, transfers: devices.Transfers) -> Any:
        return runtime.JuliaArray.send(array, device, transfers)

    def compile(self, task: Task, route: Route, waiting: Waiting) -> Kernel:
        return kernel.kernel_for(task, route)


def _devices(found: installation.Installation) -> list[str]:
    gpus = [f"gpu:{index}" for index in range(_gpu_count() if "CUDA" in found.versions else 0)]
    simulate = os.environ.get("SENSEMBLE_SIMULATE_DEVICE") and "JLArrays" in found.versions
    return [*gpus, devices.HOST, *([runtime.SIMULATED_DEVICE] if simulate else [])]


def _gpu_count() -> int:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value
