"""`auto` against every engine on every device, and a loop that must not compile.

It needs only the solvers' own dependencies, and takes in any GPU that an engine finds.
"""

import time

import numpy as np

import sensemble
from sensemble_solvers.engines import ENGINES

from .models import LORENZ, lorenz96

HOPELESS = 30
"""A place that is this many times slower than the best on 10,000 members is not run on more."""
JOBS = {
    "Lorenz Jacobian": (
        LORENZ.job(LORENZ.members(1), "solve"),
        "rho",
        (0, 21),
        {"kind": "jacobian"},
    ),
    "Lorenz 96 gradient": (
        {"model": lorenz96(16), "time": {"end": 0.2}, "outputs": ["x0"]},
        "F0",
        (7, 9),
        {"kind": "gradient", "loss": {"sum": "x0"}},
    ),
}


def seconds(job):
    began = time.perf_counter()
    result = sensemble.run(job)
    np.asarray(result["y"])  # Wherever it ran, the caller wants it on the host.
    return time.perf_counter() - began, result.route


def grid():
    places = {"auto": {}} | {
        f"{name} on {device}": {"engine": name, "device": device}
        for name, engine in ENGINES.items()
        for device in engine.describe().devices
    }
    print(f"| job | members | {' | '.join(places)} | auto took | auto over the best |")
    print("|---" * (len(places) + 4) + "|")
    for name, (job, column, span, analysis) in JOBS.items():
        left = dict(places)
        for members in 10 ** np.arange(7):
            job = job | {"ensemble": {"values": {column: np.linspace(*span, members)}}}
            jobs = {
                at: job | {"analysis": analysis, "solver": solver} for at, solver in left.items()
            }
            # A small job is repeated at once, or it would pay for the caches that another emptied.
            rounds, repeats = (5, 4) if members <= 1000 else (2, 1)
            runs = [(at, *seconds(jobs[at])) for at in [*jobs] * rounds for _ in range(repeats)]
            times = {at: min(taken for own, taken, _ in runs if own == at) for at in jobs}
            best, route = min(t for at, t in times.items() if at != "auto"), runs[0][2]
            cells = (f"{times[at] * 1e3:,.2f} ms" if at in times else "" for at in places)
            print(
                f"| {name} | {members:,} | {' | '.join(cells)} | {route.engine} on {route.device}"
                f" | {times['auto'] / best:.2f} |",
                flush=True,
            )
            if members >= 10_000:
                left = {
                    at: s
                    for at, s in left.items()
                    if "cpu" not in at or times[at] < HOPELESS * best
                }


def changing_calls():
    rng = np.random.default_rng(0)
    for engine in ("auto", "diffrax"):
        compiles = []
        for _ in range(101):
            ensemble = {"values": {"rho": rng.uniform(0, 21, rng.integers(900, 1100))}}
            solver = {"engine": engine, "rtol": 10 ** -rng.uniform(4, 9)}
            job = LORENZ.job(LORENZ.members(1), "solve") | {"ensemble": ensemble, "solver": solver}
            compiles.append(sensemble.run(job).timings.compile > 0)
        print(f"\nengine {engine}: {sum(compiles[1:])} compiles in 100 calls after the first.")


def main():
    grid()
    changing_calls()
