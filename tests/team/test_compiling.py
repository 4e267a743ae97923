"""One owner's long compile holds up nobody, and has limits."""

import contextlib
import os
import threading

import numpy as np
import psutil
import pytest

import sensemble
from benchmarks.models import lorenz96
from sensemble_app.workers.compiling import Turns
from sensemble_solvers.engines.fused.targets.cpu import launcher
from tests.jobs import decay, one_state
from tests.servers import KEYS, until


def large(size=600, **solver):
    analysis = {"kind": "gradient", "loss": {"sum": "x0"}}
    solver |= {"method": "rodas5p"}
    return {"model": lorenz96(size), "time": {"end": 0.01}, "analysis": analysis, "solver": solver}


def compilers(server):
    found = []
    for child in server.worker().children():
        with contextlib.suppress(psutil.Error):
            found += [child] * ("workers.apart" in " ".join(child.cmdline()))
    return found


def test_turns_go_round_the_owners():
    turns, order, waiting = Turns(1), [], set()

    def compile_for(name):
        with turns.taken_by(name[0], lambda: waiting.add(name)):
            order.append(name)

    threads = [threading.Thread(target=compile_for, args=(n,)) for n in ("a1", "a2", "b1", "c1")]
    with turns.taken_by("a", list):
        for count, thread in enumerate(threads, 1):
            thread.start()
            until(lambda count=count: len(waiting) == count)
    for thread in threads:
        thread.join()
    assert order == ["b1", "c1", "a1", "a2"]


@pytest.mark.slow
def test_others_go_on_beside_a_compile_that_never_ends_and_a_cancel_ends_it(start_server):
    server = start_server(api_keys=KEYS)
    worker, job = server.worker(), server.client.submit(large())
    (compiler,) = until(lambda: compilers(server))
    compiler.suspend()
    with sensemble.Client(server.url, "beta-key") as other:
        found = other.run(decay(model=one_state("-y^3/7")))["y"].ravel()
        np.testing.assert_allclose(found, (1 + np.array([2, 4]) / 7) ** -0.5, 1e-7)
        assert other.run(large(110))["gradient"][0, 0] == pytest.approx(0.01, rel=0.05)
        with pytest.raises(sensemble.JobTimeoutError):  # The very same kernel.
            other.run(large(timeout=2))
    assert server.info(job)["phase"] == "compiling"
    job.cancel()
    until(lambda: not compilers(server))
    assert server.worker() == worker
    assert '"level": "error"' not in server.log()


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["SECONDS", "MB"])
def test_limits(start_server, setting):
    server = start_server(**{f"max_compile_{setting}": 1})
    with pytest.raises(sensemble.JobFailedError, match=f"MAX_COMPILE_{setting}") as error:
        server.client.run(large(500))
    assert error.value.code == "compile_limit"
    assert not compilers(server)


def test_a_plan_counts_the_compiler():
    small, big = (sensemble.plan(large(n))["estimate"]["memory_bytes"] for n in (4, 400))
    assert big > small + 50e6


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_a_compile_can_compile_the_same(monkeypatch):
    job, parent, build = decay(model=one_state("-y^3/11")), os.getpid(), launcher._build
    has_begun, has_forked = threading.Event(), threading.Event()

    def slowly(*args):
        if os.getpid() == parent:
            has_begun.set()
            has_forked.wait()
        return build(*args)

    monkeypatch.setattr(launcher, "_build", slowly)
    (thread := threading.Thread(target=sensemble.run, args=(job,))).start()
    has_begun.wait()
    if (pid := os.fork()) == 0:
        is_right = False
        try:
            is_right = sensemble.run(job)["y"][0, 0, 0] == pytest.approx((1 + 2 / 11) ** -0.5)
        finally:
            os._exit(0 if is_right else 1)
    has_forked.set()
    thread.join()
    try:
        assert psutil.Process(pid).wait(60) == 0
    except psutil.TimeoutExpired:
        psutil.Process(pid).kill()
        raise
