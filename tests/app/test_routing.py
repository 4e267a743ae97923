"""Plans, fallbacks and resident tensors over HTTP."""

import json
import signal

import numpy as np
import pytest

import sensemble
from sensemble_solvers.engines.fused.targets.cuda import driver
from tests.jobs import LORENZ_FILE, decay, endless, one_state
from tests.servers import command, until
from tests.simulated_card.driver import with_a_card
from tests.xla import two_devices

SIMULATED = two_devices()


def test_a_plan_runs_nothing_and_is_the_same_everywhere(server):
    before, job = len(server.client.jobs()), endless(members=10**6)
    here, there = sensemble.plan(job), server.client.plan(job)
    assert len(server.client.jobs()) == before
    assert here["route"] == there["route"]
    assert there["estimate"]["result_bytes"] == 10**6 * (8 * 6 + 6)
    assert {other["engine"] for other in there["alternatives"]} == {"diffrax", "diffeqgpu"}
    assert server.client.plan(LORENZ_FILE)["route"] == dict(server.client.run(LORENZ_FILE).route)
    assert server.http.post("/v1/plan", json=decay(outputs=["yy"])).json()["field"] == "outputs"
    assert (
        json.loads(command("plan", "-", "--json", input=json.dumps(job)).stdout)["members"] == 10**6
    )
    text = command("plan", LORENZ_FILE).stdout
    assert "Route: fused on cpu" in text
    assert "times slower" in text


@pytest.mark.slow
def test_a_job_that_keeps_killing_one_engine_moves_to_the_next(start_server):
    server = start_server()
    server.worker().suspend()
    job = server.client.submit(decay())
    for crash in range(1, 4):
        until(lambda: server.info(job)["state"] == "running")
        server.worker().send_signal(signal.SIGKILL)
        until(lambda crash=crash: len(server.events("job lost its worker")) == crash)
        if crash < 3:
            server.worker().suspend()
    result = job.result()
    assert result.route.engine == "diffrax"
    assert "fused on cpu failed: The worker died 3 times" in result.route.reasons[1]
    np.testing.assert_allclose(result["y"].ravel(), 2 * np.exp([-0.5, -1]))


def check_a_chain_stays_on_the_device(server, engine, device="cpu:1"):
    client, k = server.client, np.linspace(0.1, 1, 3000)
    job = decay(time={"end": 1}, solver={"rtol": 1e-9}, keep=["gradient", "y"])

    def step(tensor, cotangent, **solver):
        parts = {"ensemble": {"columns": ["k"], "tensor": tensor}, "solver": job["solver"] | solver}
        return client.run(
            job | parts | {"analysis": {"kind": "vjp", "cotangent": {"tensor": cotangent}}}
        )

    uploads = [client.upload(a, device=device) for a in (k[:, None], -np.ones((3000, 1, 1)))]
    first = step(*uploads, engine=engine)
    second = step(first.tensors["gradient"], first.tensors["y"])
    assert first.transfers.host_to_device > 2 * k.nbytes
    assert second.transfers.host_to_device < k.nbytes / 10
    assert (second.route.engine, second.route.device) == (engine, device)
    assert client.tensor(second.tensors["y"]).device == device
    y = 2 * np.exp(-k)
    np.testing.assert_allclose(second["gradient"][:, 0], -2 * y * np.exp(-y), rtol=1e-6)

    server.worker(engine).kill()
    until(lambda: server.events("worker ended"))
    third = step(first.tensors["gradient"], first.tensors["y"], engine=engine)
    assert third.transfers.host_to_device > 2 * k.nbytes
    np.testing.assert_array_equal(third["gradient"], second["gradient"])
    with pytest.raises(sensemble.JobError, match=rf"asks for cpu, but tensor \w+ is on {device}"):
        step(*uploads, device="cpu")
    with pytest.raises(sensemble.ServerError, match="no gpu:7 here"):
        client.upload(k, device="gpu:7")


@pytest.mark.slow
def test_a_chain_of_jobs_stays_on_a_simulated_device_and_survives_its_worker(
    start_server, tmp_path
):
    server = start_server(environment=SIMULATED, cache_dir=tmp_path)
    check_a_chain_stays_on_the_device(server, "diffrax")
    assert any((tmp_path / "jax").iterdir())


@pytest.mark.slow
def test_a_chain_of_jobs_stays_on_a_simulated_card(start_server):
    check_a_chain_stays_on_the_device(start_server(environment=with_a_card()), "fused", "gpu:0")


@pytest.mark.gpu
def test_a_chain_of_jobs_stays_on_a_gpu(start_server):
    if not driver.cards():
        pytest.skip("NVIDIA's driver finds no card")
    check_a_chain_stays_on_the_device(start_server(), "fused", "gpu:0")


def test_a_server_warns_of_a_model_that_keeps_compiling(server):
    jobs = [decay(model=one_state(f"-{k}*y + atan(t)")) for k in range(2, 6)]
    assert "model.equations" in [server.client.run(job) for job in jobs][-1].warnings[0]


def test_a_pooled_result_outlives_the_sums_behind_it(server):
    sample = {"size": 1000, "distributions": {"k": {"uniform": [0, 1]}}}
    bands = decay(ensemble={"sample": sample}, analysis={"kind": "bands"})
    job = server.client.submit(bands).wait()
    until(lambda: [f.name for f in (server.data_dir / "results" / job.id).iterdir()] == ["0-0"])
    np.testing.assert_allclose(job.result()["mean"], sensemble.run(bands)["mean"], rtol=1e-12)
