"""Events, as actions."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..problem import HALT
from ..spec.model_parts import EventRules
from ..status import Status
from ..symbolic.graph import (
    NAN,
    ONE,
    TIME,
    ZERO,
    Expr,
    any_of,
    apply,
    is_finite,
    number,
    symbol,
    where,
)
from .frame import NEVER, Action, Frame

STOPPED = number(Status.STOPPED)
_HALT = symbol("discrete", HALT)
_LEAST_COUNTED_RATIO = 0.01
"""So that it takes several intervals, and not one long pause, to make a run look endless."""


class Effect(NamedTuple):
    assignments: Mapping[Expr, Expr]
    stops: bool
    rules: EventRules

    @property
    def changes(self) -> dict[Expr, Expr]:
        return {**self.assignments, **({_HALT: STOPPED} if self.stops else {})}


class Trigger(NamedTuple):
    """`pending` is set when the condition turns true, and the action clears it."""

    condition: Expr
    pending: Expr
    action: Action
    rules: EventRules
    memory: Mapping[Expr, Expr]
    """States that take these values as it turns true."""


def timed_event(frame: Frame, at: Expr, effect: Effect) -> Action:
    frame.requirements.append(is_finite(at))
    is_over = frame.variable(frame.direction * (frame.start - at) > frame.slack_at(at))
    timer = where(is_over, NEVER, frame.direction * at)
    return frame.timed(timer, effect.changes | {is_over: ONE}, at)


def triggered_event(
    frame: Frame, condition: Expr, effect: Effect, cause: Expr, remember: Callable[[Expr], Expr]
) -> Trigger:
    """`cause` is the moment of the jump that turned the condition true. `remember` adds a state."""
    pending, memory = frame.variable(condition if effect.rules.fires_at_start else ZERO), {}
    if effect.rules.reads_when_triggered:
        held = {y: remember(new) for y, new in effect.assignments.items() if "state" in new.kinds}
        memory = {state: effect.assignments[y] for y, state in held.items()}
        effect = effect._replace(assignments={**effect.assignments, **held})
    changes = effect.changes | {pending: ZERO}
    if not (effect.stops or effect.rules.may_close_in):
        changes |= _chatter_watch(frame)
    return Trigger(condition, pending, Action(pending, changes, cause), effect.rules, memory)


def by_priority(triggers: Sequence[Trigger]) -> list[Action]:
    """Those without one come last. A tie is broken by lot, which a hash of the time draws."""
    ranked = [trigger for trigger in triggers if trigger.rules.priority is not None]
    noise = [
        apply("sin", (TIME + 1) * (12.9898 + 78.233 * n)) * 43758.5453 for n in range(len(ranked))
    ]
    lots = [value - apply("floor", value) for value in noise]

    def outranks(a: int, b: int) -> Expr:
        first, second = ranked[a].rules.priority, ranked[b].rules.priority
        wins_lot = lots[a] >= lots[b] if a < b else lots[a] > lots[b]
        wins: Expr = (first > second) | apply("equal", first, second) & wins_lot
        return ranked[a].pending & wins

    actions = [
        own.action._replace(
            due=own.pending & ~any_of(outranks(a, b) for a in range(b + 1, len(ranked)))
        )
        for b, own in enumerate(ranked)
    ]
    return actions + [trigger.action for trigger in triggers if trigger.rules.priority is None]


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
