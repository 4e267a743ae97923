"""Coming to rest, before time 0 and after the last measurement, within one ordinary solve.

A rest is a few stages of the solver's time, in each of which the model's own runs a thousand times
faster. Once the model is at rest its time stops. It always gets two stages, so that the derivatives
settle too, even of a state that starts at rest.
"""

import math
from typing import Any

from ...tracing.terms import Term, called
from ..draft import Draft, DraftEvent

STAGES = 4
_SPEED_UP = 1000.0
_AT_REST = 1e-4
"""The share by which a state would change at its present rate, in as long as it has had."""
_NEGLIGIBLE = 1e-12
_where = called("where")


class Phases:
    """Each stage lasts `span`, the last time that is measured."""

    def __init__(self, draft: Draft, span: float, rests_first: bool, rests_last: bool) -> None:
        self._draft, self._span = draft, span
        self._rests_first, self._rests_last = rests_first, rests_last
        self.start = -STAGES * span if rests_first else 0.0
        self.time_at_rest = (1.5 + STAGES) * span
        self.columns: list[str] = []
        self.time: Any = Term("t")
        if rests_first or rests_last:
            first = self._column("rests(first)") if rests_first else 1
            self._speed: Any = draft.state("petab.speed", first)
            self._origin: Any = draft.state("petab.origin", first * -self.start)
            self.time = draft.define("petab.time", self._origin + self._speed * self.time)
        self.has_begun = draft.state("petab.has_begun", 0) if rests_first else 1

    def finish(self, at_time_0: dict[str, Any]) -> None:
        """Once the draft has the model. `at_time_0` sets states after the first rest."""
        if not (self._rests_first or self._rests_last):
            return
        draft, moving = self._draft, 0
        for name, rate in draft.equations.items():
            if not name.startswith("petab."):
                rate = draft.define(f"own_rate({name.replace('(', '.').rstrip(')')})", rate)
                share = _AT_REST * abs(Term(name)) / self._speed
                limit = (share + _NEGLIGIBLE) / self._span
                moving = (abs(rate) > limit) | moving
                draft.equations[name] = self._speed * rate
        self._is_moving = draft.define("petab.is_moving", (self._speed > 0) & moving)
        if self._rests_first:
            self._rest(self.start)
            begin = {"petab.speed": 1 + self._speed, "petab.origin": 0, "petab.has_begun": 1}
            draft.events.append(DraftEvent(begin, at=0.0))
            if at_time_0:
                draft.events.append(DraftEvent(at_time_0, at=0.0))
        if self._rests_last:
            self._rest(self._span)

    def _column(self, name: str) -> Any:
        self.columns.append(name)
        return self._draft.parameter(name, 0)

    def _rest(self, start: float) -> None:
        for stage in range(1, STAGES + 1):
            at, speed = start + stage * self._span, self._speed * _SPEED_UP
            if stage == STAGES:  # A member that is still moving fails.
                changes = {"petab.speed": _where(self._is_moving, math.nan, 0)}
                changes["petab.origin"] = self.time
            else:
                speed = speed if stage == 1 else _where(self._is_moving, speed, 0)
                changes = {"petab.speed": speed, "petab.origin": self.time - speed * at}
            self._draft.events.append(DraftEvent(changes, at=at))
