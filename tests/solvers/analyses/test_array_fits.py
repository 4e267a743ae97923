"""Fits with shared parameters, arrays and a free end, against SciPy on the closed forms."""

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.optimize import curve_fit

import sensemble
from tests.solvers.formats.sbml_models import sbml

T = np.array([0.5, 1, 2, 3, 5, 8])
SEEN = np.outer([1, 2, 30, 4], np.exp(-0.4 * T)) + 0.5 * (1 - np.exp(-0.4 * T))
SEEN += 0.02 * np.random.default_rng(0).normal(size=SEEN.shape)


def subjects(rate="c - k*y", starts=(1, 1, 1, 1), seen=SEEN, **analysis):
    fit = {"kind": "fit", "shared": ["k", "c"], "wrt": ["y"], "loss": {"sum": "(y - seen)^2"}}
    return {
        "model": {"states": {"y": 1}, "parameters": {"k": 2, "c": 0}, "equations": {"y": rate}},
        "ensemble": {"values": {"y": list(starts)}},
        "time": {"save": T},
        "analysis": fit | {"data": {"seen": seen}} | analysis,
    }


def exact(_, k, c, *starts):
    return (np.outer(starts, np.exp(-k * T)) + c / k * (1 - np.exp(-k * T))).ravel()


def reference(seen=SEEN, **options):
    start = [0.5, 0.1, *seen[:, 0]]
    best, covariance = curve_fit(
        exact, None, seen.ravel(), start, xtol=1e-14, ftol=1e-14, **options
    )
    return best, np.sqrt(np.diag(covariance))


def joined(result, name):
    return np.concatenate([result[f"shared_{name}"], result[name].ravel()])


@pytest.mark.parametrize("scale", ["linear", {"k": "log"}])
def test_shared_constants_and_each_subjects_own_start(scale):
    result, (best, errors) = sensemble.run(subjects(scale=scale)), reference()
    assert (result["ending"].tolist(), result.warnings) == ([0] * 4, [])
    np.testing.assert_allclose(joined(result, "estimate"), best, rtol=1e-6)
    np.testing.assert_allclose(joined(result, "standard_error"), errors, rtol=2e-3)
    np.testing.assert_allclose(result["fitted"].ravel(), exact(None, *best), rtol=1e-6)
    np.testing.assert_allclose(result["loss"], ((result["y"][..., 0] - SEEN) ** 2).sum(axis=1))


def test_a_shared_parameter_stops_at_its_bound():
    result = sensemble.run(subjects(bounds={"c": [None, 0.1]}))
    best, _ = reference(bounds=(-np.inf, [np.inf, 0.1, *[np.inf] * 4]))
    np.testing.assert_allclose(joined(result, "estimate"), best, rtol=1e-6)
    assert np.isnan(result["shared_standard_error"]).tolist() == [False, True]
    assert "without a standard error: c." in result.warnings[0]


def test_a_member_that_fails_at_the_start_is_named_and_left_out():
    job = subjects(starts=(1, None, 1, 1))
    job["ensemble"]["ids"] = ["a", "b", "c", "d"]
    result = sensemble.run(job)
    assert result["ending"].tolist() == [0, 3, 0, 0]
    found = np.delete(joined(result, "estimate"), 3)
    np.testing.assert_allclose(found, reference(SEEN[[0, 2, 3]])[0], rtol=1e-6)
    assert np.isnan([result["estimate"][1, 0], result["loss"][1]]).all()
    assert "failed at its start: b." in result.warnings[-1]


def test_a_point_at_which_a_member_fails_is_rejected():
    """Below k = 0.39 the rate has no value, and the first step from 2 goes there."""
    result = sensemble.run(subjects("c - (sqrt(k - 0.39)^2 + 0.39)*y"))
    assert not result["status"].any()
    np.testing.assert_allclose(joined(result, "estimate"), reference()[0], rtol=1e-5)


def test_shared_parameters_that_the_data_cannot_tell_apart():
    result = sensemble.run(subjects("0.2 - (k + c)*y"))
    assert np.isinf(result["shared_standard_error"]).all()
    assert np.isfinite(result["standard_error"]).all()
    assert "do not determine k, c" in result.warnings[0]


def test_a_shared_fit_stops_at_its_limits():
    result = sensemble.run(subjects(max_iterations=3))
    assert (result["iterations"][0], result["ending"][0]) == (3, 2)
    with pytest.raises(sensemble.JobFailedError, match="timeout"):
        sensemble.run(subjects() | {"solver": {"timeout": 1e-6}})


