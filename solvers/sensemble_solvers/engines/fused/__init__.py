"""`fused`: the whole integration as machine code, with a member in each SIMD lane or thread."""

import importlib
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np
from numpy.typing import NDArray

from ... import devices, limits
from ...compiler import LOADING
from ...lowering import Task
from ...machine import adjoint_budget, card_adjoint_budget, usable_cores
from ...problem import ALGEBRAIC, DELAYS, NOISE, STEADY
from ...result import Route
from ...spaces import HostSpace
from ..capabilities import Capabilities, components
from ..contract import Engine, EngineInfo, Kernel, Speed, Traced, explicit_method, mode_by_size
from ..control import noise
from .steppers.methods import METHODS, TAYLOR
from .steppers.methods.choice import reason_for_series
from .targets.cuda import driver

if TYPE_CHECKING:
    from .targets.cpu.launcher import CpuKernel

_MOST_FORWARD_DERIVATIVES = 5
_VECTOR_BYTES, _ARRAYS_IN_A_STEP, _MOST_LANES = 32, 40, 16
_MOST_COMPONENTS_ON_A_CARD = 256
"""Beyond this, the workspaces of too few threads would fit to keep a card busy."""
_BYTES_IN_REGISTERS, _MOST_SPILL = 64, 30
"""Of the components, each of which a step holds many times over."""


