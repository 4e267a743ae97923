"""Switches in the rates, inputs and tables, against closed forms."""

import numpy as np
import pytest

import sensemble
from tests.jobs import TIGHT, one_state


def after(t, start):
    return t - start if t > np.real(start) else 0


@pytest.mark.parametrize(
    "rate",
    [
        "where(y < a, k, k/4)",
        "k*(y <= a) + k/4*(a < y)",
        "k*(5 - 3*sign(y - a))/8",
        "k - 0.75*k*min(floor(y/a), 1)",
        "k*(5 - 3*(y - a)/abs(y - a))/8",
    ],
)
@pytest.mark.slow
def test_a_rate_that_jumps_at_a_threshold(way, rate):
    model = one_state(rate, 0, k=0.9, a=1.0)
    way.check(model, [1, 3], lambda t, k, a: k * t - 0.75 * k * after(t, a / k), {"k": [0.2, 1.3]})


@pytest.mark.parametrize(
    ("rate", "exact"),
    [
        ("max(t - a, 0)", lambda t, a: after(t, a) ** 2 / 2),
        ("abs(t - a)", lambda t, a: after(t, a) ** 2 - t * t / 2 + a * t),
        ("where(t > a, (t - a)^2.5, 0)", lambda t, a: after(t, a) ** 3.5 / 3.5),
        ("t^2 > a", lambda t, a: after(t, a**0.5)),
        ("min(a, 1 - y)", lambda t, a: 1 - a * np.exp((1 - a) / a - t) if t > 1 else a * t),
        ("ceil(t/a)", lambda t, a: sum(after(t, n * a) for n in range(9))),
        (
            "atan2(sin(t/a), cos(t/a))",
            lambda t, a: t * t / (2 * a) - 2 * np.pi * after(t, np.pi * a),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.slow
def test_kinks_and_jumps_as_accurate_as_smooth_rates(way, rate, exact):
    way.check(one_state(rate, 0, a=0.6), [0.3, 2.9], exact)


def test_a_switch_at_the_very_start_has_the_derivative_of_a_later_one(way):
    way.check(one_state("where(t < a, 0, 3)", 0, a=0.0), [1], lambda t, a: 3 * (t - a))


@pytest.mark.parametrize(
    "is_on", ["t - P*floor(t/P) < P*duty", "sin(2*pi*t/P + pi*(0.5 - duty)) > cos(pi*duty)"]
)
def test_two_hundred_short_pulses(way, is_on):
    model = one_state(f"where({is_on}, 1, 0)", 0, P=0.5, duty=0.02)
    way.check(model, [100.2], lambda t, duty, **others: 201 * others["P"] * duty, rtol=1e-5)


def test_a_switch_may_guard_a_domain(way):
    """A tank drains, and stays empty."""
    model = {
        "states": {"a": 1, "b": 1},
        "parameters": {"k": 1.0},
        "equations": {"a": "-k", "b": "where(a > 0, a^1.5, 0) + max(a, 0)^2.5"},
    }

    def exact(t, k):
        left = after(1, k * t)
        return 1 - k * t, 1 + ((1 - left**2.5) / 2.5 + (1 - left**3.5) / 3.5) / k

    way.check(model, [0.5, 3], exact)


def test_a_condition_that_starts_as_not_a_number(way):
    model = {
        "states": {"a": 0, "b": 0, "y": 0},
        "parameters": {"k": 3.0},
        "equations": {"a": "k", "b": "2*t + 1", "y": "a/b > 1"},
    }
    way.check(model, [5], lambda t, k: k - 1, outputs=["y"])


@pytest.mark.slow
def test_a_jump_whose_motion_cannot_be_had_fails_its_member(way):
    """The condition turns false by becoming NaN, so it has no slope there."""
    model = one_state("where(acos(y) >= 0, k, k/4)", 0, k=1)
    assert way.run(model, [2], {"k": [0.25, 1]})["status"].tolist() == [0, 4]
    assert sensemble.run({"model": model, "time": {"end": 2}})["y"].item() == pytest.approx(1.25)


def test_a_state_at_rest_on_a_kink_or_decaying_onto_it(way):
    model = {
        "states": {"a": 0, "b": 1, "c": 0},
        "parameters": {"k": 30.0},
        "equations": {"a": "-k*abs(a)", "b": "-k*max(b, 0)", "c": "max(0, b) + min(a, 0)"},
    }
    found = way.check(model, [0.1, 50], lambda t, k: (0, np.exp(-k * t), -np.expm1(-k * t) / k))
    assert found["steps"].max() < 1500


@pytest.mark.parametrize("start", [0, 1])
def test_sliding_ends_with_a_status(way, start):
    found = way.run(one_state("where(y < 1, k, -k)", start, k=2), [0.25, 5])
    assert found["status"].tolist() == [6]
    assert found["steps"].max() < 2000
    np.testing.assert_allclose(found["t_final"], (1 - start) / 2, atol=1e-6)


def integral(knots, values, t, is_linear):
    """From 0 to t."""
    edges = np.unique(np.clip([0, *knots, t], min(0, t), max(0, t)))
    middles = (edges[1:] + edges[:-1]) / 2
    held = np.asarray(values)[np.maximum(np.searchsorted(knots, middles) - 1, 0)]
    heights = np.interp(middles, knots, values) if is_linear else held
    return np.sign(t) * heights @ np.diff(edges)


@pytest.mark.every_engine
def test_inputs_and_tables(way):
    rng = np.random.default_rng(3)
    knots, values = np.sort(rng.uniform(-4, 4, 40)), rng.normal(size=40)
    model = {
        "states": {"a": 0, "b": 0, "x": 0, "c": 0},
        "parameters": {"k": 0.8},
        "inputs": {
            "u": {"times": knots, "values": values},
            "w": {"times": knots, "values": values, "interpolation": "previous"},
        },
        "tables": {"f": {"x": knots, "values": values}},
        "definitions": {"read": "f(x)"},
        "equations": {"a": "k*u", "b": "w", "x": "-k", "c": "read"},
    }
    for save in ([0.5, 3.3, 7], [-6, -2.2, -0.1]):
        found = way.run(model, save, outputs=["a", "b", "c", "u", "read"])
        for t, y, by_k in zip(save, found["y"][0], found["jacobian"][0, :, :, 0], strict=True):
            line, step, swept = (
                integral(knots, values, *args) for args in ((t, True), (t, False), (-0.8 * t, True))
            )
            now, read, beside = np.interp([t, -0.8 * t, -0.8 * t + 1e-7], knots, values)
            np.testing.assert_allclose(y, [0.8 * line, step, -swept / 0.8, now, read], atol=1e-8)
            wanted = [line, 0, swept / 0.64 + t * read / 0.8, 0, -t * (beside - read) / 1e-7]
            np.testing.assert_allclose(by_k, wanted, atol=1e-6)


def test_an_input_read_at_its_own_time_has_its_new_value():
    steps = {"times": [0, 3 * 0.1, 1], "values": [1, 2, 3], "interpolation": "previous"}
    jump = {"times": [0, 3 * 0.1, 3 * 0.1, 1], "values": [0, 1, 5, 5]}
    model = one_state("u + v", 0) | {"inputs": {"u": steps, "v": jump}}
    job = {"model": model, "time": {"save": [0.3, 1]}, "outputs": ["u", "v", "y"], "solver": TIGHT}
    np.testing.assert_allclose(sensemble.run(job)["y"][0], [[2, 5, 0.45], [3, 5, 5.35]])


def test_a_table_of_a_delayed_time_and_of_a_parameter(way):
    model = one_state("step(t - lag)", "step(lag)", lag=0.4)
    model["tables"] = {"step": {"x": [0, 0, 1], "values": [0, 2, 4]}}
    way.check(model, [3], lambda t, lag: 2 + 2 * lag + 3 + 4 * (t - lag - 1))


def test_members_with_jumps_are_independent_to_the_bit(way):
    model = one_state("where(y > 2, -k*y, 1 - y*k/9)", 0, k=1, lag=1)
    model["doses"] = [{"state": "y", "amount": 1.5, "at": "lag", "every": 1.1}]
    model["events"] = [{"when": "y > 1.9", "set": {"y": "y/k"}}]
    rng = np.random.default_rng(0)
    values = {"k": rng.uniform(1.2, 3, 40), "lag": rng.uniform(0, 3, 40)}
    some = np.array([31, 2, 17, 18, 5, 9, 38, 20, 11])
    whole = way.run(model, [2, 5], values)
    part = way.run(model, [2, 5], {name: column[some] for name, column in values.items()})
    assert (whole["status"] == 0).any()
    for name in ("y", "jacobian", "steps", "status"):
        np.testing.assert_array_equal(part[name], whole[name][some], err_msg=name)
