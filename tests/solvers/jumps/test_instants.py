"""Conditions that hold for an instant, and events that one instant triggers several times."""

import numpy as np
import pytest

import sensemble


def counter(when, **parameters):
    """`n` counts the firings, and `y` is its integral."""
    return {
        "states": {"n": 0, "y": 0},
        "parameters": parameters,
        "equations": {"n": 0, "y": "n"},
        "events": [{"when": when, "set": {"n": "n + 1"}}],
    }


@pytest.mark.parametrize(
    ("when", "multiples"),
    [
        ("t == p or 2*p == t", [1, 2]),
        ("not (t/p != 3)", [3]),
        ("t == p*(n + 1) and n < 3", [1, 2, 3]),
        ("mod(t, p) == 0 and t > p and t < 4*p", [2, 3]),
        ("t >= 2*p and t <= 4*p and t/p == floor(t/p)", [2, 3, 4]),
        ("mod(t, p) == p/2 and t < 2*p", [0.5, 1.5]),
    ],
)
@pytest.mark.slow
def test_an_equality_of_the_time_fires_at_its_instants(way, when, multiples):
    def exact(t, p):
        past = [m * p for m in multiples if m * p.real <= t]
        return len(past), sum(t - at for at in past)

    way.check(counter(when, p=1.0), [2.05, 7.3], exact, {"p": [0.1, 0.7, 1 / 3, 1.7]})


@pytest.mark.parametrize(
    ("when", "count"),
    [
        ("mod(t, p) == 0 and mod(t, 7*p) != 0", 13),
        ("mod(t, p) == 0 and sign(t - 3*p) > 0", 12),
    ],
)
def test_an_instant_can_be_left_out(when, count):
    for p in (0.1, 1 / 3, 1.7, 24):
        result = sensemble.run({"model": counter(when, p=p), "time": {"end": 15.5 * p}})
        assert result["y"][0, 0, 0] == count


@pytest.mark.parametrize("when", ["t >= a and t < b", "t < b and t >= a"])
def test_a_window_of_no_length_never_opens(way, when):
    def exact(t, a, b):
        return (1, t - a) if b.real > a.real else (0, 0 * a)

    way.check(counter(when, a=2.0, b=2.0), [4], exact, {"a": [2, 2, 2], "b": [1, 2, 3]})


def test_windows_that_meet_are_one():
    model = counter("(t > 1 and t < a) or (t >= b and t < 4)", a=2, b=2)
    job = {"model": model, "ensemble": {"values": {"b": [2, 3]}}, "time": {"end": 5}}
    assert sensemble.run(job)["y"][:, 0, 0].tolist() == [1, 2]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("start", "end"), [(0.5, 100.5), (100.5, 0.5), (-50.5, 49.5)])
def test_every_instant_fires_once_in_any_direction_and_precision(dtype, start, end):
    periods = np.random.default_rng(0).uniform(0.3, 3, 200).astype(dtype)
    job = {
        "model": counter("mod(t, p) == 0", p=1),
        "ensemble": {"values": {"p": periods}},
        "time": {"start": start, "end": end},
        "solver": {"dtype": dtype},
    }
    wanted = abs(np.floor(end / periods) - np.floor(start / periods))
    np.testing.assert_array_equal(sensemble.run(job)["y"][:, 0, 0], wanted)


def test_a_value_saved_at_the_instant_is_that_after_the_event():
    result = sensemble.run({"model": counter("t == 0.3"), "time": {"save": [0.2, 0.1 * 3, 0.3]}})
    np.testing.assert_array_equal(result["y"][0, :, 0], [0, 1, 1])


def test_an_event_that_turns_true_twice_while_it_waits_fires_twice():
    events = [{"at": 1, "set": {"y": 1}}]
    events += [{"when": f"y == {y}", "set": {"y": y + 1}} for y in (1, 2, 3)]
    events += [{"when": "y == 1 or y == 3", "set": {"n": "n + 1"}}]
    model = {"states": {"n": 0, "y": 0}, "equations": {"n": 0, "y": 0}, "events": events}
    assert sensemble.run({"model": model, "time": {"end": 2}})["y"].ravel().tolist() == [2, 4]
