"""Compilation, chunks and devices of the `diffrax` engine."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sensemble
from sensemble_solvers.engines.diffrax import kernel
from sensemble_solvers.engines.diffrax.adjoint import CHECKPOINTS, SEGMENT_STEPS
from sensemble_solvers.lowering import lower
from sensemble_solvers.routing import choose_route
from tests.jobs import ROOT, decay


def job_of(size, **solver):
    ensemble = {"grid": {"k": {"linspace": [0.1, 1, size]}}}
    return decay(ensemble=ensemble, solver={"engine": "diffrax"} | solver)


def test_new_sizes_and_numbers_compile_nothing(caplog):
    sensemble.run(job_of(100))
    with jax.log_compiles():
        for size, rtol in ((9, 1e-6), (257, 1e-5), (1000, 2e-7)):
            result = sensemble.run(job_of(size, rtol=rtol, max_steps=size * 10))
            wanted = 2 * np.exp(-result["members"] * [1, 2])
            np.testing.assert_allclose(result["y"][:, :, 0], wanted, rtol=10 * rtol)
    assert not [record for record in caplog.records if "ompil" in record.getMessage()]


def test_a_member_is_the_same_in_every_bucket():
    few, many = sensemble.run(job_of(2)), sensemble.run(job_of(300))
    np.testing.assert_array_equal(few["y"], many["y"][[0, -1]])


def test_chunks_shrink_to_the_memory_budget():
    def chunk(saves):
        task = lower(sensemble.Job(**job_of(1) | {"time": {"end": 1, "save": {"count": saves}}}))
        return kernel._chunk_size(task.problem, choose_route(task), saves, 10**6)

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
    with pytest.raises(sensemble.JobError, match=r"solver\.device: JAX finds no gpu:99"):
        sensemble.run(decay(solver={"device": "gpu:99"}))


def check_on(device):
    result = sensemble.run(job_of(300, device=device))
    assert result.route.device == device
    assert result["y"].devices() == {sensemble_device(device)}
    wanted = 2 * np.exp(-result["members"] * [1, 2])
    np.testing.assert_allclose(np.asarray(result["y"])[:, :, 0], wanted, rtol=1e-5)
    assert result.transfers.host_to_device > 0
    assert result.transfers.device_to_host == 300  # Only the statuses, a byte each.


def sensemble_device(name):
    platform, index = name.split(":")
    return jax.devices(platform)[int(index)]


def test_results_stay_on_a_simulated_second_device():
    code = "from tests.solvers.engines.test_diffrax import check_on; check_on('cpu:1')"
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT, env=os.environ | flags)


@pytest.mark.gpu
def test_results_stay_on_a_gpu():
    if jax.default_backend() != "gpu":
        pytest.skip("JAX finds no GPU")
    check_on("gpu:0")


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
            "solver": {"method": "tsit5", "rtol": 1e-9, "atol": 1e-11},
        }
    )
    assert result["steps"][0] < SEGMENT_STEPS < result["steps"][-1] / (2 * CHECKPOINTS)
    wanted = -np.sin(np.outer(omega, times)) @ times
    np.testing.assert_allclose(result["gradient"][:, 0], wanted, rtol=1e-6)
