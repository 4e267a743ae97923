"""Peaks, troughs, areas and times above a level, and events that repeat."""

import numpy as np
import pytest

import sensemble
from tests.dosing import rows
from tests.jobs import TIGHT, one_state

ORAL = {
    "states": {"gut": 0, "c": 0},
    "parameters": {"ka": 1.5, "k": 0.2, "lag": 0.5},
    "equations": {"gut": "-ka*gut", "c": "ka*gut - k*c"},
    "doses": [{"state": "gut", "amount": 1, "at": "lag", "every": 12}],
}
PEAK = {"cmax": {"max": "c"}, "tmax": {"argmax": "c"}}


def after_doses(count, ka, k):
    """c = a exp(-k s) - b exp(-ka s) at a time s after the last of them, and its peak's s."""
    a, b = (ka / (ka - k) * sum(np.exp(-12 * n * r) for n in range(count)) for r in (k, ka))
    return lambda s: a * np.exp(-k * s) - b * np.exp(-ka * s), np.log(ka * b / (k * a)) / (ka - k)


@pytest.mark.every_engine
def test_the_peak_so_far_and_the_trough_of_a_window(way):
    def exact(t, ka, k, lag):
        count = int(t // 12) + 1
        level, top = after_doses(count, ka, k)
        top = top if t > 1 else t - lag
        trough = after_doses(1, ka, k)[0](12) if t > 12 else 0
        return level(top), 12 * (count - 1) + lag + top, trough

    metrics = PEAK | {"trough": {"min": "c", "from": 8, "to": 20}}
    values = {"ka": [0.9, 1.5, 4], "k": [0.3, 0.2, 0.05]}
    way.check(ORAL | {"metrics": metrics}, [0.75, 7, 22], exact, values, outputs=[*metrics])


def test_extremes_at_jumps_and_at_the_ends_of_a_window(way):
    """An infusion, and then a bolus at the very end of one window and the start of another."""
    metrics = {
        "top": {"max": "y", "to": "at"},
        "when": {"argmax": "y", "to": "at"},
        "before": {"min": "y", "from": "d", "to": "at"},
        "after": {"max": "y", "from": "at"},
        "lowest_at": {"argmin": "y", "from": 0.1},
        "area": {"integral": "y", "from": "d", "to": "at"},
        "above": {"time_above": "y", "level": "mic", "from": "at"},
        "same": {"time_above": "y > mic and t > at"},
    }
    doses = [{"amount": 1, "at": 0, "duration": "d"}, {"amount": 2, "at": "at"}]
    model = one_state("-k*y", 0, k=0.3, d=1.5, at=4.0, mic=1.0)
    model |= {"doses": [{"state": "y"} | dose for dose in doses], "metrics": metrics}

    def exact(t, k, d, at, mic):
        top = (1 - np.exp(-k * d)) / (k * d)
        low = top * np.exp(-k * (at - d))
        above = np.log((low + 2) / mic) / k
        return top, d, low, low + 2, 0.1, (top - low) / k, above, above

    way.check(model, [9], exact, outputs=[*metrics])


def test_the_peak_of_a_state_that_follows_another_very_fast(way):
    def exact(t, ka, k, lag):
        level, top = after_doses(1, ka, k)
        return level(top), lag + top

    model = ORAL | {"states": {"gut": 0, "c": 0, "z": 0}}
    model["equations"] = ORAL["equations"] | {"z": "1e9*(c - z)"}
    model["metrics"] = {"cmax": {"max": "z"}, "tmax": {"argmax": "z"}}
    way.check(model, [11], exact, {"ka": np.geomspace(0.5, 5, 8)}, outputs=[*PEAK])


def test_a_metric_in_a_rate_and_a_condition(way):
    model = ORAL | {"metrics": PEAK | {"auc": {"integral": "cmax", "from": 5}}}
    model["events"] = [{"when": "c < cmax/2 and auc > 9", "stop": True}]
    model["metrics"] |= {"end": {"max": "t"}}

    def exact(t, ka, k, lag):
        level, top = after_doses(1, ka, k)
        return level(top) * (t - 5), t

    way.check(model, [11], exact, {"ka": np.geomspace(0.6, 9, 16)}, outputs=["auc", "end"])


def test_second_derivatives_of_a_peak_and_its_time():
    model = ORAL | {"metrics": PEAK}
    analysis = {"kind": "hessian", "loss": {"final": "cmax*tmax"}}
    job = {"model": model, "time": {"end": 11}, "analysis": analysis, "solver": TIGHT}

    def gradient(x):
        found = [(*after_doses(1, ka, k), lag) for ka, k, lag in x + 1e-30j * np.eye(3)]
        return np.array([(level(top) * (top + lag)).imag * 1e30 for level, top, lag in found])

    x = np.array([*ORAL["parameters"].values()])
    wanted = [(gradient(x + step) - gradient(x - step)) / 2e-5 for step in 1e-5 * np.eye(3)]
    np.testing.assert_allclose(sensemble.run(job)["hessian"][0], wanted, 1e-5, 1e-7)


@pytest.mark.parametrize(
    "parts",
    [
        {"states": {"x": 0, "z": 0}, "equations": {"x": "cos(t)"}, "algebraic": {"z": "z - a*x"}},
        {"states": {"z": 0, "x": 0}, "equations": {"x": 1, "z": "a*cos(delay(x, 1) + min(t, 1))"}},
        {
            "states": {"x": [0] * 300},
            "equations": {"x": "a*cos(t)"},
            "definitions": {"z": "mean(x)"},
        },
        {"states": {"x": 0}, "equations": {"x": 0}, "definitions": {"z": "a*sin(t)"}},
    ],
    ids=["algebraic", "delay", "array", "time"],
)
def test_other_kinds_of_equation(parts):
    model = parts | {"parameters": {"a": 2}, "metrics": {"m": {"max": "z"}, "at": {"argmax": "z"}}}
    job = {"model": model, "time": {"end": 3}, "outputs": ["m", "at"], "solver": TIGHT}
    result = sensemble.run(job | {"analysis": {"kind": "jacobian"}})
    np.testing.assert_allclose(result["y"].ravel(), [2, np.pi / 2], 1e-7)
    np.testing.assert_allclose(result["jacobian"].ravel(), [1, 0], atol=1e-6)


@pytest.mark.parametrize(
    "parts",
    [
        {"equations": {"g": "-g", "c": "g - c"}, "algebraic": {"z": "z - c"}},
        {"equations": {"g": "-g", "c": 0, "z": "delay(g, lag) - z"}},
    ],
    ids=["algebraic", "delay"],
)
def test_a_peak_of_other_kinds_of_equation_that_start_at_rest(parts):
    """From s = 0 on, z is a s exp(-s)."""
    model = parts | {"states": dict.fromkeys("gcz", 0), "parameters": {"a": 2, "T": 4, "lag": 0.3}}
    model["doses"] = [{"state": "g", "amount": "a", "at": "T"}]
    model["metrics"] = {"m": {"max": "z"}, "at": {"argmax": "z"}}
    job = {"model": model, "time": {"end": 7}, "outputs": ["m", "at"], "solver": TIGHT}
    result = sensemble.run(job | {"analysis": {"kind": "jacobian"}})
    is_delayed = "algebraic" not in parts
    np.testing.assert_allclose(result["y"].ravel(), [2 / np.e, 5 + 0.3 * is_delayed], 1e-7)
    wanted = [[1 / np.e, 0, 0], [0, 1, is_delayed]]
    np.testing.assert_allclose(result["jacobian"][0, 0], wanted, atol=1e-6)


@pytest.mark.parametrize("compartments", [{}, {"y": {"bioavailability": 1}}], ids=["plain", "F"])
def test_a_dose_at_a_windows_start_or_at_an_event_however_it_is_written(compartments):
    """Each subject has 1 every 12 hours. The last has its V doubled with the second dose."""
    records = rows("""
        ID TIME AMT II ADDL V
        1 0 1 12 2 1
        1 30 . . . .
        2 0 . . . 1
        2 0 1 12 2 .
        2 12 . . . .
        2 30 . . . .
        3 0 1 . . 1
        3 12 . . . .
        3 12 1 . . .
        3 24 1 . . .
        3 30 . . . .
        4 0 1 . . 1
        4 12 1 12 1 2
        4 30 . . . .
    """)
    metrics = {"low": {"min": "y"}, "trough": {"min": "y", "from": 12}, "top": {"max": "y/V"}}
    model = {"states": {"y": 0, "seen": 0}, "equations": {"y": "-y/20", "seen": 0}}
    model |= {"metrics": metrics, "compartments": compartments}
    model["events"] = [{"at": 24, "set": {"seen": "y"}}]
    records["covariates"] = "previous"
    result = sensemble.run({"model": model, "records": records, "outputs": [*metrics, "seen"]})
    q = np.exp(-0.6)
    wanted = [[q, q + q * q, top, 1 + q + q * q] for top in [1 + q + q * q] * 3 + [1]]
    np.testing.assert_allclose(result["y_final"], wanted, 1e-5)


def test_a_repeated_event(way):
    def exact(t, k, first, gap):
        times = [first + n * gap for n in range(5) if 0 <= (first + n * gap).real < t]
        return np.exp(-k * t) + sum(time * np.exp(k * (time - t)) for time in times)

    model = one_state("-k*y", k=0.3, first=1.0, gap=2.0)
    model["events"] = [{"at": "first", "every": "gap", "count": 5, "set": {"y": "y + t"}}]
    way.check(model, [4, 20], exact, {"first": [1, -2.5]})


def test_an_event_repeats_backward_too():
    model = one_state(0, 0) | {"events": [{"at": 5, "every": 2, "set": {"y": "y + t"}}]}
    assert sensemble.run({"model": model, "time": {"start": 4, "end": 0}})["y"].item() == 3 + 1


def test_a_window_outside_the_span_earns_a_warning():
    model = one_state(0) | {"metrics": {"area": {"integral": "y", "to": 24}}}
    result = sensemble.run({"model": model, "time": {"end": 12}, "outputs": "area"})
    assert result["y"].item() == pytest.approx(12)
    assert "model.metrics.area.to is 24, outside the span" in result.warnings[0]


@pytest.mark.parametrize(
    ("parts", "time", "words"),
    [
        ({"metrics": {"m": {"max": "x"}}}, {}, "model.metrics.m.max: unknown name 'x'"),
        ({"metrics": {"m": {"max": "m"}}}, {}, "model.metrics.m.max: .* circle"),
        ({"metrics": {"m": {"max": "y", "min": "y"}}}, {}, "exactly one of"),
        ({"metrics": {"m": {"max": "y", "from": "y"}}}, {}, "m.from: .* cannot depend on a state"),
        ({"metrics": {"m": {"max": "y", "from": 2, "to": 1}}}, {}, "not after from"),
        ({"metrics": {"y": {"max": "y"}}}, {}, "already a state"),
        ({"metrics": {"m": {"max": "y"}}}, {"end": -1}, "only go forward"),
        ({"metrics": {"m": {"max": "y"}}}, {"steady": True}, "no course in time"),
        ({"events": [{"when": "y > 1", "every": 1, "stop": True}]}, {}, "Use at"),
        ({"events": [{"at": 1, "count": 2, "stop": True}]}, {}, "Give the interval"),
    ],
)
def test_refusals(parts, time, words):
    with pytest.raises(sensemble.JobError, match=words):
        sensemble.run({"model": one_state("-y") | parts, "time": time or {"end": 3}})
