"""Two API processes and two workers on one PostgreSQL database. Only one worker has `cpu:1`."""

import json
import os
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

import sensemble
from sensemble._remote import exchange
from sensemble._remote.exchange import Connection, Reply, Request
from tests.app.test_durability import part_way
from tests.app.test_routes import assert_problem
from tests.jobs import assert_same_arrays, decay, endless, many_chunks
from tests.servers import KEYS, Server, Worker, command, until
from tests.xla import two_devices

pytestmark = pytest.mark.slow

SIMULATED = two_devices()


@pytest.fixture(scope="module")
def fleet(postgresql, tmp_path_factory):
    folder, url = tmp_path_factory.mktemp, postgresql.new_database()
    shared = {"data_dir": folder("data"), "database_url": url, "threads": 1}
    with ExitStack() as stack:

        def started(process):
            stack.callback(process.stop)
            return process

        plain = started(Worker(folder("plain"), worker_metrics_port=0, **shared))
        special = started(Worker(folder("special"), environment=SIMULATED, **shared))
        first, second = (
            started(Server(folder("api"), api_keys=KEYS, no_worker=True, **shared)) for _ in "12"
        )
        for worker in (plain, special):
            worker.first("ready")
        named = {"first": first, "second": second, "plain": plain, "special": special}
        yield SimpleNamespace(**named, workers=[plain, special], url=url)


@pytest.fixture(scope="module")
def undisturbed():
    return sensemble.run(many_chunks())


def jobs_in(process, *events):
    return [entry["job"] for event in events for entry in process.events(event)]


def runner_of(fleet, job):
    (worker,) = until(lambda: [w for w in fleet.workers if job.id in jobs_in(w, "job started")])
    return worker


