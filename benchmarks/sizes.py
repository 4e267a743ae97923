"""Compile time against the size of a model, and what mixing cheap and dear members costs."""

import os
import tempfile
import time

import numpy as np

import sensemble

from .models import lorenz96
from .stiff_set import load


def compile_seconds(size, kind, method):
    job = {"model": lorenz96(size), "time": {"end": 0.01}, "solver": {"method": method}}
    loss = {"loss": {"sum": "x0"}} if kind == "gradient" else {}
    timings = sensemble.run(job | {"analysis": {"kind": kind, **loss}}).timings
    return timings.total - timings.solve


def compile_times():
    kinds = [(k, m) for k in ("jacobian", "gradient") for m in ("dop853", "rodas5p")]
    print("| states and parameters | " + " | ".join(map(", ".join, kinds)) + " |")
    print("|---" * (1 + len(kinds)) + "|")
    with tempfile.TemporaryDirectory() as os.environ["SENSEMBLE_CACHE_DIR"]:
        compile_seconds(4, "solve", "tsit5")
        for size in (50, 200, 800, 2000):
            seconds = (f"{compile_seconds(size, *kind):.1f} s" for kind in kinds)
            print(f"| {size} | {' | '.join(seconds)} |", flush=True)


def mixed_ensembles(members=2**16):
    """Van der Pol oscillators, sorted by their number of steps and shuffled."""
    print("\n| analysis | steps | sorted | shuffled | shuffled, if lanes waited for the slowest |")
    print("|---|---|---|---|---|")
    mu = np.geomspace(0.1, 10, members)
    ends = np.geomspace(0.3, 100, members)[:, None]
    shuffle = np.random.default_rng(0).permutation(members)
    model = load("van-der-pol")["model"]
    (name,), (first, *_) = model["parameters"], model["states"]
    analyses = {
        "solve": {},
        "jacobian": {"kind": "jacobian"},
        "adjoint": {"kind": "gradient", "mode": "adjoint", "loss": {"sum": first}},
    }

    def timed(analysis, order):
        job = {"model": model, "ensemble": {"values": {name: mu[order]}}, "analysis": analysis}
        job |= {"time": {"save": ends[order]}}
        began, result = time.perf_counter(), sensemble.run(job)
        return (time.perf_counter() - began) / members * 1e6, result["steps"]

    for label, analysis in analyses.items():
        steps = timed(analysis, slice(None))[1]
        timed(analysis, shuffle)
        rounds = [[timed(analysis, order)[0] for order in (slice(None), shuffle)] for _ in range(5)]
        in_order, shuffled = np.median(rounds, axis=0)
        waiting = steps[shuffle].reshape(-1, 8).max(axis=1).mean() / steps.mean()
        print(
            f"| {label} | {steps.min()} to {steps.max():,} | {in_order:.1f} µs"
            f" | {shuffled / in_order:.2f}x | {waiting:.1f}x |"
        )


def main():
    compile_times()
    del os.environ["SENSEMBLE_CACHE_DIR"]
    mixed_ensembles()
