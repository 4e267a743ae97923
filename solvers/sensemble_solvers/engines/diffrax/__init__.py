"""`diffrax`: Diffrax's solvers on any device that JAX has, with a checkpointed adjoint."""

import functools
import importlib
import os
from importlib.metadata import version
from typing import Any

from numpy.typing import NDArray

from ... import devices
from ...lowering import Task
from ...machine import cache_directory
from ...result import Route
from ..contract import Engine, EngineInfo, Kernel, method_by_tolerance, mode_by_size
from ..memo import Waiting

_HIGH_ORDER_UP_TO = 1e-7
_MOST_SAVES_FOR_HIGH_ORDER = 20
"""dopri8 ends a step at each save time, because its dense output is only of order 5."""
_MOST_FORWARD_DERIVATIVES = 8


@functools.cache
def _versions() -> str:
    return f"Diffrax {version('diffrax')} on JAX {version('jax')}"


class DiffraxEngine(Engine):
    name = "diffrax"
    methods = ("tsit5", "dopri8", "kvaerno5")
    modes = ("forward", "adjoint")

    def describe(self) -> EngineInfo:
        found = devices.jax_device_names()
        return EngineInfo(self.name, True, found, [*self.methods], [*self.modes], self.build())

    def environment(self) -> dict[str, str]:
        defaults = {
            "JAX_COMPILATION_CACHE_DIR": str(cache_directory() / "jax"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        return {name: os.environ.get(name, value) for name, value in defaults.items()}

    def hold(self, array: NDArray[Any], device: str, transfers: devices.Transfers) -> Any:
        import jax

        with jax.enable_x64(True):
            return devices.to_device(array, device, transfers)

    def warm_up(self) -> None:
        importlib.import_module(f"{__name__}.kernel")

    def build(self) -> str:
        return _versions()

    def stiff_method(self, task: Task) -> str:
        return "kvaerno5"

    def route(self, task: Task) -> Route:
        method, reasons = method_by_tolerance(task, "dopri8", _HIGH_ORDER_UP_TO)
        if reasons and method == "dopri8" and task.schedule.count > _MOST_SAVES_FOR_HIGH_ORDER:
            method, reasons = "tsit5", ["tsit5: its dense output serves many save times"]
        mode, why = mode_by_size(task, _MOST_FORWARD_DERIVATIVES)
        device = devices.jax_device_name(devices.jax_device(task.job.solver.device))
        return Route(self.name, method, mode, device, task.dtype, reasons + why)

    def compile(self, task: Task, route: Route, waiting: Waiting) -> Kernel:
        from .kernel import kernel_for

        return kernel_for(task, route, waiting)
