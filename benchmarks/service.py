"""The service over loopback: a small job's round trip, a crowd of clients, and a large job."""

import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import psutil

import sensemble

from .models import GOODWIN, LORENZ
from .scaling import lorenz_jacobian

CLIENTS, JOBS = 32, 2000


@contextmanager
def serving():
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "-m",
            "sensemble_app",
            "serve",
            "--port",
            "0",
            "--data-dir",
            folder,
        ]
        log = Path(folder, "log")
        with log.open("w") as file, subprocess.Popen(command, stderr=file) as process:
            try:
                while "\n" not in log.read_text() and process.poll() is None:
                    time.sleep(0.1)
                yield (
                    json.loads(log.read_text().splitlines()[0])["url"],
                    psutil.Process(process.pid),
                )
            finally:
                process.terminate()


def timed(function, *args):
    began = time.perf_counter()
    function(*args)
    return time.perf_counter() - began


def round_trip(client):
    job = LORENZ.job(LORENZ.members(2), "jacobian") | {"time": {"end": 10, "save": {"every": 1}}}
    seconds = [timed(client.run, job) for _ in range(320)][20:]
    median, slow = np.quantile(seconds, [0.5, 0.99]) * 1e3
    print(f"| warm small job, `Client.run` | median {median:.1f} ms, 99% within {slow:.0f} ms |")


def crowd(url, server):
    kinds = [
        model.job(model.members(size), kind)
        for model in (LORENZ, GOODWIN)
        for kind in ("solve", "jacobian")
        for size in (1, 10, 100, 3000)
    ]
    wanted = [sensemble.run(job)["y"] for job in kinds]
    right, memory = [], {}

    def work(first):
        with sensemble.Client(url) as client:
            for number in range(first, JOBS, CLIENTS):
                kind = (number + number // CLIENTS) % len(kinds)
                right.append(np.array_equal(client.run(kinds[kind])["y"], wanted[kind]))
                if (quarter := 4 * len(right) // JOBS) not in memory:
                    memory[quarter] = sum(p.memory_info().rss for p in (server, *server.children()))

    with ThreadPoolExecutor(CLIENTS) as pool:
        seconds = timed(list, pool.map(work, range(CLIENTS)))
    sizes = ", ".join(f"{memory[quarter] / 1e6:.0f}" for quarter in (1, 2, 3, 4))
    print(f"| {CLIENTS} clients, {JOBS:,} mixed jobs | {sum(right):,} right, in {seconds:.0f} s |")
    print(f"| server and worker memory, at each quarter of those | {sizes} MB |")


def probe_health(url, going):
    seconds = []
    with httpx.Client(base_url=url) as http:
        http.get("/healthz")
        going.set()
        while going.is_set() and len(seconds) < 5000:
            seconds.append(timed(http.get, "/healthz"))
            time.sleep(0.1)
    return seconds


def large_job(url, client):
    job, rounds = lorenz_jacobian(10**6), []
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(1, context) as pool:
        going = manager.Event()
        probing = pool.submit(probe_health, url, going)
        going.wait(60)
        for _ in range(7):
            here = timed(sensemble.run, job)
            began = time.perf_counter()
            tensor = client.upload(job["ensemble"]["tensor"])
            uploaded = time.perf_counter()
            remote = client.submit(job | {"ensemble": job["ensemble"] | {"tensor": tensor}}).wait()
            solved = time.perf_counter()
            rounds.append((here, uploaded - began, solved - uploaded, timed(remote.result)))
            remote.delete()
            tensor.delete()
        going.clear()
        health = np.array(probing.result()) * 1e3
    here, up, solve, down = map(statistics.median, zip(*rounds, strict=True))
    whole = up + solve + down
    print(f"| 10⁶ Jacobians in process | {here:.2f} s |")
    print(f"| from submission to a stored result | {solve:.2f} s: {solve / here:.2f}x |")
    print(f"| with upload ({up:.2f} s) and download ({down:.2f} s) | {whole / here:.2f}x |")
    print(
        f"| `/healthz` meanwhile | median {np.median(health):.1f} ms, worst {health.max():.0f} ms |"
    )


def main():
    print("| measure | result |\n|---|---|")
    with serving() as (url, server), sensemble.Client(url) as client:
        round_trip(client)
        large_job(url, client)
        crowd(url, server)
