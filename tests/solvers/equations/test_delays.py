"""`delay(x, lag)`, against the method of steps and other closed forms."""

import math

import numpy as np
import pytest

import sensemble
from tests.jobs import TIGHT, one_state
from tests.ways import Way

pytestmark = pytest.mark.slow

each_method = pytest.mark.parametrize(
    "forward", [Way("fused", "forward", m) for m in ("auto", "rodas5p")], ids=lambda w: w.method
)
FORWARD = Way("fused", "forward", "auto")


def response(t, a, lag):
    """Of y' = -a y(t - lag), to a unit jump at 0."""
    count = min(int((t / lag).real) + 1, 60) if t.real > 0 else 0
    return sum((-a * (t - n * lag)) ** n / math.factorial(n) for n in range(count))


@each_method
def test_a_constant_lag_from_long_to_far_shorter_than_a_step(forward):
    model = one_state("-a*delay(y, lag)", a=1, lag=1)
    values = {"lag": [2.9, 0.83, 0.21, 0.013, 1e-4], "a": [0.4, 1.7, 1, 1, 1]}
    forward.check(model, [0.5, 2, 4.1], lambda t, a, lag: response(t + lag, a, lag), values)


def test_a_lag_of_zero_and_a_negative_one():
    found = FORWARD.run(one_state("-delay(y, lag)", lag=1), [2], {"lag": [0, -1]})
    assert found["status"].tolist() == [0, 5]
    np.testing.assert_allclose(found["y"][0], np.exp(-2), 1e-7)
    np.testing.assert_allclose(found["jacobian"][0], -2 * np.exp(-2), 1e-5)


@each_method
def test_jumps_at_the_start_and_at_doses_come_back(forward):
    model = one_state("-a*delay(y, lag)", a=0.9, lag=0.7, at=0.4) | {"history": {"y": 0}}
    model["doses"] = [{"state": "y", "amount": 2, "at": "at", "every": 1.3}]

    def exact(t, a, lag, at):
        return response(t, a, lag) + sum(2 * response(t - at - 1.3 * n, a, lag) for n in range(9))

    forward.check(model, [1, 2.45, 6], exact, {"lag": [0.31, 0.7, 3.7]})


@each_method
def test_a_history_that_depends_on_the_time(forward):
    """Its solution is the history itself."""
    model = one_state("w*exp(w*lag)*delay(y, lag)", w=0.6, lag=1.1) | {"history": {"y": "exp(w*t)"}}
    forward.check(model, [0.5, 5], lambda t, w, lag: np.exp(w * t))


