"""Jobs that many tests start from."""

from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp

ROOT = Path(__file__).parents[1]
LORENZ_FILE = ROOT / "examples" / "lorenz.yaml"
LORENZ = {
    "states": {"x": 1, "y": 0, "z": 0},
    "parameters": {"sigma": 10, "rho": 28, "beta": "8/3"},
    "equations": {"x": "sigma*(y - x)", "y": "x*(rho - z) - y", "z": "x*y - beta*z"},
}
DECAY = {"states": {"y": 2}, "parameters": {"k": 0.5}, "equations": {"y": "-k*y"}}
TIGHT = {"rtol": 1e-9, "atol": 1e-11}


def decay(**parts):
    """y = 2 exp(-k t), saved at 1 and 2."""
    return {"model": DECAY, "time": {"save": [1, 2]}, "solver": TIGHT} | parts


def one_state(rate, initial=1, **parameters):
    return {"states": {"y": initial}, "parameters": parameters, "equations": {"y": rate}}


def endless(members=1, **solver):
    """An oscillator that takes two billion steps."""
    return {
        "model": {"states": {"x": 1, "v": 0}, "equations": {"x": "v", "v": "-x"}},
        "ensemble": {"grid": {"x": {"linspace": [1, 2, members]}}},
        "time": {"end": 1e12},
        "solver": {"max_steps": 2_000_000_000} | solver,
    }


def lorenz_by_scipy(rho, times):
    """States [time, state] and their Jacobian [time, state, parameter], from (1, 0, 0)."""
    sigma, beta = 10, 8 / 3

    def variational(_, u):
        (x, y, z), s = u[:3], u[3:].reshape(3, 3)
        by_state = np.array([[-sigma, sigma, 0], [rho - z, -1, -x], [y, x, -beta]])
        rates = [sigma * (y - x), x * (rho - z) - y, x * y - beta * z]
        return np.append(rates, by_state @ s + np.diag([y - x, x, -z]))

    start = np.append([1.0], np.zeros(11))
    u = solve_ivp(variational, (0, max(times)), start, "DOP853", times, rtol=1e-13, atol=1e-13).y.T
    return u[:, :3], u[:, 3:].reshape(-1, 3, 3)


def many_chunks(members=15_000):
    """A few seconds of Lorenz Jacobians for one thread. Some of them fail."""
    return {
        "model": LORENZ,
        "ensemble": {"sample": {"size": members, "distributions": {"rho": {"uniform": [0, 40]}}}},
        "time": {"end": 12},
        "outputs": ["x"],
        "analysis": {"kind": "jacobian"},
        "solver": {"rtol": 1e-8, "max_steps": 400},
    }


def assert_same_arrays(found, wanted):
    assert list(found) == list(wanted)
    for name in wanted:
        np.testing.assert_array_equal(found[name], wanted[name], err_msg=name, strict=True)


SIR = {
    "states": {"S": 0.99, "I": 0.01},
    "parameters": {"beta": 0.5, "gamma": 0.15},
    "equations": {"S": "-beta*S*I", "I": "beta*S*I - gamma*I"},
}
SIR_RANGES = {"beta": [0.3, 0.7], "gamma": [0.1, 0.2], "I": [0.001, 0.02]}


def uniform(size, ranges, **more):
    distributions = {name: {"uniform": pair} for name, pair in ranges.items()}
    return {"sample": {"size": size, "distributions": distributions, **more}}


def sir(kind, size=256, **analysis):
    return {
        "model": SIR,
        "ensemble": uniform(size, SIR_RANGES),
        "time": {"save": [10, 20, 40]},
        "analysis": {"kind": kind, **analysis},
    }


def decay_fit(size=5, **analysis):
    """From several starts, to noisy values of 2 exp(-0.7 t)."""
    times = np.linspace(0.25, 3, 12)
    seen = 2 * np.exp(-0.7 * times) + np.random.default_rng(1).normal(0, 0.05, 12)
    own = {
        "kind": "fit",
        "wrt": ["k", "y"],
        "loss": {"sum": "(y - seen)^2"},
        "data": {"seen": seen},
    }
    return {
        "model": DECAY,
        "ensemble": {"grid": {"k": {"geomspace": [0.05, 5, size]}}},
        "time": {"save": times},
        "analysis": own | analysis,
    }
