"""What a solve becomes once JAX knows its platform: device code, or a call to an engine."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from sensemble_solvers import devices
from sensemble_solvers.analyses.passes import methods_of
from sensemble_solvers.engines import ENGINES
from sensemble_solvers.engines.contract import Traced
from sensemble_solvers.errors import JobError
from sensemble_solvers.execution import execute
from sensemble_solvers.lowering import Task
from sensemble_solvers.problem import SHARED_GRADIENT
from sensemble_solvers.result import Route
from sensemble_solvers.routing import Experience, Inventory, Place, make_plan, self_test
from sensemble_solvers.status import FIRST_FAILURE

from .job_function import JobFunction

_RESULTS = {
    "solve": ("y", "status"),
    "jacobian": ("y", "status", "jacobian"),
    "vjp": ("y", "status", "gradient"),
    "hvp": ("hessian_product",),
}
_Program = Callable[..., Any]
_Solver = Callable[..., Mapping[str, Any]]
"""Of NumPy's arrays."""
_Filler = Callable[..., None]
"""From a context, the buffers to fill, and those to read."""


def result_names(function: JobFunction, kind: str) -> tuple[str, ...]:
    return (*_RESULTS[kind], *[SHARED_GRADIENT] * bool(function.shared and kind == "vjp"))


def result_types(function: JobFunction, kind: str, table: Any) -> list[jax.ShapeDtypeStruct]:
    members, columns = table.shape
    shapes = {"y": function.shape, "jacobian": (*function.shape, columns), "gradient": (columns,)}
    shapes = {name: (members, *shape) for name, shape in shapes.items()}
    shapes["hessian_product"] = table.shape
    shapes[SHARED_GRADIENT] = (function.shared.size if function.shared else 0,)
    return [
        jax.ShapeDtypeStruct(shapes[name], table.dtype)
        if name in shapes
        else jax.ShapeDtypeStruct((members,), np.int8)
        for name in result_names(function, kind)
    ]


def program_for(
    function: JobFunction, kind: str, table: Any, platform: str, is_exported: bool
) -> tuple[_Program, AbstractContextManager[Any]]:
    """With the settings to trace it in."""
    dtype, types = function.precision(table.dtype.name), result_types(function, kind, table)
    solver = {"dtype": dtype} if function.client else {"dtype": dtype, "device": platform}

    def solve(*arrays: Any) -> Mapping[str, Any]:
        return function.run(kind, *(np.asarray(a, dtype) for a in arrays), **solver)

    names = result_names(function, kind)
    fill = _in_place(solve, names)
    if function.is_routed and not function.client:
        task = function.task(kind, table.shape, solver)
        route = _route(function, task, platform, is_exported)
        solver["engine"] = route.engine
        engine, is_wide = ENGINES[route.engine], table.dtype == np.float64
        # Only a program of JAX's own operations can take shared values that are being traced.
        is_plain = kind != "hvp" and not function.gives_loss
        if (
            is_plain
            and (engine.is_pure_jax or not function.shared)
            and (traced := engine.traced(task, route, methods_of(task, route), is_wide))
        ):
            return _inline(function, traced, names, types, fill), traced.settings
    # Over XLA's own buffers a callback costs a twentieth of one with copies.
    program = buffer_callback(fill, types) if platform == "cpu" else _by_copies(solve, names, types)
    return program, nullcontext()


def _route(function: JobFunction, task: Task, platform: str, is_exported: bool) -> Route:
    asked = devices.platform_of(devices.canonical(function.solver.device))
    if asked not in ("auto", platform):
        raise JobError(
            "solver.device",
            f"the job asks for a {asked}, but JAX runs this function on a {platform}. Leave"
            " solver.device on auto, and put the argument on the device.",
        )
    if platform == "cpu":
        return make_plan(task, Inventory(), Experience(is_kept=False)).options[0].route
    return _route_on_accelerator(
        task, devices.canonical(platform), is_exported, bool(function.shared)
    )


def _route_on_accelerator(task: Task, device: str, is_exported: bool, has_shared: bool) -> Route:
    """The first engine that can. An exported function may run on another machine."""
    asked = task.job.solver.engine
    arrays = "shared values" if has_shared else "arrays"
    reason = f"{asked} cannot reach JAX's {arrays} on a {devices.platform_of(device)}. Use auto."
    refusal: JobError | None = JobError("solver.engine", reason)
    for engine in ENGINES.values():
        place, is_chosen = Place(engine.name, device), asked == engine.name
        may_be_chosen = asked == "auto" and (engine.is_pure_jax or not is_exported)
        is_out_of_reach = engine.needs_own_process or (has_shared and not engine.is_pure_jax)
        if is_out_of_reach or not (is_chosen or may_be_chosen):
            continue
        refusal = engine.refusal(task, device)
        if not engine.is_pure_jax:
            refusal = refusal or Inventory().absence(place)
            if not (refusal or is_chosen) and (fault := self_test.distrust(*place, execute)):
                warnings.warn(f"{place} is passed over: {fault}", RuntimeWarning, stacklevel=1)
                refusal = JobError("solver.engine", fault)
        if not refusal:
            return engine.route(task, device)
    assert refusal
    raise refusal


def _inline(
    function: JobFunction, traced: Traced, names: Sequence[str], types: list[Any], fill: _Filler
) -> _Program:
    # The executable owns its callbacks, and through this one all that the engine's call needs.
    def in_full(*buffers: Any, _needs: Traced = traced) -> None:
        fill(*buffers)

    def program(*arrays: Any) -> Any:
        members, values = function.split(arrays)
        found = traced.solve(*members, **values)
        own = [found[n].astype(each.dtype) for n, each in zip(names, types, strict=True)]
        if traced.is_final:
            return own
        return jax.lax.cond(
            found["status"].max() >= FIRST_FAILURE.value,
            lambda: list(buffer_callback(in_full, types)(*arrays)),
            lambda: own,
        )

    return program


def _in_place(solve: _Solver, names: Sequence[str]) -> _Filler:
    def fill(_: Any, results: Any, *arrays: Any) -> None:
        found = solve(*map(np.asarray, arrays))
        for name, result in zip(names, results, strict=True):
            np.asarray(result)[...] = found[name]

    return fill


def _by_copies(solve: _Solver, names: Sequence[str], types: list[Any]) -> _Program:
    def copies(*arrays: Any) -> list[Any]:
        found = solve(*arrays)
        return [found[n].astype(each.dtype) for n, each in zip(names, types, strict=True)]

    return lambda *arrays: jax.pure_callback(copies, types, *arrays)
