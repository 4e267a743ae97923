"""`Client` and `AsyncClient`, against a real server."""

import asyncio
import inspect
import json
import pickle
import secrets
import socket

import httpx
import numpy as np
import pytest

import sensemble
from sensemble._remote import exchange
from tests.jobs import DECAY, LORENZ_FILE, ROOT, assert_same_arrays, decay, endless

RNG = np.random.default_rng(0)
K, TIMES = RNG.uniform(0.1, 1, 3000), RNG.uniform(0, 2, (3000, 2))
LOSS = {"kind": "gradient", "loss": {"sum": "(y - a)^2 + b"}}
JOBS = {
    "file": LORENZ_FILE,
    "doses": ROOT / "examples" / "dosing.yaml",
    "some stiff": decay(ensemble={"grid": {"k": {"geomspace": [1, 1e9, 50_000]}}}, solver={}),
    "stops": decay(model=DECAY | {"events": [{"when": "y < 1", "stop": True}]}),
    "float32": decay(ensemble={"values": {"k": K[:3].astype("f4")}}, solver={}),
    "infinity": decay(ensemble={"values": {"k": [1, np.inf, np.nan]}}),
    "ragged": decay(ensemble={"grid": {"k": [1, 2]}}, time={"save": [[1], [2, 1]]}),
    "large": decay(
        ensemble={"values": {"y": K, "k": K}},
        time={"save": TIMES},
        analysis=LOSS | {"data": {"a": {"tensor": TIMES}, "b": [1, None]}},
    ),
    "cotangent": decay(
        ensemble={"columns": ["k"], "tensor": K[:, None]},
        analysis={"kind": "vjp", "cotangent": TIMES[:, :, None]},
    ),
}


@pytest.mark.parametrize("name", JOBS)
def test_a_server_gives_the_result_of_run(server, name):
    here, there = sensemble.run(JOBS[name]), server.client.run(JOBS[name])
    assert_same_arrays(there, here)
    assert (there.route, there.labels, there.warnings) == (here.route, here.labels, here.warnings)


def test_kept_arrays_feed_the_next_job_and_are_fetched_only_when_read(server):
    with sensemble.Client(server.url, "alpha-key") as client:
        paths = []
        client._http.event_hooks["request"].append(lambda request: paths.append(str(request.url)))
        ensemble = {"values": {"k": K[:600]}}
        first = client.run(decay(ensemble=ensemble, keep=["y"]))
        assert "y (kept)" in repr(first)
        assert "arrays=t%2Ct_final" in paths[-1]
        analysis = {"kind": "vjp", "cotangent": {"tensor": first.tensors["y"]}}
        second = client.run(decay(ensemble=ensemble, analysis=analysis))
    y = 2 * np.exp(-np.outer(K[:600], [1, 2]))
    np.testing.assert_allclose(second["gradient"][:, 0], -(y**2) @ [1, 2], rtol=1e-7)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(first))["y"][:, :, 0], y, rtol=1e-7)


def test_a_key_finds_its_job_again_also_with_uploaded_arrays(server):
    key = secrets.token_hex()
    first = server.client.submit(JOBS["large"], idempotency_key=key).wait()
    for tensor in server.client.tensors():
        if tensor.shape == TIMES.shape:
            tensor.delete()
    again = server.client.submit(JOBS["large"], idempotency_key=key)
    assert first.id == again.id
    part = again.result(arrays=["loss"], members=slice(-2, None))
    assert (list(part), part.labels.member) == (["loss"], range(2998, 3000))


def test_a_lost_upload_is_mended_by_the_next_and_no_worker_holds_it(server):
    job = decay(ensemble={"values": {"k": K[:2500]}})
    server.client.run(job)
    (tensor,) = (tensor for tensor in server.client.tensors() if tensor.shape == (2500, 1))
    (server.data_dir / "tensors" / tensor.id).unlink()
    np.testing.assert_allclose(server.client.run(job)["y"][:, 0, 0], 2 * np.exp(-K[:2500]))
    assert not [region for region in server.worker().memory_maps() if tensor.id in region.path]


