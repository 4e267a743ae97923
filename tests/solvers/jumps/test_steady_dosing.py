"""Periodic steady states, against closed forms and SciPy."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.optimize import fsolve

import sensemble
from tests.dosing import left_of, rows
from tests.jobs import one_state
from tests.solvers.jumps.test_regimens import assert_near, warnings_of

JACOBIAN = {"kind": "jacobian"}


def steadily(model, save, values=None, **parts):
    dose = {"state": next(iter(model["states"])), "amount": 100, "at": 0, "every": 24}
    job = {"model": model | {"doses": [dose | {"steady": True}]}, "time": {"save": save}}
    return sensemble.run(job | {"ensemble": values and {"values": values}} | parts)


def test_saturable_elimination_has_a_steady_state_only_below_its_capacity():
    """The trough a solves 24 V = 100 + K log(1 + 100/a)."""
    capacity = np.array([4.17, 4.5, 8, 4.16, 1, 0])
    model = one_state("-V*y/(K + y)", 0, V=1, K=30)
    result = steadily(model, [0], {"V": capacity}, analysis=JACOBIAN)
    assert result["status"].tolist() == [0, 0, 0, 7, 7, 7]
    for at, values in enumerate(np.column_stack([capacity[:3], [30] * 3])):
        nudged = values + 1e-30j * np.eye(2)
        peaks = 100 + 100 / np.expm1((24 * nudged[:, 0] - 100) / nudged[:, 1])
        assert_near(result["y"][at, 0, 0], peaks[0].real, 2e-5)
        assert_near(result["jacobian"][at, 0, 0], peaks.imag * 1e30, 2e-5)


def test_of_two_stable_orbits_it_finds_the_one_that_repeated_doses_reach():
    """The doses move y up by less than 1e-4, so it ends on its own side of 0.3."""
    starts = np.linspace(0.1, 2, 192)
    model = one_state("k*y*(y/0.3 - 1)*(1 - y)", 1, k=1e-3)
    model["doses"] = [{"state": "y", "amount": 1e-7, "at": 0, "every": 24, "steady": True}]
    job = {"model": model, "time": {"end": 1}, "ensemble": {"values": {"y": starts}}}
    result = sensemble.run(job)
    is_solved = result["status"] == 0
    assert is_solved[abs(starts - 0.3) > 0.02].all()
    np.testing.assert_allclose(result["y"][is_solved, 0, 0], starts[is_solved] > 0.3, atol=1e-4)


def test_a_very_slow_state_with_feedback_is_not_taken_to_be_steady():
    model = {"states": {"c": 0, "y": 3}, "parameters": {"k": 1}}
    model["equations"] = {"c": "-c", "y": "k*y*(1 - y)"}
    result = steadily(model, [0], {"k": [1e-2, 1e-4, 1e-5]}, analysis=JACOBIAN)
    assert not result["status"].any()
    np.testing.assert_allclose(result["y"][:, 0, 1], 1, 1e-4)


def test_a_baseline_an_accumulator_and_metrics():
    """With e = 0 the slow response rests from the first cycle on, but its derivative does not."""
    model = {
        "states": {"a": 0, "r": 10, "total": 1},
        "parameters": {"e": 0},
        "equations": {"a": "-0.1*a", "r": "1e-3*(10 - r) + e*a", "total": "a"},
        "metrics": {"area": {"integral": "a"}, "trough": {"min": "a"}},
    }
    records = rows("TIME AMT SS II\n0 7 0 .\n8 100 1 24\n20 . . .\n20 50 2 24\n26 . . .")
    job = {"model": model, "records": records, "analysis": JACOBIAN}
    result = sensemble.run(job | {"outputs": ["a", "r", "total", "area", "trough"]})

    def level(k, *ages):
        doses = zip((100, 50), ages, strict=False)
        return sum(amount * np.exp(-k * age) / -np.expm1(-24 * k) for amount, age in doses)

    first = (level(0.1, 0) - level(0.1, 12)) / 0.1
    areas = [first, first + (level(0.1, 12, 0) - level(0.1, 18, 6)) / 0.1]
    for at, (ages, area) in enumerate(zip([(12,), (18, 6)], areas, strict=True)):
        wanted = [level(0.1, *ages), 10, 1 + area, area, level(0.1, 12)]
        np.testing.assert_allclose(result["y"][0, at], wanted, 1e-5)
        slope = (level(1e-3, *ages) - level(0.1, *ages)) / (0.1 - 1e-3)
        assert result["jacobian"][0, at, 1, 0] == pytest.approx(slope, rel=1e-5)
    assert ["'total' only accumulates" in text for text in result.warnings] == [True]


def test_a_peak_is_found_where_the_run_in_is_stiff_or_at_rest():
    """There the sign of a slope is noise. Every other subject has a constant infusion."""
    equations = {"g": "-g", "c": "g - k*c - x*(c - 2*p)", "p": "x*(c - 2*p)"}
    model = {"states": dict.fromkeys(equations, 0), "parameters": {"k": 1, "x": 1e5}}
    model |= {"equations": equations, "metrics": {"peak": {"max": "c"}}}
    rates, table, wanted = np.linspace(0.05, 0.4, 40), [], []
    for at, k in enumerate(rates):
        dose = {"AMT": 0, "RATE": 10, "CMT": 2, "x": 0.1} if at % 2 else {"AMT": 100, "II": 12}
        table += [{"ID": at, "TIME": 0, "SS": 1, "x": 1e5} | dose, {"ID": at, "TIME": 12}]
        matrix = np.array([[-1, 0, 0], [1, -k - 1e5, 2e5], [0, 1e5, -2e5]])
        first = np.linalg.solve(np.eye(3) - expm(12 * matrix), [100, 0, 0])
        values, modes = np.linalg.eig(matrix)
        shares = modes[1] * np.linalg.solve(modes, first)
        levels = np.exp(np.outer(np.linspace(0, 5, 10_001), values)) @ shares
        wanted.append(10 / k if at % 2 else levels.max())
    job = {"model": model, "records": {"rows": table}, "ensemble": {"values": {"k": rates}}}
    result = sensemble.run(job | {"outputs": ["peak"]})
    assert not result["status"].any()
    np.testing.assert_allclose(result["y"].ravel(), wanted, 1e-5)


@pytest.mark.slow
def test_steady_doses_share_a_period_which_has_a_derivative():
    model = one_state("-k*y", 0, k=0.05, every=12, lag=31, length=17)
    model["compartments"] = {"y": {"lag": "lag"}}
    model["doses"] = [
        {"state": "y", "amount": 9, "at": 3, "every": "2*every", "steady": True, "count": 1},
        {
            "state": "y",
            "amount": 5,
            "at": 0,
            "every": "every",
            "steady": True,
            "duration": "length",
        },
        {"state": "y", "amount": 2, "at": 1},
    ]

    def level(t, k, every, lag, length):
        ages, back = t - lag - every * np.arange(-100, 9), t - lag + 2 * every * np.arange(50)
        single = left_of(np.array([t - lag - 1]), 2, 0, k)
        return left_of(back - 3, 9, 0, k) + left_of(ages, 5, length, k) + single

    save, values = [2.5, 9, 40, 70], [*model["parameters"].values()]
    job = {"model": model, "time": {"start": 2, "save": save}, "analysis": JACOBIAN}
    result = sensemble.run(job)
    wanted = np.array([[level(t, *values + 1e-30j * by) for by in np.eye(4)] for t in save])
    assert_near(result["y"].ravel(), wanted[:, 0].real, 5e-6)
    assert_near(result["jacobian"][0, :, 0] * values, wanted.imag * 1e30 * values, 5e-6)
    assert (result["t_final"].item(), result.warnings) == (70, [])


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["forward", "adjoint"])
def test_stiff_binding_keeps_its_total(mode):
    def peak(k, total):
        def rates(_, y):
            bound = 50 * y[0] * (total - y[1]) - 400 * y[1]
            return [-k * y[0] - bound, bound]

        def solve(y, end):
            return solve_ivp(
                rates, (0, end), y + np.array([100, 0]), "LSODA", rtol=1e-12, atol=1e-12
            ).y[:, -1]

        return solve(fsolve(lambda y: solve(y, 24) - y, [150, 19], xtol=1e-9, epsfcn=1e-9), 5)[1]

    model = {
        "states": {"drug": 0, "free": "total", "bound": 0},
        "parameters": {"k": 0.02, "total": 20},
        "reactions": [
            {"equation": "drug + free -> bound", "rate": "50*drug*free - 400*bound"},
            {"equation": "drug ->", "rate": "k*drug"},
        ],
    }
    analysis = {"kind": "gradient", "loss": {"sum": "bound"}, "mode": mode}
    result, values = steadily(model, [5], analysis=analysis), np.array([0.02, 20])
    wanted = [(peak(*values + h) - peak(*values - h)) / 2e-3 for h in 1e-3 * np.diag(values)]
    assert result["loss"].item() == pytest.approx(peak(*values), rel=2e-6)
    np.testing.assert_allclose(result["gradient"][0] * values, wanted, 2e-5)


@pytest.mark.slow
def test_an_orbit_that_repels_is_no_steady_state():
    model = {
        "states": {"x": 0, "v": 0, "z": 0},
        "parameters": {"g": 0},
        "equations": {"x": "g*x - v", "v": "g*v + z"},
        "algebraic": {"z": "z - x"},
    }
    result = steadily(model, [0], {"g": [-0.01, 0.01]})
    peak = 100 / (1 - np.exp(24 * (1j - 0.01)))
    assert result["status"].tolist() == [0, 7]
    assert_near(result["y"][0, 0], np.array([peak.real, peak.imag, peak.real]), 2e-5)


@pytest.mark.slow
def test_a_run_in_has_its_rows_covariates_and_time_but_no_events():
    model = {
        "states": {"y": 0, "alarms": 0},
        "equations": {"y": "-K*y + cos(pi*t/12)", "alarms": 0},
        "events": [{"when": "y < 60", "set": {"alarms": "alarms + 1"}}],
    }
    records = rows("TIME AMT SS II K\n0 . . . 9\n8 100 1 24 0.1\n9 . . . 0.1\n31 . . . 0.1")
    result = sensemble.run({"model": model, "records": records | {"covariates": "previous"}})
    t, turn = np.array([9, 31]), np.pi / 12
    forced = (np.exp(1j * turn * t) / (0.1 + 1j * turn)).real
    wanted = 100 * np.exp(-0.1 * (t - 8)) / -np.expm1(-2.4) + forced
    np.testing.assert_allclose(result["y"][0, 1:].T, [wanted, [0, 1]], 1e-5)
    assert ["The rates depend on t" in text for text in result.warnings] == [True]


def test_a_sum_of_nonlinear_solutions_earns_a_warning():
    (text,) = warnings_of(one_state("-y^2", 0), "TIME AMT SS II\n0 1 2 2\n1 . . .")
    assert "SS 2 adds two solutions" in text


def test_float32_is_refused():
    with pytest.raises(sensemble.JobError, match="needs float64"):
        steadily(one_state("-y", 0), [1], solver={"dtype": "float32"})


@pytest.mark.slow
def test_the_curve_of_a_fit_begins_at_the_steady_dose():
    def level(t):
        return 100 * np.exp(-0.1 * (np.array(t) - 8)) / -np.expm1(-2.4)

    records = [{"TIME": 8, "AMT": 100, "SS": 1, "II": 24}]
    records += [{"TIME": t, "DV": level(t)} for t in (9, 15, 30)]
    job = {"model": one_state("-k*y", 0, k=0.2), "records": {"rows": records}}
    result = sensemble.run(job | {"analysis": {"kind": "fit", "loss": {"sum": "(y - DV)^2"}}})
    (curve,) = result.curves
    assert (curve["t"][0], curve["t"][-1]) == (8, 30)
    np.testing.assert_allclose(curve["y"], level(curve["t"]), 1e-4)
