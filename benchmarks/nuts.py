"""NumPyro's NUTS on `examples/nuts.py`, with our function and with Diffrax's."""

import itertools
import time
from functools import partial

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

from examples import nuts

from .contest import Contender, Contest

TOLERANCES = 10 ** np.arange(-3, -11, -0.25)
START, RATES = np.array([*nuts.START.values()]), np.array([*nuts.TRUE_RATES.values()])


def by_diffrax(solver, adjoint, tolerance):
    def solve(rates):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, p: jnp.stack(nuts.rates(t, y, p))),
            solver(),
            0.0,
            nuts.TIMES[-1],
            None,
            jnp.asarray(START),
            rates,
            saveat=diffrax.SaveAt(ts=nuts.TIMES),
            stepsize_controller=diffrax.PIDController(tolerance, tolerance),
            adjoint=adjoint,
            max_steps=256,
            throw=False,
        ).ys

    if not isinstance(adjoint, diffrax.ForwardMode):
        return solve

    def with_jacobian(rates):
        jacobian, y = jax.jacfwd(lambda rates: (solve(rates),) * 2, has_aux=True)(rates)
        return y, jacobian

    forward = jax.custom_vjp(solve)
    forward.defvjp(with_jacobian, lambda jacobian, by_y: (jnp.tensordot(by_y, jacobian, 2),))
    return forward


def main():
    jax.config.update("jax_enable_x64", True)
    counts = nuts.observations()

    def exact(rates):
        options = {"t_eval": nuts.TIMES, "args": (rates,), "rtol": 1e-12, "atol": 1e-12}
        y = solve_ivp(nuts.rates, (0, 10), START + 0j, "DOP853", **options).y.T
        return (np.log(y / counts) ** 2).sum()

    checked = RATES * np.exp(np.random.default_rng(0).normal(0, 0.05, (16, 4)))
    wanted = np.array(
        [[exact(row + 1e-30j * by).imag * 1e30 for by in np.eye(4)] for row in checked]
    )

    def gradients(make, tolerance):
        solve = make(tolerance)
        one = jax.grad(lambda rates: (jnp.log(solve(rates) / counts) ** 2).sum())
        each = jax.jit(partial(jax.lax.map, one))
        return lambda members: np.asarray(each(members))

    modes = {"adjoint": diffrax.RecursiveCheckpointAdjoint(256), "forward": diffrax.ForwardMode()}
    makers = {
        "Sensemble": {"method auto": lambda tolerance: nuts.solver(rtol=tolerance, atol=tolerance)},
        "Diffrax": {
            f"{solver.__name__}, {mode}": partial(by_diffrax, solver, modes[mode])
            for solver, mode in itertools.product((diffrax.Tsit5, diffrax.Dopri8), modes)
        },
    }
    contest = Contest(
        "NUTS",
        checked,
        lambda found: np.max(abs(found - wanted).max(axis=1) / abs(wanted).max(axis=1)),
        1e-5,
        TOLERANCES[::2],
    )
    print("| solver | best configuration | tolerance | error | gradients a second | ratio |")
    print("|---|---|---|---|---|---|")
    speeds = []
    for name, own in makers.items():
        configurations = [(label, partial(gradients, make)) for label, make in own.items()]
        best = contest.best_entry(Contender(name, configurations, checked))
        speeds.append(sampling_speed(own[best.configuration](best.tolerance), counts))
        print(
            f"| {name} | {best.configuration} | {best.tolerance:.1e} | {best.error:.1e}"
            f" | {speeds[-1]:,.0f} | {speeds[0] / speeds[-1]:.1f} |",
            flush=True,
        )


def sampling_speed(solve, counts, draws=300):
    """Leapfrog steps a second of the warmed-up chain, in one compiled loop."""
    chain = nuts.sampler(solve, draws)
    chain.warmup(jax.random.key(0), counts)

    def draw(state, _):
        state = chain.sampler.sample(state, (counts,), {})
        return state, state.num_steps

    steps = jax.jit(lambda state: jax.lax.scan(draw, state, length=draws)[1].sum())
    speeds = []
    for _ in range(6):
        began = time.perf_counter()
        speeds.append(int(steps(chain.last_state)) / (time.perf_counter() - began))
    return np.median(speeds[1:])
