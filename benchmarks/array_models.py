"""Models with arrays, each as a job's parts and as a function for JAX."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np


class ArrayModel(NamedTuple):
    """Its one state is y. The loss is the sum of y^2 at the save times."""

    name: str
    equation: str
    field: Callable
    """Of y and the parameters."""
    parameters: dict
    starts: np.ndarray
    saves: np.ndarray
    most_steps: int

    def job(self, starts, tolerance):
        return {
            "model": {
                "states": {"y": starts[0]},
                "parameters": self.parameters,
                "equations": {"y": self.equation},
            },
            "ensemble": {"values": {"y": starts}},
            "time": {"save": self.saves},
            "analysis": {
                "kind": "gradient",
                "loss": {"sum": "sum(y^2)"},
                "shared": list(self.parameters),
            },
            "solver": {"rtol": tolerance, "atol": tolerance},
        }


def network(width):
    random, parameters = np.random.default_rng(0), {}
    for layer, shape in enumerate([(width, 2), (width, width), (2, width)], 1):
        parameters[f"W{layer}"] = random.normal(size=shape) / np.sqrt(shape[1])
        parameters[f"b{layer}"] = 0.1 * random.normal(size=shape[0])

    def field(y, p):
        return p["W3"] @ jnp.tanh(p["W2"] @ jnp.tanh(p["W1"] @ y + p["b1"]) + p["b2"]) + p["b3"]

    equation = "W3 @ tanh(W2 @ tanh(W1 @ y + b1) + b2) + b3"
    starts, saves = random.normal(size=(256, 2)), np.linspace(0.5, 5, 10)
    return ArrayModel(
        f"2-{width}-{width}-2 network", equation, field, parameters, starts, saves, 64
    )


def heat(side=32):
    """On a torus, with a diffusivity in each cell, from a bump."""
    x = np.linspace(-1, 1, side, endpoint=False)
    squares = x[:, None] ** 2 + x**2

    def field(y, p):
        return p["D"] * (sum(jnp.roll(y, by, axis) for by in (1, -1) for axis in (0, 1)) - 4 * y)

    equation = "D*(roll(y, 1, 0) + roll(y, -1, 0) + roll(y, 1, 1) + roll(y, -1, 1) - 4*y)"
    parameters, starts = {"D": 1 + 0.25 * np.cos(np.pi * squares)}, np.exp(-20 * squares)[None]
    return ArrayModel(
        f"{side}x{side} heat", equation, field, parameters, starts, np.array([20.0]), 128
    )


def oscillators(count=50):
    """Kuramoto's, with a coupling for each pair."""
    random = np.random.default_rng(0)
    parameters = {"w": random.normal(size=count), "K": random.uniform(0, 3 / count, (count, count))}

    def field(y, p):
        return p["w"] + (p["K"] * jnp.sin(y[None, :] - y[:, None])).sum(axis=1)

    equation, starts = (
        "w + sum(K*sin(y[None, :] - y[:, None]), 1)",
        random.uniform(-3, 3, (32, count)),
    )
    return ArrayModel(
        f"{count} oscillators", equation, field, parameters, starts, np.array([5.0]), 128
    )


def bodies(count=50):
    """Under softened gravity. y holds the places and then the velocities, as [2, axis, body]."""
    random = np.random.default_rng(0)

    def field(y, p):
        apart = y[0][:, None, :] - y[0][:, :, None]
        return jnp.stack([y[1], (apart * p["m"] * (0.1 + (apart**2).sum(0)) ** -1.5).sum(2)])

    apart = "(y[0][:, None, :] - y[0][:, :, None])"
    equation = f"stack([y[1], sum({apart}*m*(0.1 + sum({apart}^2, 0))^-1.5, 2)])"
    parameters, starts = {"m": np.full(count, 1 / count)}, random.normal(size=(8, 2, 3, count)) / 2
    return ArrayModel(f"{count} bodies", equation, field, parameters, starts, np.array([1.0]), 128)