class FusedEngine(Engine):
    name = "fused"
    methods = tuple(METHODS)
    stiff_methods = tuple(name for name, tableau in METHODS.items() if tableau.is_stiff)
    unrolled_methods = ("taylor",)
    kinds: ClassVar = {
        ALGEBRAIC: stiff_methods,
        DELAYS: ("tsit5", *stiff_methods),
        NOISE: noise.METHODS,
        STEADY: ("tsit5", "dop853", *stiff_methods),
    }
    modes = ("forward", "adjoint")
    second_opinions = ("dop853", "tsit5", "rodas5p", "rodas4")
    reports_regularly = compiles_quickly = has_sparse_lu = True

    def capabilities(self, device: str) -> Capabilities:
        if devices.is_host(device):
            return Capabilities(has_lanes=True, has_arrays=True, has_history=True)
        return Capabilities(most_components=_MOST_COMPONENTS_ON_A_CARD)

    def can_factorise(self, task: Task) -> bool:
        return task.problem.has_sparse_jacobian

    def may_have_accelerators(self) -> bool:
        return driver.library() is not None

    def describe(self) -> EngineInfo:
        from .targets.cpu.jit import host

        processor, cards = host(), driver.cards()
        detail = (
            f"{usable_cores()} x {processor.name} with {8 * processor.vector_bytes}-bit vectors;"
            f"{''.join(f' {card};' for card in cards)} {processor.compiler}"
        )
        found = [devices.HOST, *(card.device for card in cards)]
        return EngineInfo(self.name, True, found, [*self.methods], [*self.modes], detail)

    def speed(self, task: Task, device: str) -> Speed:
        size = np.dtype(task.dtype).itemsize
        if devices.is_host(device):
            width = usable_cores() * _VECTOR_BYTES // size
            return Speed(0.2, 0.3, 2e-4, 0, 3e9 * width, width)
        spill = max(1, components(task, self.route(task, device).mode) * size / _BYTES_IN_REGISTERS)
        return Speed(2.0, 1.0, 1e-3, 0, 2e13 / size / min(spill, _MOST_SPILL), 32768)

    def working_bytes(self, task: Task, route: Route) -> int:
        is_adjoint = route.mode == "adjoint"
        if not devices.is_host(route.device):
            return is_adjoint * card_adjoint_budget()
        step = components(task, route.mode) * _ARRAYS_IN_A_STEP * _VECTOR_BYTES
        history = limits.HISTORY_BYTES * _MOST_LANES if task.problem.recall else 0
        return usable_cores() * (step + history + is_adjoint * adjoint_budget())

    def space(self, device: str, transfers: devices.Transfers) -> HostSpace:
        if devices.is_host(device):
            return HostSpace(device, transfers)
        from .targets.cuda.space import CardSpace, JaxCardSpace

        return (JaxCardSpace if devices.has_jax_plugin() else CardSpace)(device, transfers)

    def hold(self, array: NDArray[Any], device: str, transfers: devices.Transfers) -> Any:
        return self.space(device, transfers).place(array)

    def join(self, parts: Sequence[Any]) -> Any:
        from .targets.cuda.arrays import join

        return join(parts)

    def warm_up(self) -> None:
        importlib.import_module(f"{__name__}.targets.cpu.launcher").host()

    def build(self) -> str:
        from .targets.cpu.jit import host

        return f"{host().compiler}, {host().name}"

    def route(self, task: Task, device: str) -> Route:
        method, reasons = explicit_method(task, "dop853")
        if task.job.solver.method == "auto" and not task.problem.noise:
            may_expand = method == "dop853" and devices.is_host(device)
            if not (stiff := self.stiff_method(task, device)):
                reasons.append("no stiff method: the Jacobian is too large and too dense")
            elif task.problem.algebraic or task.problem.is_steady:
                method, reasons = stiff, [f"{stiff}: a stiff method, for {task.problem.kinds[0]}"]
            elif task.is_stiff_at_defaults:
                method = stiff
                reasons = [f"{method}: the problem is stiff at its nominal parameters"]
            elif may_expand and (cause := reason_for_series(task.problem, TAYLOR.order)):
                method, reasons = "taylor", [f"taylor: {cause}"]
        mode, why = mode_by_size(task, _MOST_FORWARD_DERIVATIVES)
        return Route(self.name, method, mode, device, task.dtype, reasons + why)

    def stiff_method(self, task: Task, device: str) -> str | None:
        if task.problem.noise or not self.can_factorise(task):
            return None
        return "rodas5p" if task.dtype == "float64" else "rodas4"

    def traced(
        self, task: Task, route: Route, methods: Sequence[str], is_wide: bool
    ) -> Traced | None:
        if task.problem.has_arrays or task.outline.shared or task.equations.end:
            return None
        if task.problem.kinds:
            return None
        if devices.is_host(route.device):
            from .targets.cpu.traced import native_call

            return native_call(self._compile_for_size(task, route), task, len(methods) > 1)
        from .targets.cuda.traced import queued_passes

        return queued_passes(
            partial(self.compile, task, waiting=lambda _: None), task, route, methods
        )

    def _compile_for_size(self, task: Task, route: Route) -> "CpuKernel":
        """For just this number of members: empty lanes cost time. The numbers are the same."""
        from .targets.cpu.launcher import NARROW_LANES

        lanes = next((count for count in NARROW_LANES if count >= task.members.size), None)
        key = (*self._key(task, route), *([lanes] if lanes else []))
        return cast("CpuKernel", self._kernels.get(key, lambda: self._make(task, route, lanes)))

    def code(self, task: Task, route: Route) -> bytes:
        """The kernel as an object file for this CPU, or as PTX, which needs no card to write."""
        kind = (task.problem, route.method, route.mode == "adjoint", route.dtype)
        if devices.is_host(route.device):
            from .targets.cpu.launcher import object_file

            return object_file(*kind)
        from .targets.cuda.ptx import compile_ptx, write_threads

        return compile_ptx(write_threads(*kind)).encode()

    def _make(self, task: Task, route: Route, most_lanes: int | None = None) -> Kernel:
        if not devices.is_host(route.device):
            from .targets.cuda.launcher import CudaKernel

            kind = (route.method, route.mode == "adjoint", route.dtype)
            return CudaKernel(driver.card_of(route.device), task.problem, *kind)
        with LOADING:
            from .targets.cpu.arrays import ArrayKernel
            from .targets.cpu.grouping import GroupedAdjoint
            from .targets.cpu.launcher import CpuKernel

            self.warm_up()
        if task.problem.has_arrays:
            kind = (route.method, route.mode == "adjoint", route.dtype)
            return ArrayKernel(task.problem, *kind, task.members.size)
        if route.mode == "adjoint":
            return GroupedAdjoint(task.problem, route.method, route.dtype, most_lanes)
        return CpuKernel(task.problem, route.method, False, route.dtype, most_lanes)
