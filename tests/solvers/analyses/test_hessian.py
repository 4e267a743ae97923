"""Second derivatives, against JAX's of closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sensemble
from tests.jobs import TIGHT


def bounce(g, h, r):
    speed = jnp.sqrt(2 * g * h)
    since = 0.8 - speed / g
    return (r * speed * since - g * since**2 / 2) ** 2


def floor_of_a_decay(k, c):
    """y' = -k max(y, c)."""
    return c - k * c * (2 - jnp.log(1 / c) / k)


def infusion(k, lag, d):
    return -jnp.expm1(-k * d) / (k * d) * jnp.exp(-k * (2 - lag - d))


def one_sets_another_off(k, c):
    """At y = c, z jumps to c^2. That passes 0.1, at which w gets the time."""
    time = jnp.log(1 / c) / k
    return c**2 * time + (2 - time) * k


CASES = {
    "at rest": ({"y": ("a", "k*(b - y)")}, {"k": 2, "a": 1, "b": 1}, {}, 3, "y^2",
                lambda k, a, b: (b + (a - b) * jnp.exp(-3 * k)) ** 2),
    "a power at zero": ({"y": (0, "p^(2*m)")}, {"p": 0}, {"constants": {"m": 1}}, 3, "y",
                        lambda p: 3 * p**2),
    "a square of abs at zero": ({"y": ("a", "-k*y")}, {"k": 1, "a": 0}, {}, 1, "abs(y)^2",
                                lambda k, a: (a * jnp.exp(-k)) ** 2),
    "a bounce": ({"y": ("h", "v"), "v": (0, "-g")}, {"g": 9.8, "h": 1, "r": 0.8},
                 {"events": [{"when": "y < 0", "set": {"v": "-r*v"}}]}, 0.8, "y^2", bounce),
    "a kink": ({"y": (1, "-k*max(y, c)")}, {"k": 1, "c": 0.5}, {}, 2, "y", floor_of_a_decay),
    "a kink in time": ({"y": (0, "a*abs(t - s)")}, {"a": 2, "s": 0.5}, {}, 2, "y",
                       lambda a, s: a * (s**2 + (2 - s) ** 2) / 2),
    "a switch": ({"y": (1, "where(y > c, -k*y, -a)")}, {"k": 1, "c": 0.5, "a": 0.1}, {}, 2, "y^2",
                 lambda k, c, a: (c - a * (2 + jnp.log(c) / k)) ** 2),
    "an infusion": ({"y": (0, "-k*y")}, {"k": 0.7, "lag": 0.3, "d": 0.9},
                    {"doses": [{"state": "y", "amount": 1, "at": "lag", "duration": "d"}]}, 2, "y",
                    infusion),
    "a stop": ({"y": (1, "-k*y")}, {"k": 1, "c": 0.5},
               {"events": [{"when": "y < c", "stop": True}]}, 2, "t^2 + y",
               lambda k, c: (jnp.log(c) / k) ** 2 + c),
    "a free end": ({"y": (1, "-k*y*t")}, {"k": 1, "T": 1.5}, {}, "T", "y*t",
                   lambda k, end: end * jnp.exp(-k * end**2 / 2)),
    "a cascade": ({"y": (1, "-k*y"), "z": (0, 0), "w": (0, "k*(z > 0.1)")}, {"k": 1, "c": 0.5},
                  {"events": [{"when": "y < c", "set": {"z": "y^2"}},
                              {"when": "z > 0.1", "set": {"w": "z*t"}}]}, 2, "w",
                  one_sets_another_off),
    "stiff": ({"y": (0, "-1e6*k*(y - x)"), "x": ("a", "-k*x")}, {"k": 1, "a": 2}, {}, 5, "y^2",
              lambda k, a: (a * jnp.exp(-5 * k) / (1 - 1e-6)) ** 2),
}  # fmt: skip


