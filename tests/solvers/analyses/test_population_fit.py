"""Mixed-effects fits, against published estimates, closed forms and an independent FOCE."""

import numpy as np
import pytest
from scipy.linalg import sqrtm
from scipy.optimize import minimize, minimize_scalar

import sensemble
from benchmarks.population_models import THEOPHYLLINE
from tests.jobs import assert_same_arrays, one_state
from tests.public_data import DATA, needs
from tests.solvers.analyses.mixed_effects import OMEGA, TRUTH, job_for, oral, share, slopes, study
from tests.solvers.formats.sbml_models import sbml

FREE = (0, 1, 2, 2), (0, 1, 1, 2)


@needs("theophylline.csv")
def test_theophylline():
    result = sensemble.run(THEOPHYLLINE | {"records": {"file": DATA / "theophylline.csv"}})
    assert result["objective"] == pytest.approx(116.80, abs=0.005)
    assert result.labels.wrt == ["ka", "cl", "v", "add"]
    np.testing.assert_allclose(result["theta"], [1.59, 2.75, 31.8, 0.694], 2e-3)
    np.testing.assert_allclose(result["omega"], np.diag([0.40, 0.069, 0.019]), 0.01)
    assert (result.labels.ending[result["ending"]], len(result.warnings)) == ("converged", 1)


def censored(subjects, side, limit):
    for own in subjects:
        if side < 0:
            own |= {"CENS": -1 * (own["DV"] > 9), "DV": np.minimum(own["DV"], 9)}
        if limit is not None:
            own["LIMIT"] = np.full(len(own["DV"]), limit)
    return subjects


@pytest.mark.parametrize(
    ("subjects", "approximation"),
    [
        (study(16, 1), None),
        (study(16, 1), "laplace"),
        (study(16, 5, least=1.5), None),
        (censored(study(16, 5, least=1.5), 1, 0.0), None),
        (censored(study(16, 1), -1, None), None),
    ],
    ids=["foce", "laplace", "below", "between", "above"],
)
def test_the_estimate_is_the_minimum_of_an_independent_objective(subjects, approximation):
    result = sensemble.run(job_for(subjects, approximation=approximation))
    laplace = bool(approximation) or any(own["CENS"].any() for own in subjects)
    assert not result.warnings
    theta = dict(zip(result.labels.wrt, result["theta"], strict=True))
    shares, modes = zip(
        *(share(theta, result["omega"], own, laplace) for own in subjects), strict=True
    )
    np.testing.assert_allclose(result["loss"], shares, atol=2e-4)
    assert result["objective"] == pytest.approx(sum(shares), abs=1e-3)
    np.testing.assert_allclose(result["eta"], modes, atol=1e-4)

    def objective(step):
        moved, omega = result["theta"] + step[:6], result["omega"].copy()
        omega[FREE] = omega[FREE[::-1]] = omega[FREE] + step[6:]
        own = dict(zip(theta, moved, strict=True))
        return sum(
            share(own, omega, s, laplace, eta)[0] for s, eta in zip(subjects, modes, strict=True)
        )

    errors = np.append(result["theta_error"], result["omega_error"][FREE])
    for mixture in np.random.default_rng(0).normal(size=(2, 10)):
        step = 0.003 * errors * mixture
        assert abs(objective(step) - objective(-step)) / 0.006 < 0.05


def intercepts(values, **population):
    """A balanced one-way layout, whose likelihood has its maximum in closed form."""
    rows = [
        {"ID": i, "TIME": t, "DV": y} for i, own in enumerate(values) for t, y in enumerate(own)
    ]
    observation = {"mean": "y", "sd": "sd"}
    return {
        "model": one_state(0, "mu + eta", mu=1, sd=1, eta=0),
        "records": {"rows": rows},
        "population": {"random": {"eta": 1}, "observation": observation} | population,
        "analysis": {"kind": "population_fit"},
    }


def layout(size=30, between=2.0):
    rng = np.random.default_rng(0)
    return -5 + between * rng.normal(size=(size, 1)) + 0.5 * rng.normal(size=(size, 4))


