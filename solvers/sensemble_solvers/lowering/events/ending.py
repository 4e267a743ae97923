"""Derivatives by the time at which a member ends, whether `time.end` or a stop sets that."""

from collections.abc import Sequence

from ...symbolic.graph import ONE, TIME, ZERO, Expr, apply, is_finite, substitute, where
from ..frame import NEVER, Action, Frame
from .dynamics import Dynamics


def arrival(frame: Frame, end: Expr) -> Action:
    """A jump that changes nothing, and after which nothing moves. So δy gains f δ(end)."""
    frame.requirements.append(is_finite(end) & (end >= frame.start))
    is_over = frame.variable(ZERO)
    return frame.timed(where(is_over, NEVER, end), {is_over: ONE}, end)._replace(is_last=True)


def with_moving_time(roots: Sequence[Expr], dynamics: Dynamics) -> list[Expr]:
    """Their time gets the derivative of a state that counts it, which is 0 until the end."""
    if not any("time" in root.kinds for root in roots):
        return list(roots)
    elapsed = dynamics.add_state(ONE)
    return substitute(roots, {TIME: apply("saltation", TIME, elapsed, 1)})
