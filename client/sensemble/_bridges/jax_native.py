"""A small ensemble on a CPU, as one native call inside the caller's compiled function."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import jax
from jax.experimental.buffer_callback import buffer_callback

from sensemble_solvers.analyses.passes import methods_of
from sensemble_solvers.engines import ENGINES
from sensemble_solvers.engines.fused import FusedEngine, xla_handler
from sensemble_solvers.engines.stiffness import patience
from sensemble_solvers.lowering import Task
from sensemble_solvers.result import Route
from sensemble_solvers.status import FIRST_FAILURE

_TARGET = "sensemble_fused"


@functools.cache
def _is_registered() -> bool:
    header = Path(jax.ffi.include_dir(), "xla", "ffi", "api", "c_api.h")
    version = f"#define XLA_FFI_API_MAJOR {xla_handler.ABI_MAJOR}\n"
    if not header.is_file() or version not in header.read_text(encoding="utf-8"):
        return False
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(xla_handler.handler()), platform="cpu")
    return True


def native_program(
    task: Task, route: Route, names: Sequence[str], types: Sequence[Any], fill: Callable[..., None]
) -> Callable[..., Any] | None:
    """None if the ensemble is large. Should a member fail, `fill` solves them all in full."""
    kernel = cast(FusedEngine, ENGINES["fused"]).compile_for_size(task, route)
    batch = task.batch(slice(0, task.members.size))
    if not (kernel.steps_at_once(batch) and _is_registered()):
        return None
    if len(methods_of(task, route)) > 1:
        batch = replace(batch, patience=patience(task.problem, batch.max_steps))
    table, *data = (b._replace(array=b.array.copy()) for b in (batch.members[0], *batch.data))
    batch = replace(batch, members=[table, *batch.members[1:]], data=data)
    call = xla_handler.prepare_call(kernel, batch)
    shapes = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in call.results.values()]
    native = jax.ffi.ffi_call(_TARGET, [jax.ShapeDtypeStruct((call.scratch_bytes,), "u1"), *shapes])

    # The executable owns its callbacks, and through this one what the script points into.
    def in_full(*buffers: Any, _needs: Any = call.needs) -> None:
        fill(*buffers)

    def program(*arrays: Any) -> Any:
        _, *results = native(call.script, *(array.astype(task.dtype) for array in arrays))
        found = dict(zip(call.results, results, strict=True))
        return jax.lax.cond(
            found["status"].max() >= FIRST_FAILURE.value,
            lambda: list(buffer_callback(in_full, types)(*arrays)),
            lambda: [found[n].astype(each.dtype) for n, each in zip(names, types, strict=True)],
        )

    return program