@pytest.mark.parametrize("engine", ["fused", pytest.param("diffrax", marks=pytest.mark.slow)])
def test_a_linear_model_has_the_exact_estimates_and_errors(engine):
    values = layout()
    result = sensemble.run(intercepts(values) | {"solver": {"engine": engine}})
    (size, count), means = values.shape, values.mean(axis=1)
    within, of_means = values.var(axis=1, ddof=1).mean(), means.var()
    between = of_means - within / count
    np.testing.assert_allclose(result["theta"], [values.mean(), np.sqrt(within)], 3e-4)
    np.testing.assert_allclose(result["omega"].item(), between, 1e-3)
    spare = size * (count - 1)
    errors = [of_means / size, within / (2 * spare)]
    errors.append(2 * of_means**2 / size + 2 * (within / count) ** 2 / spare)
    found = [*result["theta_error"], result["omega_error"].item()]
    np.testing.assert_allclose(found, np.sqrt(errors), 3e-3)
    wanted = spare * (np.log(within) + 1) + size * (np.log(count * of_means) + 1)
    assert result["objective"] == pytest.approx(wanted, abs=2e-5)
    eta = between / of_means * (means - values.mean())
    np.testing.assert_allclose(result["eta"].ravel(), eta, atol=1e-3)
    assert result["shrinkage"].item() == pytest.approx(1 - eta.std(ddof=1) / between**0.5, abs=1e-3)


@pytest.mark.parametrize(
    ("unit", "starts"), [(1, {"mu": 1e-9}), (1, {"sd": 0}), (1e6, {}), (1e-4, {})]
)
def test_starts_of_the_wrong_size(unit, starts):
    values, floor = unit * layout(), 0.1 * unit
    job = intercepts(values, observation={"mean": "y", "sd": "sqrt(sd^2 + floor^2)"})
    job["model"] = one_state(0, "mu + eta", **{"mu": 1, "sd": 1, "eta": 0, "floor": floor} | starts)
    job["analysis"]["wrt"] = ["mu", "sd"]
    result, within = sensemble.run(job), values.var(axis=1, ddof=1).mean()
    sd = np.sqrt(within - floor**2)
    np.testing.assert_allclose(result["theta"], [values.mean(), sd], 5e-4)
    errors = [values.mean(axis=1).std() / 30**0.5, within / sd / 180**0.5]
    np.testing.assert_allclose(result["theta_error"], errors, 6e-3)
    assert not result.warnings


def test_a_block_that_turns_singular_on_the_way():
    rng, times = np.random.default_rng(5), np.array([0, 0.5, 1, 2, 3])
    powers = np.vander(times, 3, increasing=True)
    values = (rng.normal(size=(15, 3)) * [0.03, 0.03, 0.3]) @ powers.T
    values += rng.normal(0, 0.3, values.shape)
    job = intercepts(values, random={"a": 1e-3, "b": 1, "c": 1}, blocks=[["a", "b", "c"]])
    for row in job["records"]["rows"]:
        row["TIME"] = times[row["TIME"]]
    job["model"] = one_state("b + 2*c*t", "a", sd=1, a=0, b=0, c=0)

    def exact(x):
        root = powers @ x[1:].reshape(3, 3)
        covariance = root @ root.T + x[0] ** 2 * np.eye(5)
        squares = np.sum(values @ np.linalg.inv(covariance) * values)
        return squares + 15 * np.linalg.slogdet(covariance)[1]

    wanted = minimize(exact, np.append(1, np.eye(3))).fun
    assert sensemble.run(job)["objective"] == pytest.approx(wanted, abs=2e-3)


def test_with_nothing_to_estimate_each_subject_still_gets_its_eta():
    job = intercepts(layout(), fixed=["eta"], observation={"mean": "y", "sd": 1})
    result = sensemble.run(job | {"model": one_state(0, "eta", eta=0)})
    np.testing.assert_allclose(result["eta"].ravel(), 0.8 * layout().mean(axis=1), atol=1e-4)
    assert not result.warnings


def test_too_few_subjects_for_the_sandwich():
    job = intercepts(layout(1), fixed=["eta"])
    job["analysis"] |= {"errors": "sandwich", "wrt": ["mu"]}
    result = sensemble.run(job)
    assert result["theta_error"].item() == pytest.approx((1 + 1 / 4) ** 0.5, 3e-3)
    assert "are the Hessian's" in result.warnings[0]


