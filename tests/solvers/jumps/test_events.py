"""Events against closed forms: their times, their order, and how they end a member."""

import numpy as np
import pytest

import sensemble
from tests.jobs import TIGHT, one_state


def ball(floor=0, **event):
    return {
        "states": {"h": f"{floor} + drop", "v": 0},
        "parameters": {"drop": 10.0, "g": 9.81, "r": 0.8},
        "equations": {"h": "v", "v": "-g"},
        "events": [{"when": f"h < {floor}"} | (event or {"set": {"v": "-r*v"}})],
    }


def bounced(t, drop, g, r):
    speed = np.sqrt(2 * g * drop)
    left = -speed / g
    while t > (left + 2 * speed / g).real:
        left, speed = left + 2 * speed / g, r * speed
    return (t - left) * (speed - g * (t - left) / 2), speed - g * (t - left)


def test_many_bounces_between_steps_that_have_no_error_to_bound_them(way):
    way.check(ball(), [1, 5, 9, 12.5], bounced, {"r": [0.8, 0.95, 1]})


@pytest.mark.parametrize("floor", [0, 1, 100])
@pytest.mark.slow
def test_bounces_that_close_in_on_a_time_end_with_a_status(way, floor):
    r = np.array([0.01, 0.3, 0.8, 0.97])
    found = way.run(ball(floor), [1, 100], {"r": r}, ["g"])
    assert found["status"].tolist() == [6] * 4
    assert np.isnan(found["y"][:, 1]).all()
    np.testing.assert_allclose(found["t_final"], (20 / 9.81) ** 0.5 * (1 + r) / (1 - r), rtol=1e-5)


def test_a_crossing_that_barely_happens_is_not_missed(way):
    model = {
        "states": {"x": 0, "v": 1, "n": 0, "last": 0},
        "parameters": {"w": 1.0, "level": 0.5},
        "equations": {"x": "w*v", "v": "-w*x", "n": 0, "last": 0},
        "events": [{"when": "x > level", "set": {"n": "n + 1", "last": "t"}}],
    }

    def exact(t, w, level):
        return (0, 0) if level.real > 1 else (5, (8 * np.pi + np.arcsin(level + 0j)) / w)

    levels = {"level": [0.5, 0.99, 0.9999, 1.0001]}
    way.check(model, [30], exact, levels, outputs=["n", "last"], rtol=2e-4)
    loose = way.run(model, [30], levels, ["w"], ["n"], rtol=1e-6, atol=1e-6)
    assert loose["y"].ravel().tolist() == [5, 5, 5, 0]


