"""Noise: the orders of the methods, pathwise derivatives, and what decides a path."""

import numpy as np
import pytest
from scipy import stats

import sensemble
from sensemble_solvers.analyses import lower
from sensemble_solvers.analyses.selection import select
from sensemble_solvers.spec import Job
from tests.jobs import one_state

GROWTH = {
    "states": {"y": 1, "w": 0},
    "parameters": {"mu": 1.5, "sigma": 0.8},
    "equations": {"y": "mu*y", "w": 0},
    "noise": {"y": {"dw": "sigma*y"}, "w": {"dw": 1}},
}
"""Geometric Brownian motion, beside its Wiener process."""
STEPS = 2.0 ** -np.arange(3, 8)


def job(model, count, step=0.01, save=(1,), **parts):
    solver = {"step": step} | parts.pop("solver", {})
    ensemble = {"replicates": count} | parts.pop("ensemble", {})
    return {
        "model": model,
        "time": {"save": list(save)},
        "ensemble": ensemble,
        "solver": solver,
    } | parts


def paths(*args, **parts):
    return sensemble.run(job(*args, **parts))


def order(errors, steps=STEPS):
    return np.polyfit(np.log(steps), np.log(errors), 1)[0]


@pytest.mark.parametrize(("method", "wanted"), [("euler", 0.5), ("milstein", 1)])
def test_strong_order(method, wanted):
    def error(step):
        y, w = paths(GROWTH, 4000, step, solver={"method": method})["y"][:, 0].T
        return np.abs(y - np.exp(1.5 - 0.32 + 0.8 * w)).mean()

    assert order([*map(error, STEPS / 16)]) == pytest.approx(wanted, abs=0.1)


def test_strong_order_for_additive_noise():
    """By parts, x = ∫ w cos(t) dt and z = ∫ sin(t) dw add up to w sin(t)."""
    model = {
        "states": {"w": 0, "x": 0, "z": 0},
        "equations": {"w": 0, "x": "w*cos(t)", "z": 0},
        "noise": {"w": {"dw": 1}, "z": {"dw": "sin(t)"}},
    }

    def error(step, method):
        w, x, z = paths(model, 2000, step, solver={"method": method})["y"][:, 0].T
        return np.abs(x + z - np.sin(1) * w).mean()

    assert order([error(step, "euler") for step in STEPS]) == pytest.approx(1, abs=0.1)
    assert order([error(step, "sra1") for step in STEPS]) > 1.4


@pytest.mark.slow
@pytest.mark.parametrize(("method", "wanted"), [("euler", 1), ("milstein", 1), ("sra1", 2)])
def test_weak_order(method, wanted):
    """Of the second moment of an Ornstein-Uhlenbeck process."""
    model, steps = one_state("y", 3) | {"noise": {"y": 0.5}}, 2.0 ** -np.arange(2, 5)
    exact = 9 * np.e**2 + (np.e**2 - 1) / 8

    def error(step):
        y = paths(model, 2_000_000, step, solver={"method": method})["y"]
        return abs(np.square(y).mean() - exact)

    assert order([*map(error, steps)], steps) == pytest.approx(wanted, abs=0.25)


def test_increments_are_independent_and_normal():
    model = {"states": {"w": [0, 0, 0]}, "equations": {"w": 0}, "noise": {"w": 1}}
    save = [0, 0.25, 0.3, 0.35, 0.5, 1]
    w = paths(model, 50_000, 0.25, save)["y"]
    draws = (np.diff(w, axis=1) / np.sqrt(np.diff(save))[:, None]).reshape(len(w), -1)
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.001
    beside_neighbours = np.hstack([draws[1:], draws[:-1]])
    assert np.abs(np.corrcoef(beside_neighbours.T) - np.eye(30)).max() < 0.02


@pytest.mark.parametrize("mode", ["forward", "adjoint"])
def test_pathwise_derivatives(mode):
    analysis = {"kind": "hessian", "loss": {"sum": "y"}, "mode": mode}
    result = paths(GROWTH, 50, 1e-4, [0, 0.50005, 1], analysis=analysis)
    t, w = result["t"], result["y"][..., 1]
    y, slopes = np.exp((1.5 - 0.32) * t + 0.8 * w), np.stack([t + 0 * w, w - 0.8 * t], axis=-1)
    curvature = slopes[..., None] * slopes[..., None, :] - t[:, None, None] * np.diag([0, 1])
    np.testing.assert_allclose(result["gradient"], np.einsum("mt,mti->mi", y, slopes), 3e-3, 3e-3)
    np.testing.assert_allclose(
        result["hessian"], np.einsum("mt,mtij->mij", y, curvature), 1e-2, 1e-2
    )


def test_a_path_depends_on_the_seed_and_the_member_alone():
    many = paths(GROWTH, 1000)["y"]
    np.testing.assert_array_equal(paths(GROWTH, 3, save=[0.3, 0.07, 1])["y"][:, -1:], many[:3])
    assert not np.isin(paths(GROWTH, 1000, solver={"seed": 1})["y"], many).any()
    np.testing.assert_allclose(
        paths(GROWTH, 1000, solver={"dtype": "float32"})["y"], many, 1e-3, 1e-3
    )
    task = lower(Job.model_validate(job(GROWTH, 1000)))
    chunk, chosen = task.batch(slice(700, 703)), select(task, np.arange(700, 703), None)
    np.testing.assert_array_equal(chunk.member_columns()[0], [700, 701, 702])
    np.testing.assert_array_equal(chosen.batch(slice(0, 3)).member_columns()[0], [700, 701, 702])


