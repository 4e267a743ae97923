"""The models that are raced, as a job for us and as a function for the peers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Model:
    name: str
    states: dict[str, float]
    parameters: dict[str, float]
    equations: dict[str, str]
    rates: Callable
    """From the states, the parameters and a library that has `exp`."""
    varied: str
    span: tuple[float, float]
    end: float

    def members(self, size):
        """[member, parameter], with `varied` evenly spaced over `span`."""
        table = np.tile(np.array(list(self.parameters.values()), float), (size, 1))
        table[:, list(self.parameters).index(self.varied)] = np.linspace(*self.span, size)
        return table

    def job(self, members, kind, **solver):
        return {
            "model": {
                "states": self.states,
                "parameters": self.parameters,
                "equations": self.equations,
            },
            "ensemble": {"columns": list(self.parameters), "tensor": members},
            "time": {"end": self.end},
            "analysis": {"kind": kind},
            "solver": solver,
        }


def _lorenz(state, parameters, _):
    (x, y, z), (sigma, rho, beta) = state, parameters
    return [sigma * (y - x), x * (rho - z) - y, x * y - beta * z]


def _goodwin(state, parameters, library):
    (x, y, z), (a, b, k, n) = state, parameters
    return [a / (1 + z**n) - b * x, x * library.exp(-k * z) - b * y, y**1.3 - b * z]


LORENZ = Model(
    "Lorenz",
    {"x": 1.0, "y": 0.0, "z": 0.0},
    {"sigma": 10, "rho": 28, "beta": 8 / 3},
    {"x": "sigma*(y - x)", "y": "x*(rho - z) - y", "z": "x*y - beta*z"},
    _lorenz,
    "rho",
    (0, 21),
    1.0,
)
GOODWIN = Model(
    "Goodwin",
    {"x": 0.5, "y": 0.5, "z": 0.5},
    {"a": 1, "b": 0.4, "k": 0.2, "n": 4},
    {"x": "a/(1 + z^n) - b*x", "y": "x*exp(-k*z) - b*y", "z": "y^1.3 - b*z"},
    _goodwin,
    "n",
    (1.5, 8.5),
    10.0,
)


def lorenz96(size):
    """A ring of states, each with a forcing of its own."""
    return {
        "states": {f"x{i}": 2 + 3 * float(np.sin(i * i)) for i in range(size)},
        "parameters": {f"F{i}": 8.0 for i in range(size)},
        "equations": {
            f"x{i}": f"(x{(i + 1) % size} - x{(i - 2) % size})*x{(i - 1) % size} - x{i} + F{i}"
            for i in range(size)
        },
    }
