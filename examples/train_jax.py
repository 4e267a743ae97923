"""Train a network through the Lorenz ensemble: it learns which rho ends at a wanted height z."""

import jax
import jax.numpy as jnp

import sensemble

LORENZ = {
    "states": {"x": 1, "y": 0, "z": 0},
    "parameters": {"sigma": 10, "rho": 28, "beta": "8/3"},
    "equations": {"x": "sigma*(y - x)", "y": "x*(rho - z) - y", "z": "x*y - beta*z"},
}
solve = sensemble.jax.function({"model": LORENZ, "time": {"end": 3}, "outputs": ["z"]}, ["rho"])
heights = jnp.linspace(2, 9, 256)[:, None]


def network(weights, height):
    return 6 + jnp.tanh((height - 5.5) / 3.5 @ weights["in"] + weights["bias"]) @ weights["out"]


def loss(weights):
    return jnp.mean((solve(network(weights, heights))[:, 0] - heights) ** 2)


@jax.jit
def step(weights):
    value, gradient = jax.value_and_grad(loss)(weights)
    return jax.tree.map(lambda weight, slope: weight - 0.03 * slope, weights, gradient), value


first, second = jax.random.normal(jax.random.key(0), (2, 1, 16))
weights = {"in": first, "bias": second, "out": jnp.zeros((16, 1))}
for turn in range(601):
    weights, value = step(weights)
    if turn % 200 == 0:
        print(f"step {turn}: loss {value:.4f}")