def test_laplace_has_a_floor_under_a_flat_mode_and_says_so():
    """Each mode is at 0, where the curvature is 1 + (slope² - 2 DV) ω times the prior's."""
    values = np.array([0.575, 0.575, 0.225, -0.875])
    job = intercepts(np.c_[values, 0 * values], random={"eta": 0.5})
    job["population"]["observation"] = {"mean": "where(t == 0, eta^2, slope*eta)", "sd": 1}
    job["model"] = one_state(0, 0, slope=0.5, eta=0)
    job["analysis"] |= {"approximation": "laplace", "bounds": {"slope": [0.5, 0.5]}}

    def shares(omega):
        plain = 1 + (0.25 - 2 * values) * omega
        return values**2 + np.log(np.where(plain < 0.25, 0.125 + 2 * plain**2, plain))

    best = minimize_scalar(lambda omega: shares(omega).sum(), bounds=(0.5, 1.1))
    result = sensemble.run(job)
    assert result["objective"] == pytest.approx(best.fun, abs=1e-3)
    np.testing.assert_allclose(result["loss"], shares(result["omega"].item()), atol=1e-6)
    assert "2 of 4 subjects (ID 0, 1) the likelihood is so flat" in result.warnings[0]

    job["model"]["parameters"]["slope"], job["analysis"]["bounds"] = 0, {"slope": [0, 0]}
    assert "no variation" in " ".join(sensemble.run(job).warnings)


def decays(dose, **solver):
    """The logarithms are linear in eta. The job, the times, and DV less the dose's logarithm."""
    rng, times, rows = np.random.default_rng(0), np.array([1, 5, 10, 12]), []
    logs = -times * rng.normal(1, 0.05, (12, 1)) + rng.normal(0, 0.1, (12, 4))
    for at, own in enumerate(logs + np.log(dose)):
        rows.append({"ID": at, "TIME": 0, "AMT": dose})
        rows += [{"ID": at, "TIME": t, "DV": y} for t, y in zip(times, own, strict=True)]
    job = intercepts([], observation={"mean": "log(y)", "sd": "sd"}, random={"eta": 0.003})
    model = one_state("-(k + eta)*y", 0, k=1, sd=0.1, eta=0)
    return job | {"model": model, "records": {"rows": rows}, "solver": solver}, times, logs


def test_doses_in_moles():
    job, times, logs = decays(1e-9)
    result = sensemble.run(job)
    k, sd = result["theta"]
    covariance, left = (
        result["omega"] * np.outer(times, times) + sd**2 * np.eye(4),
        logs + k * times,
    )
    wanted = np.vecdot(left, left @ np.linalg.inv(covariance)) + np.linalg.slogdet(covariance)[1]
    np.testing.assert_allclose(result["loss"], wanted, atol=1e-3)
    assert not result.warnings


def test_a_tolerance_that_moves_the_objective_is_named():
    assert "solver's error moves" in sensemble.run(decays(1, atol=1e-5)[0]).warnings[-1]


def test_the_sandwich_follows_the_scatter_of_the_subjects():
    values = layout()
    job = intercepts(values, fixed=["eta"], random={"eta": 0.01})
    job["analysis"] |= {"errors": "sandwich", "wrt": ["mu"]}
    result = sensemble.run(job)
    assert result["theta_error"].item() == pytest.approx(values.mean(axis=1).std() / 30**0.5, 3e-3)
    assert (result["omega"].item(), result["omega_error"].item()) == (pytest.approx(0.01), 0)


