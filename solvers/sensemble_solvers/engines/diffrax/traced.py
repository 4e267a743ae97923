"""A whole job as pure JAX operations, for use inside the caller's own compiled function."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from ...lowering import Task
from ...problem import SHARED_GRADIENT, Block
from ...result import Route
from ..control.stiffness import fell_short, needs_stiff_method, patience
from . import sizes
from .member import Member, Shared, solve_members, summed
from .operands import gather, operands_of, shared_of


def solve_traced(
    task: Task, route: Route, methods: Sequence[str], table: Any, /, *data: Any, **values: Any
) -> dict[str, Any]:
    """`table`, `data` and parameters' `values` stand in for the task's. Call it in `tracing`."""
    values = {name: value.astype(task.dtype) for name, value in values.items()}
    task, size = task.with_values(values), task.members.size
    batch = replace(task.batch(slice(0, size), table), data=[Block(array) for array in data])
    operands, shared = operands_of(batch), shared_of(batch, len(batch.table))
    shared = jax.tree.map(jnp.asarray, shared)
    chunks = -(-size // sizes.chunk_sizes(task, replace(route, method=methods[-1]))[0])
    chunk = -(-size // chunks)

    def solve_chunk(first: Any) -> dict[str, Any]:
        members = gather(jnp, operands, jnp.minimum(first + jnp.arange(chunk), size - 1))
        found = _in_passes(task, route, methods, members, shared)
        if task.equations.summed:  # The kernel took the shared parameters as each member's own.
            parts = jnp.split(found["gradient"], [len(task.outline.wrt)], axis=1)
            found["gradient"], found[SHARED_GRADIENT] = parts
        if SHARED_GRADIENT in found:
            found[SHARED_GRADIENT] = summed(jnp, found, first + jnp.arange(chunk) < size)
        return found

    found = jax.lax.map(solve_chunk, chunk * jnp.arange(chunks))
    return {
        name: x.sum(axis=0) if name == SHARED_GRADIENT else jax.lax.collapse(x, 0, 2)[:size]
        for name, x in found.items()
    }


def _in_passes(
    task: Task, route: Route, methods: Sequence[str], members: Member, shared: Shared
) -> dict[str, Any]:
    """As `analyses.passes` does. One loop makes them all, so that each method compiles once."""
    solvers = [
        jax.jit(partial(solve_members, task.problem, method, route.mode == "adjoint"))
        for method in methods
    ]
    if len(solvers) == 1:
        return dict(solvers[0](members, shared))
    start, end = shared.time(shared.start), shared.time(members.end)
    limits = [patience(task.problem, task.job.solver.max_steps), jnp.inf, jnp.inf]

    def one_pass(carry: Any) -> Any:
        turn, wanted, before = carry
        # A member whose inputs are not numbers takes no step.
        masked = members._replace(inputs=jnp.where(wanted[:, None], members.inputs, jnp.nan))
        own = shared._replace(patience=jnp.array(limits, task.dtype)[turn])
        found = jax.lax.switch(turn % 2, solvers, masked, own)
        status, t_final = found["status"], found["t_final"]
        again = jnp.where(
            turn == 0,
            needs_stiff_method(jnp, status, found["steps"], t_final, start, end),
            (turn == 1) & fell_short(jnp, status, t_final, before["t_final"], start),
        )
        merged = jax.tree.map(lambda new, old: jnp.where(wanted, new.T, old.T).T, found, before)
        return turn + 1, wanted & again, merged

    blank = jax.tree.map(jnp.zeros_like, solvers[0].eval_shape(members, shared))
    first = jnp.int32(0), jnp.ones(len(members.inputs), bool), blank
    return dict(jax.lax.while_loop(lambda carry: carry[1].any(), one_pass, first)[2])
