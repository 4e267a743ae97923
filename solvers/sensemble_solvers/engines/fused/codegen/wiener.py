"""Random numbers that depend only on the seed, the member and the step.

Each 64 bits are SplitMix64's mixing function of a counter (Steele, Lea and Flood, 2014). The
transform of Box and Muller makes two normal numbers of them, with tails out to 6.6 deviations. It
works in float32, so both precisions get the same numbers.
"""

import math
from typing import NamedTuple

from ....problem import Noise
from ..ir.code import Array, Code
from ..ir.values import Lanes
from .arguments import Arguments
from .elementary import Elementary

_STEP, _PAIR = 0x9E3779B97F4A7C15, 0xD1B54A32D192ED03
_MIXERS = {30: 0xBF58476D1CE4E5B9, 27: 0x94D049BB133111EB}
_INPUT_BITS = 24


class Place(NamedTuple):
    """Of a time on the grid of steps."""

    steps: Lanes
    """The whole ones before it."""
    share: Lanes
    """Of the next one. Only a save or a jump makes it other than 0."""
    next_point: Lanes
    slack: Lanes


class Wiener:
    """A pair of normal numbers serves two steps in a row, so the last pairs are kept."""

    def __init__(self, code: Code, arguments: Arguments, inputs: Array, noise: Noise) -> None:
        self._code, self._arguments, self._inputs, self._noise = code, arguments, inputs, noise
        self._key, self._drawn = (code.cell(code.real.of("i64")) for _ in range(2))
        self._per_step = code.cell(code.real)
        self._pairs = code.array(4 * len(noise.sources), code.real.of("float"))

    def start(self) -> None:
        step, *parts = (self._inputs[at] for at in self._noise.inputs)
        low, high, *path = (part.to("i32").to("i64") for part in parts)
        number = path[0] | path[1] << _INPUT_BITS
        self._key.value = _mixed(_mixed(low | high << _INPUT_BITS) + number * _signed(_STEP))
        self._drawn.value, self._per_step.value = low.like(-1), 1 / step

    def place(self, t: Lanes) -> Place:
        code, setting, per_step = self._code, self._arguments.setting, self._per_step.value
        step, start = self._inputs[self._noise.inputs[0]], setting("start")
        reach = (t - start) + (abs(start + setting("origin")) + step)
        slack = code.minimum(setting("rounding") * reach, 0.25 * step)
        count = ((t - start + slack) * per_step).intrinsic("floor")
        beyond = t - count.times_plus(step, start)
        share = code.where(beyond > slack, beyond * per_step, 0)
        return Place(count, share, (count + 1).times_plus(step, start), slack)

    def draw(self, place: Place, length: Lanes, into: Array, count: int) -> None:
        """Independent increments over the step from there."""
        code, steps = self._code, place.steps.to("i32")
        share = (place.share * 2.0**30).to("i32").to("i64")
        # The rest of a split step shares its pair with no other.
        turn = code.where(share.equals(0), (steps >> 1).to("i64"), steps.to("i64") | share << 32)
        with code.when(turn.differs(self._drawn.value).any()):
            self._drawn.value, counter = turn, turn * _signed(_STEP) + self._key.value
            for at in code.each(count, 2):
                pair = self._normals(_mixed(counter + code.index(at) * _signed(_PAIR)))
                self._pairs[2 * at], self._pairs[2 * at + 1] = pair
        is_first, deviation = (steps & 1).equals(0), length.intrinsic("sqrt")
        for at in code.each(count, 4):
            normal = code.where(is_first, self._pairs[2 * at], self._pairs[2 * at + 1])
            into[at] = normal.to(code.real.element) * deviation

    def _normals(self, bits: Lanes) -> tuple[Lanes, Lanes]:
        elementary = Elementary(self._code, "float32")
        level = (bits >> 33).to("i32").to("float").times_plus(2.0**-31, 2.0**-32)
        radius = abs(2 * elementary.log_of_normal(level)).intrinsic("sqrt")
        turns = (bits.to("i32") >> 8).to("float") + 0.5
        sine, cosine = elementary.sine_and_cosine(turns * (2 * math.pi / 2**24))
        return radius * cosine, radius * sine


def _signed(number: int) -> int:
    return number - (number >> 63 << 64)


def _mixed(x: Lanes) -> Lanes:
    for shift, factor in _MIXERS.items():
        x = (x ^ x >> shift) * _signed(factor)
    return x ^ x >> 31