@each_method
def test_a_lag_that_vanishes_at_the_start(forward):
    """The pantograph equation."""

    def exact(t, q):
        return sum(t**n * q ** (n * (n - 1) // 2) / math.factorial(n) for n in range(40))

    forward.check(one_state("delay(y, (1 - q)*t)", q=0.5), [0.1, 3], exact, {"q": [0.2, 0.5, 0.9]})


@each_method
def test_a_lag_that_depends_on_a_state(forward):
    """x is read at t - c exp(-t), which passes the jump at the start when t = W(c)."""
    model = {
        "states": {"x": 1, "lag": "c", "y": 0},
        "parameters": {"c": 2},
        "equations": {"x": 1, "lag": "-lag", "y": "delay(x, lag)"},
        "history": {"x": 0},
    }

    def exact(t, c):
        w = 1
        for _ in range(30):
            w -= (w - c * np.exp(-w)) / (1 + c * np.exp(-w))
        return t - w + (t * t - w * w) / 2 + c * (np.exp(-t) - np.exp(-w))

    forward.check(model, [3], exact, {"c": [0.3, 2, 9]}, outputs=["y"])


@each_method
def test_a_delayed_time_that_runs_back_over_a_jump(forward):
    """t - lag is sin(t) - c, and x is 1 wherever that is positive."""
    model = {"states": {"x": 1, "y": 0}, "parameters": {"c": 0.5}, "history": {"x": 0}}
    model["equations"] = {"x": 0, "y": "delay(x, t - sin(t) + c)"}
    values = {"c": np.linspace(0.1, 0.9, 9)}
    forward.check(model, [10], lambda t, c: 2 * (np.pi - 2 * np.arcsin(c)), values, outputs=["y"])


def test_in_outputs_conditions_assignments_and_within_another():
    model = {
        "states": {"x": 0, "y": 0},
        "parameters": {"v": 2, "lag": 0.6},
        "definitions": {"old": "delay(x^2, lag)", "older": "delay(old + t, 2*lag)"},
        "equations": {"x": "v", "y": 1},
        "events": [{"when": "old > 1", "set": {"y": "10*delay(x, 0.1)"}}],
    }

    def exact(t, v, lag):
        fired = lag + 1 / v
        return 10 * v * (fired - 0.1) + t - fired, (v * (t - 3 * lag)) ** 2 + t - 2 * lag

    FORWARD.check(model, [2, 3], exact, outputs=["y", "older"])


def test_a_narrow_pulse_in_the_history_is_not_passed_over():
    model = {
        "states": {"x": 0, "y": 0},
        "parameters": {"lag": 50},
        "equations": {"x": "-2e4*(t - 1)*exp(-1e4*(t - 1)^2)", "y": "delay(x, lag)"},
    }
    job = {"model": model, "time": {"end": 200}, "outputs": ["y"], "solver": TIGHT}
    result = sensemble.run(job | {"ensemble": {"grid": {"lag": {"linspace": [20, 150, 200]}}}})
    np.testing.assert_allclose(result["y"], np.sqrt(np.pi) / 100, 1e-4)


def test_no_bit_depends_on_the_neighbours():
    model = one_state("0.2*delay(y, lag)/(1 + delay(y, lag)^10) - 0.1*y", 0.9, lag=17)
    lags = np.linspace(0, 30, 41)
    whole, part = (FORWARD.run(model, [200], {"lag": own}) for own in (lags, lags[::-7]))
    np.testing.assert_array_equal(whole["jacobian"][::-7], part["jacobian"])


def test_a_history_that_is_too_long_fails_the_member():
    model = {
        "states": {"x": 1, "v": 0},
        "parameters": {"lag": 1},
        "definitions": {"old": "delay(x, lag)"},
        "equations": {"x": "v", "v": "-x"},
    }
    job = {"model": model, "time": {"end": 3e4}, "outputs": ["old"]}
    job |= {"ensemble": {"values": {"lag": [1e3, 2.9e4]}}, "solver": TIGHT | {"max_steps": 10**7}}
    result = sensemble.run(job)
    assert result["status"].tolist() == [0, 9]
    assert result["y"][0].item() == pytest.approx(np.cos(2.9e4), abs=1e-4)


def test_a_fit_finds_the_lag():
    times = np.linspace(0.5, 6, 12)
    data = {"seen": [response(t + 0.8, 1.2, 0.8) for t in times]}
    analysis = {"kind": "fit", "loss": {"sum": "(y - seen)^2"}, "data": data}
    model = one_state("-a*delay(y, lag)", a=1, lag=0.6)
    result = sensemble.run({"model": model, "time": {"save": times}, "analysis": analysis})
    np.testing.assert_allclose(result["estimate"][0], [1.2, 0.8], 1e-5)


def test_a_function_of_the_time_alone_needs_no_history():
    job = {"model": one_state("delay(t^2, 1)"), "time": {"end": 4}, "solver": {"method": "dop853"}}
    assert sensemble.run(job)["y"].item() == pytest.approx(1 + 28 / 3)


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"analysis": {"kind": "gradient", "loss": {"final": "y"}, "mode": "adjoint"}}, "adjoint"),
        ({"analysis": {"kind": "hessian", "loss": {"final": "y"}}}, "second derivatives"),
        ({"solver": {"engine": "diffrax"}}, r"diffrax has no method for delay\(\)"),
        ({"time": {"end": -1}}, "backward"),
        ({"time": {"steady": True}}, "steady states cannot yet be combined"),
        ({"model": one_state("-y") | {"history": {"y": 1}}}, "model.history: nothing reads it"),
        ({"model": one_state("delay(y, 1)") | {"history": {"y": "y"}}}, "cannot depend on a state"),
    ],
)
def test_refusals(parts, words):
    with pytest.raises(sensemble.JobError, match=words):
        sensemble.run({"model": one_state("-delay(y, lag)", lag=1), "time": {"end": 1}} | parts)


@pytest.mark.parametrize("lag", ["lag", "late"])
def test_jumps_at_one_instant_that_move_apart(lag):
    model = {
        "states": {"a": 0, "b": 0, "y": 0, "late": "lag"},
        "parameters": {"first": 0.5, "second": 0.5, "lag": 0.7},
        "equations": {"a": "-a", "b": "-b", "y": f"delay(a + 3*b, {lag})", "late": 0},
        "doses": [
            {"state": "a", "amount": 1, "at": "first"},
            {"state": "b", "amount": 1, "at": "second"},
        ],
        "events": [{"when": "delay(a - b, lag) > 0.5", "set": {"y": 100}}],
    }

    def exact(t, first, second, lag):
        return 4 - np.exp(first + lag - t) - 3 * np.exp(second + lag - t)

    FORWARD.check(model, [1.5, 3], exact, outputs=["y"])


def test_a_dose_that_moves_away_from_the_end_of_the_history():
    model = {
        "states": {"a": 0, "y": 0},
        "parameters": {"at": 0},
        "equations": {"a": "-a", "y": "delay(a, 1)"},
        "history": {"a": 0},
        "doses": [{"state": "a", "amount": 1, "at": "at"}],
    }
    FORWARD.check(model, [2], lambda t, at: 1 - np.exp(at + 1 - t), outputs=["y"])