def test_predictions_and_residuals():
    subjects = study(12, 3)
    subjects[0]["DV"][2] = np.nan
    result = sensemble.run(job_for(subjects, errors="none"))
    theta, own = dict(zip(result.labels.wrt, result["theta"], strict=True)), subjects[0]
    eta, seen = result["eta"][0], ~np.isnan(own["DV"])
    found = {name: result[name][0, : len(seen)] for name in ("pred", "ipred", "iwres", "cwres")}
    mean, sd = oral(theta, eta, own)
    np.testing.assert_allclose(found["pred"], oral(theta, 0 * eta, own)[0], 1e-6)
    np.testing.assert_allclose(found["ipred"], mean, 1e-6)
    np.testing.assert_allclose(found["iwres"], (own["DV"] - mean) / sd, atol=1e-5)
    g = slopes(theta, eta, own)[0].T[seen]
    root = sqrtm(g @ result["omega"] @ g.T + np.diag(sd[seen] ** 2))
    wanted = np.linalg.solve(root, (own["DV"] - mean)[seen] + g @ eta)
    np.testing.assert_allclose(found["cwres"][seen], wanted, atol=1e-5)
    assert np.isnan([found["cwres"][2], *result["theta_error"]]).all()


@pytest.mark.slow
def test_intervals_cover_the_truth():
    """Of 120 intervals of 95%, 108 or more hold it with a probability of 0.997."""
    scores = np.concatenate([errors_in_errors(study(80, seed)) for seed in range(12)])
    assert np.count_nonzero(np.abs(scores) < 1.96) >= 108
    assert 0.8 < np.std(scores) < 1.25


@pytest.mark.slow
def test_a_censored_study_recovers_its_truth():
    assert np.abs(errors_in_errors(study(400, 1, least=1.0))).max() < 3


@pytest.mark.slow
def test_a_random_lag_among_the_samples_has_rough_standard_errors():
    subjects, rng = study(60, 0), np.random.default_rng(0)
    times = np.array([0.25, 0.5, 1, 2, 4, 8, 24])
    for own in subjects:
        lag, eta = 0.4 * np.exp(0.4 * rng.normal()), rng.multivariate_normal(np.zeros(3), OMEGA)
        seen = rng.normal(*oral(TRUTH, eta, own | {"TIME": np.maximum(times - lag, 0)}))
        own |= {"TIME": times, "DV": seen, "CENS": 0 * times}
    job = job_for(subjects)
    job["model"]["parameters"] |= {"lag": 0.3, "eta_lag": 0}
    job["model"]["compartments"] = {"gut": {"lag": "lag*exp(eta_lag)"}}
    job["population"]["random"]["eta_lag"] = 0.1
    result = sensemble.run(job)
    assert any("only rough" in warning for warning in result.warnings)
    truth = [(TRUTH | {"lag": 0.4})[name] for name in result.labels.wrt]
    assert (abs(result["theta"] - truth) < 3 * result["theta_error"]).all()
    # With rich data, the error of a typical value is nearly that of a mean of 60 draws.
    at = result.labels.wrt.index("cl")
    of_a_mean = TRUTH["cl"] * np.sqrt(OMEGA[1, 1] / 60)
    assert result["theta_error"][at] == pytest.approx(of_a_mean, rel=0.25)


def test_errors_at_a_kink_are_those_of_the_linear_model():
    """One more subject has its mode at a kink, and says next to nothing of the estimates."""
    values = layout(400)[:, :2]
    values -= values.mean()
    job = intercepts(values, observation={"mean": "where(K, abs(eta - 1), y)", "sd": "sd"})
    job["model"]["parameters"]["mu"] = 1e-3
    rows = [row | {"K": 0} for row in job["records"]["rows"]]
    job["records"]["rows"] = [*rows, {"ID": -1, "TIME": 0, "DV": -0.5, "K": 1}]
    result = sensemble.run(job)
    assert any("only rough" in warning for warning in result.warnings)
    within, of_means = values.var(axis=1, ddof=1).mean(), values.mean(axis=1).var()
    variances = np.array([of_means, within / 2, 2 * of_means**2 + within**2 / 2]) / 400
    found = [*result["theta_error"], result["omega_error"].item()]
    np.testing.assert_allclose(found, np.sqrt(variances), 0.01)


def errors_in_errors(subjects):
    result = sensemble.run(job_for(subjects))
    found = np.append(result["theta"], result["omega"][FREE])
    truth = np.append([TRUTH[name] for name in result.labels.wrt], OMEGA[FREE])
    return (found - truth) / np.append(result["theta_error"], result["omega_error"][FREE])


