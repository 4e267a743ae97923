"""Crashes, damage and full disks, with real processes."""

import contextlib
import os
import signal
import sqlite3
import subprocess
from contextlib import closing

import numpy as np
import pytest

import sensemble
from tests.jobs import assert_same_arrays, decay, endless, many_chunks, one_state
from tests.servers import command, has_ended, until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def undisturbed():
    return sensemble.run(many_chunks())


def chunk_files(server, job):
    return sorted((server.data_dir / "results" / job.id).glob("[0-9]*"))


def part_way(server, job):
    """The first chunk's file, once it is surely recorded and the job is still far from its end."""
    until(lambda: len(chunk_files(server, job)) >= 2)
    first = chunk_files(server, job)[0]
    return first, first.stat().st_mtime_ns


def crashes_of(server, job):
    return sum(event["job"] == job.id for event in server.events("job lost its worker"))


def solving(server, job):
    until(lambda: server.info(job)["phase"] == "solving")


def test_a_killed_worker_costs_only_its_chunk(start_server, undisturbed):
    server = start_server(threads=1)
    job = server.client.submit(many_chunks())
    first, written = part_way(server, job)
    server.worker().kill()
    result = job.result()
    assert_same_arrays(result, undisturbed)
    assert result.warnings == undisturbed.warnings != []
    assert first.stat().st_mtime_ns == written
    assert [event["job"] for event in server.events("job lost its worker")] == [job.id]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_restart_loses_no_acknowledged_job(start_server, undisturbed, how):
    server = start_server(threads=1)
    worker, tensor = server.worker(), server.client.upload([[0.5], [1.5]])
    large = server.client.submit(many_chunks())
    first, written = part_way(server, large)
    worker.suspend()  # So that the next jobs are surely unfinished.
    small = decay(ensemble={"columns": ["k"], "tensor": tensor})
    waiting = [server.client.submit(small) for _ in range(6)]
    assert {server.info(job)["state"] for job in (large, *waiting)} == {"running", "queued"}
    server.process.send_signal(how)
    assert server.process.wait(60) == (0 if how == signal.SIGTERM else -how)
    if not has_ended(worker):
        worker.resume()
    until(lambda: has_ended(worker))

    server.start()
    assert_same_arrays(server.client.job(large.id).result(), undisturbed)
    assert first.stat().st_mtime_ns == written
    for job in waiting:
        found = server.client.job(job.id).result()["y"][:, 0, 0]
        np.testing.assert_allclose(found, 2 * np.exp([-0.5, -1.5]))


@pytest.mark.parametrize("change", ["version", "damage"])
def test_chunks_that_cannot_be_built_on_are_solved_again(start_server, undisturbed, change):
    server = start_server(threads=1)
    job = server.client.submit(many_chunks())
    first, _ = part_way(server, job)
    server.stop()
    if change == "damage":
        first.write_bytes(b"\xff" * 64 + first.read_bytes()[64:])
    else:
        with closing(sqlite3.connect(server.data_dir / "sensemble.db")) as database, database:
            database.execute("UPDATE jobs SET build = 'sensemble 0.0.1'")
    server.start()
    assert_same_arrays(server.client.job(job.id).result(), undisturbed)
    assert len(server.events("job restarted")) == 1


def test_a_job_that_keeps_killing_workers_fails_and_its_neighbour_does_not(
    start_server, undisturbed
):
    server = start_server(threads=1)
    culprit = server.client.submit(endless(engine="fused"))
    for crash in range(1, 4):
        solving(server, culprit)
        if crash == 1:
            neighbour = server.client.submit(many_chunks())
            solving(server, neighbour)
        server.worker().send_signal(signal.SIGSEGV)
        until(lambda crash=crash: len(server.events("worker started")) > crash)
        until(lambda crash=crash: crashes_of(server, culprit) == crash)
        if crash == 1:
            assert_same_arrays(neighbour.result(), undisturbed)
    with pytest.raises(sensemble.JobFailedError, match="signal SIGSEGV while solving") as failure:
        culprit.result()
    assert failure.value.code == "worker_crashed"


def test_cancel_and_timeout_stop_a_native_loop_and_keep_the_worker(start_server):
    server = start_server()
    worker = server.worker()
    jobs = [server.client.submit(endless()) for _ in range(3)]
    for job in jobs:
        solving(server, job)
    for job in jobs:
        job.cancel()
    with pytest.raises(sensemble.JobTimeoutError, match=r"after 0\.5 s the job was still solving"):
        server.client.run(endless(timeout=0.5))
    until(lambda: worker.cpu_percent(0.3) < 20)
    assert server.worker() == worker


