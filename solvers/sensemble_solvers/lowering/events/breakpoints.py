"""Where a delayed value is not smooth. A jump in the nth derivative of y at the time ξ makes one in
the derivative n + 1 when t - lag reaches ξ. Each such time is marked, and steps land on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ...symbolic import past
from ...symbolic.graph import TIME, ZERO, Expr, apply, where
from ..frame import NEVER, Action, Frame
from .cells import Cells

_HIGHEST_LEVELS = {4: 4, 8: 3, 30: 2}
"""For so many lags or fewer, as their sums soon grow many. The steps' control finds the others."""


@dataclass(frozen=True)
class Pieces(Cells):
    """Of the history, between its marks."""

    def of(self, x: Expr) -> Expr:
        return past.piece(x, TIME)

    def edges(self, cell: Expr) -> tuple[Expr, Expr]:
        return past.mark(cell - 1, past.MARK_TIME), past.mark(cell, past.MARK_TIME)

    def entered(self, cell: Expr, x: Expr) -> Expr:
        """One mark at a time, since two at one instant can move apart."""
        lower, upper = self.edges(cell)
        return cell + (x > upper) - (x < lower)

    def crossed(self, cell: Expr, x: Expr) -> Expr:
        lower, upper = self.edges(cell)
        return where(x > upper, upper, lower)

    def level(self, cell: Expr, new: Expr) -> Expr:
        return past.mark(apply("minimum", cell, new), past.MARK_LEVEL) + 1

    def _is_left_by_nan(self, cell: Expr) -> Expr:
        return ZERO


class Marks:
    def __init__(self, frame: Frame, lags: int) -> None:
        self.level = frame.variable(NEVER)
        self._highest = next((own for most, own in _HIGHEST_LEVELS.items() if lags <= most), 1)

    def around(self, actions: Sequence[Action], instant: Expr) -> list[Action]:
        """The engine adds a mark after the map has set the timer, so one more jump follows."""

        def marked(action: Action) -> Action:
            level = where(action.level <= self._highest, action.level, NEVER)
            return (
                action
                if action.is_last
                else action._replace(changes={**action.changes, self.level: level})
            )

        return [*map(marked, actions), Action(self.level < NEVER, {self.level: NEVER}, instant)]
