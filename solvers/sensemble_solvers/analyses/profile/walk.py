"""One side of one parameter's profile: where to look next, and where its interval ends.

Steps are even in z = sqrt(rise of the loss / rise at the threshold), which is linear in the
parameter where the loss is quadratic (Bates and Watts, 1988). The interval ends at z = 1.
"""

import math
from collections.abc import Generator
from enum import IntEnum
from typing import Any, NamedTuple

MOST_POINTS = 50
_MOST_REFINEMENTS, _MOST_REJECTIONS = 8, 16
STEP_IN_Z, _CLOSE = 0.22, 1e-3
_FAR_LOGARITHM, _FAR_LINEAR = 20, 1e4
"""In units of the logarithm, and in sizes of the parameter."""


class End(IntEnum):
    CLOSED = 0
    BOUND = 1
    FLAT = 2
    UNFINISHED = 3


class Sample(NamedTuple):
    distance: float
    """Of the held parameter from its estimate."""
    place: Any
    """Every parameter's, with logarithms where the scale is log."""
    loss: float
    z: float
    """Negative below the best loss, and NaN if the solve failed."""


Search = Generator[tuple[float, Any], Sample, tuple[End, float]]
"""Asks for the optimum at a distance, from a guess. Returns the end, with its distance."""


class Walk:
    def __init__(self, centre: Sample, room: float, size: float | None) -> None:
        """`room` is the distance to the bound. A logarithm has no `size`."""
        self.samples, self._room, self._size = [centre], room, size

    def search(self, step: float) -> Search:
        rejections, has_retried = 0, False
        far = _FAR_LOGARITHM if self._size is None else _FAR_LINEAR * max(self._size, step)
        while (last := self.samples[-1]).distance < self._room:
            if last.distance > far and math.isinf(self._room):
                return End.FLAT, math.inf
            if len(self.samples) >= MOST_POINTS - _MOST_REFINEMENTS:
                return End.UNFINISHED, math.nan
            step = step if self._size else min(step, max(1, last.distance / 4))
            distance = min(last.distance + step, self._room)
            new = yield distance, _on_line(self.samples[-2:][0], last, distance)
            step, rise = distance - last.distance, new.z - last.z
            if not rise <= 2.5 * STEP_IN_Z and rejections < _MOST_REJECTIONS:
                # The others may have lost their valley, which would end the interval too soon.
                rejections += 1
                step *= max(STEP_IN_Z / rise, 0.1) if math.isfinite(rise) else 0.25
            elif math.isnan(new.z):
                return End.UNFINISHED, math.nan
            elif new.z < 1:
                self.samples.append(new)
                step *= 2 if abs(rise) < STEP_IN_Z / 2 else max(STEP_IN_Z / abs(rise), 0.3)
            else:
                outer, miss = yield from self._refine(new)
                if miss < 10 * _CLOSE or has_retried:
                    crossing = _crossing(self.samples[-1], outer)
                    self.samples += [outer] if new is outer else [outer, new]
                    return End.CLOSED, crossing
                has_retried = True  # A jump, which may be one between local minima.
        return End.BOUND, self._room

    def _refine(self, outer: Sample) -> Generator[tuple[float, Any], Sample, tuple[Sample, float]]:
        """By false position. Gives the nearest point beyond the end, and the least miss in z."""
        miss = min(outer.z - 1, 1 - self.samples[-1].z)
        for turn in range(_MOST_REFINEMENTS - 1):
            if miss < _CLOSE:
                break
            inner = self.samples[-1]
            is_slow = turn > 2 and turn % 2
            distance = (inner.distance + outer.distance) / 2 if is_slow else _crossing(inner, outer)
            new = yield distance, _on_line(inner, outer, distance)
            if math.isnan(new.z):
                break
            miss = min(miss, abs(new.z - 1))
            if new.z < 1:
                self.samples.append(new)
            else:
                outer = new
        return outer, miss


def _crossing(inner: Sample, outer: Sample) -> float:
    return inner.distance + (outer.distance - inner.distance) * (1 - inner.z) / (outer.z - inner.z)


def _on_line(a: Sample, b: Sample, distance: float) -> Any:
    apart = b.distance - a.distance
    return b.place + (b.place - a.place) * ((distance - b.distance) / apart if apart else 0)
