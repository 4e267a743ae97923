"""`delay(x, lag)`: x as it was at the time t - lag, with each state read from its history."""

from collections.abc import Mapping, Sequence

from ...problem import Recall
from ...symbolic import past
from ...symbolic.bounds import LENGTH
from ...symbolic.graph import (
    TIME,
    ZERO,
    Expr,
    any_of,
    evaluate,
    moves,
    rebuilt,
    substitute,
    twin,
    walk,
    where,
)
from ..events.breakpoints import Marks
from ..frame import Frame

_MOST_SEGMENTS_IN_A_STEP = 4


class Delays:
    def __init__(self, frame: Frame) -> None:
        self._frame, self._known = frame, dict[Expr, Expr]()
        self.histories: Mapping[Expr, Expr] = {}
        """Each state's values before the start."""
        self.rows: dict[Expr, int] = {}
        self.readers: dict[Expr, int] = {}
        """One for each delayed time."""

    def resolved(self, roots: Sequence[Expr]) -> list[Expr]:
        def rewrite(node: Expr, args: list[Expr]) -> Expr:
            return self._delayed(*args) if node.op == "delay" else rebuilt(node, args)

        return evaluate(roots, lambda leaf: leaf, rewrite, self._known)

    def recall(self, marks: Marks, instant: Expr, may_start_with_jump: bool) -> Recall:
        states, clock = (
            tuple(y.index for y in self.rows),
            None if instant is ZERO else instant.index,
        )
        return Recall(
            states, len(self.readers), marks.level.index, clock, int(not may_start_with_jump)
        )

    def _delayed(self, x: Expr, lag: Expr) -> Expr:
        if lag is ZERO:
            return x
        then = TIME - lag
        if "state" in x.kinds and not moves(lag):
            self._frame.requirements.append(lag >= 0)

        def leaf(node: Expr) -> Expr:
            return then if node is TIME else self._state(node, then) if node.op == "state" else node

        def operation(node: Expr, args: list[Expr]) -> Expr:
            if node.op == "locate":
                return past.locate(args[0], args[1], args[3].args[0], self._reader(args[0]))
            return rebuilt(node, [node.args[0], *args[1:]] if node.op == "past" else args)

        return evaluate([x], leaf, operation)[0]

    def _state(self, y: Expr, then: Expr) -> Expr:
        piece, row = past.piece(then, TIME), self.rows.setdefault(y, len(self.rows))
        solved = past.past(y, row, then, past.locate(then, TIME, piece, self._reader(then)))
        return where(piece, solved, *substitute([self.histories.get(y, y)], {TIME: then}))

    def _reader(self, then: Expr) -> int:
        return self.readers.setdefault(then, len(self.readers))


def skips_history(roots: Sequence[Expr]) -> Expr:
    """Whether a step spans so many earlier ones that its stages could miss what they saw."""
    ends = [node for node in walk(roots) if node.op == "locate"]
    before = {y: twin("state_before", y) for y in walk(ends) if y.op == "state"}
    starts = substitute(ends, before | {TIME: TIME - LENGTH})
    gaps = (end - start for start, end in zip(starts, ends, strict=True))
    return any_of(gap * gap > _MOST_SEGMENTS_IN_A_STEP**2 for gap in gaps)
