"""The increments of the Wiener processes, as `control.noise` defines them."""

import math

from ....problem import Noise
from ...control.noise import MIXERS, PAIR, STEP, Grid, Place
from ..ir.code import Array, Code
from ..ir.values import Lanes
from .arguments import Arguments
from .arithmetic import LaneArithmetic
from .elementary import Elementary

_INPUT_BITS = 24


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
        self._key.value = _mixed(_mixed(low | high << _INPUT_BITS) + number * _signed(STEP))
        self._drawn.value, self._per_step.value = low.like(-1), 1 / step

    @property
    def grid(self) -> Grid:
        step, settings = (
            self._inputs[self._noise.inputs[0]],
            map(self._arguments.setting, ("start", "origin", "rounding")),
        )
        return Grid(
            LaneArithmetic(self._code),
            lambda x: x.intrinsic("floor"),
            step,
            self._per_step.value,
            *settings,
        )

    def draw(self, place: Place, length: Lanes, into: Array, count: int) -> None:
        """Independent increments over the step from there."""
        code, steps = self._code, place.steps.to("i32")
        share = (place.share * 2.0**30).to("i32").to("i64")
        turn = code.where(share.equals(0), (steps >> 1).to("i64"), steps.to("i64") | share << 32)
        with code.when(turn.differs(self._drawn.value).any()):
            self._drawn.value, counter = turn, turn * _signed(STEP) + self._key.value
            for at in code.each(count, 2):
                pair = self._normals(_mixed(counter + code.index(at) * _signed(PAIR)))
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
    for shift, factor in MIXERS.items():
        x = (x ^ x >> shift) * _signed(factor)
    return x
