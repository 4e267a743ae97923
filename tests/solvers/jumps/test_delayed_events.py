"""Events that act some time after they fire."""

import numpy as np
import pytest

import sensemble
from tests.jobs import TIGHT


def ticking(delay, **parameters):
    """It fires whenever x passes a whole number, and y keeps a fading trace of each run."""
    return {
        "states": {"x": 0, "y": 0},
        "parameters": parameters,
        "equations": {"x": "v", "y": "-y"},
        "events": [
            {"when": "x > 1", "set": {"x": 0}},
            {"when": "x > 1", "delay": delay, "set": {"y": "y + 1"}},
        ],
    }


def trace(t, times):
    return sum(np.exp(time - t) for time in times if time.real < t)


def test_several_runs_wait_at_once(way):
    def exact(t, v, d):
        return trace(t, [n / v + d for n in range(1, 30)])

    values = {"v": [1.1, 2.3, 3.1], "d": [0, 1.9, 3.3]}
    way.check(ticking("d", v=1, d=1), [2.2, 6.1], exact, values, outputs=["y"])


def test_a_later_run_can_overtake(way):
    def exact(t, v, d):
        return trace(t, [n / v + d * v / n for n in range(1, 30)])

    way.check(ticking("d/t", v=1.3, d=5), [4.7, 6.1, 8], exact, outputs=["y"])


def test_it_reads_the_states_as_it_acts_and_can_stop(way):
    model = {
        "states": {"x": 0},
        "parameters": {"v": 2, "d": 0.7},
        "equations": {"x": "v"},
        "events": [
            {"when": "x > 1", "delay": "d*x", "set": {"x": "x^2"}},
            {"at": 1, "delay": "3*d", "stop": True},
        ],
    }

    def exact(t, v, d):
        return (1 + v * d) ** 2 + v * (t - 1 / v - d) if t < 3 else np.nan

    way.check(model, [2, 4], exact, status=1)


def test_a_full_queue_and_a_negative_delay_fail_the_member():
    job = {"model": ticking("d", v=1, d=1), "time": {"end": 30}, "solver": TIGHT}
    job["ensemble"] = {"values": {"d": [15.5, 16.5, -1]}}
    result = sensemble.run(job)
    assert result["status"].tolist() == [0, 9, 5]
    assert "solver.max_pending" in result.warnings[1]
    assert sensemble.run(job | {"solver": {"max_pending": 17}})["status"].tolist() == [0, 0, 5]


def test_time_cannot_run_backward():
    with pytest.raises(sensemble.JobError, match=r"events\[1\].delay: time runs backward"):
        sensemble.run({"model": ticking(1, v=1), "time": {"end": -1}})
