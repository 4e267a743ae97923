"""Caches, threads, interruption and other processors."""

import os
import platform
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import sensemble
from sensemble_solvers.engines import ENGINES
from sensemble_solvers.engines.fused.targets.cpu import grouping, launcher
from sensemble_solvers.formats import disk_cache
from sensemble_solvers.memo import Memo
from tests.jobs import LORENZ, assert_same_arrays, decay, endless, one_state


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """The sources compiled, starting from empty caches."""
    sources, order = [], launcher.order
    monkeypatch.setenv("SENSEMBLE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(ENGINES["fused"], "_kernels", Memo(64))
    monkeypatch.setattr(launcher, "_CODE_BYTES_A_SECOND", 1e-9)  # Never a narrower kernel.
    monkeypatch.setattr(launcher, "order", lambda *args: sources.append(args[0]) or order(*args))
    return sources


def run_as_new_process(monkeypatch, job):
    monkeypatch.setattr(ENGINES["fused"], "_kernels", Memo(64))
    return sensemble.run(job)


def test_numbers_and_names_do_not_recompile(compiles):
    sensemble.run(decay())
    sensemble.run(decay(ensemble={"values": {"k": [1, 2, 3], "y": [4, 5, 6]}}))
    sensemble.run(decay(time={"start": 3, "end": -1, "save": {"count": 7}}))
    sensemble.run(decay(solver={"rtol": 1e-7, "atol": 1e-3, "max_steps": 50}))
    sensemble.run(decay(model=one_state("-secret*y", "1/3", secret=9)))
    assert len(compiles) == 1
    assert "secret" not in compiles[0]


def test_another_process_finds_the_kernel_on_disk(compiles):
    code = f"import sensemble; sensemble.run({decay()!r})"
    subprocess.run([sys.executable, "-c", code], check=True)
    np.testing.assert_allclose(sensemble.run(decay())["y"].ravel(), 2 * np.exp([-0.5, -1]))
    assert not compiles


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:99] + b[:98:-1]])
def test_a_damaged_file_is_rebuilt(compiles, monkeypatch, tmp_path, damage):
    sensemble.run(decay())
    (file,) = tmp_path.rglob("*.kernel")
    file.write_bytes(damage(file.read_bytes()))
    for _ in range(2):
        found = run_as_new_process(monkeypatch, decay())
        np.testing.assert_allclose(found["y"].ravel(), 2 * np.exp([-0.5, -1]))
    assert len(compiles) == 2


def test_code_version_and_processor_are_in_the_key(compiles, monkeypatch):
    sensemble.run(decay())
    monkeypatch.setattr(disk_cache, "code_version", lambda: "other")
    run_as_new_process(monkeypatch, decay())
    other = launcher.host()._replace(features=launcher.host().features.rpartition(",")[0])
    monkeypatch.setattr(launcher, "host", lambda: other)
    run_as_new_process(monkeypatch, decay())
    assert len(compiles) == 3


def test_a_cache_that_cannot_be_written_costs_nothing(compiles, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SENSEMBLE_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert sensemble.run(decay())["status"].tolist() == [0]


def test_both_caches_are_bounded(compiles, monkeypatch, tmp_path):
    memo, made = Memo(2), []
    for key in "abacab":
        memo.get(key, lambda key=key: made.append(key) or key)
    assert made == list("abcb")

    monkeypatch.setattr(disk_cache, "_MOST_BYTES", 2500)
    for age, key in enumerate("abc"):
        disk_cache.KERNELS.write(key, bytes(1000))
        os.utime(disk_cache.KERNELS.path(key), (age, age))
    assert [disk_cache.KERNELS.read(key) is not None for key in "abc"] == [False, True, True]


def test_only_the_same_kernel_is_waited_for_and_that_can_be_given_up():
    memo, making, given_up = Memo(2), threading.Event(), threading.Event()
    other = threading.Thread(
        target=memo.get, args=("slow", lambda: making.set() or given_up.wait())
    )
    other.start()
    making.wait()

    def give_up(for_another):
        given_up.set()
        raise InterruptedError(for_another)

    assert memo.get("quick", lambda: "made meanwhile") == "made meanwhile"
    with pytest.raises(InterruptedError, match="True"):
        memo.get("slow", list, give_up)
    other.join()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the features named are x86's")
def test_a_processor_without_avx_or_fma(compiles, monkeypatch):
    plain = launcher.host()._replace(name="x86-64", features="+sse2")
    monkeypatch.setattr(launcher, "host", lambda: plain)
    model = one_state("-k*y^n + 0*floor(y) + floor(k)*sin(t)", k=0.5, n=2)
    found = sensemble.run(decay(model=model))["y"].ravel()
    np.testing.assert_allclose(found, [1 / 1.5, 1 / 2], rtol=1e-7)


def test_threads_change_no_bit(monkeypatch):
    job = {
        "model": LORENZ,
        "ensemble": {"sample": {"size": 3001, "distributions": {"rho": {"uniform": [0, 40]}}}},
        "time": {"end": 2, "save": {"count": 3}},
        "analysis": {"kind": "jacobian"},
    }
    results = []
    for threads in ("1", "5"):
        monkeypatch.setenv("SENSEMBLE_THREADS", threads)
        results.append(sensemble.run(job))
    for name in results[0]:
        np.testing.assert_array_equal(results[0][name], results[1][name])


def test_a_small_job_that_needs_many_steps_is_not_cut_short():
    job = endless(rtol=1e-10, atol=1e-10) | {"time": {"end": 5000}}
    np.testing.assert_allclose(sensemble.run(job)["y"][0, 0, 0], np.cos(5000), atol=1e-5)


def assert_threads_end(before):
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()


def test_ctrl_c_stops_a_native_loop():
    before = set(threading.enumerate())
    reports = []

    def interrupt_once_solving(progress):
        reports.append(progress.phase)
        if reports.count("solving") == 2:
            threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            sensemble.run(endless(100), progress=interrupt_once_solving)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert_threads_end(before)


def test_timeout_stops_a_native_loop():
    before = set(threading.enumerate())
    with pytest.raises(sensemble.JobTimeoutError, match=r"solver\.timeout.*0 of 1 members"):
        sensemble.run(endless(timeout=0.5))
    assert_threads_end(before)


def test_sorting_unlike_members_for_the_adjoint_changes_no_result(monkeypatch):
    """x = cos(wt), and the steps are in proportion to w."""
    w = np.random.default_rng(0).permutation(np.geomspace(0.1, 60, 2000))
    model = {
        "states": {"x": 1, "v": 0},
        "parameters": {"w": 1},
        "equations": {"x": "v", "v": "-w^2*x"},
    }
    analysis = {"kind": "gradient", "mode": "adjoint", "loss": {"sum": "x"}}
    job = {
        "model": model,
        "ensemble": {"values": {"w": w}},
        "time": {"end": 2},
        "analysis": analysis,
    }
    monkeypatch.setattr(grouping, "_SECONDS_TO_COMPILE", np.inf)
    as_given = sensemble.run(job)
    monkeypatch.setattr(grouping, "_SECONDS_TO_COMPILE", 0)
    in_order = sensemble.run(job)
    assert in_order.timings.compile > 0
    assert_same_arrays(in_order, as_given)
    np.testing.assert_allclose(in_order["gradient"][:, 0], -2 * np.sin(2 * w), atol=1e-4)
