"""The service over loopback: small jobs, a large one and its page, a long compile, and a crowd."""

import json
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import psutil

import sensemble

from .models import GOODWIN, LORENZ, lorenz96
from .scaling import lorenz_jacobian

CLIENTS, JOBS = 32, 2000
KEY, OTHER_KEY = "first-key", "second-key"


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
        own = {"API_KEYS": f"first:{KEY},second:{OTHER_KEY}", "CACHE_DIR": f"{folder}/cache"}
        environment = os.environ | {f"SENSEMBLE_{name}": value for name, value in own.items()}
        with (
            log.open("w") as file,
            subprocess.Popen(command, stderr=file, env=environment) as process,
        ):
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


def round_trip(url, client):
    job = LORENZ.job(LORENZ.members(2), "jacobian") | {"time": {"end": 10, "save": {"every": 1}}}
    for label, store, count in (("stored", True, 400), ("`store=False`", False, 2000)):
        seconds = [timed(partial(client.run, store=store), job) for _ in range(count)]
        median, slow = np.quantile(seconds[count // 4 :], [0.5, 0.99]) * 1e3
        print(f"| warm small job, {label} | median {median:.1f} ms, 99% within {slow:.0f} ms |")
    with httpx.Client(base_url=url) as http:
        least = statistics.median(timed(http.get, "/healthz") for _ in range(500))
    print(f"| a request that does nothing, for comparison | median {least * 1e3:.1f} ms |")


def beside_a_long_compile(url, client):
    """From the moment that the large job is sent, so its check and its lowering count too."""
    analysis = {"kind": "gradient", "loss": {"sum": "x0"}}
    large = {"model": lorenz96(6000), "time": {"end": 0.01}, "analysis": analysis}
    seconds, began = [], time.perf_counter()
    with sensemble.Client(url, OTHER_KEY) as other, ThreadPoolExecutor(1) as pool:
        running = pool.submit(other.run, large | {"solver": {"method": "rodas5p"}})
        while not running.done():
            model = {"states": {"y": 1}, "equations": {"y": f"-y^2/{len(seconds) + 2}"}}
            seconds.append(timed(client.run, {"model": model, "time": {"end": 1}}))
            wait([running], 4)
        running.result()
    print(
        f"| {len(seconds)} new one-state models, while another owner's took"
        f" {time.perf_counter() - began:.0f} s | median {np.median(seconds):.1f} s,"
        f" worst {max(seconds):.1f} s |"
    )


def result_page(url, client):
    """From opening its address to a drawn plot and a summary, each time in a new browser."""
    if not (chromium := shutil.which("chromium")):
        return
    from playwright.sync_api import sync_playwright

    grid = {"ensemble": {"grid": {"rho": {"linspace": [0, 21, 10**6]}}}}
    job = lorenz_jacobian(1) | grid | {"time": {"end": 1, "save": {"count": 11}}}
    stored, seconds = client.submit(job).wait(), []
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=chromium, args=quiet)
        for _ in range(5):
            page = browser.new_page()
            page.add_init_script(f"sessionStorage.setItem('sensemble-key', '{KEY}')")
            began = time.perf_counter()
            page.goto(f"{url}/#/jobs/{stored.id}")
            for part in ("figure g path", "table.numbers"):
                page.locator(part).first.wait_for(state="attached")
            seconds.append(time.perf_counter() - began)
            page.close()
    stored.delete()
    print(
        f"| the console's page for 10⁶ Jacobians at 11 times | median {np.median(seconds):.1f} s;"
        f" {seconds[0]:.1f} s for a server's first plot |"
    )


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
        with sensemble.Client(url, KEY) as client:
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
    with serving() as (url, server), sensemble.Client(url, KEY) as client:
        for measure in (round_trip, large_job, result_page, beside_a_long_compile):
            measure(url, client)
        crowd(url, server)
