"""Metrics, as states that follow the model's own."""

from collections.abc import Callable
from typing import NamedTuple

from ...symbolic.graph import ONE, TIME, ZERO, Expr, is_finite, symbol, where
from ...symbolic.parser import Source
from ..events.extremes import Extreme
from ..frame import Frame
from .outline import MetricOutline

_SIGNS = {"max": 1, "argmax": 1, "min": -1, "argmin": -1}


class Readers(NamedTuple):
    """Each takes an expression and its field."""

    moving: Callable[[Source, str], Expr]
    fixed: Callable[[Source, str], Expr]


class Metric:
    def __init__(self, outline: MetricOutline, first_state: int, frame: Frame) -> None:
        self.outline, self._frame = outline, frame
        self.is_extreme, self._is_time = outline.kind in _SIGNS, outline.kind.startswith("arg")
        count = 1 + self._is_time + self.is_extreme
        self.states = [symbol("state", first_state + at) for at in range(count)]

    def value(self, read: Readers) -> Expr:
        """An extreme's state has the record as of the last jump, which the present may beat."""
        if not self.is_extreme:
            return self.states[0]
        own = self.extreme(read)
        now, record = own.measured, own.record
        beats = own.is_open & (now > record if own.sign > 0 else now < record)
        return where(beats, TIME, own.time) if own.time else where(beats, now, record)

    def rates(self, read: Readers) -> list[Expr]:
        if self.is_extreme:
            return [ZERO] * len(self.states)
        rate, (first, last) = self._measured(read), self._window(read)
        if self.outline.kind == "time_above":
            rate = rate > (self._part("level", read.moving) or ZERO)
        time = self._frame.time
        is_inside = (first <= time if first else ONE) & (last > time if last else ONE)
        return [where(is_inside, rate, 0)]

    def extreme(self, read: Readers) -> Extreme:
        states = self.states[0], self.states[1] if self._is_time else None, self.states[-1]
        return Extreme(
            self._measured(read), _SIGNS[self.outline.kind], *states, *self._window(read)
        )

    def _measured(self, read: Readers) -> Expr:
        return read.moving(self.outline.source, self.outline.source_field)

    def _window(self, read: Readers) -> tuple[Expr | None, Expr | None]:
        first, last = (self._part(part, read.fixed) for part in ("from", "to"))
        self._frame.requirements += [is_finite(end) for end in (first, last) if end]
        self._frame.requirements += [last >= first] if first and last else []
        return first, last

    def _part(self, part: str, read: Callable[[Source, str], Expr]) -> Expr | None:
        parts, field = dict(self.outline.parts), f"{self.outline.field}.{part}"
        if part not in parts:
            return None
        return (
            self._frame.setting(field) if (source := parts[part]) is None else read(source, field)
        )