def job_of(name, **analysis):
    states, parameters, more, end, final, _ = CASES[name]
    first, rates = ({name: pair[at] for name, pair in states.items()} for at in (0, 1))
    return {
        "model": {"states": first, "parameters": parameters, "equations": rates} | more,
        "time": {"end": end},
        "analysis": {"kind": "hessian", "loss": {"final": final}} | analysis,
        "solver": TIGHT,
    }


def exact(name, point=None):
    point = np.array([*CASES[name][1].values()], float) if point is None else point
    with jax.enable_x64(True):
        return np.array(jax.jit(jax.hessian(lambda p: CASES[name][-1](*p)))(point))


@pytest.mark.parametrize("mode", ["forward", pytest.param("adjoint", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CASES)
def test_closed_forms(name, mode):
    result = sensemble.run(job_of(name, mode=mode))
    assert result["status"].max() <= 1
    np.testing.assert_allclose(result["hessian"][0], exact(name), 1e-6, 1e-7)


def test_many_members_of_which_one_fails_and_their_products():
    points = np.random.default_rng(0).uniform([0.9, 0.4], [1.1, 0.6], (70, 2))
    points[5] = np.nan
    ensemble = {"ensemble": {"columns": ["k", "c"], "tensor": points}}
    result = sensemble.run(job_of("a kink") | ensemble)
    assert np.flatnonzero(result["status"]).tolist() == [5]
    assert np.isnan(result["hessian"][5]).all()
    np.testing.assert_allclose(
        result["hessian"][69], wanted := exact("a kink", points[69]), 1e-6, 1e-7
    )
    directions = 1e-12 * points[::-1]
    product = sensemble.run(job_of("a kink", direction=directions) | ensemble)["hessian_product"]
    np.testing.assert_allclose(product[69], wanted @ directions[69], 1e-6)


@pytest.mark.parametrize("direction", [None, [0, 1]])
@pytest.mark.parametrize("k", [10, 1e5])
def test_a_fast_rate_after_a_lag_is_right_or_warned_of(k, direction):
    model = {
        "states": {"y": 0, "z": 0},
        "parameters": {"k": k, "lag": 0.5},
        "equations": {"y": "-k*y", "z": "2*k*y^2 - z"},
        "doses": [{"state": "y", "amount": 1, "at": "lag"}],
    }
    analysis = {"kind": "hessian", "loss": {"final": "z"}, "direction": direction}
    result = sensemble.run({"model": model, "time": {"end": 2}, "analysis": analysis})
    found = result["hessian_product" if direction else "hessian"].flat[-1]
    wanted = 2 * k / (2 * k - 1) * (np.exp(-1.5) - 4 * k**2 * np.exp(-3 * k))
    assert (found == pytest.approx(wanted, rel=1e-3)) != ("Fast rates" in str(result.warnings))


def test_of_a_cotangent_and_whole_arrays():
    rates, weights = np.linspace(0.1, 1, 250), np.linspace(-1, 1, 250)
    model = {"states": {"y": np.ones(250)}, "parameters": {"k": rates}, "equations": {"y": "-k*y"}}
    analysis = {"kind": "hessian", "cotangent": [[weights]], "direction": rates}
    result = sensemble.run(
        {"model": model, "time": {"end": 2}, "analysis": analysis, "solver": TIGHT}
    )
    np.testing.assert_allclose(
        result["hessian_product"][0], 4 * weights * rates * np.exp(-2 * rates), atol=1e-8
    )


@pytest.mark.parametrize(
    ("rate", "analysis", "words"),
    [("relu(k - y)", {}, "kinks"), ("-k*y", {"shared": "k"}, "shared")],
)
def test_what_is_not_derived_is_refused_by_name(rate, analysis, words):
    model = {"states": {"y": np.ones(250)}, "parameters": {"k": 1}, "equations": {"y": rate}}
    analysis |= {"kind": "hessian", "loss": {"final": "sum(y)"}}
    with pytest.raises(sensemble.JobError, match=f"{words}.*not yet derived"):
        sensemble.run({"model": model, "time": {"end": 1}, "analysis": analysis})
