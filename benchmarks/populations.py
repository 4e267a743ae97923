"""Mixed-effects fits on every core, beside nlmixr2 where R has it.

`SENSEMBLE_THEOPHYLLINE` names the study's file of records.
"""

import csv
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import sensemble

from .population_models import THEOPHYLLINE, target_mediated

SIZES, PEER_SIZES = (25, 100, 250, 500, 1000, 2000), (25,)
SCRIPT = Path(__file__).with_suffix(".R")


def ours(name, job, rounds):
    seconds = []
    for _ in range(rounds):
        began = time.perf_counter()
        result = sensemble.run(job)
        seconds.append(time.perf_counter() - began - result.timings.compile)
    assert not result["status"].any()
    median, size = statistics.median(seconds), len(result["status"])
    print(
        f"| {name} | {size:,} | Sensemble | {result['objective']:,.3f} | {median:.3g} | 1 |",
        flush=True,
    )
    return median, size


def peer(name, model, path, our_seconds, size):
    """It is not charged for what a call takes with three subjects and no iterations."""
    if not shutil.which("Rscript"):
        return
    run = subprocess.run(["Rscript", SCRIPT, model, path], capture_output=True, text=True)
    if run.returncode:
        print(f"nlmixr2 did not run: {run.stderr[-300:]}")
        return
    found = json.loads(run.stdout.strip().splitlines()[-1])
    seconds = found["seconds"] - found["setup"]
    print(
        f"| {name} | {size:,} | nlmixr2 {found['version']} | {found['objective']:,.3f} |"
        f" {seconds:.3g} | {seconds / our_seconds:.1f} |",
        flush=True,
    )


def main():
    print("| study | subjects | solver | objective | seconds | ratio |\n|---|---|---|---|---|---|")
    if path := os.environ.get("SENSEMBLE_THEOPHYLLINE"):
        job = THEOPHYLLINE | {"records": {"file": path}}
        peer("theophylline", "theophylline", path, *ours("theophylline", job, 7))
    largest = target_mediated(max(SIZES))
    for size in SIZES:
        rows = [row for row in largest["records"]["rows"] if row["ID"] <= size]
        timing = ours(
            "target-mediated", largest | {"records": {"rows": rows}}, 1 + 2 * (size < 500)
        )
        if size in PEER_SIZES:
            with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
                writer = csv.DictWriter(file, ["ID", "TIME", "AMT", "DV"])
                writer.writeheader()
                writer.writerows(rows)
                file.flush()
                peer("target-mediated", "target_mediated", file.name, *timing)
