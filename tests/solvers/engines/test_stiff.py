"""Stiff problems: the classic set, and finding out which members are stiff."""

import json
from pathlib import Path

import numpy as np
import pytest

import sensemble
from benchmarks.stiff_set import NAMES, load, reference, wrt_of
from tests.conformance import engine_params
from tests.jobs import LORENZ, one_state
from tests.ways import STIFF_METHODS

# The first states of the reference solutions in the Bari test set for initial value problems.
PUBLISHED = {
    "hires": [0.7371312573325668e-3, 0.1442485726316185e-3, 0.5888729740967575e-4],
    "oregonator": [1.000814870318523, 1228.178521549917, 132.0554942846706],
    "van-der-pol": [1.706167732170469, -0.8928097010248125e-3],
    "pollu": [0.5646255480022769e-1, 0.1342484130422339, 0.4139734331099427e-8],
}
# What `reference` gives for the two that take SciPy longest. `--all-ways` computes them anew.
RECORDED = json.loads(Path(__file__).with_name("stiff_references.json").read_text())
engines = pytest.mark.parametrize("engine", engine_params())


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_the_classic_problems_in_states_and_sensitivities(way, name, request):
    job = load(name)
    model, wrt = job["model"], wrt_of(job)
    # Van der Pol's derivative is a million times larger in each sudden change than after it.
    rtol = 1e-10 if name == "van-der-pol" else 1e-8
    found = way.run(model, [job["time"]["end"]], wrt=wrt, rtol=rtol, atol=1e-14)
    is_recorded = name in RECORDED and not request.config.getoption("all_ways")
    states, jacobian = map(np.array, RECORDED[name] if is_recorded else reference(name))
    assert found["status"].tolist() == [0]
    np.testing.assert_allclose(found["y"][0, 0], states, rtol=2e-6, atol=1e-13)
    published = PUBLISHED.get(name, [])
    np.testing.assert_allclose(found["y"][0, 0, : len(published)], published, rtol=2e-6)
    scale = np.array([model["parameters"][name] for name in wrt]) / (abs(states[:, None]) + 1e-9)
    np.testing.assert_allclose(found["jacobian"][0, 0] * scale, jacobian * scale, 1e-5, 1e-5)


@engines
def test_only_stiff_members_get_the_stiff_method_whatever_their_neighbours(engine):
    def run(k):
        model = one_state("-k*(y - cos(t))", 0, k=1)
        job = {"model": model, "ensemble": {"values": {"k": k}}, "time": {"save": [4.4, 10]}}
        return sensemble.run(job | {"solver": {"engine": engine, "rtol": 1e-7}})

    k = np.array([1, 1e9, 20, 1e4, 1e18, 3])
    result = run(k)
    wanted = (k[:, None] * np.cos([4.4, 10]) + np.sin([4.4, 10])) / (k + 1 / k)[:, None]
    wanted -= np.exp(-np.outer(k, [4.4, 10])) / (1 + k[:, None] ** -2)
    np.testing.assert_allclose(result["y"][:, :, 0], wanted, rtol=5e-6)
    assert result["method"].tolist() == [0, 1, 0, 1, 1, 0]
    assert result.labels.method == [result.route.method, STIFF_METHODS[engine]]
    assert "3 of 6 members" in result.route.reasons[-1]
    assert not result.warnings
    alone = run(k[[3, 1]])
    np.testing.assert_array_equal(alone["y"], result["y"][[3, 1]])
    assert alone.route.method == STIFF_METHODS[engine]


@pytest.mark.parametrize("rtol", [1e-3, 1e-6, 1e-10])
def test_long_runs_that_are_not_stiff_keep_their_method(rtol):
    spring = {"states": {"x": 1, "v": 0}, "equations": {"x": "v", "v": "-1e8*x"}}
    for model, end in ((LORENZ, 1000), (spring, 0.3)):
        result = sensemble.run({"model": model, "time": {"end": end}, "solver": {"rtol": rtol}})
        assert result["steps"].item() > 1000
        assert (result["status"].item(), result["method"].item()) == (0, 0)


def test_stiffness_that_comes_late_or_shows_only_in_the_derivatives(way):
    late = one_state("-exp(t)*(y - a)", 0, a=2.0)
    way.check(late, [1, 25], lambda t, a: -a * np.expm1(1 - np.exp(t)))
    found = way.run(one_state("-1e7*(y - a)", 2, a=2), [100])
    np.testing.assert_allclose(found["jacobian"].item(), 1, rtol=1e-8)
    assert found["steps"].item() < 1000


