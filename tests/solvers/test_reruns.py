"""What is kept between calls makes a job come sooner, and changes no bit of it."""

import copy

import numpy as np
import pytest

import sensemble
from sensemble_solvers import execution, reruns
from sensemble_solvers.engines import ENGINES
from sensemble_solvers.engines.fused.targets.cpu import launcher
from sensemble_solvers.memo import Memo
from tests.jobs import DECAY, LORENZ, assert_same_arrays, decay


@pytest.fixture
def lowerings(monkeypatch):
    """The jobs that took the ordinary way."""
    jobs, lower = [], execution.lower
    monkeypatch.setattr(reruns, "_kept", Memo(64))
    monkeypatch.setattr(execution, "lower", lambda job: jobs.append(job) or lower(job))
    return jobs


def known(job):
    for _ in range(2):
        sensemble.run(job)
    return job


def test_other_numbers_need_no_lowering(lowerings):
    def job(k, y):
        return decay(model=DECAY | {"parameters": {"k": k}}, ensemble={"values": {"y": y}})

    known(job(0.5, [1, 2]))
    for k, y in ((0.7, [3, 4]), (2, np.array([5.0, -1]))):
        found = sensemble.run(job(k, y))["y"][..., 0]
        np.testing.assert_allclose(found, np.outer(y, np.exp(-k * np.array([1, 2]))), 1e-8)
    assert len(lowerings) == 2
    assert sensemble.run(job(1, [np.nan, 1]))["status"].tolist() == [5, 0]


def test_arrays_that_change_in_place_are_read_again(lowerings):
    k, times, seen = np.array([0.5, 1]), np.array([1.0, 2]), np.array([1.0, 1])
    analysis = {"kind": "gradient", "loss": {"sum": "(y - seen)^2"}, "data": {"seen": seen}}
    job = known(decay(ensemble={"values": {"k": k}}, time={"save": times}, analysis=analysis))
    for array in (k, times, seen):
        earlier = sensemble.run(job)
        kept = copy.deepcopy(earlier)
        array *= 1.5
        wanted = ((2 * np.exp(-np.outer(k, times)) - seen) ** 2).sum(axis=1)
        np.testing.assert_allclose(sensemble.run(known(job))["loss"], wanted, 1e-7)
        assert_same_arrays(earlier, kept)


def test_a_result_is_the_callers_to_change(lowerings):
    job = known(decay())
    first = sensemble.run(job)
    kept = copy.deepcopy(first)
    for array in first.values():
        array[...] = 9
    first.route.reasons.clear()
    first.labels.output.clear()
    again = sensemble.run(job)
    assert_same_arrays(again, kept)
    assert (again.route, again.labels.output) == (kept.route, ["y"])


@pytest.mark.parametrize("mode", ["forward", "adjoint"])
@pytest.mark.parametrize("method", ["dop853", "taylor", "rodas5p"])
def test_no_bit_depends_on_the_lanes_or_on_what_ran_before(monkeypatch, mode, method):
    rho = np.linspace(5, 30, 37)

    def run(rows):
        return sensemble.run(
            {
                "model": LORENZ,
                "ensemble": {"values": {"rho": rho[rows]}},
                "time": {"save": [0.5, 1]},
                "analysis": {"kind": "gradient", "mode": mode, "loss": {"sum": "x*z"}},
                "solver": {"method": method},
            }
        )

    monkeypatch.setattr(ENGINES["fused"], "_kernels", Memo(64))
    monkeypatch.setattr(launcher, "_CODE_BYTES_A_SECOND", np.inf)  # Narrow kernels come at once.
    whole = run(slice(None))
    for rows in (slice(30, 31), slice(2, 3), slice(9, 10), slice(20, 21), slice(4, 7)):
        if hasattr(launcher._workspace, "_memory"):
            launcher._workspace._memory[: 1 << 20] = 255  # NaN, and -1.
        assert_same_arrays(run(rows), {n: a if n == "t" else a[rows] for n, a in whole.items()})
