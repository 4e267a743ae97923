"""A real Ray cluster of two nodes on loopback, with PostgreSQL, and a file server for results."""

import contextlib
import queue

import numpy as np
import psutil
import pytest

import sensemble
from benchmarks.ray_nodes import Cluster
from sensemble_app.faults import Fault
from sensemble_app.store import upkeep
from sensemble_app.store.arrays.files import POOLED, Files
from sensemble_app.store.copying import back_up
from sensemble_app.store.store import Store
from sensemble_app.workers.cluster.ray_executor import ClusterExecutor
from sensemble_app.workers.executor import Order
from sensemble_solvers.routing import Place
from tests.ftp_server import PASSWORD, serving_ftp
from tests.jobs import assert_same_arrays, decay, endless, many_chunks, sir
from tests.servers import Server, has_ended, until

pytestmark = pytest.mark.slow

pytest.importorskip("ray", reason="a cluster needs sensemble[ray]")
JOB = many_chunks(40_000)


@pytest.fixture(scope="module")
def undisturbed():
    return sensemble.run(JOB)


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as running:
        running.add_node()
        running.add_node()
        yield running


@pytest.fixture(scope="module")
def served(cluster, postgresql, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with serving_ftp(folder) as url:
        stores = {"results_url": url, "database_url": postgresql.new_database()}
        running = Server(folder, environment=cluster.environment, **stores)
        yield running
        running.stop()
    for secret in (PASSWORD, "hunter2", cluster.environment["RAY_AUTH_TOKEN"]):
        assert secret not in running.log()


@pytest.fixture
def server(served):
    await_both_nodes(served)
    return served


def await_both_nodes(server):
    def count(*names):
        return sum(len(server.events(name)) for name in names)

    until(lambda: count("node surveyed") - count("node lost", "actor lost") == 2)


def workers(server):
    """The latest of each node, with its actor as its parent."""

    def alive():
        found = []
        for event in server.events("worker started"):
            with contextlib.suppress(psutil.NoSuchProcess):
                found.append(psutil.Process(event["pid"]))
        found = [process for process in found if not has_ended(process)]
        return len(found) == 2 and found

    return until(alive)


def are_busy(processes):
    return all(process.cpu_percent(0.1) > 10 for process in processes)


def nodes_of(server, job):
    return until(
        lambda: [e["nodes"] for e in server.events("job succeeded") if e["job"] == job.id]
    )[0]


def test_two_nodes_give_the_numbers_of_one_worker_with_no_disk_in_common(server, undisturbed):
    job = server.client.submit(JOB | {"keep": ["y"]})
    result = job.result()
    assert nodes_of(server, job) == 2
    assert_same_arrays(result, undisturbed)
    assert result.warnings == undisturbed.warnings != []
    np.testing.assert_array_equal(server.client.tensor(result.tensors["y"]).numpy(), result["y"])

    tensor = server.client.upload([[0.5], [1.5]])
    found = server.client.run(decay(ensemble={"columns": ["k"], "tensor": tensor}))
    np.testing.assert_allclose(found["y"][:, 0, 0], 2 * np.exp([-0.5, -1.5]))
    assert not server.data_dir.exists()


def test_a_pooled_result_outlives_its_sums_and_is_backed_up_and_pruned(server, tmp_path):
    job = server.client.submit(sir("bands", 1000))
    wanted, folder = job.result()["quantiles"], server.data_dir.parent / "store/results" / job.id
    until(lambda: [path.name for path in folder.iterdir()] == ["0-0"])
    with contextlib.closing(Store(server.data_dir, **server.settings)) as store:
        back_up(store, tmp_path)
        upkeep.prune(store, 0, None)
    assert not folder.exists()
    with contextlib.closing(Store(tmp_path)) as copy:
        assert copy.jobs.find(job.id).state == "succeeded"
        np.testing.assert_array_equal(copy.files.chunk(job.id, POOLED).read("quantiles"), wanted)


def test_the_starts_of_a_slow_fit_reach_every_node(server):
    both, fit = workers(server), {"kind": "fit", "wrt": ["x"], "loss": {"sum": "x^2"}}
    job = server.client.submit(endless(members=200) | {"analysis": fit})
    until(lambda: server.info(job)["phase"] == "solving" and are_busy(both))
    job.cancel()
    until(lambda: all(worker.cpu_percent(0.3) < 10 for worker in both))


@pytest.mark.parametrize("lost", ["actor", "node"])
def test_a_job_survives_a_loss_and_what_comes_instead_is_used(cluster, server, undisturbed, lost):
    both, before = workers(server), len(server.events(f"{lost} lost"))
    job = server.client.submit(JOB)
    until(lambda: server.info(job)["members_done"] > 256 and are_busy(both))
    both[0].suspend()
    until(lambda: both[1].cpu_percent(0.3) < 10)  # All is stored but for its chunk, and the last.
    assert server.info(job)["state"] == "running"
    node = next(node for node in cluster.nodes if both[0] in node.processes())
    if lost == "node":
        node.kill()
        cluster.add_node()
    else:
        both[0].parent().kill()
        with contextlib.suppress(psutil.NoSuchProcess):
            both[0].resume()
    assert_same_arrays(job.result(), undisturbed)
    assert len(server.events(f"{lost} lost")) == before + 1
    blamed = [event for event in server.events("job lost its worker") if event["job"] == job.id]
    assert len(blamed) == (lost == "actor")
    assert not server.events("job restarted")

    await_both_nodes(server)
    again = workers(server)
    assert both[0] not in again
    hog = server.client.submit(endless(members=1000))
    until(lambda: are_busy(again))
    hog.cancel()


def test_cancelling_stops_every_node_and_keeps_its_worker(server):
    both = workers(server)
    job = server.client.submit(endless(members=1000))
    until(lambda: server.info(job)["phase"] == "solving" and are_busy(both))
    assert server.client.run(decay())["status"].tolist() == [0]
    assert job.cancel().state == "cancelled"
    until(lambda: all(worker.cpu_percent(0.3) < 10 for worker in both))
    assert workers(server) == both
    assert [worker.environ()["SENSEMBLE_THREADS"] for worker in both] == ["1", "1"]


@contextlib.contextmanager
def connected(cluster, files, monkeypatch, **changes):
    for name, value in (cluster.environment | changes).items():
        monkeypatch.setenv(name, value)
    executor = ClusterExecutor(cluster.environment["SENSEMBLE_RAY_ADDRESS"], files)
    events = queue.SimpleQueue()
    executor.start(events.put, lambda *_: None)
    try:
        yield executor, events
    finally:
        executor.close()


def test_nodes_that_cannot_see_the_store_say_so(cluster, monkeypatch, tmp_path):
    files, place = Files(tmp_path, "memory://each-process-has-its-own"), Place("fused", "cpu")
    with connected(cluster, files, monkeypatch) as (executor, events):
        node = until(lambda: executor.nodes(place))[0]
        executor.submit(Order(1, "job", b"", place, files, (0, 1), [], False, [], None, None, node))
        failure = events.get(timeout=60)
        assert failure.code == "unavailable"
        assert "does not see the server's files in memory://" in failure.message
        assert not executor.is_ready()
        with pytest.raises(Fault, match="Set SENSEMBLE_RESULTS_URL"):
            executor.engines()


def test_a_wrong_token_is_refused(cluster, monkeypatch, tmp_path, capfd):
    with connected(cluster, Files(tmp_path), monkeypatch, RAY_AUTH_TOKEN="wrong") as (executor, _):
        said = []
        until(lambda: said.append(capfd.readouterr().err) or "ray unreachable" in "".join(said))
        assert not executor.is_ready()
    assert "RAY_AUTH_TOKEN" in "".join(said)
