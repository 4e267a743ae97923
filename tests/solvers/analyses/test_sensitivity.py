"""Sobol, Morris, derivative-based and local measures, against closed forms and SALib."""

import numpy as np
import pytest
from numpy import pi
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.stats import qmc

import sensemble
from tests.jobs import SIR_RANGES, decay, one_state, sir, uniform

_V1, _V2, _V13 = (1 + 0.1 * pi**4 / 5) ** 2 / 2, 49 / 8, 0.08 * pi**8 / 225
_VARIANCE = _V1 + _V2 + _V13
ISHIGAMI = {
    "first_order": np.array([_V1, _V2, 0]) / _VARIANCE,
    "total_order": np.array([_V1 + _V13, _V2, _V13]) / _VARIANCE,
}


def function(rate, ranges, kind="sobol", size=1024, initial=0, **sample):
    """Its value is y(1), since the rate is constant."""
    return {
        "model": one_state(rate, initial, **dict.fromkeys(ranges, 0)),
        "ensemble": uniform(size, ranges, **sample),
        "time": {"end": 1},
        "analysis": {"kind": kind},
    }


def ishigami(**options):
    rate = "sin(a) + 7*sin(b)^2 + 0.1*c^4*sin(a)"
    return function(rate, {name: [-pi, pi] for name in "abc"}, **options)


def test_ishigami():
    result = sensemble.run(ishigami(size=2**16))
    for name, wanted in ISHIGAMI.items():
        assert_allclose(result[name][0, 0], wanted, atol=2e-3)
    assert_allclose([result["mean"][0, 0], result["variance"][0, 0]], [3.5, _VARIANCE], rtol=1e-3)
    assert (result.labels.column, result.warnings) == (["a", "b", "c"], [])
    assert result["status_counts"].tolist() == [5 * 2**16, 0, 0, 0, 0, 0, 0]


def test_sobols_g():
    weights = np.array([0, 1, 4.5, 9, 99, 99])
    rate = "*".join(f"(abs(4*x{at} - 2) + {a})/(1 + {a})" for at, a in enumerate(weights))
    result = sensemble.run(function(rate, {f"x{at}": [0, 1] for at in range(6)}, size=2**15))
    own = 1 / (3 * (1 + weights) ** 2)
    whole = np.prod(1 + own)
    assert_allclose(result["first_order"][0, 0], own / (whole - 1), atol=3e-3)
    assert_allclose(result["total_order"][0, 0], own * whole / (1 + own) / (whole - 1), atol=3e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "size", "confidence"),
    [("sobol", 1024, 0.95), ("sobol", 1000, 0.8), ("random", 512, 0.95), ("lhs", 512, 0.95)],
)
def test_intervals_cover_the_truth_at_their_stated_rate(method, size, confidence):
    hits = []
    for seed in range(100):
        job = ishigami(size=size, method=method, seed=seed)
        result = sensemble.run(job | {"analysis": {"kind": "sobol", "confidence": confidence}})
        for name, wanted in ISHIGAMI.items():
            low, high = result[f"{name}_interval"][0, 0].T
            hits.append((low <= wanted) & (wanted <= high))
    assert abs(np.mean(hits) - confidence) < 3 * np.sqrt(confidence * (1 - confidence) / 600)


def test_an_epidemic_agrees_with_salib():
    analyze, sample = (pytest.importorskip(f"SALib.{x}.sobol") for x in ("analyze", "sample"))
    problem = {"num_vars": 3, "names": list(SIR_RANGES), "bounds": list(SIR_RANGES.values())}
    beta, gamma, first = sample.sample(problem, 4096, calc_second_order=False, seed=1).T

    def rates(_, u):
        s, i = u.reshape(2, -1)
        return np.append(-beta * s * i, beta * s * i - gamma * i)

    start = np.append(np.full_like(first, 0.99), first)
    infected = solve_ivp(rates, (0, 40), start, "DOP853", [10, 20, 40], rtol=1e-8).y[len(first) :]
    result = sensemble.run(sir("sobol", 2**15))
    for at, y in enumerate(infected.T):
        wanted = analyze.analyze(problem, y, calc_second_order=False, num_resamples=2, seed=1)
        assert_allclose(result["first_order"][at, 1], wanted["S1"], atol=5e-3)
        assert_allclose(result["total_order"][at, 1], wanted["ST"], atol=5e-3)


def test_a_large_mean_costs_no_digits():
    job = function("a + 2*b", {"a": [0, 1], "b": [0, 1]}, size=4096, initial=1e8)
    result = sensemble.run(job | {"solver": {"rtol": 1e-12}})
    assert_allclose(result["first_order"][0, 0], [0.2, 0.8], atol=2e-3)


