"""Lorenz Hessians against Diffrax, and what a Hessian-vector product costs in gradients."""

import itertools
from functools import partial

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

import sensemble

from .contest import HEAD, Contender, Contest, Entry, medians_of
from .gradients import SOLVERS, TOLERANCES, diffrax_solve, in_chunks
from .models import LORENZ, lorenz96
from .reference import error

REFERENCE_STEPS = 4000


def field(_, y, parameters):
    return jnp.stack(LORENZ.rates(y, parameters, jnp))


def reference(members):
    """By autodiff of short classical Runge-Kutta steps."""
    h = LORENZ.end / REFERENCE_STEPS

    def loss(parameters):
        def step(_, y):
            k = [field(0, y, parameters)]
            for share in (0.5, 0.5, 1):
                k.append(field(0, y + share * h * k[-1], parameters))
            return y + h / 6 * (k[0] + 2 * (k[1] + k[2]) + k[3])

        start = jnp.array([*LORENZ.states.values()])
        return (jax.lax.fori_loop(0, REFERENCE_STEPS, step, start) ** 2).sum()

    return np.asarray(jax.jit(jax.vmap(jax.jacfwd(jax.jacfwd(loss))))(members))


def lorenz():
    def ours(tolerance, members):
        analysis = {"kind": "hessian", "loss": {"final": "x^2 + y^2 + z^2"}}
        job = LORENZ.job(members, "hessian", rtol=tolerance, atol=tolerance)
        return sensemble.run(job | {"analysis": analysis})["hessian"]

    def peer(solver, parameters, tolerance):
        start, span = jnp.array([*LORENZ.states.values()]), (0.0, LORENZ.end)
        forward = diffrax.ForwardMode()
        return (
            diffrax_solve(field, solver, span, start, parameters, tolerance, adjoint=forward) ** 2
        ).sum()

    configurations = [
        (
            f"{solver.__name__}, forward over forward, chunks of {chunk}",
            in_chunks(jax.jacfwd(jax.jacfwd(partial(peer, solver))), chunk),
        )
        for solver, chunk in itertools.product(SOLVERS, (64, 256))
    ]
    members = LORENZ.members(2**14)
    Contest.over(
        "Lorenz Hessian", members[::16], reference(members[::16]), error, 1e-6, TOLERANCES
    ).run(
        [
            Contender("Sensemble", [("method auto", partial(partial, ours))], members),
            Contender("Diffrax", configurations, members[::16]),
        ]
    )


def product(size=32):
    random, model = np.random.default_rng(0), lorenz96(size)
    loss = {"loss": {"sum": [f"{x}^2" for x in model["states"]]}}

    def solve(analysis, members):
        ensemble = {"columns": list(model["parameters"]), "tensor": members}
        sensemble.run(
            {"model": model, "time": {"end": 1}, "ensemble": ensemble, "analysis": loss | analysis}
        )

    members = Contender("", [], random.uniform(7, 9, (1024, size)))
    kinds = {"kind": "hessian", "direction": random.normal(size=(1024, size))}, {"kind": "gradient"}
    entries = [Entry(members, "", 0, 0, partial(solve, kind)) for kind in kinds]
    times = medians_of(entries)
    return f"A Lorenz 96 Hessian-vector product takes {times[0] / times[1]:.1f} gradients."


def main():
    jax.config.update("jax_enable_x64", True)
    print(HEAD)
    lorenz()
    print(f"\n{product()}")
