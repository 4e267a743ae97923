"""Simulated populations against closed forms, and the independence of each member's draws."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import sensemble
from sensemble_solvers.analyses import lower, run_span
from sensemble_solvers.progress import Monitor
from tests.populations import MODEL, OBSERVATION, TIMES, level, population, study

RANDOM = {"random": {"a": 0.16, "b": 0.09}, "correlation": {"a": {"b": -0.5}}}


def patients(ensemble, **parts):
    job = {"model": MODEL | {"states": {"y": 10}}, "time": {"save": TIMES}, "ensemble": ensemble}
    return job | {"population": RANDOM | {"observation": OBSERVATION}} | parts


def test_the_draws_have_their_distribution_and_reach_the_model():
    size = 40_000
    result = sensemble.run(patients({"replicates": size}))
    assert (result.labels.column, result.labels.output) == (["a", "b"], ["y"])
    a, b = result["members"].T
    y = level(10, np.outer(np.exp(b), TIMES))
    assert_allclose(result["y"][..., 0], y, rtol=1e-5, atol=1e-8)
    assert_allclose(result["ipred"], y + a[:, None], atol=1e-5)
    normals = np.vstack([a / 0.4, b / 0.3, (result["dv"] - result["ipred"]).T / 0.3])
    wanted = np.eye(10)
    wanted[[0, 1, 5, 6], [1, 0, 6, 5]] = -0.5
    neighbours = np.vstack([normals[:, 1:], normals[:, :-1]])
    assert_allclose(np.cov(neighbours), wanted, atol=4 * np.sqrt(2 / size))
    assert min(stats.kstest(own, "norm").pvalue for own in normals) > 1e-3


def test_a_grid_shares_its_patients_and_a_table_does_not():
    grid = sensemble.run(patients({"grid": {"y": [10, 20]}, "replicates": 5}))
    assert_array_equal(grid["members"][:, 0], np.repeat([10, 20], 5))
    assert_array_equal(*np.split(grid["members"][:, 1:], 2))
    assert_allclose(*np.split(grid["dv"] - grid["ipred"], 2), atol=1e-14)
    assert "same patients" in grid.notes[0]
    table = sensemble.run(patients({"values": {"y": [10, 20]}, "replicates": 5}))
    assert_array_equal(table["members"][:, 0], np.repeat([10, 20], 5))
    assert len(set(table["members"][:, 1])) == 10


@pytest.mark.parametrize(
    "job",
    [
        patients({"values": {"y": [10, 20, 30]}, "replicates": 7}),
        patients(
            {"sample": {"size": 3, "distributions": {"y": {"normal": [9, 1]}}}, "replicates": 7}
        ),
        population(study([10, 20, 30]), 7),
    ],
)
def test_no_bit_depends_on_the_span_or_on_later_replicates(job):
    whole, task = sensemble.run(job), lower(sensemble.Job.model_validate(job))
    for span in (slice(0, 1), slice(5, 16), slice(20, 21)):
        part, _ = run_span(task, whole.route, span, Monitor(21))
        for name in ("members", "y", "dv"):
            assert_array_equal(part[name], whole[name][span])
    fewer = sensemble.run(job | {"ensemble": job["ensemble"] | {"replicates": 2}})
    assert_array_equal(fewer["dv"], whole["dv"][np.arange(21) % 7 < 2])
    assert (sensemble.run(job | {"solver": {"seed": 1}})["dv"] != whole["dv"]).all()


def test_a_study_is_repeated_subject_by_subject():
    rows = study([10, 20], k=[0.5, 1])[:-1]
    result = sensemble.run(population(rows, 3) | {"solver": {"verify": True}})
    assert list(result.labels.member) == ["s0"] * 3 + ["s1"] * 3
    wanted = np.repeat([level(10), [*level(20, 2 * TIMES[:2]), np.nan]], 3, axis=0)
    assert_allclose(result["ipred"], wanted + result["members"], atol=1e-5)
    assert_array_equal(np.isnan(result["dv"]), np.isnan(wanted))
    assert (len(set(result["members"][:, 0])), result.warnings) == (6, [])
    assert result.verification.states < 1e-5


@pytest.mark.slow
def test_derivatives_of_a_repeated_study():
    rows, doses = study([10, 20]), np.repeat([[10], [20]], 2, axis=0)
    job = population(rows, 2, kind="gradient", wrt=["a"], loss={"sum": "(y + a - DV)^2"})
    result = sensemble.run(job)
    seen = np.repeat(np.reshape([row["DV"] for row in rows if "DV" in row], (2, 3)), 2, axis=0)
    wanted = 2 * (level(doses) + result["members"] - seen).sum(axis=1)
    assert_allclose(result["gradient"][:, 0], wanted, atol=1e-4)
    assert "adds no residual error" in result.notes[1]
    weights = np.arange(12.0).reshape(4, 3, 1)
    pulled = sensemble.run(population(rows, 2, kind="vjp", wrt=["k"], cotangent=weights))
    assert_allclose(
        pulled["gradient"][:, 0], (-TIMES * level(doses) * weights[..., 0]).sum(1), 1e-5
    )


def test_an_effect_that_nothing_uses_earns_a_warning():
    (warning,) = sensemble.run(patients(None, population=RANDOM)).warnings
    assert "no expression uses 'a'" in warning


def test_bands_of_virtual_patients():
    levels = np.array([0.1, 0.5, 0.9])
    job = patients({"replicates": 40_000}, analysis={"kind": "bands", "quantiles": levels.tolist()})
    b = np.log(np.log(10 / sensemble.run(job)["quantiles"][0, 0]) / 0.5)
    assert_allclose(stats.norm.sf(b / 0.3), levels, atol=4 * 0.5 / 200)


@pytest.mark.slow
def test_jax_draws_the_same_sample_and_patients():
    columns = {"y": {"normal": [10, 1]}, "k": {"uniform": [0.4, 0.6]}}
    sample = {"size": 5, "distributions": columns, "correlation": {"y": {"k": 0.7}}}
    job = patients({"sample": sample, "replicates": 3})
    ours, theirs = sensemble.run(job), sensemble.run(job | {"solver": {"engine": "diffrax"}})
    assert_allclose(theirs["members"], ours["members"], rtol=1e-12)
    assert_allclose(theirs["dv"], ours["dv"], atol=1e-4)


FIT = {"loss": {"sum": "(y - 1)^2"}, "wrt": ["k"]}
SAMPLE = {"sample": {"size": 8, "distributions": {"k": {"uniform": [0, 1]}}}}
ARRAY = MODEL | {"parameters": MODEL["parameters"] | {"w": [1, 2]}}


@pytest.mark.parametrize(
    ("job", "message"),
    [
        *(
            (patients(None, analysis=FIT | {"kind": k}), "population: kind")
            for k in ("fit", "profile")
        ),
        *(
            (patients(SAMPLE, analysis={"kind": k}), "population: kind")
            for k in ("sobol", "morris", "dgsm")
        ),
        (patients(None, population={"random": {"k": 1}}), "population.random: 'k' is 0.5 in the"),
        (patients({"grid": {"a": [1]}}), "population.random: 'a' is an ensemble column"),
        (patients(None, population={"random": {"y": 1}}), "population.random: 'y' is no parameter"),
        (
            patients(None, model=ARRAY, population={"random": {"w": 1}}),
            "population.random: 'w' is an array",
        ),
        (
            patients(
                None, model=ARRAY, population=RANDOM | {"observation": {"mean": "w", "sd": 1}}
            ),
            "population.observation",
        ),
        (population(study([1]), 10**8), "ensemble.replicates: they make 300,000,000 observations"),
        (
            population(study([1]), 2, kind="fit", **FIT) | {"population": None},
            "ensemble.replicates",
        ),
    ],
)
def test_refusals(job, message):
    with pytest.raises(sensemble.JobError, match=message):
        sensemble.run(job)


def test_a_bridge_refuses_a_population():
    from sensemble._bridges.job_function import JobFunction

    with pytest.raises(sensemble.JobError, match="population: the function's argument"):
        JobFunction(patients(None), ["k"], None, False, None)
