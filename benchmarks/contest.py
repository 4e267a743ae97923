"""One core each, at equal achieved error. Every contender runs in its best configuration."""

import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

ROUNDS = 5
HEAD = (
    "| job | solver | best configuration | tolerance | error | µs a member | ratio |\n"
    "|---|---|---|---|---|---|---|"
)


@dataclass
class Contender:
    name: str
    configurations: Iterable
    """Each a label, and a function from a tolerance to a function from members to the answer."""
    members: np.ndarray
    """Those that it is timed on. A slow solver gets fewer, over the same range."""


@dataclass
class Entry:
    contender: Contender
    configuration: str
    tolerance: float
    error: float
    solve: Callable

    def microseconds(self):
        began = time.perf_counter()
        self.solve(self.contender.members)
        seconds = getattr(self.solve, "seconds", time.perf_counter() - began)
        return seconds / len(self.contender.members) * 1e6


@dataclass
class Contest:
    name: str
    checked: np.ndarray
    error: Callable
    """Of an answer for the `checked` members."""
    target: float
    tolerances: np.ndarray
    sample: "Contest | None" = None
    """Of a few members. A tolerance that fails there need not be tried on all."""

    @classmethod
    def over(cls, name, members, wanted, distance, target, tolerances, few=128):
        """The error is `distance(found, wanted)`, over all the members."""

        def of(rows, sample=None):
            error = partial(distance, wanted=wanted[rows])
            return cls(name, members[rows], error, target, tolerances, sample)

        return of(slice(None), of(np.linspace(0, len(members) - 1, few).astype(int)))

    def achieved(self, solve):
        if self.sample and not (error := self.sample.achieved(solve)) <= self.target:
            return error
        return self.error(solve(self.checked))

    def best_entry(self, contender):
        """The fastest configuration, each at the loosest tolerance that reaches the target."""
        entries, found = [], {}
        for label, prepare in contender.configurations:
            # A label's last number is a chunk size, which does not change the error.
            if (method := re.sub(r" of \d+$", "", label)) not in found:
                errors = ((each, self.achieved(prepare(each))) for each in self.tolerances)
                found[method] = next((pair for pair in errors if pair[1] <= self.target), None)
            if pair := found[method]:
                entries.append(Entry(contender, label, *pair, prepare(pair[0])))
        return min(entries, key=lambda entry: min(entry.microseconds() for _ in range(3)))

    def run(self, contenders):
        entries = [self.best_entry(contender) for contender in contenders]
        self.show(self.name, entries, medians_of(entries))
        return entries

    @staticmethod
    def show(name, entries, medians):
        for entry, taken in zip(entries, medians, strict=True):
            print(
                f"| {name} | {entry.contender.name} | {entry.configuration}"
                f" | {entry.tolerance:.1e} | {entry.error:.1e} | {taken:,.2f}"
                f" | {taken / medians[0]:.1f} |",
                flush=True,
            )


def medians_of(entries):
    """Rounds take turns, so that a slow spell of the machine falls on everyone."""
    return np.median([[entry.microseconds() for entry in entries] for _ in range(ROUNDS)], axis=0)
