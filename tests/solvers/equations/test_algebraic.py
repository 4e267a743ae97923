"""Algebraic equations of index 1, against closed forms."""

import numpy as np
import pytest

import sensemble
from tests.jobs import TIGHT

pytestmark = pytest.mark.slow

ROOT = {
    "states": {"y": 4, "z": 30},
    "parameters": {"k": 0.5},
    "equations": {"y": "-k*z"},
    "algebraic": {"z": "z^2 - y"},
}
"""z = √y falls at the rate k/2."""


def root(k=0.5, **parts):
    return ROOT | {"parameters": {"k": k} | parts.pop("parameters", {})} | parts


def test_a_dose_at_a_time_that_moves(way):
    def exact(t, k, at):
        z = 2 - k * t / 2 if t < at.real else np.sqrt((2 - k * at / 2) ** 2 + 5) - k * (t - at) / 2
        return z * z, z

    model = root(parameters={"at": 1.3}, doses=[{"state": "y", "amount": 5, "at": "at"}])
    way.check(model, [0, 1, 2, 3], exact, {"k": [0.1, 0.5, 1.1]})


def test_an_event_on_the_algebraic_state_ignores_its_guess(way):
    """The guess lies beyond the threshold, and so does z after y alone has been reset."""

    def exact(t, k, c):
        period = 2 * (2 - c) / k
        z = 2 - k * (t - np.floor((t / period).real) * period) / 2
        return z * z, z

    events = [{"when": "z < c", "set": {"y": 4}}]
    model = root(parameters={"c": 1.2}, events=events, states={"y": 4, "z": 0.3})
    way.check(model, [1, 5, 9], exact, {"k": [0.47, 1.03, 2.9]})


def test_a_stop_leaves_it_consistent():
    model = root(events=[{"when": "z < 1", "set": {"y": "9*k"}, "stop": True}])
    analysis = {"kind": "gradient", "loss": {"final": "z + t"}}
    result = sensemble.run(
        {"model": model, "time": {"end": 9}, "analysis": analysis, "solver": TIGHT}
    )
    assert result["status"] == 1
    assert result["loss"] == pytest.approx(4.5**0.5 + 4)
    assert result["gradient"].item() == pytest.approx(1.5 / 0.5**0.5 - 8, 1e-6)


def test_a_kink_and_the_time_in_an_equation(way):
    model = {
        "states": {"y": 0, "z": 0},
        "parameters": {"a": 2, "b": 1},
        "equations": {"y": "z"},
        "algebraic": {"z": "exp(z) - exp(max(a*t - b, 0))"},
    }

    def exact(t, a, b):
        z = a * t - b if (a * t - b).real > 0 else 0
        return z * z / (2 * a), z

    way.check(model, [0.2, 2], exact)


def test_coupled_equations_whose_diagonal_passes_through_zero(way):
    model = {
        "states": {"y": 1, "u": 0, "v": 0},
        "parameters": {"w": 1, "phase": np.pi / 2},
        "definitions": {"c": "cos(w*t + phase)", "s": "sin(w*t + phase)"},
        "equations": {"y": "-y"},
        "algebraic": {"u": "c*u + s*v - y", "v": "c*v - s*u"},
    }

    def exact(t, w, phase):
        return np.exp(-t) * np.array([1, np.cos(w * t + phase), np.sin(w * t + phase)])

    way.check(model, [0, np.pi, 4], exact)


def test_an_equation_need_not_have_the_state_it_is_listed_under():
    model = ROOT | {
        "states": {"y": 4, "z": 1, "w": 0},
        "algebraic": {"z": "w - 2*y", "w": "2*z^2 - w"},
    }
    result = sensemble.run({"model": model, "time": {"end": -2}, "solver": TIGHT})
    np.testing.assert_allclose(result["y"][0, 0], [6.25, 2.5, 12.5], 1e-8)


@pytest.mark.parametrize("mode", ["forward", "adjoint"])
def test_second_derivatives_across_a_dose(mode):
    model = root(parameters={"at": 1.3}, doses=[{"state": "y", "amount": 5, "at": "at"}])
    analysis = {"kind": "hessian", "loss": {"final": "z"}, "mode": mode}
    found = sensemble.run(
        {"model": model, "time": {"end": 3}, "analysis": analysis, "solver": TIGHT}
    )
    before, slopes = 2 - 0.5 * 1.3 / 2, np.array([-1.3, -0.5]) / 2
    after, mixed = np.sqrt(before**2 + 5), np.array([[0, 0.5], [0.5, 0]])
    wanted = 5 / after**3 * np.outer(slopes, slopes) + (1 - before / after) * mixed
    np.testing.assert_allclose(found["hessian"][0], wanted, 1e-6)


def test_newton_is_damped_and_says_when_there_is_no_solution():
    model = {
        "states": {"y": 0, "z": 50},
        "parameters": {"a": 1},
        "equations": {"y": "z"},
        "algebraic": {"z": "atan(z) - a"},
    }
    result = sensemble.run(
        {"model": model, "ensemble": {"values": {"a": [0.3, -1.5, 2]}}, "time": {"end": 1}}
    )
    assert result["status"].tolist() == [0, 0, 8]
    np.testing.assert_allclose(result["y"][:2, 0, 0], np.tan([0.3, -1.5]), 1e-7)


def test_a_solution_that_ends_is_not_continued():
    result = sensemble.run({"model": ROOT | {"equations": {"y": "-k"}}, "time": {"end": 9}})
    assert result["status"] > 1
    assert result["t_final"] == pytest.approx(8, 1e-4)


@pytest.mark.parametrize(
    ("model", "solver", "words"),
    [
        ({"algebraic": {"z": "y - t"}}, {}, r"model.algebraic.z: it has no algebraic state.*index"),
        ({"equations": {"y": 1, "z": 1}}, {}, "also has a rate"),
        ({"doses": [{"state": "z", "amount": 1, "at": 1}]}, {}, "a dose"),
        ({"equations": {"y": "delay(y, 1)"}}, {}, r"cannot yet be combined with delay\(\)"),
        ({}, {"method": "tsit5"}, "tsit5 is not for algebraic equations. Use rodas4"),
        ({}, {"engine": "diffrax"}, "diffrax has no method for algebraic equations"),
    ],
)
def test_refusals(model, solver, words):
    with pytest.raises(sensemble.JobError, match=words):
        sensemble.run({"model": ROOT | model, "time": {"end": 1}, "solver": solver})
