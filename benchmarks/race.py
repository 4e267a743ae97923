"""One core each, at equal achieved error. Every contender runs in its best configuration."""

import importlib
import time
from dataclasses import dataclass
from functools import partial

import numpy as np

from sensemble_solvers.engines import ENGINES

from .models import GOODWIN, LORENZ
from .reference import error, reference

TARGET_ERROR = 1e-7
MEMBERS = 2**15
CHECKED = np.linspace(0, MEMBERS - 1, 128).astype(int)
TOLERANCES = 10 ** np.arange(-5, -12, -0.125)
ROUNDS = 5


@dataclass
class Entry:
    name: str
    configuration: str
    tolerance: float
    error: float
    solve: object
    seconds: float


def contenders():
    def module(name):
        return importlib.import_module(f"{__package__}.contenders.{name}").configurations

    julia = {"Sensemble, diffeqgpu engine": partial(module("ours"), engine="diffeqgpu")}
    return {
        "Sensemble": module("ours"),
        "Diffrax": module("diffrax"),
        "heyoka": module("heyoka"),
        "Sensemble, diffrax engine": partial(module("ours"), engine="diffrax"),
    } | (julia if ENGINES["diffeqgpu"].describe().available else {})


def seconds_for(solve, members):
    began = time.perf_counter()
    solve(members)
    return time.perf_counter() - began


def best_entry(name, configurations, members, wanted):
    """The fastest configuration, each at the loosest tolerance that reaches the target."""
    entries, loosest = [], {}
    for label, prepare in configurations:
        # Only the method decides the error, so other chunk sizes start where it left off.
        method = label.rstrip("0123456789")
        for tolerance in TOLERANCES[loosest.get(method, 1) >= TOLERANCES]:
            solve = prepare(tolerance)
            if error(solve(members[CHECKED]), wanted) <= TARGET_ERROR:
                achieved = error(solve(members)[CHECKED], wanted)
                seconds = min(seconds_for(solve, members) for _ in range(2))
                entries.append(Entry(name, label, tolerance, achieved, solve, seconds))
                loosest[method] = tolerance
                break
    return min(entries, key=lambda entry: entry.seconds)


def race(model, kind):
    members = model.members(MEMBERS)
    wanted = reference(model, members[CHECKED], kind)
    entries = [
        best_entry(name, configurations(model, kind), members, wanted)
        for name, configurations in contenders().items()
    ]
    # Rounds take turns, so that a slow spell of the machine falls on everyone.
    rounds = [[seconds_for(entry.solve, members) for entry in entries] for _ in range(ROUNDS)]
    medians = np.median(rounds, axis=0)
    for entry, seconds in zip(entries, medians, strict=True):
        print(
            f"| {model.name} {kind} | {entry.name} | {entry.configuration} | {entry.tolerance:.1e}"
            f" | {entry.error:.1e} | {seconds / MEMBERS * 1e6:.2f} | {seconds / medians[0]:.1f} |",
            flush=True,
        )


def main():
    print("| job | solver | best configuration | tolerance | error | µs a member | ratio |")
    print("|---|---|---|---|---|---|---|")
    for model in (LORENZ, GOODWIN):
        for kind in ("solve", "jacobian"):
            race(model, kind)
