"""Dosing against the closed forms of linear models."""

import numpy as np
import pytest

import sensemble
from tests.jobs import TIGHT, one_state


def given(t, k, amount, at, duration=0):
    """What is left at `t` of one dose, under first-order loss."""
    if t < np.real(at) - 1e-12:
        return 0
    if duration == 0:
        return amount * np.exp(-k * (t - at))
    ran = duration if t > np.real(at + duration) else t - at
    return -amount / (duration * k) * np.expm1(-k * ran) * np.exp(-k * (t - at - ran))


def dosed(*doses, **parameters):
    return one_state("-k*y", 0, **parameters) | {"doses": [{"state": "y"} | d for d in doses]}


@pytest.mark.every_engine
def test_random_schedules_of_boluses_and_overlapping_infusions(way):
    rng = np.random.default_rng(0)
    ranges = {"k": (0.1, 2), "D": (1, 9), "lag": (0, 3), "gap": (0.3, 3), "T": (0.1, 5)}
    values = {name: rng.uniform(*span, 12) for name, span in ranges.items()}
    listed = [
        {"amount": rng.uniform(1, 5), "at": rng.uniform(0, 9), "duration": rng.choice([0, 0.4, 3])}
        for _ in range(9)
    ]
    model = dosed(
        {"amount": "D", "at": "lag", "every": "gap", "count": 4},
        {"amount": "2*D", "at": "1 + lag/2", "every": "gap", "count": 3, "duration": "T"},
        *listed,
        **dict.fromkeys(ranges, 1.0),
    )

    def exact(t, k, lag, gap, **others):
        amount, length = others["D"], others["T"]
        total = sum(given(t, k, amount, lag + n * gap) for n in range(4))
        total += sum(given(t, k, 2 * amount, 1 + lag / 2 + n * gap, length) for n in range(3))
        return total + sum(given(t, k, **dose) for dose in listed)

    way.check(model, rng.uniform(0, 12, 7).tolist(), exact, values)


@pytest.mark.parametrize("seed", range(20))
def test_lists_of_any_length_on_one_kernel(seed):
    rng = np.random.default_rng(seed)
    doses = [
        {
            "amount": rng.uniform(-1, 9),
            "at": rng.integers(30) / 10,
            "duration": rng.choice([0, 0.3]),
        }
        for _ in range(rng.integers(1, 400))
    ]
    save = np.arange(40) * 0.1
    job = {"model": dosed(*doses, k=0.7), "time": {"save": save}, "solver": TIGHT}
    wanted = [sum(given(t, 0.7, **dose) for dose in doses) for t in save]
    np.testing.assert_allclose(sensemble.run(job)["y"].ravel(), wanted, rtol=1e-7, atol=1e-7)


def test_oral_doses_whose_times_meet_the_samples_only_after_rounding(way):
    model = {
        "states": {"gut": 0, "blood": 0},
        "parameters": {"ka": 3.0, "k": 0.4, "lag": 0.0},
        "equations": {"gut": "-ka*gut", "blood": "ka*gut - k*blood"},
        "doses": [{"state": "gut", "amount": 5, "at": "lag", "every": 0.1}],
    }

    def exact(t, ka, k, lag):
        gut, plain = (sum(given(t, r, 5, lag + n * 0.1) for n in range(99)) for r in (ka, k))
        return gut, ka / (ka - k) * (plain - gut)

    assert 3 * 0.1 > 0.3
    way.check(model, [0, 0.3, 0.35, 0.6, sum([0.1] * 8), 1.2], exact)


def test_a_start_in_the_middle_of_a_schedule(way):
    model = dosed(
        {"amount": 1, "at": "lag", "every": 1, "count": 6, "duration": 2.5}, k=0.5, lag=0.25
    )

    def exact(t, k, lag):
        begins = [3 if n < 3 else lag + n for n in range(6)]
        lengths = [lag + n + 2.5 - begin for n, begin in enumerate(begins)]
        pairs = list(zip(begins, lengths, strict=True))[1:]
        return sum(given(t, k, length / 2.5, begin, length) for begin, length in pairs)

    way.check(model, [3.1, 5, 9], exact, start=3)


def test_a_duration_of_zero_is_a_bolus_and_a_tiny_one_keeps_the_amount(way):
    model = dosed({"amount": "D", "at": 100, "duration": "T"}, k=0.5, D=2, T=0)
    found = way.run(model, [102], {"T": [0, 1e-20, 1e-11, 1e-4]}, ["D", "T"])
    np.testing.assert_allclose(found["y"].ravel()[:3], 2 / np.e, rtol=1e-8)
    np.testing.assert_allclose(found["jacobian"][[0, 1, 3], 0, 0] * np.e, [[1, 0.5]] * 3, rtol=1e-4)


def test_invalid_doses_fail_their_own_member():
    dose = {"amount": "log(D)", "at": 0, "every": "gap", "count": "n", "duration": "T"}
    rows = [[2, 1, 2, 0], [-1, 1, 2, 0], [2, 0, 2, 0], [2, 1, 1.5, 0], [2, 1, 2, -1], [2, 1, 0, 0]]
    result = sensemble.run(
        {
            "model": dosed(dose, k=0, D=1, gap=1, n=1, T=0),
            "ensemble": {"columns": ["D", "gap", "n", "T"], "tensor": rows},
            "time": {"end": 5},
        }
    )
    assert result["status"].tolist() == [0, 5, 5, 5, 5, 0]
    np.testing.assert_allclose(result["y"].ravel()[[0, -1]], [2 * np.log(2), 0])


def test_float32(way):
    model = dosed(
        {"amount": 3, "at": "lag", "every": 0.1, "count": 40},
        {"amount": 7, "at": 1.7, "duration": 0.9},
        k=0.5,
        lag=0.3,
    )

    def exact(t, k, lag):
        return sum(given(t, k, 3, lag + n * 0.1) for n in range(40)) + given(t, k, 7, 1.7, 0.9)

    found = way.run(model, [0.9, 2.1, 4], dtype="float32", rtol=1e-5, atol=1e-6)
    assert found["y"].dtype == np.float32
    by_lag = [exact(t, 0.5, 0.3 + 1e-30j) for t in (0.9, 2.1, 4)]
    np.testing.assert_allclose(found["y"].ravel(), np.real(by_lag), rtol=1e-4)
    np.testing.assert_allclose(found["jacobian"][0, :, 0, 1], np.imag(by_lag) * 1e30, rtol=1e-3)


def test_a_dose_before_the_start_earns_a_warning():
    job = {"model": dosed({"amount": 1, "at": -1}, k=1), "time": {"end": 1}}
    result = sensemble.run(job)
    assert result["y"].item() == 0
    assert "model.doses[0] is at -1, before the start" in result.warnings[0]
