"""One step of dy = f dt + Σ g[k] dW[k]. With G = Σ g[k] ΔW[k], y gains

    euler:     f h + G,
    milstein:  f h + G + ½ (∂G/∂y) G - ½ h Σ (∂g[k]/∂y) g[k],    if the sources commute,
    sra1:      Rößler's two stages for additive noise (SIAM J. Numer. Anal. 48, 2010).

The step is a graph, so its derivatives along one path come as those of any other do.

Its random numbers depend only on the seed, the member and the step, and are the same on every
engine. Each 64 bits are SplitMix64's mixing function of a counter (Steele, Lea and Flood, 2014):

    key = mix(mix(seed) + path · STEP),    bits = mix(key + turn · STEP + increment · PAIR).

The transform of Box and Muller, in float32, makes two normal numbers of them, with tails out to 6.6
deviations. Two whole steps in a row share a turn. The rest of a split step has one of its own.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...problem import Noise, Problem
from ...symbolic.bounds import LENGTH
from ...symbolic.derivatives import tangents
from ...symbolic.graph import TIME, ZERO, Expr, substitute, symbols
from .step_size import Arithmetic

METHODS = ("euler", "milstein", "sra1")
STEP, PAIR = 0x9E3779B97F4A7C15, 0xD1B54A32D192ED03
MIXERS = {30: 0xBF58476D1CE4E5B9, 27: 0x94D049BB133111EB, 31: 1}
"""x becomes (x ^ x >> shift) times the factor, for each in turn."""


class Place(NamedTuple):
    """Of a time on the grid of steps."""

    steps: Any
    """The whole ones before it."""
    share: Any
    """Of the next one. Only a save or a jump makes it other than 0."""
    next_point: Any
    slack: Any


class Grid(NamedTuple):
    ops: Arithmetic
    floor: Callable[[Any], Any]
    step: Any
    per_step: Any
    start: Any
    origin: Any
    rounding: Any

    def place(self, t: Any) -> Place:
        ops, floor, step, per_step, start, origin, rounding = self
        slack = ops.minimum(rounding * ((t - start) + (abs(start + origin) + step)), 0.25 * step)
        count = floor((t - start + slack) * per_step)
        beyond = t - (start + count * step)
        share = ops.where(beyond > slack, beyond * per_step, 0.0)
        return Place(count, share, start + (count + 1) * step, slack)

    def reach(self, place: Place, stop: Any, save: Any) -> Any:
        """Where the step from there ends. `save` is NaN if none is left."""
        end = self.ops.where(stop <= place.next_point + place.slack, stop, place.next_point)
        return self.ops.where(save < end - place.slack, save, end)


def method_for(noise: Noise) -> tuple[str, list[str]]:
    """That of the highest strong order, with the reason."""
    if noise.is_additive:
        return "sra1", ["sra1: the noise is additive, which allows strong order 1.5"]
    if noise.commutes:
        return "milstein", ["milstein: the sources of noise commute, which allows strong order 1"]
    return "euler", ["euler: the sources of noise do not commute"]


def increment_count(noise: Noise, method: str) -> int:
    return len(noise.sources) * (2 if method == "sra1" else 1)


@functools.lru_cache(maxsize=4)
def new_states(problem: Problem, method: str) -> list[Expr]:
    """Of the time, the states, the step's `length`, and each `increment` of a Wiener process."""
    assert problem.noise
    sources, y, f, h = problem.noise.sources, problem.states, problem.rates, LENGTH
    drawn = symbols("increment", 2 * len(sources))
    increments, others = drawn[: len(sources)], drawn[len(sources) :]

    def total(weights: Sequence[Expr]) -> list[Expr]:
        found = [ZERO] * len(y)
        for source, weight in zip(sources, weights, strict=True):
            for row, factor in source:
                found[row] += factor * weight
        return found

    if method == "sra1":
        # The integral of W over the step, divided by its length.
        means = [0.5 * (w + z * 3**-0.5) for w, z in zip(increments, others, strict=True)]
        rests = [w - mean for w, mean in zip(increments, means, strict=True)]
        late_means, late_rests = (substitute(total(x), {TIME: TIME + h}) for x in (means, rests))
        point = {x: x + 0.75 * h * a + 1.5 * b for x, a, b in zip(y, f, late_means, strict=True)}
        second = substitute(f, point | {TIME: TIME + 0.75 * h})
        rows = zip(y, f, second, total(means), late_rests, strict=True)
        return [x + (h * (1 / 3) * (a + 2 * b) + (early + late)) for x, a, b, early, late in rows]
    changes = noises = total(increments)
    if method == "milstein":
        bends = tangents(noises, dict(zip(y, noises, strict=True)))
        for source in sources:
            own = tangents([g for _, g in source], {y[row]: g for row, g in source})
            for (row, _), bend in zip(source, own, strict=True):
                bends[row] -= h * bend
        changes = [a + 0.5 * b for a, b in zip(noises, bends, strict=True)]
    return [x + (h * a + b) for x, a, b in zip(y, f, changes, strict=True)]