def test_twins_that_fire_together_keep_their_own_derivatives(way):
    model = {
        "states": {"a": 0, "b": 0},
        "parameters": {"p": 1.5, "q": 1.5},
        "equations": {"a": "p - a", "b": "q - b"},
        "events": [{"when": "a > 1", "set": {"a": 0}}, {"when": "b > 1", "set": {"b": 0}}],
    }

    def neuron(t, drive):
        period = np.log(drive / (drive - 1))
        return -drive * np.expm1(t // period.real * period - t)

    way.check(model, [1.5, 7], lambda t, p, q: (neuron(t, p), neuron(t, q)))


@pytest.mark.every_engine
def test_a_chain_of_jumps_at_one_instant_moves_with_its_first(way):
    """A dose lifts y over a threshold, whose event sets off another, which switches a rate."""
    model = {
        "states": {"y": 0, "flag": 0, "since": 0, "z": 0, "u": 0},
        "parameters": {"lag": 0.7, "k": 0.5},
        "equations": {
            "y": "-k*y",
            "flag": 0,
            "since": 0,
            "z": "where(flag == 2, t - since, 0)",
            "u": "where(y > 1, 1, 0)",
        },
        "doses": [{"state": "y", "amount": 2, "at": "lag"}],
        "events": [
            {"when": "flag == 1", "set": {"flag": 2, "since": "t"}},
            {"when": "y > 1", "set": {"flag": 1}},
        ],
    }

    def exact(t, lag, k):
        above = t - lag if t < 2 else np.log(2) / k
        return 2 * np.exp(-k * (t - lag)), 2, lag, (t - lag) ** 2 / 2, above

    way.check(model, [1, 4], exact)


def test_the_order_at_one_instant():
    digits = [
        {"when": "t >= 1", "set": {"y": "10*y + 4"}},
        {"at": 1, "set": {"y": "10*y + 2"}},
        {"at": "0.1*3/0.3", "set": {"y": "10*y + 3"}},
        {"when": "t >= 1", "set": {"y": "10*y + 5"}},
    ]
    model = one_state(0, 0) | {"events": digits, "doses": [{"state": "y", "amount": 1, "at": 1}]}
    assert sensemble.run({"model": model, "time": {"end": 1}})["y"].item() == 12345


def test_assignments_read_the_values_from_before_and_a_true_start_does_not_fire():
    model = {
        "states": {"a": 1, "b": 2, "n": 0},
        "equations": {"a": 0, "b": 0, "n": 0},
        "events": [
            {"at": 0, "set": {"a": "b", "b": "a"}},
            {"when": "t >= 0", "set": {"n": "n + 1"}},
            {"when": "cos(t) > 0", "set": {"n": "n + 10"}},
        ],
    }
    found = sensemble.run({"model": model, "time": {"save": [0, 4, 5]}})["y"][0]
    assert found.tolist() == [[2, 1, 0], [2, 1, 0], [2, 1, 10]]


def test_what_simultaneous_doses_undo_does_not_fire_but_what_an_event_undoes_does():
    model = {
        "states": {"a": 0, "b": 0, "n": 0, "x": 0},
        "parameters": {"D": 1},
        "equations": {"a": 0, "b": 0, "n": 0, "x": 1},
        "doses": [{"state": name, "amount": "D", "at": 1} for name in "ab"],
        "events": [
            {"when": "a > b", "set": {"n": "n + 100"}},
            {"when": "x > 0.6", "set": {"x": 0}},
            {"when": "x > 0.6", "set": {"n": "n + 1"}},
        ],
    }
    assert sensemble.run({"model": model, "time": {"end": 2}, "outputs": "n"})["y"].item() == 3


def test_events_that_set_each_other_off_for_ever_end_with_a_status():
    events = [{"when": f"y == {a}", "set": {"y": b}} for a, b in ((1, 2), (2, 1))]
    model = one_state(0, 0) | {"events": [{"at": 1, "set": {"y": 1}}, *events]}
    result = sensemble.run({"model": model, "time": {"save": [0.5, 1, 2]}})
    assert (result["status"].item(), result["t_final"].item()) == (6, 1)
    np.testing.assert_array_equal(result["y"].ravel(), [0, np.nan, np.nan])
    assert "came ever faster" in result.warnings[0]


def test_backward_in_time(way):
    events = [{"when": "y > 2", "set": {"y": "y - 1"}}, {"at": "T", "set": {"y": "y/3"}}]
    model = one_state("-k*y", 1, k=1.0, T=-0.8) | {"events": events}

    def exact(t, k, **_):
        return np.exp(-k * t) / 2 * (1 / 3 if t < -0.8 else 1)

    way.check(model, [-0.75, -2], exact)


@pytest.mark.every_engine
def test_a_loss_ends_at_a_stop_whose_time_it_feels(way):
    drop, g = np.array([10, 100]), 9.81
    result = sensemble.run(
        {
            "model": ball(stop=True),
            "ensemble": {"values": {"drop": drop}},
            "time": {"save": [1, 2]},
            "analysis": {
                "kind": "gradient",
                "mode": way.mode,
                "wrt": ["drop", "g"],
                "loss": {"sum": "h", "integral": 1},
            },
            "solver": TIGHT | {"engine": way.engine, "method": way.method},
        }
    )
    fall = (20 / g) ** 0.5
    assert result["status"].tolist() == [1, 0]
    assert not result.warnings
    np.testing.assert_allclose(result["loss"], [10 - g / 2 + fall, 200 - 2.5 * g + 2])
    wanted = [[1 + fall / 20, -0.5 - fall / (2 * g)], [2, -2.5]]
    np.testing.assert_allclose(result["gradient"], wanted, rtol=1e-6)


@pytest.mark.parametrize("fast", [1e4, 1e9])
@pytest.mark.slow
def test_a_stiff_state_that_crosses_a_threshold_gives_the_right_derivative(way, fast):
    """Its rate is its error times `fast`, which says nothing of its slope."""
    model = {
        "states": {"y": 1, "seen": 0, "copy": 0},
        "parameters": {"w": 1.0, "level": 0.3, "T": 0.9},
        "equations": {"y": f"{fast}*(cos(w*t) - y) - w*sin(w*t)", "seen": 0, "copy": 0},
        "events": [{"when": "y < level", "set": {"seen": "t"}}, {"at": "T", "set": {"copy": "y"}}],
    }

    def exact(t, w, level, **others):
        return np.cos(w * t), np.arccos(level + 0j) / w, np.cos(w * others["T"])

    way.check(model, [2, 3], exact, rtol=1e-5)


def test_a_slow_crossing_of_a_product_that_is_also_a_rate():
    """Rounded with its sum or apart, the product can lie on either side of the level."""
    model = {"states": {"y": 1, "fired": 0}, "parameters": {"k": 0.01, "level": 1}}
    model |= {
        "equations": {"y": "k*y", "fired": 0},
        "events": [{"when": "k*y > level", "set": {"fired": "t"}}],
    }
    levels = np.linspace(0.0101, 0.011, 2000)
    result = sensemble.run(
        {"model": model, "ensemble": {"values": {"level": levels}}, "time": {"end": 10}}
    )
    assert not result["status"].any()
    np.testing.assert_allclose(result["y"][:, 0, 1], 100 * np.log(100 * levels), 1e-6)