@pytest.mark.parametrize("factor", [0.1, 8])
def test_a_poor_start_reaches_the_same_estimate(factor):
    job = job_for(study(16, 1), bounds={"ka": [0.5, 50]})
    wanted = sensemble.run(job)
    job["model"]["parameters"] |= {
        "cl": 2 * factor,
        "v": 40 / factor**0.5,
        "add": factor,
        "power": 2,
    }
    job["population"]["random"] = dict.fromkeys(job["population"]["random"], factor / 10)
    result = sensemble.run(job)
    assert result["objective"] == pytest.approx(wanted["objective"], abs=1e-3)
    assert (abs(result["theta"] - wanted["theta"]) < 0.02 * wanted["theta_error"]).all()


@pytest.mark.parametrize("dip", [1.6, 3.1])
def test_each_subject_gets_the_better_of_two_modes(dip):
    """One far from 0 lies behind a ridge. The fixed effect has no say in it."""
    job = intercepts([[-2.0] * 4, [0.1] * 4], fixed=["eta"])
    job["model"] = one_state(0, f"0.3*eta - 4*exp(-8*(eta - {dip})^2)", sd=0.1, eta=0)
    job["analysis"] |= {"bounds": {"sd": [0.1, 0.1]}}
    grid = np.linspace(-8, 8, 160_001)
    levels = 0.3 * grid - 4 * np.exp(-8 * (grid - dip) ** 2)
    wanted = [grid[(400 * (levels - y) ** 2 + grid**2).argmin()] for y in (-2, 0.1)]
    np.testing.assert_allclose(sensemble.run(job)["eta"].ravel(), wanted, atol=2e-4)


def test_a_subject_that_fails_is_named_and_left_out():
    job = intercepts(layout(8))
    job["model"] = one_state(0, "mu + eta + 0.0001*log(z)", mu=1, sd=1, eta=0, z=1)
    for row in job["records"]["rows"]:
        row |= {"z": -1 if row["ID"] == 5 else 1} | ({"DV": None} if row["ID"] == 2 else {})
    result = sensemble.run(job)
    assert np.flatnonzero(result["status"]).tolist() == [5]
    assert np.flatnonzero(np.isnan(result["eta"])).tolist() == [2, 5]
    assert result["theta"][0] == pytest.approx(np.delete(layout(8), [2, 5], 0).mean(), abs=2e-3)
    assert any("leaves out 1 of 8 subjects (ID 5)" in line for line in result.warnings)
    assert any("no DV for 1 of 8 subjects (ID 2)" in line for line in result.warnings)

    job["model"]["states"] = {"y": "mu + eta + log(-z^2)"}
    result = sensemble.run(job)
    assert result.labels.ending[result["ending"]] == "failed"
    assert np.isnan(result["theta"]).all()


def test_what_the_data_do_not_determine_is_said():
    values = layout(between=0)
    values -= 0.5 * (values.mean(axis=1, keepdims=True) + 5)
    job = intercepts(values)
    job["model"] = one_state(0, "a*b + eta", a=1, b=-1, sd=1, eta=0)
    result = sensemble.run(job)
    assert result["objective"] == pytest.approx(120 * (np.log(values.var()) + 1), abs=1e-3)
    assert np.isinf(result["theta_error"]).tolist() == [True, True, False]
    assert "no variation of its own in eta" in result.warnings[0]
    assert "do not determine a, b" in result.warnings[1]


def test_a_parameter_that_counts_squared_may_end_at_0():
    result = sensemble.run(job_for(censored(study(16, 1, least=1.5), 1, 0.0)))
    assert 0 <= result["theta"][3] < 0.01 * result["theta_error"][3]
    assert result["iterations"] < 60


def test_a_bound_and_the_limit_of_iterations():
    job = intercepts(layout())
    result = sensemble.run(job | {"analysis": job["analysis"] | {"bounds": {"mu": [-4, 0]}}})
    assert (result["theta"][0], np.isnan(result["theta_error"]).tolist()) == (-4, [True, False])
    assert ["moved onto" in result.warnings[0], "At a bound" in result.warnings[1]] == [True, True]
    result = sensemble.run(job | {"analysis": job["analysis"] | {"max_iterations": 2}})
    assert "iteration limit" in result.warnings[0]