def linear_system(size, members, **analysis):
    """With the matrix that made the data."""
    rng = np.random.default_rng(1)
    matrix, starts = 0.6 / size * rng.normal(size=(size, size)), rng.normal(size=(members, size))
    seen = np.stack([starts @ expm(matrix * t).T for t in (0.5, 1)], axis=1)
    fit = {"kind": "fit", "loss": {"sum": "sum((u - seen)^2)"}, "data": {"seen": seen}}
    model = {
        "states": {"u": starts[0]},
        "parameters": {"A": 0 * matrix},
        "equations": {"u": "A @ u"},
    }
    job = {"model": model, "time": {"save": [0.5, 1]}, "analysis": fit | analysis}
    return job | {"ensemble": {"values": {"u": starts}}}, matrix


@pytest.mark.slow
def test_a_matrix_too_large_for_standard_errors():
    job, matrix = linear_system(26, 100, shared=["A"], wrt=[])
    result = sensemble.run(job)
    assert not result["ending"].any()
    np.testing.assert_allclose(result.unpack("shared_estimate")["A"], matrix, atol=1e-5)
    assert result["estimate"].shape == (100, 0)
    assert np.isnan(result["shared_standard_error"]).all()
    assert "the limit is 50" in result.notes[0]


def test_a_small_array_is_fitted_by_least_squares_within_its_bounds():
    job, matrix = linear_system(2, 1, wrt=["A"], bounds={"A[-1, 0]": [-5, 5], "A": [-1, 1]})
    result = sensemble.run(job)
    np.testing.assert_allclose(result.unpack("estimate")["A"][0], matrix, atol=1e-5)
    assert "Levenberg-Marquardt" in result.notes[0]
    assert result.labels.series == ["seen[0]", "seen[1]"]
    job["analysis"]["bounds"] = {"A[-1, 0]": [2, 2], "A": [1, 1]}
    assert sensemble.run(job)["estimate"].tolist() == [[1, 1, 2, 1]]


def test_too_many_entries_for_each_member_are_refused():
    with pytest.raises(sensemble.JobError, match=r"1,024 entries.*List A under analysis.shared"):
        sensemble.run(linear_system(32, 1, wrt=["A"])[0])


@pytest.mark.parametrize("role", ["wrt", "shared"])
def test_a_fitted_end_is_the_time_of_the_result(role):
    model = {"states": {"y": 2}, "parameters": {"T": 3}, "equations": {"y": "-y/2"}}
    analysis = {"kind": "fit", role: ["T"], "loss": {"final": "(y - 1)^2"}}
    result = sensemble.run({"model": model, "time": {"end": "T"}, "analysis": analysis})
    assert result["ending"] == 0
    np.testing.assert_allclose([result["t"][0, -1], result["t_final"][0]], 2 * np.log(2), rtol=1e-6)


@pytest.mark.parametrize("is_sbml", [False, True])
def test_the_subjects_of_records_share_a_rate(is_sbml):
    """Each has a volume of its own."""
    model = {"states": {"a": 0}, "parameters": {"k": 1, "V": 1}, "equations": {"a": "-k*a"}}
    if is_sbml:
        model = {"sbml_text": sbml(parameters={"a": 0, "k": 1, "V": 1}, rules={"a'": "-k*a"})}
    t, seen = np.tile([0, 1, 3], 2), np.outer([5, 2.5], np.exp(-0.5 * np.array([0, 1, 3]))).ravel()
    rows = {"ID": [1, 1, 1, 2, 2, 2], "TIME": t.tolist(), "AMT": [10, 0, 0] * 2, "CMT": ["a"] * 6}
    rows["DV"] = [x if at else None for at, x in zip(t, seen.tolist(), strict=True)]
    analysis = {"kind": "fit", "shared": ["k"], "loss": {"sum": "(a/V - DV)^2"}}
    result = sensemble.run({"model": model, "records": {"rows": rows}, "analysis": analysis})
    assert (result.labels.shared, result.labels.wrt) == (["k"], ["V"])
    np.testing.assert_allclose(joined(result, "estimate"), [0.5, 2, 4], rtol=1e-5)


@pytest.mark.slow
def test_a_hundred_controls_are_not_confounded():
    control = {"times": np.arange(100) / 10, "values": "c", "interpolation": "previous"}
    model = {
        "states": {"x": 0, "v": 1},
        "parameters": {"c": np.zeros(100)},
        "inputs": {"u": control},
        "equations": {"x": "(1 - v^2)*x - v + u", "v": "x"},
    }
    analysis = {"kind": "fit", "loss": {"integral": "x^2 + v^2 + u^2"}}
    result = sensemble.run({"model": model, "time": {"end": 10}, "analysis": analysis})
    assert (result["confounded"].any(), result.warnings) == (False, [])
    # The last control hardly moves the states, so its curvature is that of u^2 over 0.1.
    assert result["standard_error"][0, -1] == pytest.approx(0.2**-0.5, rel=0.02)