def test_a_member_that_no_method_solves_keeps_the_attempt_that_got_farther():
    job = {"model": LORENZ, "time": {"end": 1e4}, "solver": {"max_steps": 3000}}
    auto = sensemble.run(job)
    named = sensemble.run(job | {"solver": job["solver"] | {"method": auto.labels.method[0]}})
    assert (auto["status"].item(), auto["method"].item()) == (2, 0)
    assert auto["t_final"] == named["t_final"]


@pytest.mark.parametrize("rtol", [1e-2, 1e-3, 1e-6, 1e-9])
@pytest.mark.parametrize("rate", ["y^2", "1 + y^2", "y^3", "exp(y)"])
def test_the_stiff_method_does_not_step_over_a_blow_up(rate, rtol):
    ensemble = {"grid": {"y": {"linspace": [0.6, 9, 200]}}}
    job = {"model": one_state(rate), "ensemble": ensemble, "time": {"end": 3}}
    assert (sensemble.run(job | {"solver": {"rtol": rtol}})["status"] >= 2).all()


def test_saves_inside_steps_whose_ends_alone_would_be_exact(way):
    model = one_state("-1e9*(y - a*sin(9*t)) + 9*a*cos(9*t)", 0, a=1.0)
    way.check(model, np.linspace(0.1, 20, 23).tolist(), lambda t, a: a * np.sin(9 * t))


@pytest.mark.parametrize("method", ["rodas4", "rodas5p"])
def test_a_pivot_that_cancels(method):
    """The step is held at lengths at which the first diagonal entry of its matrix is nearly 0."""
    gamma = {"rodas4": 0.25, "rodas5p": 0.21193756319429014}[method]
    near = 1 / (gamma * 2.0**-6) * (1 + np.array([0, 1e-16, 1e-14, 1e-12, 1e-9, 1e-6, 1e-2]))
    model = {
        "states": {"x": 1, "y": 1},
        "parameters": {"a": 1},
        "equations": {"x": "a*x - (a + 1)*y", "y": "(1e6 - 1)*x - 1e6*y"},
    }
    solver = {"method": method, "max_step": 2.0**-6, "rtol": 1e-6}
    job = {"model": model, "ensemble": {"values": {"a": near}}, "time": {"end": 1}}
    found = sensemble.run(job | {"solver": solver})
    np.testing.assert_allclose(found["y"], np.exp(-1), rtol=1e-8)


def test_a_stiff_model_with_a_root_at_rest(way):
    model = {
        "states": {"z": 0, "y": 0},
        "parameters": {"k": 2.0},
        "equations": {"z": "-k*sqrt(z)", "y": "1e6*(k - y) + z^1.5"},
    }
    way.check(model, [1], lambda t, k: k, outputs=["y"])


def test_float32_and_backward():
    job = load("robertson") | {"solver": {"dtype": "float32", "atol": 1e-10}}
    result = sensemble.run(job)
    np.testing.assert_allclose(result["y"][0, 0], reference("robertson")[0], rtol=1e-3)
    np.testing.assert_allclose(result["jacobian"][0, 0], reference("robertson")[1], rtol=1e-2)
    back = {"model": one_state("1e7*(y - t) + 1", 5), "time": {"save": [-3, -1]}}
    np.testing.assert_allclose(sensemble.run(back)["y"].ravel(), [-3, -1], rtol=1e-6)


def test_an_exchange_too_fast_for_float32_fails_and_does_not_freeze_the_slow_decay():
    k = np.geomspace(1e4, 1e9, 64)
    rates = {"a": "k*(0.7*b - a)", "b": "k*(a - 0.7*b) - b/1000"}
    result = sensemble.run(
        {
            "model": {"states": {"a": 1, "b": 0}, "parameters": {"k": 1}, "equations": rates},
            "ensemble": {"values": {"k": k}},
            "time": {"end": 1000},
            "solver": {"dtype": "float32"},
        }
    )
    is_ok = result["status"] == 0
    assert is_ok[k < 1e7].all()
    np.testing.assert_allclose(result["y"][is_ok, 0].sum(axis=1), np.exp(-1 / 1.7), rtol=1e-2)
