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
_RATE_AT_REST = 1e-10
"""As a share of the state, in the span of the measurements."""
_CHANGE_AT_REST = 1e-6
ATOL = "petab.atol"
_GOLDEN_RATIO = (1 + 5**0.5) / 2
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
        self._watch_and_speed_up()
        if self._rests_first:
            self._rest(self.start)
            begin = {"petab.speed": 1 + self._speed, "petab.origin": 0, "petab.has_begun": 1}
            self._draft.events.append(DraftEvent(begin, at=0.0))
            if at_time_0:
                self._draft.events.append(DraftEvent(at_time_0, at=0.0))
        if self._rests_last:
            self._rest(self._span)

    def _watch_and_speed_up(self) -> None:
        """Rounding can keep stiff rates from 0, so a checksum that stays counts as rest too."""
        draft, checksum, excess = self._draft, 0.0, 0.0
        atol = draft.parameter(ATOL, 1e-9)
        for at, (name, rate) in enumerate(draft.equations.items()):
            if not name.startswith("petab."):
                y, rate = Term(name), draft.define(f"petab.rate{at}", rate)
                excess = called("max")(excess, abs(rate) * self._span - _RATE_AT_REST * abs(y))
                checksum += (1 + at * _GOLDEN_RATIO % 1) * called("asinh")(
                    _CHANGE_AT_REST * y / atol
                )
                draft.equations[name] = self._speed * rate
        self._checksum = draft.define("petab.checksum", called("sbml.hold")(checksum))
        change = abs(self._checksum - draft.state("petab.last_checksum", 0))
        self._excess = draft.define("petab.excess", (change > _CHANGE_AT_REST) * excess / atol)

    def _column(self, name: str) -> Any:
        self.columns.append(name)
        return self._draft.parameter(name, 0)

    def _rest(self, start: float) -> None:
        """Until the last stage, a rate must be negligible over as long as the model has had."""
        for stage in range(1, STAGES + 1):
            at, speed = start + stage * self._span, self._speed * _SPEED_UP
            if stage == STAGES:
                is_moving = (self._speed > 0) & (self._excess > 1)
                changes = {"petab.speed": _where(is_moving, math.nan, 0), "petab.origin": self.time}
            else:
                speed = speed if stage == 1 else _where(self._excess * self._speed > 1, speed, 0)
                changes = {"petab.speed": speed, "petab.origin": self.time - speed * at}
            changes["petab.last_checksum"] = self._checksum
            self._draft.events.append(DraftEvent(changes, at=at))
