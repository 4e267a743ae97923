"""All that can happen at an instant, as one map of the states and the discrete variables.

The map takes the first action that is due, and engines repeat it until none is. Its ordinary
derivative includes the motion of the jump, so engines know nothing of doses, events or switches.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..problem import DUE, HALT, TIMER, Jumps
from ..status import Status
from ..symbolic.derivatives import tangents
from ..symbolic.graph import (
    ONE,
    TIME,
    ZERO,
    Expr,
    Substitution,
    all_of,
    any_of,
    apply,
    substitute,
    symbol,
    symbols,
    walk,
    where,
)
from . import crossings
from .events import STOPPED, Effect, Trigger, by_priority, triggered_event
from .frame import NEVER, Action, Frame
from .switches import Latches, Switch

_HALT = symbol("discrete", HALT)


@dataclass
class Dynamics:
    """The states' first values and their rates, to which lowering may add states of its own."""

    initial: list[Expr]
    rates: list[Expr]

    @property
    def states(self) -> list[Expr]:
        return symbols("state", len(self.rates))

    def add_memory(self, value: Expr) -> Expr:
        """A state that only jumps, and starts at this value."""
        (first,) = substitute([value], dict(zip(self.states, self.initial, strict=True)))
        return self.add_state(ZERO, first)

    def add_state(self, rate: Expr, first: Expr = ZERO) -> Expr:
        self.initial.append(first)
        self.rates.append(rate)
        return symbol("state", len(self.rates) - 1)


def lower_jumps(
    frame: Frame,
    dynamics: Dynamics,
    latches: Latches,
    scheduled: Sequence[Action],
    conditional: Sequence[tuple[Expr, Effect]],
    wrt: Sequence[Expr],
) -> Jumps | None:
    """At one instant the order is: `scheduled`, `conditional`, and then the switches."""
    if not (scheduled or conditional or latches.switches):
        return None
    moved = set(wrt)

    def is_differentiated(root: Expr) -> bool:
        return bool(moved) and ("state" in root.kinds or not moved.isdisjoint(walk([root])))

    timed = [switch for switch in latches.switches if crossings.is_timed(switch, latches.moves)]
    watched = [switch for switch in latches.switches if switch not in timed]
    if (pace := crossings.pace(watched, latches.moves)) is not ZERO:
        dynamics.add_state(pace)
    # Its value is 0. Its derivative is that of the time at which a condition last turned true.
    cause = dynamics.add_state(ZERO) if conditional and wrt else ZERO
    triggers = [triggered_event(frame, *event, cause, dynamics.add_memory) for event in conditional]

    slips = symbols("slip", len(dynamics.rates))
    velocities = [
        rate if rate is ZERO else rate + frame.direction * slip
        for rate, slip in zip(dynamics.rates, slips, strict=True)
    ]
    changes = dict(zip(watched, crossings.found_changes(frame, watched, velocities), strict=True))
    changes |= {s: crossings.timed_change(frame, s, is_differentiated) for s in timed}
    events, switches = by_priority(triggers), [changes[switch] for switch in latches.switches]
    # Where their order matters so, all the conditions must have turned before any event runs.
    if any(each.rules.priority is not None or each.memory for each in triggers):
        events, switches = switches, events
    actions = [*scheduled, *events, *switches]

    after, moment = _first_due(actions, is_differentiated)
    afterwards = _settle(after, latches.switches)
    is_scheduled = any_of(action.due for action in scheduled)
    has_turned = _queue(after, afterwards, triggers, is_scheduled)
    states = afterwards(dynamics.states)
    if moment is not ZERO:
        can_stop = any(action.changes.get(_HALT) is STOPPED for action in actions)
        shifts = _shifts(dynamics, velocities, afterwards, can_stop)
        states = [apply("nudge", y, moment, by) for y, by in zip(states, shifts, strict=True)]
    if cause is not ZERO:
        states[cause.index] = where(has_turned, apply("nudge", 0, moment, 1), cause)

    timer, due = _earliest(actions), any_of(action.due for action in actions)
    discrete = afterwards(symbols("discrete", len(frame.first_values)))
    discrete[TIMER], still_due = afterwards([timer, due])
    discrete[DUE] = due & still_due
    watch = crossings.watch(frame, watched, len(states))
    first = _first_values(frame, dynamics, timer, due)
    return Jumps(tuple(first), tuple(states), tuple(discrete), *watch)


