"""Gradients of networks and fields against Diffrax, and the time to compile them."""

import itertools
import os
import tempfile
from functools import partial

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

import sensemble

from .array_models import bodies, heat, network, oscillators
from .contest import HEAD, Contender, Contest

TOLERANCES = 10 ** np.arange(-3, -11, -0.25)
TARGET = 1e-6
REFERENCE_STEPS = 400


def flat(by_shared, by_starts):
    return np.concatenate([*map(np.ravel, by_shared.values())]), np.ravel(by_starts)


def reference(model):
    """By autodiff of short classical Runge-Kutta steps."""
    h, field = model.saves[-1] / REFERENCE_STEPS, jax.vmap(model.field, (0, None))

    def loss(parameters, starts):
        @jax.checkpoint
        def step(y, _):
            k = [field(y, parameters)]
            for share in (0.5, 0.5, 1):
                k.append(field(y + share * h * k[-1], parameters))
            y = y + h / 6 * (k[0] + 2 * (k[1] + k[2]) + k[3])
            return y, (y**2).sum()

        terms = jax.lax.scan(step, starts, length=REFERENCE_STEPS)[1]
        return terms[np.rint(model.saves / h).astype(int) - 1].sum()

    by_shared, by_starts = jax.jit(jax.grad(loss, (0, 1)))(model.parameters, model.starts)
    return flat({name: by_shared[name] for name in model.parameters}, by_starts)


def error(found, wanted):
    """The largest, relative to the largest entry: of the shared gradient, or that by the starts."""
    return max(abs(a - b).max() / abs(b).max() for a, b in zip(found, wanted, strict=True))


def ours(model):
    def solve(tolerance, starts):
        result = sensemble.run(model.job(starts, tolerance))
        return result["shared_gradient"], result["gradient"].ravel()

    return [("method and mode auto", partial(partial, solve))]


def peer(model, solver, adjoint, batching):
    def solve(field, starts, parameters, tolerance):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda _, y, p: field(y, p)),
            solver(),
            0.0,
            model.saves[-1],
            None,
            starts,
            parameters,
            saveat=diffrax.SaveAt(ts=model.saves)
            if len(model.saves) > 1
            else diffrax.SaveAt(t1=True),
            stepsize_controller=diffrax.PIDController(rtol=tolerance, atol=tolerance),
            adjoint=adjoint,
            max_steps=model.most_steps,
            throw=False,
        ).ys

    def loss(parameters, starts, tolerance):
        if batching == "one system":
            ys = solve(jax.vmap(model.field, (0, None)), starts, parameters, tolerance)
        else:
            ys = jax.vmap(lambda y: solve(model.field, y, parameters, tolerance))(starts)
        return (ys**2).sum()

    gradient, parameters = (
        jax.jit(jax.grad(loss, (0, 1))),
        jax.tree.map(jnp.asarray, model.parameters),
    )

    def run(tolerance, starts):
        by_shared, by_starts = gradient(parameters, starts, tolerance)
        return flat({name: by_shared[name] for name in model.parameters}, by_starts)

    return partial(partial, run)


def peers(model):
    """With a checkpoint for every step, nothing is computed a third time."""
    adjoints = {"checkpoints": diffrax.RecursiveCheckpointAdjoint(model.most_steps)}
    adjoints["backsolve"] = diffrax.BacksolveAdjoint()
    batchings = ["one system", "vmap"][: len(model.starts)]
    for solver, name, batching in itertools.product(
        (diffrax.Tsit5, diffrax.Dopri8), adjoints, batchings
    ):
        if (name, batching) != (
            "backsolve",
            "vmap",
        ):  # That has a copy of the weights for each member.
            yield (
                f"{solver.__name__}, {name}, {batching}",
                peer(model, solver, adjoints[name], batching),
            )


def main():
    jax.config.update("jax_enable_x64", True)
    models = [network(32), network(128), heat(), oscillators(), bodies()]
    with tempfile.TemporaryDirectory() as os.environ["SENSEMBLE_CACHE_DIR"]:
        print("| job | seconds to compile |\n|---|---|")
        for model in (*models, network(1024), heat(320), oscillators(1000)):
            job = model.job(model.starts, 1e-3) | {"time": {"save": [1e-3]}}
            print(f"| {model.name} | {sensemble.run(job).timings.compile:.1f} |", flush=True)
        print(f"\n{HEAD}")
        for model in models:
            measure = partial(error, wanted=reference(model))
            Contest(model.name, model.starts, measure, TARGET, TOLERANCES).run(
                Contender(name, each(model), model.starts)
                for name, each in (("Sensemble", ours), ("Diffrax", peers))
            )
