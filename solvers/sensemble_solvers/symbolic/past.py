"""The operations that read the solution's own history, which an engine keeps as it goes.

The history is a list of segments, one for each step. Marks cut it into pieces: the start, and the
later times at which the solution or a low derivative of it jumps. Piece 0 lies before the start,
and piece n follows mark n - 1. A mark's level is the order of the derivative that jumps there.

Each operation's last argument says what is read: `HISTORY`, which is 0, for the values, and its
tangent, which is n + 1, for their derivatives in direction n.
"""

from collections.abc import Sequence

from .graph import ZERO, Expr, apply, symbol

HISTORY, HISTORY_SEED = symbol("history"), symbol("history_seed")
OPERATIONS = frozenset({"piece", "mark", "locate", "past"})
DIFFERENTIABLE = frozenset({"mark", "past"})
MARK_LEVEL, MARK_SEGMENT, MARK_TIME = range(3)
"""The fields of a mark. Each is infinite for one still to come, and minus that for mark -1."""


def piece(time: Expr, now: Expr) -> Expr:
    """How many marks come no later than `time`, but for the rounding of `now`."""
    return apply("piece", time, now, HISTORY)


def mark(index: Expr, field: int) -> Expr:
    return apply("mark", index, field, HISTORY)


def locate(time: Expr, now: Expr, within: Expr, reader: int) -> Expr:
    """The segment of the piece `within` that is nearest to `time`. NaN if that is after `now`.

    Each `reader` has a cursor of its own, from which the next search starts.
    """
    ends = (mark(index, MARK_SEGMENT) for index in (within - 1, within))
    return apply("locate", time, now, *ends, reader, HISTORY)


def past(state: Expr, row: int, time: Expr, segment: Expr) -> Expr:
    """The segment's polynomial. The state is not read, but says that this depends on states."""
    return apply("past", state, row, 0, time, segment, HISTORY)


def tangent(node: Expr, moved: Sequence[Expr]) -> Expr:
    """δ(y(T)) = (δy)(T) + y'(T) δT. The third argument of `past` is the order of its derivative."""
    *args, block = node.args
    own = ZERO if moved[-1] is ZERO else apply(node.op, *args, moved[-1])
    if node.op == "mark":
        return own if args[1].number == MARK_TIME else ZERO
    state, row, order, time, segment = args
    return own + apply("past", state, row, order + 1, time, segment, block) * moved[3]
