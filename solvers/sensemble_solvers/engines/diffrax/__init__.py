"""`diffrax`: Diffrax's solvers on any device that JAX has, with a checkpointed adjoint."""

import functools
import importlib
import os
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any, ClassVar

from numpy.typing import NDArray

from ... import devices
from ...lowering import Task
from ...machine import cache_directory
from ...problem import NOISE, STEADY
from ...result import Route
from ...spaces import HostSpace, JaxSpace
from ..capabilities import Capabilities
from ..contract import Engine, EngineInfo, Kernel, Speed, Traced, explicit_method, mode_by_size
from ..control import noise
from . import sizes

_HIGH_ORDER_BELOW = 1e-10
_MOST_SAVES_FOR_HIGH_ORDER = 20
"""dopri8 ends a step at each save time, because its dense output is only of order 5."""
_MOST_FORWARD_DERIVATIVES = 8
_ON_A_CPU = Speed(1.5, 2.0, 1e-3, 4e-6, 4e8, 8)
_ON_AN_ACCELERATOR = Speed(3.0, 5.0, 2e-3, 5e-5, 3e11, 1024)
_MOST_CHUNKS_TO_SPARE_A_COMPILE = 4
_MOST_STATES_OF_A_DENSE_LU = 4096


@functools.cache
def _versions() -> str:
    return f"Diffrax {version('diffrax')} on JAX {version('jax')}"


class DiffraxEngine(Engine):
    name = "diffrax"
    methods = ("tsit5", "dopri8", "kvaerno5", *noise.METHODS)
    stiff_methods = ("kvaerno5",)
    modes = ("forward", "adjoint")
    platforms = None
    kinds: ClassVar = {STEADY: ("tsit5", "dopri8", "kvaerno5"), NOISE: noise.METHODS}
    second_opinions = ("dopri8", "tsit5", "kvaerno5")
    is_pure_jax = True
    accelerators_need = "An accelerator needs its own build of JAX."

    def capabilities(self, device: str) -> Capabilities:
        match devices.platform_of(device):
            case "cpu" if not devices.jax_has_cpu():
                return Capabilities(obstacle=devices.no_jax_cpu().reason)
            case "metal":
                return Capabilities(dtypes=("float32",), has_arrays=True)
            case "tpu":
                return Capabilities(lu_dtypes=("float32",), has_arrays=True)
        return Capabilities(has_arrays=True)

    def can_factorise(self, task: Task) -> bool:
        return not task.problem.has_arrays or task.problem.state_count <= _MOST_STATES_OF_A_DENSE_LU

    def may_have_accelerators(self) -> bool:
        return devices.has_jax_plugin()

    def describe(self) -> EngineInfo:
        found = devices.jax_device_names()
        return EngineInfo(self.name, True, found, [*self.methods], [*self.modes], self.build())

    def speed(self, task: Task, device: str) -> Speed:
        return _ON_A_CPU if devices.platform_of(device) == "cpu" else _ON_AN_ACCELERATOR

    def working_bytes(self, task: Task, route: Route) -> int:
        return sizes.chunk_sizes(task, route)[0] * sizes.member_bytes(task, route)

    def environment(self) -> dict[str, str]:
        defaults = {
            "JAX_COMPILATION_CACHE_DIR": str(cache_directory() / "jax"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1",
            "EQX_ON_ERROR": "nan",
            devices.PREALLOCATION: "false",
        }
        return {name: os.environ.get(name, value) for name, value in defaults.items()}

    def space(self, device: str, transfers: devices.Transfers) -> HostSpace:
        return (HostSpace if devices.is_host(device) else JaxSpace)(device, transfers)

    def hold(self, array: NDArray[Any], device: str, transfers: devices.Transfers) -> Any:
        return devices.to_device(array, device, transfers)

    def join(self, parts: Sequence[Any]) -> Any:
        jax = devices.load_jax()
        with jax.enable_x64(True):
            return jax.numpy.concatenate(parts)

    def warm_up(self) -> None:
        devices.load_jax()
        importlib.import_module(f"{__name__}.kernel")

    def build(self) -> str:
        return _versions()

    def stiff_method(self, task: Task, device: str) -> str | None:
        has_lu = task.dtype in self.capabilities(device).lu_dtypes
        return (
            "kvaerno5" if has_lu and self.can_factorise(task) and not task.problem.noise else None
        )

    def route(self, task: Task, device: str) -> Route:
        pays = task.rtol < _HIGH_ORDER_BELOW and task.schedule.count <= _MOST_SAVES_FOR_HIGH_ORDER
        method, reasons = explicit_method(task, "dopri8" if pays else None)
        if reasons and task.problem.is_steady and (stiff := self.stiff_method(task, device)):
            method, reasons = stiff, [f"{stiff}: a stiff method, for {STEADY}"]
        elif reasons and not self.can_factorise(task):
            reasons.append("no stiff method: the Jacobian is too large for a dense LU")
        elif reasons and not (self.stiff_method(task, device) or task.problem.noise):
            reasons.append("no stiff method: a TPU has no LU in float64")
        mode, why = mode_by_size(task, _MOST_FORWARD_DERIVATIVES)
        return Route(self.name, method, mode, device, task.dtype, reasons + why)

    def traced(
        self, task: Task, route: Route, methods: Sequence[str], is_wide: bool
    ) -> Traced | None:
        if task.equations.end or task.problem.kinds:  # JAX calls back for those.
            return None
        from .kernel import tracing
        from .traced import solve_traced

        solve = functools.partial(solve_traced, task, route, methods)
        return Traced(solve, tracing("float64" if is_wide else task.dtype))

    def shapes(self, task: Task, route: Route) -> Mapping[str, int]:
        return {"the number of save times": task.schedule.count, "the tables": sizes.table(task)}

    def _key(self, task: Task, route: Route) -> tuple[Any, ...]:
        return *super()._key(task, route), self._chunk(task, route)

    def _chunk(self, task: Task, route: Route) -> int:
        """A size that is compiled already, unless it is far too small for the job."""
        key, options = super()._key(task, route), sizes.chunk_sizes(task, route)
        enough = min(options[0], task.members.size / _MOST_CHUNKS_TO_SPARE_A_COMPILE)
        return next((n for n in options if n >= enough and (*key, n) in self._kernels), options[0])

    def _make(self, task: Task, route: Route) -> Kernel:
        self.warm_up()
        from .kernel import DiffraxKernel

        return DiffraxKernel(task, route, self._chunk(task, route))
