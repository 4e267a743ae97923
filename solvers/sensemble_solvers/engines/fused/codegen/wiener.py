"""Random numbers that depend only on the seed, the member and the step.

Each 64 bits are SplitMix64's mixing function of a counter (Steele, Lea and Flood, 2014). The
transform of Box and Muller makes two normal numbers of them, with tails out to 7.5 deviations.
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
_ANGLE_BITS = _INPUT_BITS = 24


class Place(NamedTuple):
    """Of a time on the grid of steps."""

    steps: Lanes
    """The whole ones before it."""
    share: Lanes
    """Of the next one. Only a save or a jump makes it other than 0."""
    next_point: Lanes
    slack: Lanes


class Wiener:
    def __init__(self, code: Code, arguments: Arguments, inputs: Array, noise: Noise) -> None:
        self._code, self._arguments, self._inputs, self._noise = code, arguments, inputs, noise
        self._key = code.cell(code.real.of("i64"))

    def start(self) -> None:
        low, high, *path = (self._inputs[at].to("i32").to("i64") for at in self._noise.inputs[1:])
        number = path[0] | path[1] << _INPUT_BITS
        self._key.value = _mixed(_mixed(low | high << _INPUT_BITS) + number * _signed(_STEP))

    def place(self, t: Lanes) -> Place:
        code, setting = self._code, self._arguments.setting
        step, start, origin = (
            self._inputs[self._noise.inputs[0]],
            setting("start"),
            setting("origin"),
        )
        slack = setting("rounding") * code.larger_size(t + origin, start + origin)
        slack = code.minimum(slack, 0.25 * step)
        count = ((t - start + slack) / step).intrinsic("floor")
        beyond = t - count.times_plus(step, start)
        share = code.where(beyond > slack, beyond / step, 0)
        return Place(count, share, (count + 1).times_plus(step, start), slack)

    def draw(self, t: Lanes, length: Lanes, into: Array, count: int) -> None:
        """Independent increments over the step from `t`."""
        code, place, elementary = self._code, self.place(t), Elementary(self._code)
        share = (place.share * 2.0**30).to("i32").to("i64")
        counter = (place.steps.to("i32").to("i64") | share << 32) * _signed(_STEP) + self._key.value
        for pair in code.each(-(-count // 2), 1):
            bits = _mixed(counter + code.index(pair) * _signed(_PAIR))
            level = ((bits >> _ANGLE_BITS).to(code.real.element) + 0.5) * 2.0 ** (_ANGLE_BITS - 64)
            turns = (bits & (1 << _ANGLE_BITS) - 1).to("i32").to(code.real.element) + 0.5
            angle = turns.times_plus(2 * math.pi / (1 << _ANGLE_BITS), -math.pi)
            radius = abs(elementary.log(level) * (2 * length)).intrinsic("sqrt")
            into[2 * pair] = radius * elementary.cos(angle)
            if count > 1:
                into[2 * pair + 1] = radius * elementary.sin(angle)


def _signed(number: int) -> int:
    return number - (number >> 63 << 64)


def _mixed(x: Lanes) -> Lanes:
    for shift, factor in _MIXERS.items():
        x = (x ^ x >> shift) * _signed(factor)
    return x ^ x >> 31