@pytest.mark.parametrize("ensemble", [{"values": {"mu": [1, 2, 3]}}, {"grid": {"mu": [1, 2, 3]}}])
def test_the_replicate_changes_fastest(ensemble):
    y, w = paths(GROWTH, 4, 1e-4, ensemble=ensemble)["y"][:, 0].T
    np.testing.assert_allclose(np.log(y) - 0.8 * w + 0.32, np.repeat([1, 2, 3], 4), 1e-3)
    assert len(set(w)) == 12


def test_a_dose_between_the_steps():
    model = one_state("0", 0, amount=2) | {"noise": {"y": "1e-9"}}
    model["doses"] = [{"state": "y", "amount": "amount", "at": 0.333, "duration": 0.5}]
    result = paths(model, 2, 0.1, [0.333, 0.583, 1], analysis={"kind": "jacobian"})
    np.testing.assert_allclose(result["jacobian"][0].ravel(), [0, 0.5, 1], atol=1e-12)


def test_the_method_follows_from_the_noise():
    def method(**noise):
        model = {"states": {"x": 1, "y": 1}, "equations": {"x": 0, "y": 0}, "noise": noise}
        return sensemble.plan(job(model, 1))["route"]["method"]

    assert method(x="t", y=1) == "sra1"
    assert method(x="x", y="sqrt(y)") == method(x={"a": "2*x", "b": "x/3"}) == "milstein"
    assert method(x="y", y="x") == method(x={"a": "x", "b": 1}) == "euler"


def test_bands_and_sobol():
    bands = paths(GROWTH, 100_000, outputs=["w"], analysis={"kind": "bands", "quantiles": [0.975]})
    assert bands["quantiles"].item() == pytest.approx(1.96, abs=0.03)
    model = one_state("a", 0, a=0) | {"noise": {"y": 3**0.5}}
    sample = {"size": 32768, "distributions": {"a": {"normal": [0, 1]}}}
    found = paths(model, 1, 0.5, ensemble={"sample": sample}, analysis={"kind": "sobol"})
    assert found["first_order"].item() == pytest.approx(0.25, abs=0.02)
    assert found["total_order"].item() == pytest.approx(0.25, abs=0.02)


def test_a_fit_keeps_each_member_on_its_path():
    save = np.linspace(0.1, 1, 10)
    data = {"seen": paths(GROWTH, 20, save=save)["y"][..., 0]}
    analysis = {"kind": "fit", "loss": {"sum": "log(y/seen)^2"}, "data": data}
    result = paths(
        GROWTH | {"parameters": {"mu": 1, "sigma": 0.5}}, 20, save=save, analysis=analysis
    )
    np.testing.assert_allclose(result["estimate"], np.tile([1.5, 0.8], (20, 1)), 1e-5)


@pytest.mark.parametrize(
    ("parts", "solver", "words"),
    [
        ({}, {"step": None}, "solver.step: it is missing"),
        ({}, {"step": 1e-6}, "1,000,000 steps"),
        ({}, {"method": "sra1"}, "sra1 is for noise that depends on no state"),
        ({}, {"method": "tsit5"}, "tsit5 is not for noise"),
        ({}, {"verify": True}, "solver.verify"),
        ({"noise": {}}, {}, "only a model with noise has a fixed step"),
        ({"noise": {}}, {"step": None, "method": "euler"}, "not for a model without noise"),
        ({"events": [{"when": "y > 2", "stop": True}]}, {}, "an event that has a condition"),
        ({"doses": [{"state": "y", "amount": 1, "at": "mu"}]}, {}, "no derivative by the time"),
    ],
)
def test_refusals(parts, solver, words):
    with pytest.raises(sensemble.JobError, match=words):
        paths(GROWTH | parts, 1, solver=solver, analysis={"kind": "jacobian"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("noise", "mode", "dtype"),
    [
        ({"y": {"a": "sigma*y", "b": "y/5"}}, "forward", "float32"),
        ({"y": "sigma*t"}, "adjoint", "float64"),
    ],
)
def test_diffrax_follows_the_same_paths(noise, mode, dtype):
    model = GROWTH | {"noise": noise, "doses": [{"state": "y", "amount": "mu", "at": 0.333}]}
    analysis = {"kind": "gradient", "loss": {"sum": "y"}, "mode": mode}
    ours, theirs = (
        paths(
            model,
            8,
            save=[0, 0.255, 1],
            analysis=analysis,
            solver={"engine": engine, "dtype": dtype, "seed": 7},
        )
        for engine in ("fused", "diffrax")
    )
    for name in ("status", "steps", "y", "gradient"):
        np.testing.assert_allclose(theirs[name], ours[name], 1e-4, 1e-4)


def test_replicates_of_a_file_and_of_records(tmp_path):
    (table := tmp_path / "members.csv").write_text("k\n1\n2\n")
    job = {"model": one_state("k", 0, k=1), "ensemble": {"file": str(table), "replicates": 2}}
    assert sensemble.run(job | {"time": {"end": 1}})["y"].ravel() == pytest.approx([1, 1, 2, 2])
    rows = [{"ID": subject, "TIME": 1, "DV": 1} for subject in (1, 2)]
    noisy = {"model": job["model"] | {"noise": {"y": 1}}, "solver": {"step": 0.1}}
    result = sensemble.run(noisy | {"ensemble": {"replicates": 2}, "records": {"rows": rows}})
    assert (list(result.labels.member), len(set(result["y"].ravel()))) == ([1, 1, 2, 2], 4)
