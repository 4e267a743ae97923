"""Fits, against SciPy on closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit, least_squares, minimize

import sensemble
from tests.jobs import DECAY, decay_fit, one_state
from tests.public_data import DATA, needs

TIMES, SEEN = decay_fit()["time"]["save"], decay_fit()["analysis"]["data"]["seen"]
EXACTLY = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14}


def curve(t, k, y):
    return y * np.exp(-k * t)


def assert_all_reach(result, wanted, rtol=2e-5):
    assert_allclose(
        result["estimate"], np.broadcast_to(wanted, result["estimate"].shape), rtol=rtol
    )
    assert {result.labels.ending[code] for code in result["ending"]} == {"converged"}


@pytest.mark.parametrize(
    "options", [{}, {"scale": "log"}, {"bounds": {"k": [1e-3, None]}}, {"mode": "adjoint"}]
)
def test_least_squares_with_standard_errors(options):
    result = sensemble.run(decay_fit(**options))
    wanted, covariance = curve_fit(curve, TIMES, SEEN, **EXACTLY)
    assert_all_reach(result, wanted)
    assert_allclose(result["loss"], np.sum((curve(TIMES, *wanted) - SEEN) ** 2), rtol=1e-6)
    # The adjoint has the whole Hessian, where SciPy has Gauss-Newton's.
    rtol = 0.03 if "mode" in options else 1e-4
    assert_allclose(result["standard_error"][0], np.sqrt(np.diag(covariance)), rtol=rtol)
    assert_allclose(result["fitted"][0, :, 0], curve(TIMES, *wanted), rtol=1e-4)
    assert_allclose(result["observed"][4, :, 0], SEEN)
    assert (result.labels.series, result.warnings) == (["seen"], [])


WEIGHTS = np.linspace(1, 4, 12)
SQUARES = {
    "0.5*((y - seen)/w)^2": lambda y, k: (y - SEEN) / WEIGHTS,
    "w*abs(seen - y)^2/3": lambda y, k: (y - SEEN) * WEIGHTS**0.5,
    "(log(y) - log(seen))^2": lambda y, k: np.log(y / SEEN),
    "(y/seen - 1)*(y/seen - 1)": lambda y, k: y / SEEN - 1,
    "where(t > 1, (y - seen)^2, 0)": lambda y, k: (y - SEEN)[TIMES > 1],
    "(y - seen)^2 + 0.01*(k - 1)^2": lambda y, k: np.append(y - SEEN, [0.1 * (k - 1)] * 12),
}


@pytest.mark.parametrize("loss", SQUARES)
def test_sums_of_squares_are_recognised(loss):
    data = {"seen": SEEN, "w": WEIGHTS}
    result = sensemble.run(decay_fit(loss={"sum": loss}, data=data, scale="log"))
    wanted = least_squares(lambda x: SQUARES[loss](curve(TIMES, *x), x[0]), [1, 1], **EXACTLY)
    assert_all_reach(result, wanted.x)
    assert result.route.reasons[-1].startswith("Levenberg-Marquardt")
    assert "the loss is taken as a sum of squares." in result._repr_html_()


def test_a_likelihood_with_unknown_noise():
    loss = {"sum": "0.5*((y - seen)/sigma)^2 + log(sigma)"}
    job = decay_fit(loss=loss, wrt=["k", "y", "sigma"], bounds={"sigma": [1e-4, 10]})
    result = sensemble.run(job | {"model": DECAY | {"parameters": {"k": 1, "sigma": 1}}})
    wanted, _ = curve_fit(curve, TIMES, SEEN, **EXACTLY)
    sigma = np.sqrt(np.mean((curve(TIMES, *wanted) - SEEN) ** 2))
    assert_all_reach(result, [*wanted, sigma], 1e-4)
    assert_allclose(result["standard_error"][:, 2], sigma / np.sqrt(2 * 12), rtol=1e-3)
    assert result.route.reasons[-1].startswith("Levenberg-Marquardt")


def test_a_laplace_likelihood_converges_on_its_kink():
    job = decay_fit(
        loss={"sum": "abs(y - seen)/b + log(2*b)"}, wrt=["k", "y", "b"], bounds={"b": [1e-4, 10]}
    )
    result = sensemble.run(job | {"model": DECAY | {"parameters": {"k": 1, "b": 1}}})
    # The best curve passes through two of the data.
    i, j = np.triu_indices(12, 1)
    t, seen = np.array(TIMES), np.array(SEEN)
    k = np.log(seen[i] / seen[j]) / (t[j] - t[i])
    y = seen[i] * np.exp(k * t[i])
    b = np.abs(curve(t[:, None], k, y) - seen[:, None]).mean(axis=0)
    assert_all_reach(result, np.array([k, y, b])[:, b.argmin()], 1e-4)
    assert_allclose(result["standard_error"][:, 2], b.min() / np.sqrt(12), rtol=1e-3)


def test_a_robust_loss_and_an_integral():
    result = sensemble.run(decay_fit(loss={"sum": "log(1 + 100*(y - seen)^2)"}, scale="log"))
    wanted = minimize(lambda x: np.log1p(100 * (curve(TIMES, *x) - SEEN) ** 2).sum(), [0.7, 2])
    assert_allclose(result["estimate"][np.argmin(result["loss"])], wanted.x, rtol=1e-4)
    integral = decay_fit(loss={"integral": "(y - 3*exp(-t))^2"}, data=None)
    assert_all_reach(sensemble.run(integral), [1, 3])


def test_exact_data_are_met_exactly():
    result = sensemble.run(decay_fit(data={"seen": curve(TIMES, 0.7, 3)}))
    assert_all_reach(result, [0.7, 3], 1e-6)
    assert result.warnings == []


def test_a_bound_holds_and_is_named():
    result = sensemble.run(decay_fit(bounds={"k": [0.1, 0.5]}))
    shape = curve(TIMES, 0.5, 1)
    assert_all_reach(result, [0.5, shape @ SEEN / (shape @ shape)])
    assert (result["estimate"][:, 0] == 0.5).all()
    assert np.isnan(result["standard_error"]).tolist() == [[True, False]] * 5
    assert "At a bound, and so without a standard error: k." in result.warnings[0]
    assert "A start for k lay outside its bounds" in result.warnings[1]


@pytest.mark.parametrize("loss", ["(y - seen)^2", "log(cosh(10*(y - seen)))"])
def test_parameters_that_cannot_be_told_apart_are_named(loss):
    model = one_state("-a*b*y + 0*unused", 2, a=1, b=2, unused=1)
    job = decay_fit(wrt=["a", "y", "b", "unused"], loss={"sum": loss}) | {"model": model}
    result = sensemble.run(job | {"ensemble": None})
    assert result["confounded"].tolist() == [[1, 0, 1, 4]]
    assert np.isinf(result["standard_error"]).tolist() == [[True, False, True, True]]
    assert "cannot tell a and b apart" in result.warnings[0]
    assert "do not determine unused" in result.warnings[1]
    assert result["estimate"][0, [0, 2]].prod() == pytest.approx(0.7, rel=0.05)


def test_subjects_have_their_own_times_gaps_and_failures():
    rates, times = np.array([0.3, 1, 2]), np.array([[0, 1, 2, 3], [2, 0, 1, np.nan], [0, 1, 2, 3]])
    seen = rates[:, None] * times
    seen[times == 0] = np.nan  # The logarithm of the state is infinite there.
    analysis = {"kind": "fit", "loss": {"sum": "(log(y) - log(seen))^2"}, "data": {"seen": seen}}
    job = {"model": one_state("k", 0, k=1), "time": {"save": times}, "analysis": analysis}
    result = sensemble.run(job | {"ensemble": {"values": {"k": [5, 5, -1]}}})
    assert_allclose(result["estimate"][:, 0], [0.3, 1, np.nan], rtol=1e-6)
    assert [result.labels.ending[code] for code in result["ending"]][1:] == ["converged", "failed"]
    assert (result["status"].tolist(), np.isnan(result["loss"][2])) == ([0, 0, 4], True)


def test_a_start_ends_the_same_alone_and_among_others():
    among, alone = sensemble.run(decay_fit(40)), sensemble.run(decay_fit(1))
    for name in ("estimate", "loss", "iterations", "standard_error"):
        np.testing.assert_array_equal(among[name][0], alone[name][0])


def test_the_iteration_limit_is_reported():
    result = sensemble.run(decay_fit(max_iterations=1))
    assert {result.labels.ending[code] for code in result["ending"]} == {"iteration limit"}
    assert "5 of 5 members reached the iteration limit" in result.warnings[0]


def test_float32():
    result = sensemble.run(decay_fit() | {"solver": {"dtype": "float32"}})
    assert result["estimate"].dtype == np.float32
    assert_all_reach(result, curve_fit(curve, TIMES, SEEN)[0], 2e-3)


@pytest.mark.parametrize("job", [decay_fit(3000), decay_fit() | {"analysis": {"kind": "bands"}}])
def test_progress_rises_to_the_end_and_can_stop_the_job(job):
    seen = []
    sensemble.run(job, progress=lambda now: seen.append((now.done, now.total)))
    assert seen == sorted(seen)
    assert seen[-1][0] == seen[-1][1]
    with pytest.raises(ZeroDivisionError):
        sensemble.run(job, progress=lambda _: 1 / 0)


@needs("theophylline.csv")
def test_theophylline():
    model = {
        "states": {"gut": 0, "central": 0},
        "parameters": {"ka": 1.5, "CL": 2.8, "V": 32},
        "equations": {"gut": "-ka*gut", "central": "ka*gut - CL*central/V"},
    }
    analysis = {"kind": "fit", "loss": {"sum": "(central/V - DV)^2"}, "scale": "log"}
    records = {"file": DATA / "theophylline.csv"}
    result = sensemble.run({"model": model, "records": records, "analysis": analysis})
    rows = np.genfromtxt(DATA / "theophylline.csv", delimiter=",", names=True)
    for at, subject in enumerate(result.labels.member):
        own = rows[rows["ID"] == subject]
        dose, own = own["AMT"].max(), own[own["EVID"] == 0]

        def level(t, ka, clearance, volume, dose=dose):
            k = clearance / volume
            return dose / volume * ka / (ka - k) * (np.exp(-k * t) - np.exp(-ka * t))

        wanted, covariance = curve_fit(level, own["TIME"], own["DV"], [1.5, 2.8, 32], **EXACTLY)
        assert_allclose(result["estimate"][at], wanted, rtol=1e-4)
        assert_allclose(result["standard_error"][at], np.sqrt(np.diag(covariance)), rtol=1e-3)
    assert len(result.labels.member) == 12


SCALED = one_state("-k*y", 1, k=1, a=1)


def scaled_fit(loss, start, seen, times=TIMES, **data):
    """The loss compares a*y with `seen`."""
    analysis = {"kind": "fit", "loss": {"sum": loss}, "data": {"seen": seen, **data}}
    ensemble = {"values": dict(zip(("k", "a"), np.transpose(start), strict=True))}
    job = {"model": SCALED, "ensemble": ensemble, "time": {"save": times}, "analysis": analysis}
    return sensemble.run(job | {"solver": {"engine": "fused"}})


@pytest.mark.parametrize("loss", ["(a*y - seen)^2", "0.5*((a*y - seen)/s)^2 + log(s)"])
@pytest.mark.parametrize(("rate", "size"), [(1, 1e-9), (1, 1e9), (1e-9, 1), (1e9, 1)])
def test_a_start_may_be_wrong_by_any_factor(loss, rate, size):
    wanted, covariance = curve_fit(curve, TIMES, SEEN, **EXACTLY)
    noise = np.full(12, size * np.linalg.norm(curve(TIMES, *wanted) - SEEN) / 10**0.5)
    starts = [[1, 0], [1, 1e-9], [1, 1], [1, 1e9]] if rate == 1 else [[0, 1], [rate / 1e6, 1]]
    result = scaled_fit(loss, starts, size * SEEN, TIMES / rate, s=noise)
    assert_all_reach(result, wanted * [rate, size])
    errors = result["standard_error"] / [rate, size] / np.sqrt(np.diag(covariance))
    assert_allclose(errors, 1, rtol=0.03)  # The whole Hessian is not Gauss-Newton's.
    assert result.warnings == []


def test_a_large_constant_in_the_loss_hides_nothing():
    result = scaled_fit("1e5 + log(cosh(a*y - seen))", [[3, 1]], curve(TIMES, 0.7, 3))
    assert_all_reach(result, [0.7, 3], 1e-4)


def test_absolute_errors_pass_by_outliers_and_have_no_standard_error():
    seen = curve(TIMES, 0.7, 3) + np.isin(np.arange(12), [4, 9])
    result = scaled_fit("50*abs(a*y - seen)", [[1, 1], [0.2, 5], [2, 2]], seen)
    assert_allclose(result["estimate"], [[0.7, 3]] * 3, rtol=1e-4)
    assert np.isnan(result["standard_error"]).all()
    assert "not smooth" in result.warnings[-1]


def test_a_plateau_is_no_estimate():
    far = {"ensemble": {"values": {"k": [500]}}, "time": {"save": TIMES + 1}}
    result = sensemble.run(decay_fit(scale="log") | far)
    assert np.isinf(result["standard_error"]).all()
    assert "do not determine k" in result.warnings[0]


def test_a_subject_with_no_data_has_no_estimate():
    result = scaled_fit("(a*y - seen)^2", [[1, 1]] * 2, np.outer([1, np.nan], curve(TIMES, 0.7, 3)))
    assert_allclose(result["estimate"], [[0.7, 3], [np.nan, np.nan]], rtol=1e-6)
    assert result.labels.ending[result["ending"][1]] == "no data"
    assert result.warnings == ["1 of 2 members have no data. Their estimates are NaN."]


def test_a_start_that_is_not_on_its_scale_fails():
    result = sensemble.run(decay_fit(scale="log") | {"ensemble": {"values": {"k": [0, 1]}}})
    assert (result["status"].tolist(), result["iterations"][0]) == ([5, 0], 0)


def test_a_stop_that_hides_data_is_warned_of():
    model = DECAY | {"events": [{"when": "y < 0.5", "stop": True}]}
    result = sensemble.run(decay_fit(1) | {"model": model})
    assert "Data after a stop add no loss" in result.warnings[-1]


def test_absolute_residuals_do_not_stick_at_a_corner():
    """The best line passes through two of the points."""
    t = np.linspace(0.3, 6, 15)
    seen = 1 + 2 * t + 0.3 * np.random.default_rng(0).laplace(size=(400, 15))
    i, j = np.triu_indices(15, 1)
    slopes = (seen[:, j] - seen[:, i]) / (t[j] - t[i])
    lines = seen[:, i, None] + slopes[..., None] * (t - t[i, None])
    least = np.abs(lines - seen[:, None]).sum(axis=2).min(axis=1)
    analysis = {"kind": "fit", "loss": {"sum": "abs(y - seen)"}, "data": {"seen": seen}}
    job = {
        "model": {"states": {"y": 1}, "parameters": {"a": 0.5}, "equations": {"y": "a"}},
        "ensemble": {"values": {"y": np.ones(400)}},
        "time": {"save": t},
        "analysis": analysis | {"wrt": ["a", "y"]},
    }
    np.testing.assert_allclose(sensemble.run(job)["loss"], least, rtol=1e-4)


@pytest.mark.parametrize("own_times", [False, True])
def test_each_curve_is_that_of_its_member(own_times):
    rates, t = np.array([0.5, 1, 2]), np.array([[0.5, 1, 2]]) * (1 + own_times * np.c_[:3])
    seen = np.exp(-rates[:, None] * t) + np.outer([1e-3, 1e-3, 0], [1, -1, 1])
    job = {
        "model": one_state("-k*y", 1, k=1),
        "ensemble": {"values": {"k": [1.0] * 3}},
        "time": {"save": t if own_times else t[0]},
        "analysis": {"kind": "fit", "loss": {"sum": "(y - seen)^2"}, "data": {"seen": seen}},
    }
    curves = sensemble.run(job).curves
    assert [curve["member"] for curve in curves] == [2, 0, 1]
    for curve in curves:
        wanted = np.exp(-rates[curve["member"]] * np.array(curve["t"]))
        np.testing.assert_allclose(curve["y"], wanted, atol=2e-3)
