"""The Taylor method against closed forms, and when `auto` takes it."""

import numpy as np
import pytest
from scipy import special

import sensemble
from tests.jobs import DECAY, LORENZ, TIGHT, one_state
from tests.ways import Way

MODES = ("forward", "adjoint")
PRIMITIVES = {
    "exp(x)": np.exp,
    "x^2.5 + x^-3 + x^x": lambda x: x**2.5 + x**-3 + x**x,
    "sqrt(x)*log(x)/(1 + x)": lambda x: np.sqrt(x) * np.log(x) / (1 + x),
    "sin(x)*tanh(x) + atan(x)": lambda x: np.sin(x) * np.tanh(x) + np.arctan(x),
    "erf(x) + lgamma(x) + asinh(x)": lambda x: special.erf(x) + special.gammaln(x) + np.arcsinh(x),
}


@pytest.mark.parametrize("formula", PRIMITIVES)
def test_each_kind_of_operation_has_its_series(formula):
    """y is the integral of a function of x = 0.5 + t, here by Gauss's rule."""
    model = {"states": {"x": 0.5, "y": 0}, "equations": {"x": 1, "y": formula}}
    result = sensemble.run(
        {"model": model, "time": {"end": 2}, "solver": TIGHT | {"method": "taylor"}}
    )
    nodes, weights = np.polynomial.legendre.leggauss(60)
    assert result["y"][0, 0, 1] == pytest.approx(weights @ PRIMITIVES[formula](1.5 + nodes), 1e-8)
    assert result["steps"][0] < 40  # A wrong term would pass the defect only in tiny steps.


@pytest.mark.parametrize("mode", MODES)
def test_derivatives_through_a_real_power_and_a_dose(mode):
    def exact(t, k, n, lag):
        def fall(y, span):
            return (y ** (1 - n) + (n - 1) * k * span) ** (1 / (1 - n))

        return fall(2, t) if t < lag.real else fall(fall(2, lag) + 1, t - lag)

    model = one_state("-k*y^n", 2, k=0.7, n=1.6, lag=1.1)
    model["doses"] = [{"state": "y", "amount": 1, "at": "lag"}]
    Way("fused", mode, "taylor").check(model, [0.4, 2, 5], exact, {"n": [0.9, 1.6, 2.4]})


def test_a_power_that_starts_at_zero_has_no_series_there():
    model = {"states": {"x": 0, "y": 0}, "equations": {"x": 1, "y": "x^1.3"}}
    result = sensemble.run({"model": model, "time": {"end": 2}, "solver": TIGHT})
    assert (result.route.method, result["status"][0]) == ("taylor", 0)
    assert result["y"][0, 0, 1] == pytest.approx(2**2.3 / 2.3, 1e-7)


@pytest.mark.parametrize(
    ("model", "kind", "method"),
    [
        (DECAY, "solve", "taylor"),
        (DECAY, "jacobian", "taylor"),
        (one_state("-k*y^1.3", k=1), "solve", "taylor"),
        (one_state("-k*y^1.3", k=1), "jacobian", "dop853"),
        (one_state("-k*erf(y)", k=1), "solve", "dop853"),
        (one_state("-(y^2)^k", k=0.7), "solve", "dop853"),
        (LORENZ, "solve", "dop853"),
    ],
)
def test_auto_takes_it_where_it_needs_fewer_operations(model, kind, method):
    job = {"model": model, "time": {"end": 1}, "analysis": {"kind": kind}}
    assert sensemble.plan(job)["route"]["method"] == method


def test_two_corners_of_a_power_of_a_square_do_not_hide():
    """The integral of |(t - 2)(t - 8)| to 10."""
    equations = {"x": "v", "v": 2, "y": "(x^2)^p"}
    model = {
        "states": {"x": 16, "v": -10, "y": 0},
        "parameters": {"p": 0.5},
        "equations": equations,
    }
    result = sensemble.run({"model": model, "time": {"end": 10}})
    assert result["y"][0, 0, 2] == pytest.approx(196 / 3, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["taylor", "dop853", "tsit5"])
@pytest.mark.parametrize("rtol", [1e-3, 1e-6, 1e-9])
def test_an_adjoint_at_rest_takes_no_run_of_unstable_steps(method, rtol):
    a, b = np.exp(np.random.default_rng(0).uniform(np.log(0.1), np.log(100), (2, 3000)))
    model = {
        "states": {"x": 1, "y": 1},
        "parameters": {"a": 1, "b": 1, "u": 1},
        "equations": {"x": "a*(u - x)", "y": "b*(x - y)"},
    }
    result = sensemble.run(
        {
            "model": model,
            "ensemble": {"values": {"a": a, "b": b}},
            "time": {"end": 10},
            "analysis": {"kind": "gradient", "mode": "adjoint", "loss": {"sum": "y"}},
            "solver": {"method": method, "rtol": rtol, "atol": rtol / 1000},
        }
    )
    wanted = 1 - (b * np.exp(-10 * a) - a * np.exp(-10 * b)) / (b - a)
    np.testing.assert_allclose(result["gradient"][:, 2], wanted, rtol=20 * rtol)