def test_each_job_runs_once_and_any_api_process_has_its_result(fleet):
    def submit(number):
        job = decay(ensemble={"values": {"k": [number // 2 / 10]}})
        server = (fleet.first, fleet.second)[number % 2]
        return server.client.submit(job, idempotency_key=f"key {number // 2}").id

    with ThreadPoolExecutor(8) as pool:
        ids = list(pool.map(submit, range(40)))
    assert ids[::2] == ids[1::2]
    found = [fleet.second.client.job(job_id).result()["y"][0, 0, 0] for job_id in ids[::2]]
    np.testing.assert_allclose(found, 2 * np.exp(-np.arange(20) / 10))
    starts = Counter(job for worker in fleet.workers for job in jobs_in(worker, "job started"))
    assert {starts[job_id] for job_id in ids} == {1}
    until(lambda: fleet.first.client.plan(decay())["estimate"]["compile_seconds"] == 0)


def test_events_and_cancelling_cross_processes(fleet):
    job, states = fleet.first.client.submit(endless()), []
    with fleet.first.http.stream("GET", f"/v1/jobs/{job.id}/events") as stream:
        for line in filter(lambda line: line.startswith("data: "), stream.iter_lines()):
            states.append((info := json.loads(line[6:]))["state"])
            if info["phase"] == "solving":
                fleet.second.client.job(job.id).cancel()
    assert states[-2:] == ["running", "cancelled"]
    solver = runner_of(fleet, job).worker()
    until(lambda: solver.cpu_percent(0.2) < 20)


def test_a_device_that_one_worker_has_is_known_to_the_api_and_left_to_that_worker(fleet):
    client = fleet.first.client
    assert {e["name"]: e["devices"] for e in client.engines()}["diffrax"] == ["cpu", "cpu:1"]
    with pytest.raises(sensemble.JobError, match="finds no gpu:0"):
        client.submit(decay(solver={"engine": "diffrax", "device": "gpu"}))
    tensor = client.upload([[1.0]], device="cpu:1")
    pinned = decay(ensemble={"columns": ["k"], "tensor": tensor})
    fleet.special.process.send_signal(signal.SIGSTOP)
    try:
        job = client.submit(pinned)
        assert client.submit(decay()).wait(60).state == "succeeded"
        assert fleet.first.info(job)["state"] == "queued"
    finally:
        fleet.special.process.send_signal(signal.SIGCONT)
    np.testing.assert_allclose(job.result()["y"].ravel(), 2 * np.exp([-1, -2]))
    assert runner_of(fleet, job) is fleet.special
    until(lambda: "holds the job's tensors" in client.plan(pinned)["route"]["reasons"][0])


def test_an_idle_worker_takes_over_a_job_that_waits_in_a_busy_one(fleet):
    fleet.special.process.send_signal(signal.SIGSTOP)
    try:
        jobs = [fleet.first.client.submit(many_chunks(10**6)) for _ in range(2)]
        assert [runner_of(fleet, job) for job in jobs] == [fleet.plain] * 2
    finally:
        fleet.special.process.send_signal(signal.SIGCONT)
    try:
        (moved,) = until(lambda: jobs_in(fleet.special, "job resumed"))
        assert moved in [job.id for job in jobs]
    finally:
        for job in jobs:
            job.cancel().delete()


def test_a_crash_of_the_database_in_mid_job_loses_nothing(fleet, postgresql, undisturbed):
    job = fleet.first.client.submit(many_chunks())
    first, written = part_way(fleet.first, job)
    with (
        ThreadPoolExecutor() as pool,
        fleet.second.http.stream("GET", f"/v1/jobs/{job.id}/events") as stream,
    ):
        waiting = pool.submit(job.result)
        postgresql.crash()
        try:
            late = pool.submit(fleet.second.client.run, decay())
            for path in ("/v1/jobs", "/readyz"):
                assert_problem(refused := fleet.first.http.get(path), 503, "unavailable")
                assert refused.headers["retry-after"] == "1"
            assert fleet.first.http.get("/healthz").is_success
            runner_of(fleet, job).first("database lost")
            assert not waiting.done()
        finally:
            postgresql.start()
        assert_same_arrays(waiting.result(), undisturbed)
        assert late.result()["status"].tolist() == [0]
        assert '"state":"succeeded"' in stream.read().decode()
    assert first.stat().st_mtime_ns == written
    for process in (fleet.first, fleet.second, *fleet.workers):
        process.first("database regained")
        assert "hunter2" not in process.log()
        assert '"level": "error"' not in process.log()


def test_the_sdk_outlasts_its_retries_while_the_server_is_unavailable(monkeypatch):
    def seconds_paused(status, retries):
        pauses = []
        monkeypatch.setattr(exchange, "time", SimpleNamespace(monotonic=lambda: sum(pauses)))
        flow = Connection("localhost", None, 60, retries).exchange(Request("GET", "/"))
        next(flow)
        with suppress(sensemble.ServerError):
            while True:
                pauses.append(flow.send(Reply(httpx.Response(status))))
                next(flow)
        return sum(pauses)

    assert seconds_paused(503, 0) == 0 < seconds_paused(502, 2) < 1
    assert 60 <= seconds_paused(503, 2) <= 70


def test_a_worker_can_serve_its_metrics(fleet):
    port = fleet.plain.first("working")["metrics_port"]
    assert "sensemble_members_total" in httpx.get(f"http://127.0.0.1:{port}/metrics").text


def test_a_killed_workers_job_goes_on_in_the_other_and_without_any_jobs_wait(fleet, undisturbed):
    """This ends the workers, so it comes last."""
    job = fleet.first.client.submit(many_chunks())
    first, written = part_way(fleet.first, job)
    (killed := runner_of(fleet, job)).stop(signal.SIGKILL)
    assert_same_arrays(job.result(), undisturbed)
    assert first.stat().st_mtime_ns == written
    (other,) = (worker for worker in fleet.workers if worker is not killed)
    assert other.stop() == 0

    assert_problem(fleet.first.http.get("/readyz"), 503, "unavailable", "No worker")
    check = command("worker", "--check", env=os.environ | {"SENSEMBLE_DATABASE_URL": fleet.url})
    assert (check.returncode, "No worker on this machine" in check.stderr) == (1, True)
    on_device = decay(solver={"engine": "diffrax", "device": "cpu:1"})
    assert fleet.second.client.submit(on_device).state == "queued"


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_the_other_layouts(request, start_server, tmp_path, database):
    """A separate worker on SQLite, and a server's own worker on PostgreSQL."""
    with ExitStack() as stack:
        if database == "sqlite":
            server = start_server(no_worker=True, ready=False)
            assert_problem(server.http.get("/v1/engines"), 503, "unavailable", "sensemble worker")
            job = server.client.submit(decay())
            stack.callback(Worker(tmp_path, data_dir=server.data_dir).stop)
        else:
            url = request.getfixturevalue("postgresql").new_database()
            job = start_server(database_url=url, ready=False).client.submit(decay())
        np.testing.assert_allclose(job.result()["y"].ravel(), 2 * np.exp([-0.5, -1]))
