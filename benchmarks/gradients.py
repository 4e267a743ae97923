"""Gradients against Diffrax: by many parameters, and through many doses."""

import itertools
from functools import partial
from pathlib import Path

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import expm

import sensemble
from sensemble_solvers.formats.job_file import read_job_file

from .contest import HEAD, Contender, Contest, Entry, medians_of
from .models import lorenz96
from .reference import complex_steps, final_states

TOLERANCES = 10 ** np.arange(-3, -12, -0.25)
TARGET = 1e-6
SOLVERS = (diffrax.Tsit5, diffrax.Dopri8)
DOSING = read_job_file(Path(__file__).parents[1] / "examples" / "dosing.yaml")
SAMPLES = np.array(DOSING["time"]["save"], float)


def contest(name, members, loss):
    """The error is the largest, relative to the largest entry of a gradient by the logarithms."""

    def error(found, wanted):
        slopes, sizes = wanted[..., 0], wanted[..., 1]
        return np.max(abs((found - slopes) * sizes).max(axis=1) / abs(slopes * sizes).max(axis=1))

    wanted = np.stack([complex_steps(loss, members), members], axis=-1)
    return Contest.over(name, members, wanted, error, TARGET, TOLERANCES, few=256)


def ours(job, analysis):
    def solve(tolerance, members):
        ensemble = {"columns": list(job["model"]["parameters"]), "tensor": members}
        parts = {"ensemble": ensemble, "solver": {"rtol": tolerance, "atol": tolerance}}
        return sensemble.run(job | parts | {"analysis": analysis}).get("gradient")

    return [("method and mode auto", partial(partial, solve))]


def in_chunks(member, chunk):
    def solve(tolerance, members):
        return jax.lax.map(lambda row: member(row, tolerance), members, batch_size=chunk)

    compiled = jax.jit(solve)
    return lambda tolerance: lambda members: np.asarray(compiled(tolerance, members))


def diffrax_solve(field, solver, span, y, parameters, tolerance, **options):
    control = diffrax.PIDController(rtol=tolerance, atol=tolerance)
    arguments = (diffrax.ODETerm(field), solver(), *span, None, y, parameters)
    return diffrax.diffeqsolve(*arguments, stepsize_controller=control, throw=False, **options).ys


def many_parameters(size=32):
    job = {"model": lorenz96(size), "time": {"end": 1}}
    start = np.array(list(job["model"]["states"].values()))
    analysis = {"kind": "gradient", "loss": {"sum": [f"{x}^2" for x in job["model"]["states"]]}}

    def field(_, x, forcing, roll=jnp.roll):
        return (roll(x, -1) - roll(x, 2)) * roll(x, 1) - x + forcing

    def exact(members):
        rates = partial(field, 0, roll=partial(np.roll, axis=0))
        return (final_states(rates, start, 1, members) ** 2).sum(axis=1)

    def peer(solver, forcing, tolerance):
        # With a checkpoint for every step, nothing is computed a third time.
        options = {"adjoint": diffrax.RecursiveCheckpointAdjoint(128), "max_steps": 128}
        end = diffrax_solve(field, solver, (0.0, 1.0), start, forcing, tolerance, **options)
        return (end**2).sum()

    members = np.random.default_rng(0).uniform(7, 9, (1024, size))
    configurations = [
        (f"{solver.__name__}, chunks of {chunk}", in_chunks(jax.grad(partial(peer, solver)), chunk))
        for solver, chunk in itertools.product(SOLVERS, (8, 64))
    ]
    gradient, _ = contest("Lorenz 96 gradient", members, exact).run(
        [
            Contender("Sensemble", ours(job, analysis), members),
            Contender("Diffrax", configurations, members[:256]),
        ]
    )
    ((_, prepare),) = ours(job, {})
    solve = Entry(gradient.contender, "", 0, 0, prepare(gradient.tolerance))
    solve.microseconds()
    times = medians_of([gradient, solve])
    return f"A Lorenz 96 gradient takes {times[0] / times[1]:.1f} solves at the same tolerance."


def many_doses():
    def matrix(parameters, library):
        ka, clearance, volume, flow, other, _ = parameters
        out, back = (clearance + flow) / volume, flow / other
        return library.array([[-ka, 0, 0], [ka, -out, back], [0, flow / volume, -back]])

    def exact(members):
        """A sum of geometric series in the matrix exponential of one interval."""
        rates = np.array([matrix(row, np) for row in members])
        between, lag, total = expm(12 * rates), members[:, -1], 0
        for sample in SAMPLES:
            doses = int((sample - 1.9) // 12)
            amounts = np.zeros_like(rates[..., :1])
            for _ in range(doses + 1):
                amounts = between @ amounts + [[100], [0], [0]]
            since = (sample - 12 * doses - lag)[:, None, None]
            total += ((expm(rates * since) @ amounts)[:, 1, 0] / members[:, 2]) ** 2
        return total

    # Each sample lies in the same interval for every lag here, and no interval has two.
    intervals = ((SAMPLES - 1.9) // 12).astype(int)
    samples, counts = 12.0 * np.arange(14) + 6, np.bincount(intervals, minlength=14)
    samples[intervals] = SAMPLES
    extra = np.flatnonzero(np.diff(intervals) == 0)

    def peer(solver, adjoint, parameters, tolerance):
        """Time is counted from each dose, so that the lag moves only the samples."""
        rates = matrix(parameters, jnp)

        def field(_, y, rates):
            return (rates * y).sum(axis=1)

        def interval(y, times):
            options = {"saveat": diffrax.SaveAt(ts=times, t1=True), "adjoint": adjoint}
            span, y = (0.0, 12.0), y.at[0].add(100)
            ys = diffrax_solve(field, solver, span, y, rates, tolerance, max_steps=128, **options)
            return ys[-1], ys[:-1, 1]

        early = np.array(samples)
        early[intervals[extra]] = SAMPLES[extra]
        times = np.stack([early, samples], axis=1) - 12 * np.arange(14)[:, None] - parameters[-1]
        levels = jax.lax.scan(interval, jnp.zeros(3), times)[1] / parameters[2]
        return (np.stack([counts > 1, counts > 0], axis=1) * levels**2).sum()

    modes = {
        "forward": (jax.jacfwd, diffrax.ForwardMode()),
        "adjoint": (jax.grad, diffrax.RecursiveCheckpointAdjoint(128)),
    }
    configurations = [
        (
            f"{solver.__name__}, {mode}, chunks of {chunk}",
            in_chunks(derive(partial(peer, solver, adjoint)), chunk),
        )
        for solver, (mode, (derive, adjoint)), chunk in itertools.product(
            SOLVERS, modes.items(), (256,)
        )
    ]
    typical = np.array(list(DOSING["model"]["parameters"].values()))
    members = typical * np.exp(np.random.default_rng(0).uniform(-0.5, 0.5, (1024, len(typical))))
    analysis = {"kind": "gradient", "loss": {"sum": "concentration^2"}}
    contest("14 doses, gradient", members, exact).run(
        [
            Contender("Sensemble", ours(DOSING, analysis), members),
            Contender("Diffrax", configurations, members[:256]),
        ]
    )


def main():
    jax.config.update("jax_enable_x64", True)
    print(HEAD)
    remark = many_parameters()
    many_doses()
    print(f"\n{remark}")
