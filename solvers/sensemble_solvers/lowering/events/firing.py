"""Which events a jump sets off, and what they must remember until they run."""

from collections.abc import Sequence

from ...status import Status
from ...symbolic.graph import (
    ONE,
    ZERO,
    Expr,
    Substitution,
    apply,
    walk,
    where,
)
from ..frame import STATUS, Frame
from .cells import Signs
from .dynamics import Dynamics
from .switches import Switch
from .triggers import (
    Effect,
    Trigger,
    delayed_event,
    queue_lengths,
    triggered_event,
)


def lower_triggers(
    frame: Frame,
    dynamics: Dynamics,
    events: Sequence[tuple[Expr, Effect]],
    switches: Sequence[Switch],
    timed: Sequence[Switch],
    cause: Expr,
) -> list[Trigger]:
    once = {
        s.variable for s in timed if s.cells == Signs() and s.argument.kinds <= {"time", "input"}
    }
    # Only a number that has derivatives needs a state, which every step pays for.
    place = frame.variable if cause is ZERO else dynamics.add_memory
    found = []
    for (condition, effect), length in zip(events, queue_lengths(events, switches), strict=True):
        if effect.delay is None:
            found.append(
                triggered_event(frame, condition, effect, cause, dynamics.add_memory, length)
            )
            continue
        changing = {node for node in walk([condition]) if node.op in ("state", "discrete")}
        length = len(changing) // 2 + 1 if changing <= once else effect.most_pending
        found.append(delayed_event(frame, condition, effect, place, length))
    return found


def count_firings(
    frame: Frame,
    after: dict[Expr, Expr],
    afterwards: Substitution,
    triggers: Sequence[Trigger],
    timed: Expr,
    is_midway: Expr,
    is_busy: Expr,
) -> Expr:
    """Count the events whose condition has turned true, and return whether there is one.

    What one of several `timed` actions turns true and the next turns false never fires. Over
    steps in time that come together only the net change counts, so midway a count can be -1. A
    condition that is `held` is not read while the instant `is_busy`. Nothing fires in a
    run-in, or as it begins or ends. After a reset a condition is read as at the start.
    """
    has_turned = overflows = ZERO
    (stays_midway,) = afterwards([is_midway])
    is_reset = frame.is_reset(after)
    is_live = frame.is_live & afterwards([frame.is_live])[0]
    status = after.get(STATUS, STATUS)
    for condition, pending, _, rules, memory, held, runs in triggers:
        (holds,) = afterwards([condition])
        condition = where(is_reset, ONE, held or condition)
        if held:
            holds = where(afterwards([is_busy])[0], condition, holds)
            afterwards.replace(held, holds)
        turns = holds & ~condition
        if runs:
            own = runs.add(after, afterwards, turns, ONE if rules.is_persistent else holds)
            status = where(own, own, status)
            continue
        lasts = holds | ~timed if rules.is_persistent else holds
        waiting = where(lasts & ~is_reset, after[pending], 0)
        net = after[pending] + holds - condition
        count = where(is_midway, apply("maximum", net, 0), waiting + turns)
        afterwards.replace(pending, where(is_live, where(stays_midway, net, count), 0))
        for queue, value in zip(memory.values(), afterwards(list(memory)), strict=True):
            for place, state in enumerate(queue):
                is_its_turn = turns & (waiting <= place) if queue[1:] else turns
                afterwards.replace(state, where(is_its_turn, value, after.get(state, state)))
            if queue[1:]:  # The last place also stands for later runs that have its value.
                overflows |= turns & (waiting >= len(queue)) & has_changed(queue[-1], value)
        has_turned |= turns
    afterwards.replace(STATUS, where(overflows, Status.TOO_MANY_EVENTS, status))
    return has_turned


def has_changed(old: Expr, new: Expr) -> Expr:
    return apply("not_equal", old, new) & (apply("equal", old, old) | apply("equal", new, new))
