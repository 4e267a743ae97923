"""Events, as actions."""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ...spec.model_parts import EventRules
from ...status import Status
from ...symbolic.graph import (
    NAN,
    ONE,
    TIME,
    ZERO,
    Expr,
    Substitution,
    any_of,
    apply,
    is_finite,
    moves,
    number,
    walk,
    where,
)
from ..frame import NEVER, STATUS, Action, Frame
from .pending import PendingRuns
from .switches import Switch

STOPPED = number(Status.STOPPED)
_LEAST_COUNTED_RATIO = 0.01
"""So that it takes several intervals, and not one long pause, to make a run look endless."""
_QUEUED_STATES, _SHORTEST_QUEUE, _LONGEST_QUEUE = 32, 2, 16
"""Each place in a queue is a state, which every step pays for. So the events share a budget."""


class Effect(NamedTuple):
    assignments: Mapping[Expr, Expr]
    stops: bool
    rules: EventRules
    delay: Expr | None = None
    most_pending: int = 1

    @property
    def changes(self) -> dict[Expr, Expr]:
        return {**self.assignments, **({STATUS: STOPPED} if self.stops else {})}


class Trigger(NamedTuple):
    """`pending` counts the times that the condition has turned true, less the action's runs."""

    condition: Expr
    pending: Expr
    action: Action
    rules: EventRules
    memory: Mapping[Expr, Sequence[Expr]]
    """For each value that is read as it turns true, a queue of states, the oldest first."""
    held: Expr | None = None
    """What the condition last was, if it counts only after all else at an instant is over."""
    runs: PendingRuns | None = None
    """In place of `pending` and `memory`, if it has a delay."""


def timed_event(
    frame: Frame, at: Expr, effect: Effect, every: Expr | None = None, count: Expr | None = None
) -> Action:
    if effect.delay is not None:
        frame.requirements.append(effect.delay >= 0)
        at += effect.delay
    frame.requirements.append(is_finite(at))
    if every or count:
        return _repeated_event(frame, at, effect, every or ONE, count or NEVER)
    is_over = frame.counter(frame.direction * (frame.start - at) > frame.slack_at(at))
    timer = where(is_over, NEVER, frame.direction * at)
    return frame.scheduled(timer, effect.changes | {is_over: ONE}, at)


def _repeated_event(frame: Frame, at: Expr, effect: Effect, every: Expr, count: Expr) -> Action:
    """Its counter starts past the times before the start."""
    frame.requirements += [is_finite(every), every > 0, count >= 0]
    frame.requirements.append(apply("equal", count, apply("floor", count)))
    late = frame.direction * (frame.start - at) - frame.slack_at(at)
    done = frame.counter(apply("maximum", apply("ceil", late / every), 0))
    time = at + frame.direction * done * every
    timer = where(done < count, frame.direction * time, NEVER)
    return frame.scheduled(timer, effect.changes | {done: done + 1}, time)


def queue_lengths(events: Sequence[tuple[Expr, Effect]], switches: Sequence[Switch]) -> list[int]:
    """How many waiting runs of each event can keep values of their own.

    One is enough, unless other events can trigger it again and events can change what it reads.
    """
    writers = Counter(y for _, effect in events for y in effect.assignments)
    unlatch = Substitution({})
    for switch in switches:
        unlatch.replace(switch.variable, switch.cells.of(*unlatch([switch.argument])))

    def values_that_queue(condition: Expr, effect: Effect) -> int:
        if effect.delay or not (effect.rules.reads_when_triggered and effect.rules.is_persistent):
            return 0
        values = [new for new in effect.assignments.values() if "state" in new.kinds]
        can_repeat = any(writers[y] > (y in effect.assignments) for y in walk(unlatch([condition])))
        return len(values) if can_repeat and any(writers[y] for y in walk(values)) else 0

    counts = [values_that_queue(*event) for event in events]
    length = min(max(_QUEUED_STATES // max(sum(counts), 1), _SHORTEST_QUEUE), _LONGEST_QUEUE)
    return [length if count else 1 for count in counts]


def triggered_event(
    frame: Frame,
    condition: Expr,
    effect: Effect,
    cause: Expr,
    remember: Callable[[Expr], Expr],
    queue_length: int,
) -> Trigger:
    """`cause` is the moment of the jump that turned the condition true. `remember` adds a state."""
    pending = frame.variable(condition if effect.rules.fires_at_start else ZERO)
    changes = effect.changes | {pending: pending - 1}
    memory: dict[Expr, list[Expr]] = {}
    for y, new in effect.assignments.items() if effect.rules.reads_when_triggered else ():
        if "state" in new.kinds:
            if new not in memory:
                memory[new] = [remember(new) for _ in range(queue_length)]
            changes |= {y: memory[new][0], **dict(itertools.pairwise(memory[new]))}
    if not (effect.stops or effect.rules.may_close_in):
        watch = _chatter_watch(frame)  # Runs that waited together count as one firing.
        changes |= {old: where(pending > 1, old, new) for old, new in watch.items()}
    return Trigger(condition, pending, Action(pending > 0, changes, cause), effect.rules, memory)


def delayed_event(
    frame: Frame, condition: Expr, effect: Effect, remember: Callable[[Expr], Expr], length: int
) -> Trigger:
    assert effect.delay
    rules = effect.rules
    values = filter(moves, effect.assignments.values()) if rules.reads_when_triggered else ()
    runs = PendingRuns(frame, effect.delay, list(values), remember, length)
    held = frame.variable(ZERO if rules.fires_at_start else condition)
    return Trigger(condition, ZERO, runs.action(effect.changes), rules, {}, held, runs)


def after_solving(frame: Frame, trigger: Trigger) -> Trigger:
    """For a model whose conditions mean nothing until its algebraic states are consistent."""
    if trigger.pending is not ZERO:
        frame.first_values[trigger.pending.index] = ZERO
    held = trigger.held or frame.variable(ZERO)
    frame.first_values[held.index] = ZERO if trigger.rules.fires_at_start else ONE
    return trigger._replace(held=held)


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
        return ranked[a].action.due & wins

    actions = [
        own.action._replace(
            due=own.action.due & ~any_of(outranks(a, b) for a in range(b + 1, len(ranked)))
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
        STATUS: where(chatters, Status.TOO_MANY_EVENTS, 0),
    }
