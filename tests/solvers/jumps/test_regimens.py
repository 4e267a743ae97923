"""Resets, lags, bioavailability and modelled infusions, against sums of exponentials."""

import numpy as np
import pytest

import sensemble
from sensemble_solvers.analyses import lower
from tests.dosing import left_of, levels, random_subject, rows
from tests.jobs import TIGHT, one_state
from tests.solvers.formats.sbml_models import sbml

UPTAKE = {
    "lag": "lag*(1 + 3*FORM)",
    "bioavailability": "F/(1 + FORM)",
    "rate": "R",
    "duration": "D*(2 - FORM)",
}
MODEL = one_state("-k*y", 0, k=1, lag=1, F=1, R=1, D=1) | {"compartments": {"y": UPTAKE}}


def exact(table, k, lag, share, rate, duration):
    def uptake(row):
        form = row["FORM"]
        return lag * (1 + 3 * form), share / (1 + form), rate, duration * (2 - form)

    return levels(table, k, uptake)


def slopes(table, values):
    return np.array([exact(table, *values + 1e-30j * by).imag * 1e30 for by in np.eye(5)]).T


def study(count):
    rng = np.random.default_rng(1)
    tables = [random_subject(rng) for _ in range(count)]
    values = rng.uniform([-3, 0, 0.3, 1, 0.1], [0.5, 8, 1.2, 20, 20], (count, 5))
    values[:, 0] = 10 ** values[:, 0]
    records = [row | {"ID": at, "DV": 1} for at, table in enumerate(tables) for row in table]
    ensemble = {"values": dict(zip(MODEL["parameters"], values.T, strict=True))}
    return tables, values, {"model": MODEL, "records": {"rows": records}, "ensemble": ensemble}


def assert_near(got, wanted, share):
    np.testing.assert_allclose(got, wanted, 0, share * (abs(wanted).max() + 1e-3))


def test_random_records_of_every_kind():
    tables, values, job = study(60)
    result = sensemble.run(job | {"analysis": {"kind": "jacobian"}})
    assert (result["status"].any(), result.warnings) == (False, [])
    for at, (table, own) in enumerate(zip(tables, values, strict=True)):
        times = [row["TIME"] for row in table if row["EVID"] == 0]
        assert result["t"][at, : len(times)].tolist() == times
        assert result["t_final"][at] == pytest.approx(times[-1], rel=1e-9)
        assert_near(result["y"][at, : len(times), 0], exact(table, *own).real, 5e-6)
        assert_near(result["jacobian"][at, : len(times), 0] * own, slopes(table, own) * own, 5e-6)


@pytest.mark.slow
def test_their_second_derivatives():
    tables, values, job = study(12)
    analysis = {"kind": "hessian", "loss": {"sum": "y*DV"}, "mode": "forward"}
    result = sensemble.run(job | {"analysis": analysis})
    for at, (table, own) in enumerate(zip(tables, values, strict=True)):
        steps = 1e-5 * np.diag(own)
        wanted = [(slopes(table, own + h) - slopes(table, own - h)).sum(0) / 2e-5 for h in steps]
        assert_near(result["hessian"][at] * np.outer(own, own), np.array(wanted) * own, 2e-5)


@pytest.mark.slow
def test_order_at_one_time_and_members_that_cannot_be_dosed(server):
    records = rows("""
        ID TIME EVID AMT II ADDL LAG
        1 0 1 1 2 5 0
        1 2 0 . . . .
        1 2 1 10 . . 1
        1 3 0 . . . .
        1 3 1 100 . . 1
        1 4 3 . . . .
        1 9 0 . . . .
        2 0 1 1 . . -1
        2 1 0 . . . .
    """)["rows"]
    records += [{"ID": 3, "TIME": at, "AMT": 1, "LAG": 50} for at in range(5)]
    model = one_state(0, 0) | {"compartments": {"y": {"lag": "LAG"}}}
    job = {"model": model, "records": {"rows": [*records, {"ID": 3, "TIME": 60}]}}
    result = server.client.run(job)
    assert (result["status"].tolist(), result["y"][0].ravel().tolist()) == ([0, 5, 9], [1, 12, 0])
    assert server.client.run(job | {"solver": {"max_pending": 4}})["y"][2, 0, 0] == 5


