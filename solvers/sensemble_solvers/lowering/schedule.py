"""The job's times, checked, and ordered for a kernel."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import limits
from ..errors import JobError
from ..memo import cached_property
from ..problem import ENDLESS, Clock
from ..spec import SaveRule, Time
from .arrays import Operands, require_shape
from .occasions import Occasions

_ROUNDING = 16
"""Times this many units in the last place apart are one instant."""
ROUNDING = {"float64": _ROUNDING * 2.0**-52, "float32": 4 * 2.0**-23}
"""The same in a kernel, as a share of the time. float32 has no digits to spare."""
_SORTED_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Schedule:
    start: float
    end: float | None
    """None where each member ends at its own farthest save time."""
    direction: float
    save: NDArray[Any]
    """[time] or [member, time], as the job gave it."""
    is_stretched: bool = False
    """Whether `save` has shares of the span, whose end is an expression."""
    ends: NDArray[Any] | None = None
    """[member], on the clock. They hold in place of `end`."""
    early: float | None = None
    """Where the clock begins, if a run-in comes before the start."""
    occasions: Occasions | None = None
    """Where the clock is not the model's time. `save` is then on the clock."""

    @property
    def first(self) -> float:
        return self.start if self.early is None else self.early

    @property
    def count(self) -> int:
        return int(self.save.shape[-1])

    def of(self, members: Any) -> "Schedule":
        return replace(
            self,
            save=self.save[members] if self.save.ndim > 1 else self.save,
            ends=None if self.ends is None else self.ends[members],
            occasions=self.occasions and self.occasions.of(members),
        )

    def until(self, ends: NDArray[Any], span: slice, dtype: str) -> "Schedule":
        """For just the members in `span`, which end there. Later save times are padding."""
        ends = np.where(np.isfinite(ends) & (ends >= self.start), ends, np.nan)[:, None]
        save = self.save[span] if self.save.ndim == 2 else self.save
        if self.is_stretched:
            save = np.where(save == 1, ends, self.start + save * (ends - self.start))
        is_reached = save <= ends + ROUNDING[dtype] * abs(ends)
        save = np.where(is_reached, np.minimum(save, ends), np.nan)
        return Schedule(
            self.start, None, 1.0, save, ends=np.fmax(ends[:, 0], self.start), early=self.early
        )

    def clock(self, span: slice, dtype: str, max_step: float | None, fewest_steps: int) -> Clock:
        """Without a `max_step`, each member takes at least `fewest_steps`."""
        rows = self.save[span] if self.save.ndim == 2 else self.save[None]
        start = self.direction * self.first
        end = math.inf if self.end is None or self.ends is not None else self.direction * self.end
        saves = np.multiply(rows, self.direction, dtype=dtype, order="C")
        np.minimum(np.maximum(saves, start, out=saves), end, out=saves)
        slots = np.empty(saves.shape, np.int32)
        block = max(1, _SORTED_AT_ONCE // self.count)
        for first in range(0, len(saves), block):
            slots[first : first + block] = saves[first : first + block].argsort(kind="stable")
        saves.sort()
        if self.ends is not None:
            ends = self.ends[span].astype(dtype)
        elif self.end is None:
            ends = np.fmax.reduce(saves, axis=1, initial=start)
        else:
            ends = np.full(1, end, dtype)
        longest = np.full(1, max_step, dtype) if max_step else (ends - start) / fewest_steps
        if origin := start if self._is_far_from_zero else 0.0:
            ends, saves = ends - origin, np.subtract(saves, origin, out=saves)
        return Clock(
            self.direction, origin, start - origin, ROUNDING[dtype], ends, longest, saves, slots
        )

    @cached_property
    def _is_far_from_zero(self) -> bool:
        """Then a clock that starts at 0 allows shorter steps, and its differences are exact."""
        if self.start == 0 or self.ends is not None or self.occasions:
            return False
        extremes = np.fmin.reduce(self.save, axis=None), np.fmax.reduce(self.save, axis=None)
        times = extremes if self.end is None else (self.end,)
        return all(0.51 < time / self.start < 1.99 for time in times)


def lower_schedule(time: Time, members: int, operands: Operands) -> Schedule:
    start, end = time.start, time.end
    if time.steady:
        return Schedule(start, start + ENDLESS, 1.0, np.array([start + ENDLESS]))
    if isinstance(end, str):
        return _with_free_end(time, members, operands)
    if end is not None and not math.isfinite(end - start):
        raise JobError("time.end", "the span is too long for float64. Use a larger unit of time.")
    if end is not None and (time.save is None or isinstance(time.save, SaveRule)):
        return Schedule(start, end, _sign(end - start), _by_rule(time.save, start, end))

    save = operands.on_host(time.save, "time.save")
    count = save.shape[-1] if save.ndim else 1
    require_shape(save, "time.save", {"time": count}, {"member": members, "time": count})
    if not 0 < count <= limits.SAVE_TIMES:
        raise JobError("time.save", f"it has {count:,} times. Give 1 to {limits.SAVE_TIMES:,}.")
    low, high = float(np.fmin.reduce(save, axis=None)), float(np.fmax.reduce(save, axis=None))
    if not math.isfinite(high - low):
        cause = "a time is infinite" if low <= high else "every time is null"
        raise JobError("time.save", f"{cause}. Give finite times.")
    precision = np.finfo(save.dtype if save.dtype.kind == "f" else float).eps
    slack = _ROUNDING * float(precision) * max(abs(low), abs(high))
    if end is None:
        if low < start - slack and high > start + slack:
            raise JobError(
                "time.save",
                f"the times {low!r} and {high!r} lie on both sides of the start, {start!r}."
                " Move time.start, or run one job in each direction.",
            )
        return Schedule(start, None, _sign((high - start) - (start - low)), save)
    if low < min(start, end) - slack or high > max(start, end) + slack:
        outside = low if low < min(start, end) - slack else high
        raise JobError(
            "time.save",
            f"the time {outside!r} lies outside the span from {start!r} to {end!r}."
            " Remove it, or widen the span.",
        )
    return Schedule(start, end, _sign(end - start), save)


def _with_free_end(time: Time, members: int, operands: Operands) -> Schedule:
    if isinstance(time.save, SaveRule) and time.save.every:
        reason = "the end is an expression, so the number of times is not known."
        raise JobError("time.save.every", f"{reason} Give count, or a list.")
    if time.save is None or isinstance(time.save, SaveRule):
        return Schedule(time.start, None, 1.0, _by_rule(time.save, 0, 1), is_stretched=True)
    schedule = lower_schedule(time.model_copy(update={"end": None}), members, operands)
    if schedule.direction < 0:
        reason = "an end that is an expression lies after the start, and these times do not."
        raise JobError("time.save", f"{reason} Give a number for the end.")
    return schedule


def require_resolution(schedule: Schedule, dtype: str, rtol: float) -> None:
    """Refuse times that rounding to `dtype` would move by more than the tolerance allows."""
    if dtype == "float64" or schedule.is_stretched:
        return
    save = schedule.save
    times = [schedule.first, float(np.nanmin(save)), float(np.nanmax(save))]
    times += [] if schedule.end is None else [schedule.end]
    times += [] if schedule.ends is None else [float(schedule.ends.max())]
    span, largest = max(times) - min(times), max(map(abs, times))
    precision = np.finfo(dtype)
    if largest > float(precision.max) or 0 < rtol * span < largest * float(precision.eps) / 2:
        raise JobError(
            "time",
            f"{dtype} cannot resolve a span of {span:g} near t = {largest:g} to rtol {rtol:g}."
            " Use float64, or count time from the start.",
        )


def _sign(span: float) -> float:
    return -1.0 if span < 0 else 1.0


def _by_rule(rule: SaveRule | None, start: float, end: float) -> NDArray[Any]:
    if rule is None:
        return np.array([end])
    if rule.every is None:
        return np.linspace(start, end, rule.count or 0)
    slack = min(_ROUNDING * math.ulp(max(abs(start), abs(end))), rule.every / 4)
    intervals = (abs(end - start) + slack) / rule.every
    if intervals >= limits.SAVE_TIMES:
        raise JobError(
            "time.save.every",
            f"it gives {intervals:.3g} save times and the limit is {limits.SAVE_TIMES:,}."
            " Save less often.",
        )
    save = start + _sign(end - start) * rule.every * np.arange(int(intervals) + 1)
    if abs(save[-1] - end) <= 2 * slack:
        save[-1] = end
    return save