def test_two_endpoints_and_a_logarithm_before_the_dose():
    rng, rows = np.random.default_rng(0), []
    logs = rng.normal(1, 0.5, (20, 1, 1)) + rng.normal(size=(20, 2, 3)) * [[0.1], [0.3]]
    for at, own in enumerate(logs):
        rows += [{"ID": at, "TIME": 0, "CMT": 1}, {"ID": at, "TIME": 0.5, "AMT": 1, "CMT": 1}]
        rows += [
            {"ID": at, "TIME": t + 1, "CMT": n + 1, "DV": own[n, t] * (n + 1)}
            for t in range(3)
            for n in range(2)
        ]
    observation = {"mean": "CMT*log(y*size*exp(eta))", "sd": "where(CMT == 1, a, b)"}
    job = intercepts([], observation=observation) | {"records": {"rows": rows}}
    result = sensemble.run(job | {"model": one_state(0, 0, size=1, a=1, b=1, eta=0)})
    size, a, b = result["theta"]
    covariance = result["omega"] + np.diag(np.repeat([a, b / 2], 3) ** 2)
    left = logs.reshape(20, 6) - np.log(size)
    wanted = np.vecdot(left, left @ np.linalg.inv(covariance)) + np.log(
        np.linalg.det(covariance) * 64
    )
    np.testing.assert_allclose(result["loss"], wanted, atol=1e-5)
    assert not result.warnings
    assert result.labels.endpoint == ["CMT = 1", "CMT = 2"]
    assert result["endpoint"].tolist() == [[0, *[0, 1] * 3]] * 20


@pytest.mark.parametrize(
    ("columns", "mean", "names", "is_warned"),
    [
        ({"CMT": [1, 1, 2, 2]}, "y", ["CMT = 1", "CMT = 2"], True),
        ({"CMT": [1, 1, 2, 2], "z": [0, 1, 0, 1]}, "y + z", ["CMT = 1", "CMT = 2"], True),
        ({"CMT": [1, 1, 2, 2], "z": [0, 0, 1, 1]}, "y + z", ["CMT = 1", "CMT = 2"], False),
        ({"CMT": [0, None, 2, "other"]}, "y + CMT", ["CMT = 1", "CMT = other"], False),
        ({"CMT": [None, None, 2, 2]}, "y", ["CMT = 1", "CMT = 2"], True),
        ({"CMT": [1, 1, 2, 2]}, "y + where(CMT == 3, 1, 0)", ["CMT = 1", "CMT = 2"], True),
        ({"DVID": [0, None, 1, None]}, "y + DVID", ["DVID = 0", "DVID = 1"], False),
        ({"DVID": [1, 2, 3, 3]}, "y + (DVID == 1)", ["DVID = 1", "DVID = 2", "DVID = 3"], True),
        ({"DVID": [*"aabb"], "CMT": [1, 2, 3, 4]}, "y + CMT", ["DVID = a", "DVID = b"], False),
        ({"CMT": [1, 2, 1, 2], "dvid": [*"aabb"]}, "y", ["DVID = a", "DVID = b"], True),
        ({"CMT": [2, "other", 2, 2], "DVID": [1] * 4}, "y", [], False),
    ],
)
def test_endpoints_that_the_model_takes_for_one_are_named(columns, mean, names, is_warned):
    job = intercepts(layout(4), observation={"mean": mean, "sd": "sd"})
    job["model"]["states"]["other"], job["model"]["equations"]["other"] = 0, 0
    for row in job["records"]["rows"]:
        row |= {name: values[row["TIME"]] for name, values in columns.items()}
    result = sensemble.run(job)
    assert (result.labels.endpoint, "endpoint" in result) == (names, bool(names))
    assert any("fitted as one quantity" in line for line in result.warnings) == is_warned


