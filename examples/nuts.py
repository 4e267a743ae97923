"""Recover the rates of a predator and its prey from noisy counts, with NumPyro's NUTS."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, init_to_median
from scipy.integrate import solve_ivp

import sensemble

TRUE_RATES = {"birth": 1.0, "predation": 0.5, "death": 0.8, "growth": 0.3}
START, TIMES, NOISE = {"prey": 4.0, "predator": 1.0}, np.linspace(0.5, 10, 20), 0.1


def rates(t, y, p):
    (prey, predator), (birth, predation, death, growth) = y, p
    return [(birth - predation * predator) * prey, (growth * prey - death) * predator]


def observations():
    known = (list(TRUE_RATES.values()),)
    counts = solve_ivp(rates, (0, 10), [*START.values()], t_eval=TIMES, args=known, rtol=1e-9).y.T
    return counts * np.exp(np.random.default_rng(0).normal(0, NOISE, counts.shape))


def solver(**settings):
    model = sensemble.Model.from_function(rates, START, TRUE_RATES)
    return sensemble.jax.function({"model": model, "time": {"save": TIMES}, "solver": settings})


def sampler(solve, draws):
    def model(counts):
        found = numpyro.sample("rates", dist.LogNormal(jnp.log(0.6), 0.5).expand([4]))
        numpyro.sample("counts", dist.LogNormal(jnp.log(solve(found)), NOISE), obs=counts)

    kernel = NUTS(model, init_strategy=init_to_median)
    return MCMC(kernel, num_warmup=300, num_samples=draws, progress_bar=False)


if __name__ == "__main__":
    numpyro.enable_x64()
    chain = sampler(solver(), draws=500)
    chain.run(jax.random.key(0), observations())
    for (name, true), drawn in zip(TRUE_RATES.items(), chain.get_samples()["rates"].T, strict=True):
        print(f"{name}: {drawn.mean():.3f} +- {drawn.std():.3f}, truly {true}")
