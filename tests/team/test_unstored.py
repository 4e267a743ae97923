"""`store=false`: the same result, and nothing left behind."""

import asyncio
import contextlib

import httpx
import numpy as np
import psutil
import pytest

import sensemble
from tests.jobs import assert_same_arrays, decay, endless
from tests.servers import KEYS, Server, until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    running = Server(tmp_path_factory.mktemp("server"), api_keys=KEYS, max_unstored_bytes="100kB")
    yield running
    running.stop()


def is_empty(server):
    usage = server.http.get("/v1/console/overview").json()["usage"]
    return not any(usage.values()) and not any((server.data_dir / "results").iterdir())


def with_rates(k, **parts):
    return decay(ensemble={"columns": ["k"], "tensor": np.array(k)[:, None]}, **parts)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_result_is_that_of_a_local_run(server, dtype):
    job = with_rates(np.array([0.1, np.nan, 3], dtype), analysis={"kind": "jacobian"}, solver={})
    found, wanted = server.client.run(job, store=False), sensemble.run(job)
    assert_same_arrays(found, wanted)
    assert found.warnings == wanted.warnings != []
    assert is_empty(server)


def test_over_plain_http_and_with_asyncio(server):
    async def run():
        async with sensemble.AsyncClient(server.url, "alpha-key") as client:
            return (await client.run(decay(), store=False))["y"]

    for y in (
        server.http.post("/v1/jobs?store=false", json=decay()).json()["arrays"]["y"],
        asyncio.run(run()),
    ):
        np.testing.assert_allclose(np.ravel(y), 2 * np.exp([-0.5, -1]), 1e-8)


def test_a_job_that_keeps_coming_leaves_the_queue_out_and_outlives_that_process(server):
    rates = iter(np.random.default_rng(0).uniform(0.1, 2, (100_000, 2)))

    def is_answered_directly():
        before, job = len(server.events("job accepted")), with_rates(next(rates))
        assert_same_arrays(server.client.run(job, store=False), sensemble.run(job))
        return len(server.events("job accepted")) == before

    until(is_answered_directly)
    children = psutil.Process(server.process.pid).children()
    (quick,) = (child for child in children if "workers.quick" in " ".join(child.cmdline()))
    quick.kill()
    assert not is_answered_directly()
    until(is_answered_directly)
    assert is_empty(server)


def test_refusals_and_failures(server):
    with pytest.raises(sensemble.LimitError, match="Let the job be stored"):
        server.client.run(decay(time={"end": 1, "save": {"count": 20_000}}), store=False)
    with pytest.raises(sensemble.JobError, match="keep"):
        server.client.run(decay(keep=["y"]), store=False)
    with pytest.raises(sensemble.JobTimeoutError):
        server.client.run(endless(timeout=0.2), store=False)
    assert server.http.post("/v1/jobs?store=false&wait=0.2", json=endless()).status_code == 409
    until(lambda: is_empty(server))


def test_a_caller_who_leaves_cancels_the_job_quietly(server):
    with contextlib.suppress(httpx.ReadTimeout):
        server.http.post("/v1/jobs?store=false", json=endless(), timeout=0.5)
    assert server.client.jobs() == []
    until(lambda: is_empty(server))
    assert '"level": "error"' not in server.log()


@pytest.mark.slow
@pytest.mark.parametrize("members", [2, 5000])
def test_the_jax_function_leaves_no_jobs(server, members):
    import jax

    function = sensemble.jax.function(decay(solver={}), client=server.client)
    slopes = jax.grad(lambda k: function(k)[:, 0].sum())(jax.numpy.ones((members, 1)))
    np.testing.assert_allclose(slopes, -2 / np.e, 1e-3)
    assert is_empty(server)
