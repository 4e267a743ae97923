"""Events, as actions."""

from collections.abc import Mapping
from typing import NamedTuple

from ..problem import HALT
from ..status import Status
from ..symbolic.graph import NAN, ONE, TIME, ZERO, Expr, apply, is_finite, number, symbol, where
from .frame import NEVER, Action, Frame

STOPPED = number(Status.STOPPED)
_HALT = symbol("discrete", HALT)
_LEAST_COUNTED_RATIO = 0.01
"""So that it takes several intervals, and not one long pause, to make a run look endless."""


class Effect(NamedTuple):
    assignments: Mapping[Expr, Expr]
    stops: bool

    @property
    def changes(self) -> dict[Expr, Expr]:
        return {**self.assignments, **({_HALT: STOPPED} if self.stops else {})}


class Trigger(NamedTuple):
    """`pending` is set when the condition turns true, and the action clears it."""

    condition: Expr
    pending: Expr
    action: Action


def timed_event(frame: Frame, at: Expr, effect: Effect) -> Action:
    frame.requirements.append(is_finite(at))
    is_over = frame.variable(frame.direction * (frame.start - at) > frame.slack_at(at))
    timer = where(is_over, NEVER, frame.direction * at)
    return frame.timed(timer, effect.changes | {is_over: ONE}, at)


def triggered_event(frame: Frame, condition: Expr, effect: Effect, cause: Expr) -> Trigger:
    """`cause` is the moment of the jump that turned the condition true."""
    pending = frame.variable(ZERO)
    changes = effect.changes | {pending: ZERO}
    if not effect.stops:
        changes |= _chatter_watch(frame)
    return Trigger(condition, pending, Action(pending, changes, cause))


def _chatter_watch(frame: Frame) -> dict[Expr, Expr]:
    """End a member whose firings close in on one time, before rounding lets it slip through."""
    last_time, last_interval, shrinkage = (frame.variable(value) for value in (NAN, NAN, ONE))
    interval = apply("abs", TIME - last_time)
    ratio = apply("maximum", interval / last_interval, _LEAST_COUNTED_RATIO)
    shrunk = where(interval < last_interval, shrinkage * ratio, 1)
    chatters = (interval < last_interval) & (shrunk * ratio < frame.rounding**0.4)
    chatters |= interval <= frame.slack / frame.rounding**0.25
    return {
        last_time: TIME,
        last_interval: interval,
        shrinkage: shrunk,
        _HALT: where(chatters, Status.TOO_MANY_EVENTS, 0),
    }
