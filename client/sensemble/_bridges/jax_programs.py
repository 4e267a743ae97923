"""What a solve becomes once JAX knows its platform: device code, or a call to an engine."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from sensemble_solvers import devices
from sensemble_solvers.analyses.passes import methods_of
from sensemble_solvers.engines import ENGINES
from sensemble_solvers.errors import JobError
from sensemble_solvers.lowering import Task, lower
from sensemble_solvers.result import Route
from sensemble_solvers.routing import Experience, Inventory, make_plan

from .job_function import JobFunction

RESULTS = {
    "solve": ("y", "status"),
    "jacobian": ("y", "status", "jacobian"),
    "vjp": ("y", "status", "gradient"),
}
_Program = Callable[..., Any]
_Solver = Callable[..., Mapping[str, Any]]
"""Of NumPy's arrays."""
_Filler = Callable[..., None]
"""From a context, the buffers to fill, and those to read."""


def result_types(function: JobFunction, kind: str, table: Any) -> list[jax.ShapeDtypeStruct]:
    members, columns = table.shape
    shapes = {"y": function.shape, "jacobian": (*function.shape, columns), "gradient": (columns,)}
    return [
        jax.ShapeDtypeStruct((members, *shapes[name]), table.dtype)
        if name in shapes
        else jax.ShapeDtypeStruct((members,), np.int8)
        for name in RESULTS[kind]
    ]


def program_for(
    function: JobFunction, kind: str, table: Any, platform: str
) -> tuple[_Program, AbstractContextManager[Any]]:
    """With the settings to trace it in."""
    dtype, types = function.precision(table.dtype.name), result_types(function, kind, table)
    solver = {"dtype": dtype} if function.client else {"dtype": dtype, "device": platform}

    def task_over(make: Callable[..., Any]) -> Task:
        arrays = make(table.shape, dtype), make((table.shape[0], *function.shape), dtype)
        return lower(function.job(kind, *arrays, **solver))

    def solve(*arrays: Any) -> Mapping[str, Any]:
        return function.run(kind, *(np.asarray(a, dtype) for a in arrays), **solver)

    task = task_over(lambda shape, dtype: np.broadcast_to(np.zeros((), dtype), shape))
    fill = _in_place(solve, kind)
    if not function.client:
        route = _route(function, task, platform)
        solver["engine"] = route.engine
        if route.engine == "diffrax":
            return _device_code(task, route, kind, types)
        if route.engine == "fused":
            from .jax_native import native_program

            if native := native_program(task, route, RESULTS[kind], types, fill):
                return native, jax.enable_x64(True)
    # Over XLA's own buffers a callback costs a twentieth of one with copies.
    program = buffer_callback(fill, types) if platform == "cpu" else _by_copies(solve, kind, types)
    return program, nullcontext()


def _route(function: JobFunction, task: Task, platform: str) -> Route:
    asked = devices.platform_of(devices.canonical(function.solver.device))
    if asked not in ("auto", platform):
        raise JobError(
            "solver.device",
            f"the job asks for a {asked}, but JAX runs this function on a {platform}. Leave"
            " solver.device on auto, and put the argument on the device.",
        )
    if platform == "cpu":
        return make_plan(task, Inventory(), Experience(is_kept=False)).options[0].route
    if function.solver.engine not in ("auto", "diffrax"):
        reason = f"only diffrax can reach JAX's arrays on a {platform}. Use auto."
        raise JobError("solver.engine", reason)
    if refusal := ENGINES["diffrax"].refusal(task, platform):
        raise refusal
    return ENGINES["diffrax"].route(task, platform)


def _device_code(task: Task, route: Route, kind: str, types: list[Any]) -> tuple[_Program, Any]:
    from sensemble_solvers.engines.diffrax.kernel import tracing
    from sensemble_solvers.engines.diffrax.traced import solve_traced

    def program(table: Any, *data: Any) -> list[Any]:
        found = solve_traced(task, route, methods_of(task, route), table, data)
        return [found[n].astype(each.dtype) for n, each in zip(RESULTS[kind], types, strict=True)]

    return program, tracing("float64" if types[0].dtype == np.float64 else task.dtype)


def _in_place(solve: _Solver, kind: str) -> _Filler:
    def fill(_: Any, results: Any, *arrays: Any) -> None:
        found = solve(*map(np.asarray, arrays))
        for name, result in zip(RESULTS[kind], results, strict=True):
            np.asarray(result)[...] = found[name]

    return fill


def _by_copies(solve: _Solver, kind: str, types: list[Any]) -> _Program:
    def copies(*arrays: Any) -> list[Any]:
        found = solve(*arrays)
        return [found[n].astype(each.dtype) for n, each in zip(RESULTS[kind], types, strict=True)]

    return lambda *arrays: jax.pure_callback(copies, types, *arrays)
