"""The random numbers of `control.noise`. Without float64, JAX has only 32-bit integers."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp

from ..control.noise import MIXERS, PAIR, STEP, Place

_WORD, _HALF = 0xFFFFFFFF, 0xFFFF


class _Long(NamedTuple):
    high: Any
    low: Any

    def plus(self, other: "_Long") -> "_Long":
        low = self.low + other.low
        return _Long(self.high + other.high + (low < self.low).astype(jnp.uint32), low)

    def times(self, factor: int) -> "_Long":
        high, low = jnp.uint32(factor >> 32), jnp.uint32(factor & _WORD)
        a, b, c, d = self.low >> 16, self.low & _HALF, low >> 16, low & _HALF
        middle = a * d + (b * d >> 16)
        carried = a * c + (middle >> 16) + (b * c + (middle & _HALF) >> 16)
        return _Long(carried + self.high * low + self.low * high, self.low * low)

    def mixed(self) -> "_Long":
        for shift, factor in MIXERS.items():
            high, low = self
            self = _Long(high ^ high >> shift, low ^ (low >> shift | high << 32 - shift)).times(
                factor
            )
        return self


def _joined(low: Any, high: Any) -> _Long:
    """From two inputs of 24 bits."""
    low, high = low.astype(jnp.uint32), high.astype(jnp.uint32)
    return _Long(high >> 8, low | high << 24)


def normals(seed_and_path: Any, place: Place, count: int) -> Any:
    key = _joined(*seed_and_path[:2]).mixed().plus(_joined(*seed_and_path[2:]).times(STEP)).mixed()
    steps, share = place.steps.astype(jnp.uint32), (place.share * 2.0**30).astype(jnp.uint32)
    turn = _Long(share, jnp.where(share == 0, steps >> 1, steps))
    which = _Long(jnp.zeros(count, jnp.uint32), jnp.arange(count, dtype=jnp.uint32))
    high, low = which.times(PAIR).plus(key.plus(turn.times(STEP))).mixed()
    radius = jnp.sqrt(abs(2 * jnp.log((high >> 1).astype(jnp.float32) * 2.0**-31 + 2.0**-32)))
    angle = ((low >> 8).astype(jnp.float32) + 0.5) * (2 * math.pi / 2**24)
    return radius * jnp.where(steps & 1, jnp.sin(angle), jnp.cos(angle))
