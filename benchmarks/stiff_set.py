"""The stiff examples, with answers from SciPy alone. The tests use them too."""

import functools
from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp

from sensemble_solvers.formats.job_file import read_job_file

FOLDER = Path(__file__).parents[1] / "examples" / "stiff"
NAMES = ("robertson", "hires", "oregonator", "van-der-pol", "pollu")
_COMPLEX_STEP = 1e-100


def load(name):
    return read_job_file(FOLDER / f"{name}.yaml")


def wrt_of(job):
    return job["analysis"].get("wrt") or list(job["model"]["parameters"])


def rates_of(model):
    """A function of the states and the parameters, in any library's arithmetic."""
    sums = {name: [model.get("equations", {}).get(name, "0")] for name in model["states"]}
    for reaction in model.get("reactions", ()):
        for sign, side in zip("-+", reaction["equation"].split("->"), strict=True):
            for *count, name in filter(None, map(str.split, side.split("+"))):
                sums[name].append(f"{sign}{''.join(count) or 1}*({reaction['rate']})")
    source = ", ".join(" ".join(terms) for terms in sums.values()).replace("^", "**")
    function = eval(f"lambda {', '.join([*model['states'], *model['parameters']])}: [{source}]")
    return lambda states, parameters: function(*states, *parameters)


def by_scipy(job, parameters, rtol):
    """The states at the end, and their Jacobian, from Radau on the variational equations."""
    model, rates = job["model"], rates_of(job["model"])
    size, parameters = len(model["states"]), np.asarray(parameters, float)
    # Derivatives are by the parameters' logarithms, which puts them on the states' scale.
    chosen = [list(model["parameters"]).index(name) for name in wrt_of(job)]
    seeds = np.diag(parameters)[:, chosen]

    def along(y, by_state, by_parameter):
        moved = (
            (y[:, None] + 1j * _COMPLEX_STEP * by_state),
            (parameters[:, None] + 1j * _COMPLEX_STEP * by_parameter),
        )
        return np.array(rates(*moved))

    def field(_, u):
        found = along(u[:size], u[size:].reshape(-1, size).T, seeds)
        return np.append(found[:, 0].real, found.imag.T / _COMPLEX_STEP)

    def jacobian(_, u):
        own = along(u[:size], np.eye(size), 0).imag / _COMPLEX_STEP
        return np.kron(np.eye(1 + len(chosen)), own)

    start = np.append(list(model["states"].values()), np.zeros(size * len(chosen)))
    span = (0, job["time"]["end"])
    # LSODA is quicker, but at such tolerances it now and then crawls for minutes.
    solved = solve_ivp(
        field, span, start, "Radau", span[1:], jac=jacobian, rtol=rtol, atol=rtol / 1e3
    )
    assert solved.success
    return solved.y[:size, 0], solved.y[size:, 0].reshape(-1, size).T / parameters[chosen]


@functools.cache
def reference(name):
    job = load(name)
    rtol = {"van-der-pol": 1e-10, "oregonator": 1e-8}.get(name, 1e-9)  # Errors are far smaller.
    return by_scipy(job, list(job["model"]["parameters"].values()), rtol)