def test_occasions_share_a_variance_through_a_fixed_effect():
    """A balanced nested layout, whose three variances follow from its sums of squares."""
    rng, sizes = np.random.default_rng(0), [(30, 1, 1), (30, 2, 1), (30, 2, 2)]
    values = sum(sd * rng.normal(size=size) for sd, size in zip((2, 1, 0.3), sizes, strict=True))
    job = intercepts(
        values.reshape(30, 4),
        random={"eta": 1, "kappa1": 1, "kappa2": 1},
        fixed=["kappa1", "kappa2"],
        observation={"mean": "y + iov*where(OCC == 1, kappa1, kappa2)", "sd": "sd"},
    )
    job["model"]["parameters"] |= {"iov": 0.5, "kappa1": 0, "kappa2": 0}
    for row in job["records"]["rows"]:
        row["OCC"] = 1 + row["TIME"] // 2
    result = sensemble.run(job)
    within = values.var(axis=2, ddof=1).mean()
    occasions = values.mean(axis=2).var(axis=1, ddof=1).mean()
    wanted = values.mean(axis=(1, 2)).var() - occasions / 2, within, occasions - within / 2
    np.testing.assert_allclose([result["omega"][0, 0], *result["theta"][1:] ** 2], wanted, 2e-3)


def test_an_sbml_model_with_a_random_size_and_a_covariate():
    subjects, kinetics = study(16, 1), {"absorb": ("gut", "cp", "ka*exp(eta_ka)*gut*cell", {})}
    job = job_for(subjects)
    text = sbml(
        {"gut": 0, "cp": 0},
        job["model"]["parameters"] | {"CL": 1},
        kinetics | {"clear": ("cp", None, "CL*cp", {})},
        rules={"CL": "cl*exp(eta_cl)*(WT/70)^power"},
        initial={"cell": "v*exp(eta_v)"},
    )
    result = sensemble.run(job | {"model": {"sbml_text": text}})
    theta = dict(zip(result.labels.wrt, result["theta"], strict=True))
    assert theta.keys() == TRUTH.keys()
    shares = [share(theta, result["omega"], own)[0] for own in subjects]
    np.testing.assert_allclose(result["loss"], shares, atol=2e-4)


@pytest.mark.parametrize("kind", ["population_fit", "solve"])
@pytest.mark.parametrize(
    "model", [one_state(0, "eta", sd=1, eta="1/2"), {"sbml_text": sbml({"y": 1}, {"eta": 0.5})}]
)
def test_a_random_effect_does_not_replace_a_typical_value(model, kind):
    with pytest.raises(sensemble.JobError, match=r"'eta' is 0\.5 in the model"):
        sensemble.run(intercepts(layout(3)) | {"model": model, "analysis": {"kind": kind}})


def test_on_a_server_and_with_progress(server):
    job, seen = intercepts(layout()), []
    for row in job["records"]["rows"]:
        row["DVID"] = 1 + row["TIME"] % 2
    assert_same_arrays(server.client.run(job), sensemble.run(job, progress=seen.append))
    assert [now.done for now in seen] == sorted(now.done for now in seen)


@pytest.mark.parametrize(
    ("section", "fields", "words"),
    [
        ("population", {"random": {"etaa": 1}}, "population.random: 'etaa' is no parameter"),
        ("population", {"observation": None}, "population.observation: it is missing"),
        ("population", {"observation": {"mean": "x", "sd": 1}}, "observation.mean: unknown name"),
        (
            "population",
            {"random": {"eta": 1, "mu": 1}, "correlation": [[1, 0.5], [0.5, 1]]},
            "no block",
        ),
        ("population", {"blocks": [["eta", "mu"]]}, "'mu' is not under random"),
        ("analysis", {"wrt": ["mu", "eta"]}, "'eta' is a random effect"),
        ("analysis", {"bounds": {"eta": [0, 1]}}, "'eta' is not in wrt"),
        ("solver", {"dtype": "float32"}, "float32 is too coarse"),
        ("records", {"rows": [{"TIME": 1, "DV": 1, "CENS": 2}]}, "row 1: CENS is 2"),
        ("records", {"rows": [{"TIME": 1}]}, "no observation has a DV"),
        ("records", {"rows": [{"TIME": 1, "DV": 1, "CENS": 1, "LIMIT": 2}]}, "LIMIT"),
    ],
)
def test_refusals(section, fields, words):
    job = intercepts(layout(3))
    job["model"]["parameters"]["mu"] = 0
    with pytest.raises(sensemble.JobError, match=words):
        sensemble.run(job | {section: job.get(section, {}) | fields})
