"""Diffrax: `vmap` over chunks inside one compiled loop, and `jacfwd` for the Jacobian."""

import itertools
from functools import partial

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

SOLVERS = (diffrax.Tsit5, diffrax.Dopri8)
CHUNKS = (64, 256, 1024)


def configurations(model, kind):
    jax.config.update("jax_enable_x64", True)
    for solver, chunk in itertools.product(SOLVERS, CHUNKS):
        solve = _ensemble(model, kind, solver(), chunk)
        yield f"{solver.__name__}, chunks of {chunk}", partial(partial, solve)


def _ensemble(model, kind, solver, chunk):
    def final_state(parameters, tolerance):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda _, y, p: jnp.stack(model.rates(y, p, jnp))),
            solver,
            0.0,
            model.end,
            None,
            jnp.array(list(model.states.values())),
            parameters,
            stepsize_controller=diffrax.PIDController(rtol=tolerance, atol=tolerance),
            adjoint=diffrax.ForwardMode(),
            throw=False,
        ).ys[0]

    member = final_state if kind == "solve" else jax.jacfwd(final_state)

    @jax.jit
    def solve(tolerance, members):
        return jax.lax.map(lambda row: member(row, tolerance), members, batch_size=chunk)

    return lambda tolerance, members: np.asarray(solve(tolerance, members))