@pytest.mark.parametrize("kind", ["sobol", "dgsm"])
def test_an_output_with_no_variance_says_so(kind):
    model = {
        "states": {"a": 1, "b": 0},
        "parameters": {"k": 1},
        "definitions": {"total": "a + b"},
        "equations": {"a": "-k*a", "b": "k*a"},
    }
    job = {"model": model, "ensemble": uniform(64, {"k": [1, 2]}), "time": {"save": [0, 1]}}
    result = sensemble.run(job | {"outputs": ["a", "total"], "analysis": {"kind": kind}})
    index = result["total_order" if kind == "sobol" else "total_order_bound"][:, :, 0]
    assert np.isnan(index).tolist() == [[True, True], [False, True]]
    assert "no variance" in result.warnings[0]
    assert "a at t = 0; total at any time" in result.warnings[0]


def test_failed_members_leave_the_indices_of_the_rest():
    """The root fails for a < 0, and what is left is a + 2b on the unit square."""
    result = sensemble.run(function("sqrt(a)^2 + 2*b", {"a": [-1, 1], "b": [0, 1]}, size=2**14))
    assert_allclose(result["first_order"][0, 0], [0.2, 0.8], atol=0.01)
    assert_allclose(result["total_order"][0, 0], [0.2, 0.8], atol=0.01)
    assert (result["count"][0, 0], result["status_counts"][4]) == (2**12, 2**15)
    assert "12,288 of 16,384 points" in result.warnings[1]
    assert "The first had a = -" in result.warnings[1]
    assert "could bias" in result.warnings[1]


def test_a_few_failures_are_counted_without_alarm():
    result = sensemble.run(function("sqrt(a)", {"a": [-0.001, 1]}, size=4096))
    assert 0 < 4096 - result["count"][0, 0] < 20
    assert "bias" not in "".join(result.warnings)


@pytest.mark.parametrize("kind", ["sobol", "dgsm"])
@pytest.mark.parametrize(("rate", "size"), [("1/a^4 + b", 1024), ("a + b", 1)])
def test_a_variance_that_rests_on_a_few_points_is_warned_of(kind, rate, size):
    """The first has no variance to estimate: its integral diverges."""
    result = sensemble.run(function(rate, {"a": [0, 1], "b": [0, 1]}, kind, size))
    assert "A few points make up the variance of y at t = 1" in result.warnings[0]


def test_morris_on_a_plane_and_a_product():
    ranges = {"a": [0, 2], "b": [-1, 1], "c": [-1, 1], "d": [0, 1]}
    result = sensemble.run(function("-3*a + b*c + 0*d", ranges, "morris", 4096))
    # The effect of b is 2c.
    assert_allclose(result["mu"][0, 0], [-6, 0, 0, 0], atol=2e-3)
    assert_allclose(result["mu_star"][0, 0], [6, 1, 1, 0], atol=2e-3)
    assert_allclose(result["sigma"][0, 0], [0, 2 / 3**0.5, 2 / 3**0.5, 0], atol=2e-3)


def test_morris_sees_a_response_that_repeats():
    assert sensemble.run(ishigami(kind="morris", size=10))["mu_star"].min() > 1


def test_derivative_based_measures():
    result = sensemble.run(ishigami(kind="dgsm", size=2**14))
    wanted = np.array([(1 + 0.04 * pi**4 + 0.01 * pi**8 / 9) / 2, 24.5, 0.08 * pi**6 / 7])
    assert_allclose(result["dgsm"][0, 0], wanted, rtol=5e-3)
    assert_allclose(result["total_order_bound"][0, 0], 4 * wanted / _VARIANCE, rtol=5e-3)


def test_the_bound_is_sharp_for_a_sum_of_normals():
    job = function("a + log(b)", {"a": 0, "b": 0}, "dgsm", 2**14)
    job["ensemble"]["sample"]["distributions"] = {
        "a": {"normal": [3, 1]},
        "b": {"lognormal": [1, 2]},
    }
    assert_allclose(sensemble.run(job)["total_order_bound"][0, 0], [0.2, 0.8], rtol=5e-3)


def test_local_sensitivities_are_logarithmic_derivatives():
    job = decay(ensemble={"values": {"k": [1, 3]}}, analysis={"kind": "local", "wrt": ["y", "k"]})
    wanted = [[[1, -1], [1, -2]], [[1, -3], [1, -6]]]
    assert_allclose(sensemble.run(job)["sensitivity"][:, :, 0], wanted, rtol=1e-7)


@pytest.mark.filterwarnings("ignore:The balance properties")
@pytest.mark.parametrize("size", [1, 2, 3, 64, 65, 70_000])
def test_a_sample_is_scipys(size):
    drawn = {
        "sobol": qmc.Sobol(2, bits=30, rng=np.random.default_rng(size)).random(size),
        "lhs": qmc.LatinHypercube(2, rng=np.random.default_rng(size)).random(size),
        "random": np.random.default_rng(size).random((size, 2)),
    }
    for method, wanted in drawn.items():
        ensemble = uniform(size, {"k": [0, 1], "y": [0, 1]}, method=method, seed=size)
        np.testing.assert_array_equal(sensemble.run(decay(ensemble=ensemble))["members"], wanted)