@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=pytest.mark.slow)])
def test_each_occasion_has_the_models_own_time(dtype):
    model = {
        "states": {"y": "BASE", "seen": 0},
        "equations": {"y": "t + u", "seen": 0},
        "inputs": {"u": {"times": [0, 3], "values": [0, 1], "interpolation": "previous"}},
        "doses": [{"state": "y", "amount": 100, "at": 2}],
        "events": [{"at": 1, "every": 2, "set": {"seen": "seen + 1"}}],
        "metrics": {"peak": {"argmax": "y", "to": 3.5}, "area": {"integral": 1, "from": 1}},
    }
    records = rows("TIME EVID BASE\n0 2 1\n6 0 1\n0 3 2\n4 0 2\n3 3 5\n5 0 5")
    job = {"model": model, "records": records, "outputs": ["y", "seen", "peak", "area"]}
    result = sensemble.run(job | {"solver": {"dtype": dtype}})
    wanted = [[1 + 18 + 3 + 100, 3, 3.5, 5], [2 + 8 + 1 + 100, 2, 3.5, 3], [5 + 8 + 2, 2, 3.5, 2]]
    np.testing.assert_allclose(result["y"][0], wanted, 1e-4 if dtype == "float32" else 1e-9)
    assert result["t"].tolist() == [[6, 4, 5]]


def test_a_reset_fires_no_event_and_keeps_no_peak():
    """Both conditions hold at the reset, as at the start. It comes as y rises in an open window."""
    events = [{"when": when, "set": {"seen": "seen + 1"}} for when in ("y < 1", "t < 1", "y > 3")]
    model = {"states": {"y": 0, "seen": 0}, "equations": {"y": 1, "seen": 0}, "events": events}
    model["metrics"] = {"peak": {"max": "y", "from": 2}}
    job = {"model": model, "records": rows("TIME EVID\n5 0\n0 3\n1.5 0\n4 0")}
    result = sensemble.run(job | {"outputs": ["seen", "peak"]})
    np.testing.assert_allclose(result["y"][0], [[1, 5], [0, 0], [1, 4]], atol=1e-9)


def test_a_models_own_doses_pass_through_their_compartments():
    names, save = ["a", "b", "c"], np.array([0.3, 1.7, 4.1, 8.9])
    model = {
        "states": dict.fromkeys(names, 0),
        "parameters": {"k": 0.3, "lag": 0.7, "F": 0.6, "R": 2.5},
        "equations": {name: f"-k*{name}" for name in names},
        "compartments": {
            "a": {"lag": "lag", "bioavailability": "F"},
            "b": {"rate": "R", "bioavailability": "F"},
            "c": {"duration": "R", "lag": 0.5},
        },
        "doses": [
            {"state": "a", "amount": 5, "at": -0.5},
            {"state": "a", "amount": 7, "at": 2, "duration": 3},
            {"state": "b", "amount": 10, "at": 0},
            {"state": "c", "amount": 4, "at": 0, "every": 2},
        ],
    }

    def amounts(t, k, lag, share, rate):
        def left(at, amount, duration):
            return left_of(np.atleast_1d(t - at + 0j), amount, duration, k)

        a = left(lag - 0.5, 5 * share, 0) + left(2 + lag, 7 * share, 3)
        return [a, left(0, 10 * share, 10 * share / rate), left(np.arange(0.5, 9, 2), 4, rate)]

    job = {"model": model, "time": {"save": save}, "analysis": {"kind": "jacobian"}}
    result, values = sensemble.run(job | {"solver": TIGHT}), [*model["parameters"].values()]
    wanted = np.array([[amounts(t, *values + 1e-30j * by) for by in np.eye(4)] for t in save])
    assert_near(result["y"][0], wanted[:, 0].real, 1e-8)
    assert_near(result["jacobian"][0], wanted.imag.transpose(0, 2, 1) * 1e30, 1e-7)
    assert not result.warnings


@pytest.mark.slow
def test_an_sbml_species_is_a_compartment():
    text = sbml({"S": 0}, {"k": 0.5}, {"R": ("S", None, "cell*k*S", {})})
    model = {"sbml_text": text, "parameters": {"F": 0.5}}
    model["compartments"] = {"S": {"bioavailability": "F"}}
    records = rows("TIME AMT SS II\n0 100 1 2\n1 . . .")
    result = sensemble.run({"model": model, "records": records, "outputs": ["amount(S)"]})
    assert result["y"].item() == pytest.approx(50 * np.exp(-0.5) / -np.expm1(-1), rel=1e-5)


