"""Every PEtab problem in a folder: the time to its first gradient, and a gradient's cost.

`SENSEMBLE_PETAB_PROBLEMS` names the folder. Each problem gets two new processes and an empty cache.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings

import numpy as np

import sensemble

from .biology import FOLDER

_SECONDS = 0.5
"""Of timing each call."""


def seconds_for(function, x):
    """The lower median of two or more, since one call may compile a narrower kernel."""
    times = []
    while sum(times) < _SECONDS or len(times) < 2:
        began = time.perf_counter()
        function(x)
        times.append(time.perf_counter() - began)
    return statistics.median_low(times)


def measure(path, is_warm):
    """In the new process. Its first line ends the wait for a gradient."""
    warnings.simplefilter("ignore")
    problem = sensemble.load_petab(path)
    x = np.where(np.isfinite(problem.nominal), problem.nominal, problem.bounds[:, 0])
    print(json.dumps(problem.objective(x)[0]), flush=True)
    if is_warm:
        os.environ["SENSEMBLE_THREADS"] = "1"
        is_solved = bool(np.isfinite(problem.simulate(x)).all())
        times = [seconds_for(call, x) for call in (problem.simulate, problem.objective)]
        print(json.dumps([is_solved, len(x), *times]))


def in_new_process(path, cache, is_warm):
    """The seconds to its first line, and its lines."""
    command = [sys.executable, "-m", __name__, path, *["warm"] * is_warm]
    began, environment = time.perf_counter(), os.environ | {"SENSEMBLE_CACHE_DIR": cache}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        first, seconds = process.stdout.readline(), time.perf_counter() - began
        return seconds, [json.loads(line) for line in (first, *process.stdout) if line]


def main():
    print("| problem | parameters | first, s | again, s | simulation, ms | gradient, ms | ratio |")
    print("|---" * 7 + "|")
    for folder in sorted(FOLDER.glob("*_*")):
        if not (path := min(folder.glob("*.yaml"), key=lambda p: len(p.name), default=None)):
            continue
        with tempfile.TemporaryDirectory() as cache:
            first, _ = in_new_process(path, cache, is_warm=False)
            again, lines = in_new_process(path, cache, is_warm=True)
        name = folder.name.partition("_")[0]
        if len(lines) < 2 or not (np.isfinite(lines[0]) and lines[1][0]):
            print(f"| {name} | | {first:.1f} | {again:.2f} | | | failed: {lines} |", flush=True)
            continue
        _, count, simulation, gradient = lines[1]
        print(
            f"| {name} | {count} | {first:.1f} | {again:.2f} | {simulation * 1e3:,.2f}"
            f" | {gradient * 1e3:,.2f} | {gradient / simulation:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    measure(sys.argv[1], is_warm=len(sys.argv) > 2)