@pytest.mark.parametrize("how", ["cancel", "timeout"])
def test_a_worker_that_does_not_answer_is_replaced_at_no_cost_to_others(start_server, how):
    """A stopped process stands for one that is deep inside a compiler."""
    server = start_server()
    stuck = server.worker()
    stuck.suspend()
    job = server.client.submit(decay(solver={"timeout": 0.5} if how == "timeout" else {}))
    other = server.client.submit(decay())
    until(lambda: server.info(other)["state"] == "running")
    assert (job.cancel() if how == "cancel" else job.wait()).info["error"]["code"].startswith(how)
    assert other.result()["status"].tolist() == [0]
    assert has_ended(stuck)
    assert not server.events("job lost its worker")


def test_small_jobs_and_other_owners_do_not_wait_for_endless_jobs(server):
    hogs = [server.client.submit(endless())]
    try:
        solving(server, hogs[0])
        assert server.client.submit(decay()).wait(60).state == "succeeded"
        hogs += [server.client.submit(endless()) for _ in range(8)]
        with sensemble.Client(server.url, "beta-key") as other:
            assert other.submit(decay()).wait(60).state == "succeeded"
    finally:
        for hog in reversed(hogs):
            hog.cancel()


DAMAGE = {
    "altered": lambda path: path.write_bytes(b"\x01" * 8 + path.read_bytes()[8:]),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-5]),
    "emptied": lambda path: path.write_bytes(b""),
    "removed": lambda path: path.unlink(),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_file_is_reported_and_spoils_nothing_else(server, kind):
    job = server.client.submit(decay(ensemble={"grid": {"k": [0.5] * 300}})).wait()
    tensor = server.client.upload([[1.0], [2.0]])
    DAMAGE[kind](chunk_files(server, job)[0])
    DAMAGE[kind](server.data_dir / "tensors" / tensor.id)
    for read in (job.result, tensor.numpy):
        with pytest.raises(sensemble.NotFoundError, match="is lost") as error:
            read()
        assert error.value.status == 410
    with pytest.raises(sensemble.SensembleError, match="is lost"):
        server.client.run(decay(ensemble={"columns": ["k"], "tensor": tensor}))
    np.testing.assert_allclose(job.result(members=range(256, 300))["y"][:, 1], 2 / np.e)
    job.delete()
    tensor.delete()


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "none", tmp_path]
    if os.geteuid() or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("filling a disk needs the right to mount a small one")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_gives_clear_errors_and_spoils_nothing(small_disk, start_server):
    server = start_server(data_dir=small_disk)
    earlier = server.client.submit(decay()).wait()
    large = decay(ensemble={"grid": {"k": {"linspace": [0, 1, 500_000]}}})
    with pytest.raises(sensemble.JobFailedError, match="disk is full"):
        server.client.run(large)
    with pytest.raises(sensemble.LimitError, match="disk is full") as error:
        server.client.upload(np.zeros(2_000_000))
    assert error.value.status == 507

    with (small_disk / "filler").open("wb", buffering=0) as filler:
        filler.write(bytes(8 << 20))
    wordy = decay(model=one_state("-k*y" + " " * 90_000, k=1))
    assert server.http.post("/v1/jobs", json=wordy).status_code == 507
    assert server.http.get("/readyz").status_code == 503
    assert earlier.result()["status"].tolist() == [0]
    (small_disk / "filler").unlink()
    assert server.client.run(wordy)["status"].tolist() == [0]
    assert [path.name for path in (small_disk / "tensors").iterdir()] == []


def test_a_store_from_a_newer_version_is_refused(start_server):
    server = start_server()
    server.stop()
    with closing(sqlite3.connect(server.data_dir / "sensemble.db")) as database, database:
        assert database.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    refused = command("serve", "--port", 0, "--data-dir", server.data_dir, timeout=60)
    assert refused.returncode == 1
    assert refused.stderr.startswith("error: The store has format 9999")


def fill_up(path):
    with path.open("ab", buffering=0) as filler, contextlib.suppress(OSError):
        while True:
            filler.write(bytes(4096))


def test_a_full_disk_can_be_emptied_also_after_a_restart(small_disk, start_server):
    server = start_server(data_dir=small_disk)
    jobs = [server.client.submit(decay()).wait().id for _ in range(4)]
    tensor, running = server.client.upload(np.ones(5)), server.client.submit(endless())
    for action in (running.cancel, tensor.delete, server.client.job(jobs[0]).delete):
        fill_up(small_disk / "filler")
        action()
    (small_disk / "filler").unlink()
    server.client.submit(decay()).wait().delete()  # The reserve is made again.
    server.stop()
    fill_up(small_disk / "filler")
    server.start(ready=False)
    fill_up(small_disk / "filler")
    server.client.job(jobs[1]).delete()
    fill_up(small_disk / "filler")
    pruned = command("admin", "prune", "--job-days", 0, "--data-dir", small_disk)
    assert (pruned.returncode, pruned.stdout) == (0, "Expired 3 jobs and 0 tensors.\n")
    assert not any((small_disk / "results").iterdir())
