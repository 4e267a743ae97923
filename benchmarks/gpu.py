"""A gradient by parameters that live on a GPU: our JAX function against Diffrax, in float32."""

from functools import partial

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

import sensemble

from .contest import HEAD, Contender, Contest
from .models import LORENZ
from .reference import error, reference


def main(members=2**18):
    if jax.default_backend() != "gpu":
        print("JAX finds no GPU, so the gpu benchmark is left out.")
    else:
        race(members)


def race(members):
    def ours(tolerance):
        solver = {"rtol": tolerance, "atol": tolerance, "method": "tsit5"}
        return sensemble.jax.function(LORENZ.job(LORENZ.members(1), "solve") | {"solver": solver})

    def peer(tolerance):
        def member(parameters):
            term = diffrax.ODETerm(lambda _, y, p: jnp.stack(LORENZ.rates(y, p, jnp)))
            start, control = jnp.array([1.0, 0, 0]), diffrax.PIDController(tolerance, tolerance)
            arguments = (term, diffrax.Tsit5(), 0.0, LORENZ.end, None, start, parameters)
            options = {"stepsize_controller": control, "max_steps": 128, "throw": False}
            return diffrax.diffeqsolve(*arguments, **options).ys

        return jax.vmap(member)

    def gradient(make, tolerance):
        solve = make(float(tolerance))
        compiled = jax.jit(jax.grad(lambda table: solve(table).sum()))
        return lambda table: compiled(table).block_until_ready()

    table, checked = jnp.asarray(LORENZ.members(members), "float32"), LORENZ.members(64)
    wanted = reference(LORENZ, checked, "jacobian").sum(axis=1)
    contest = Contest(
        f"Lorenz gradient on {jax.devices()[0].device_kind}",
        jnp.asarray(checked, "float32"),
        lambda found: error(np.asarray(found), wanted),
        1e-3,
        10 ** np.arange(-3, -6.1, -0.5),
    )
    print(HEAD)
    contest.run(
        Contender(name, [("tsit5, float32", partial(gradient, make))], table)
        for name, make in {"Sensemble": ours, "Diffrax": peer}.items()
    )