def warnings_of(model, text):
    task = lower(sensemble.Job(model=model, records=rows(text)))
    return task.origin.warnings + task.equations.warnings


def test_names_that_only_nonmem_gives_a_meaning():
    model = one_state("-D1*y", 0, F1=1, ALAG1=1, D1=1, S1=1, R1=1)
    model |= {"compartments": {"y": {"rate": "R1"}}}
    unused, *others = warnings_of(model, "TIME AMT\n0 1\n1 .")
    assert "y.rate is not used, since no dose into it has RATE -1" in unused
    remedies = ["{y: {bioavailability: F1}}", "{y: {lag: ALAG1}}", "y/S1"]
    assert [remedy in text for remedy, text in zip(remedies, others, strict=True)] == [True] * 3


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"compartments": {"x": {"lag": 1}}}, "model.compartments: unknown name 'x'"),
        ({"compartments": {"y": {"lag": -1}}}, "y.lag: it is -1"),
        ({"compartments": {"y": {"lag": "y"}}}, "y.lag: it cannot depend on a state"),
        ({"equations": {"y": "-delay(y, 1)"}}, "cannot yet be combined with delay"),
        ({"events": [{"when": "y > 1", "set": {"y": 0}}]}, "cannot be part of a steady state"),
        ({"events": [{"when": "y > 1", "stop": True, "delay": 1}]}, "event that has a delay"),
        ({"doses": [{"state": "y", "amount": 1, "at": 0, "steady": True}]}, "Give the interval"),
        (
            {"doses": [{"state": "y", "amount": 1, "at": 0, "every": 1, "steady": True}]},
            "Write this dose there",
        ),
    ],
)
def test_refusals(parts, words):
    with pytest.raises(sensemble.JobError, match=words):
        warnings_of(one_state("-y", 0) | parts, "TIME AMT SS II\n0 1 1 2\n1 . . .")


def test_a_subject_does_not_depend_on_the_times_of_others():
    _, _, job = study(60)
    job |= {"analysis": {"kind": "jacobian"}}
    moved = [
        row | {"TIME": row["TIME"] * 1e7 ** (row["ID"] == 0)} for row in job["records"]["rows"]
    ]
    first, second = sensemble.run(job), sensemble.run(job | {"records": {"rows": moved}})
    for name in ("y", "jacobian", "t_final", "steps"):
        np.testing.assert_array_equal(first[name][1:], second[name][1:])


OCCASIONS = """
    ID TIME EVID AMT SS II K
    1 0 1 1 . . 0.5
    1 9 0 . . . .
    1 2 4 8 1 24 .
    1 3 0 . . . .
    2 0 1 8 . . 0.5
    2 9 0 . . . .
    2 1 4 1 . . .
    2 2 0 . . . .
    2 7 1 8 1 24 .
    3 1 0 . . . 0
    3 2 1 8 1 24 .
    3 3 0 . . . .
    3 0 3 . . . .
    3 1 0 . . . .
"""


def test_a_subject_ends_at_a_time_of_its_occasion():
    """The first ends by time.end, the second stops, and the third has no steady state."""
    model = one_state("-K*y", 0) | {"events": [{"when": "y > 1 and y < 2", "stop": True}]}
    job = {"model": model, "records": rows(OCCASIONS), "time": {"end": 4}}
    result = sensemble.run(job)
    assert result["status"].tolist() == [0, 1, 7]
    np.testing.assert_allclose(result["t_final"], [4, 2 * np.log(4), 2], 1e-6)
    assert result["y_final"][0, 0] == pytest.approx(8 * np.exp(-1) / -np.expm1(-12), rel=1e-5)


@pytest.mark.parametrize("end", [1.5, 2.5])
def test_an_end_before_the_last_occasions_rows_is_refused(end):
    job = sensemble.Job(model=one_state("-K*y", 0), records=rows(OCCASIONS), time={"end": end})
    with pytest.raises(sensemble.JobError, match=r"time\.end: .* ID .?1.? go on after that"):
        lower(job)