def test_typed_errors(server):
    with pytest.raises(sensemble.JobError) as refusal:
        server.client.run(decay(outputs=["yy"]))
    assert refusal.value.field == "outputs"
    assert refusal.value.reason.startswith("unknown name 'yy'")
    for identifier in ("0" * 32, "..", "", "a/b?c"):
        with pytest.raises(sensemble.NotFoundError):
            server.client.job(identifier)
    with (
        sensemble.Client(server.url, "wrong") as client,
        pytest.raises(sensemble.AuthenticationError),
    ):
        client.jobs()
    job = server.client.submit(endless())
    with pytest.raises(TimeoutError):
        job.wait(0.1)
    with pytest.raises(sensemble.ConflictError):
        job.delete()
    with pytest.raises(sensemble.JobCancelledError):
        job.cancel().result()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        client = sensemble.Client(f"127.0.0.1:{unused.getsockname()[1]}", retries=1)
        with client, pytest.raises(sensemble.UnreachableError, match="sensemble serve"):
            client.jobs()


def test_an_interrupted_run_cancels_its_job(server):
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        server.client.run(endless(), progress=interrupt)
    assert server.client.jobs(limit=1)[0].state == "cancelled"


class LosingAnswers(httpx.HTTPTransport):
    """Delivers each request, loses every other answer, and adds fields from the future."""

    def __init__(self):
        super().__init__()
        self.requests = []

    def handle_request(self, request):
        response = super().handle_request(request)
        response.read()
        self.requests.append(request)
        if len(self.requests) % 2:
            raise httpx.ReadError("lost")
        if response.headers.get("content-type") != "application/json":
            return httpx.Response(response.status_code, content=response.content)
        return httpx.Response(response.status_code, json=response.json() | {"novelty": 1})


def test_lost_answers_make_no_second_job_or_tensor(server, monkeypatch):
    monkeypatch.setattr(exchange, "_FIRST_PAUSE", 0.001)
    jobs, tensors = len(server.client.jobs()), len(server.client.tensors())
    with sensemble.Client(server.url, "alpha-key") as client:
        client._http._transport = transport = LosingAnswers()
        client._http._mounts = {}
        tensor = client.upload(K[:, None])
        job = decay(ensemble={"columns": ["k"], "tensor": tensor})
        np.testing.assert_allclose(client.run(job)["y"][:, 0, 0], 2 * np.exp(-K))
        assert len(server.client.tensors()) == tensors + 1
        tensor.delete()
    assert len(server.client.jobs()) == jobs + 1
    sent = json.loads(transport.requests[2].content)
    assert sent == job | {"ensemble": {"columns": ["k"], "tensor": tensor.id}}


def test_the_async_client(server):
    async def use():
        async with sensemble.AsyncClient(server.url, "alpha-key") as client:
            tensor = await client.upload(K)
            np.testing.assert_array_equal(await tensor.numpy(), K)
            for job, result in zip(
                JOBS.values(), await asyncio.gather(*map(client.run, JOBS.values())), strict=True
            ):
                assert_same_arrays(result, sensemble.run(job))
            with pytest.raises(TimeoutError):  # Before the server has named the job.
                await asyncio.wait_for(client.run(endless()), 0.05)
            assert (await client.jobs(limit=1))[0].state == "cancelled"

    asyncio.run(use())


def test_the_two_clients_have_the_same_methods():
    from sensemble._remote import awaitable, blocking

    def surface(kind):
        methods = inspect.getmembers(kind, inspect.isfunction)
        return {n: list(inspect.signature(f).parameters) for n, f in methods if n[0] != "_"}

    for name in ("Client", "RemoteJob", "RemoteTensor"):
        assert surface(getattr(blocking, name)) == surface(getattr(awaitable, f"Async{name}"))