def _first_due(
    actions: Sequence[Action], is_differentiated: Callable[[Expr], bool]
) -> tuple[dict[Expr, Expr], Expr]:
    """The new values, and the moment, of the first action that is due."""
    after: dict[Expr, Expr] = {}
    moment = taken = ZERO
    for action in actions:
        chosen, taken = action.due & ~taken, taken | action.due
        for target, value in action.changes.items():
            after[target] = where(chosen, value, after.get(target, target))
        if is_differentiated(action.moment):
            moment = where(chosen, action.moment, moment)
    return after, moment


def _settle(after: dict[Expr, Expr], switches: Sequence[Switch]) -> Substitution:
    """A switch whose argument the action has changed follows at once, as part of that jump."""
    afterwards = Substitution(after)
    for switch in switches:
        leaves = (node for node in walk([switch.argument]) if node in after)
        is_pushed = any_of(_has_changed(leaf, after[leaf]) for leaf in leaves)
        (cell,) = afterwards([switch.cells.of(switch.argument)])
        after[switch.variable] = where(is_pushed, cell, after[switch.variable])
        afterwards.replace(switch.variable, after[switch.variable])
    return afterwards


def _has_changed(old: Expr, new: Expr) -> Expr:
    return apply("not_equal", old, new) & (apply("equal", old, old) | apply("equal", new, new))


def _queue(
    after: dict[Expr, Expr], afterwards: Substitution, triggers: Sequence[Trigger], timed: Expr
) -> Expr:
    """Mark the events whose condition has turned true, and return whether there is one.

    What one of several `timed` actions turns true and the next turns false never fires.
    """
    has_turned = ZERO
    for condition, pending, _, rules, memory in triggers:
        (holds,) = afterwards([condition])
        turns = holds & ~condition
        lasts = holds | ~timed if rules.is_persistent else holds
        afterwards.replace(pending, turns | (after[pending] & lasts))
        for state, value in zip(memory, afterwards(list(memory.values())), strict=True):
            afterwards.replace(state, where(turns, value, state))
        has_turned |= turns
    return has_turned


def _shifts(
    dynamics: Dynamics, velocities: Sequence[Expr], afterwards: Substitution, can_stop: bool
) -> list[Expr]:
    """How the states just after the jump change if it comes later."""
    seeds = dict(zip(dynamics.states, velocities, strict=True)) | {TIME: ONE}
    carried = tangents(afterwards(dynamics.states), seeds)
    has_stopped = apply("equal", *afterwards([_HALT]), STOPPED) if can_stop else ZERO
    shifts = []
    for moved, velocity, before, after in zip(
        carried, velocities, dynamics.rates, afterwards(dynamics.rates), strict=True
    ):
        # In these pairs, what the jump leaves alone cancels exactly.
        shift = _difference(moved, velocity) + _difference(before, after)
        shifts.append(where(has_stopped, moved, shift))
    return shifts


def _difference(a: Expr, b: Expr) -> Expr:
    return ZERO if a is b else a - b


def _earliest(actions: Sequence[Action]) -> Expr:
    earliest = NEVER
    for action in actions:
        if action.timer is not NEVER:
            earliest = where(action.timer < earliest, action.timer, earliest)
    return earliest


def _first_values(frame: Frame, dynamics: Dynamics, timer: Expr, due: Expr) -> list[Expr]:
    at_start = Substitution(dict(zip(dynamics.states, dynamics.initial, strict=True)))
    values = []
    for variable, value in zip(
        symbols("discrete", len(frame.first_values)), frame.first_values, strict=True
    ):
        values += at_start([value])
        at_start.replace(variable, values[-1])
    is_valid = all_of(frame.requirements)
    values[HALT] = where(is_valid, Status.OK, Status.INVALID_INPUT)
    values[TIMER], values[DUE] = at_start([timer, due & is_valid])
    return values
