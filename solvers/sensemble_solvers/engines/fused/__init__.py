"""`fused`: the whole integration as machine code, with one member in each SIMD lane."""

import importlib

from ... import devices
from ...errors import JobError
from ...lowering import Task
from ...machine import usable_cores
from ...result import Route
from ..contract import Engine, EngineInfo, Kernel, method_by_tolerance, mode_by_size
from ..memo import Waiting
from .methods import METHODS

_HIGH_ORDER_UP_TO = {"float64": 1e-5, "float32": 0}
"""In float32 the large weights of dop853 cost the last digits that it would gain."""
_MOST_FORWARD_DERIVATIVES = 6


class FusedEngine(Engine):
    name = "fused"
    methods = tuple(METHODS)
    modes = ("forward", "adjoint")
    reports_regularly = True

    def refusal(self, task: Task) -> JobError | None:
        device = task.job.solver.device
        if device != "auto" and not devices.is_host(device):
            reason = f"fused runs on the cpu, not on {device}. Leave solver.engine on auto."
            return JobError("solver.device", reason)
        return super().refusal(task)

    def describe(self) -> EngineInfo:
        from .llvm.jit import host

        processor = host()
        detail = (
            f"{usable_cores()} x {processor.name} with {8 * processor.vector_bytes}-bit vectors;"
            f" {processor.compiler}"
        )
        return EngineInfo(self.name, True, [devices.HOST], [*self.methods], [*self.modes], detail)

    def warm_up(self) -> None:
        importlib.import_module(f"{__name__}.kernel").host()

    def build(self) -> str:
        from .llvm.jit import host

        return f"{host().compiler}, {host().name}"

    def route(self, task: Task) -> Route:
        method, reasons = method_by_tolerance(task, "dop853", _HIGH_ORDER_UP_TO[task.dtype])
        mode, why = mode_by_size(task, _MOST_FORWARD_DERIVATIVES)
        return Route(self.name, method, mode, devices.HOST, task.dtype, reasons + why)

    def stiff_method(self, task: Task) -> str:
        return "rodas5p" if task.rtol <= _HIGH_ORDER_UP_TO[task.dtype] else "rodas4"

    def compile(self, task: Task, route: Route, waiting: Waiting) -> Kernel:
        from .kernel import kernel_for

        return kernel_for(task.problem, route, waiting)
