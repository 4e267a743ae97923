"""Compilation, chunks and devices of the `diffrax` engine."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sensemble
from sensemble_solvers.analyses import lower
from sensemble_solvers.engines import ENGINES
from sensemble_solvers.engines.diffrax.sizes import CHECKPOINTS, SEGMENT_STEPS, chunk_sizes
from tests.jobs import decay, one_state

pytestmark = pytest.mark.slow


def job_of(size, **solver):
    ensemble = {"grid": {"k": {"linspace": [0.1, 1, size]}}}
    return decay(ensemble=ensemble, solver={"engine": "diffrax"} | solver)


@pytest.mark.usefixtures("optimised")
def test_a_member_is_the_same_in_every_bucket():
    few, many = (sensemble.run(job_of(n) | {"model": one_state("-k*y^2", k=1)}) for n in (2, 300))
    assert few.timings.compile > 0 < many.timings.compile
    np.testing.assert_array_equal(few["y"], many["y"][[0, -1]])


def test_chunks_shrink_to_the_memory_budget():
    def chunk(saves):
        task = lower(
            sensemble.Job(**job_of(10**6) | {"time": {"end": 1, "save": {"count": saves}}})
        )
        return chunk_sizes(task, ENGINES["diffrax"].route(task, "cpu"))[0]

    assert chunk(10) == 256
    assert 1 <= chunk(10**6) <= 200e6 / (8 * 10**6)


def test_jax_settings_are_left_alone():
    assert sensemble.run(job_of(2))["y"].dtype == np.float64
    assert jnp.zeros(1).dtype == np.float32


def test_jax_parameters_give_jax_results_in_their_precision():
    job = decay(ensemble={"columns": ["k"], "tensor": jnp.array([[1.0], [2.0]])}, solver={})
    result = sensemble.run(job)
    assert isinstance(result["y"], jax.Array)
    assert result["y"].dtype == np.float32
    np.testing.assert_allclose(result["y"][:, 0, 0], 2 * np.exp([-1, -2]), rtol=1e-3)


def test_an_absent_device_is_refused():
    with pytest.raises(sensemble.JobError, match=r"solver\.device: diffrax finds no gpu:99"):
        sensemble.run(decay(solver={"device": "gpu:99"}))


def test_the_adjoint_of_solves_with_more_segments_than_checkpoints():
    omega, times = np.array([0.01, 0.2, 1, 9]), np.array([0, 3.3, 70, 150])
    result = sensemble.run(
        {
            "model": {
                "states": {"x": 1, "v": 0},
                "parameters": {"omega": 1},
                "equations": {"x": "omega*v", "v": "-omega*x"},
            },
            "ensemble": {"values": {"omega": omega}},
            "time": {"save": times},
            "analysis": {"kind": "gradient", "mode": "adjoint", "loss": {"sum": "x"}},
            "solver": {"engine": "diffrax", "method": "tsit5", "rtol": 1e-9, "atol": 1e-11},
        }
    )
    assert result["steps"][0] < SEGMENT_STEPS < result["steps"][-1] / (2 * CHECKPOINTS)
    wanted = -np.sin(np.outer(omega, times)) @ times
    np.testing.assert_allclose(result["gradient"][:, 0], wanted, rtol=1e-6)
