"""All that can happen at an instant, as one map y⁺ = G(t, y⁻, p) of states and discrete variables.

The map takes the first action that is due, and engines repeat it until none is. If the jump's time
τ moves with the parameters, the derivative gains the saltation term, the last of

    δy⁺ = (∂G/∂y) δy⁻ + (∂G/∂p) δp + (∂G/∂t + (∂G/∂y) f⁻ - f⁺) δτ,

where f⁻ and f⁺ are the rates before and after. That term is part of the map's ordinary derivative,
so engines know nothing of doses, events or switches.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...problem import DUE, HALT, TIMER, Jumps
from ...status import Status
from ...symbolic.derivatives import tangents
from ...symbolic.graph import (
    ONE,
    TIME,
    ZERO,
    Expr,
    Substitution,
    all_of,
    any_of,
    apply,
    symbols,
    twin,
    walk,
    where,
)
from ..frame import NEVER, STATUS, Action, Frame
from . import crossings, roots
from .algebraic import Constraints
from .breakpoints import Marks, Pieces
from .dynamics import Dynamics
from .extremes import Extremes
from .firing import count_firings, has_changed, lower_triggers
from .rest import Rest
from .steady import Settling
from .switches import Latches, Switch
from .triggers import (
    STOPPED,
    Effect,
    after_solving,
    by_priority,
)


class Extras(NamedTuple):
    """What adds actions of its own to those of the model."""

    constraints: Constraints | None = None
    marks: Marks | None = None
    settling: Settling | None = None
    extremes: Extremes | None = None


class Lowered(NamedTuple):
    jumps: Jumps | None
    guard: Expr = ZERO
    """Their share of `Problem.guard`."""
    instant: Expr = ZERO
    """A state whose value is 0, and whose derivative is that of the time of the last jump."""


def lower_jumps(
    frame: Frame,
    dynamics: Dynamics,
    latches: Latches,
    scheduled: Sequence[Action],
    conditional: Sequence[tuple[Expr, Effect]],
    wrt: Sequence[Expr],
    extras: Extras,
) -> Lowered:
    """At one instant the order is: `scheduled`, `conditional`, and then the switches."""
    constraints, marks, settling, extremes = extras
    has_actions = scheduled or conditional or latches.switches or extremes
    if not (has_actions or any(extras)):
        return Lowered(None)
    moved = set(wrt)

    def is_differentiated(root: Expr) -> bool:
        is_solved = not root.kinds.isdisjoint(("state", "history"))
        return bool(moved) and (is_solved or not moved.isdisjoint(walk([root])))

    timed = [switch for switch in latches.switches if crossings.is_timed(switch, latches.moves)]
    watched = [switch for switch in latches.switches if switch not in timed]
    may_rest = any(not switch.is_kink for switch in watched)
    is_only_jump = len(latches.switches) == 1 and not (scheduled or extremes)
    # Its value is 0. Its derivative is that of the time of the jump that has set others off.
    needs_cause = wrt and (conditional or (may_rest and not is_only_jump))
    cause = dynamics.add_state(ZERO) if needs_cause else ZERO
    instant = dynamics.add_state(ZERO) if wrt and has_actions and (constraints or marks) else ZERO
    rates = _slopes(frame, dynamics, constraints)
    rest = Rest(frame, watched if may_rest else [], dynamics.by_state(rates), cause)
    triggers = lower_triggers(frame, dynamics, conditional, latches.switches, timed, cause)
    triggers = [after_solving(frame, each) if constraints else each for each in triggers]
    rates += dynamics.rates[len(rates) :]

    velocities = _velocities(dynamics.states, rates, frame.direction)
    speeds = crossings.speeds(watched, ONE, dynamics.by_state(velocities))
    changes = {
        switch: rest.amend(switch, crossings.found_change(frame, switch, speed))
        for switch, speed in zip(watched, speeds, strict=True)
    }
    changes |= {s: crossings.timed_change(frame, s, is_differentiated) for s in timed}
    # The steps in time of one instant count as one change of the conditions: events wait for all.
    together = [switch for switch in timed if switch.is_in_condition]
    has_several = len(together) > 1 or any(switch.cells == Pieces() for switch in together)
    is_midway = frame.variable(ZERO) if has_several else ZERO
    events = by_priority(triggers)
    if is_midway is not ZERO:
        events = [event._replace(due=event.due & ~is_midway) for event in events]
        for switch in together:
            own = changes[switch]
            changes[switch] = own._replace(changes={**own.changes, is_midway: ONE})
    switches = [changes[switch] for switch in latches.switches]
    # Where their order matters so, all the conditions must have turned before any event runs.
    if any(each.rules.priority is not None or each.memory or each.runs for each in triggers):
        events, switches = switches, events
    actions = [*scheduled, *events, *switches, *rest.actions]
    if any(each.runs and each.rules.fires_at_start for each in triggers):
        is_start = frame.variable(ONE)  # Conditions are read only at a jump.
        actions.insert(0, Action(is_start, {is_start: ZERO}, ZERO))
    if extremes:
        actions = extremes.around(actions)
    if settling:
        actions.append(settling.action(_earliest(actions) < NEVER, [s.argument for s in watched]))
    is_sequel = ZERO
    if sequel := constraints or marks:
        is_sequel = constraints.is_solving > 0 if constraints else ~any_of(a.due for a in actions)
        actions = sequel.around(actions, instant)

    after, moment, onset = _first_due(actions, is_differentiated)
    due = any_of(action.due for action in actions)
    turns = extremes.turns if extremes else []
    if extremes:
        extremes.before_jump(after)
    afterwards = Substitution(after)
    _settle(after, afterwards, [switch for switch in latches.switches if switch not in turns])
    if extremes:
        extremes.after_jump(after, afterwards, {s.variable: changes[s].due for s in timed})
        _settle(after, afterwards, turns)
    is_scheduled = any_of(action.due for action in scheduled)
    if is_midway is not ZERO:
        (has_more,) = afterwards([any_of(changes[switch].due for switch in together)])
        afterwards.replace(is_midway, after[is_midway] & has_more)
    is_busy = is_midway | is_scheduled | (constraints.is_solving > 0 if constraints else ZERO)
    has_turned = count_firings(frame, after, afterwards, triggers, is_scheduled, is_midway, is_busy)
    rest.after_jump(after, afterwards, due, is_sequel)
    states = afterwards(dynamics.states)
    can_stop = any(action.changes.get(STATUS) is STOPPED for action in actions)
    is_last = apply("equal", *afterwards([STATUS]), STOPPED) if can_stop else ZERO
    for flag in (flag for action in actions if action.is_last for flag in action.changes):
        is_last |= after[flag] > flag
    if moment is not ZERO:
        shifts = shifts_of_states(dynamics.states, rates, frame.direction, afterwards, is_last)
        states = [apply("saltation", y, moment, by) for y, by in zip(states, shifts, strict=True)]
    if cause is not ZERO:
        is_free = due & ~any_of(trigger.pending for trigger in triggers) if may_rest else ZERO
        renewed = apply("saltation", 0, onset if may_rest else moment, 1)
        states[dynamics.states.index(cause)] = where(has_turned | is_free, renewed, cause)
    if instant is not ZERO:
        states[dynamics.states.index(instant)] = apply("saltation", 0, onset, 1)

    timer = _earliest(actions)
    discrete = afterwards(symbols("discrete", len(frame.first_values)))
    discrete[TIMER], still_due = afterwards([timer, due])
    discrete[DUE] = due & still_due
    awake = {switch: rest.is_awake(switch) for switch in watched}
    watch = roots.watch(frame, awake, latches.motion)
    first = _first_values(frame, dynamics, timer, due)
    delays = tuple(filter({*walk([onset])}.__contains__, map(crossings.delay, speeds)))
    maps, slopes = (
        (tuple(first), tuple(states), tuple(discrete)),
        tuple(rates if constraints else ()),
    )
    jumps = Jumps(*maps, *watch, onset, is_last, frame.direction, delays, slopes)
    return Lowered(jumps, roots.sign_error(frame, awake, latches.motion), instant)


def _slopes(frame: Frame, dynamics: Dynamics, constraints: Constraints | None) -> list[Expr]:
    """The rates, but for the algebraic states. Those have no `slip` of their own."""
    if not constraints:
        return list(dynamics.rates)
    velocities = _velocities(dynamics.states, dynamics.rates, frame.direction)
    own = constraints.slopes(dynamics.by_state(velocities))
    return list((dynamics.by_state(dynamics.rates) | own).values())


def _first_due(
    actions: Sequence[Action], is_differentiated: Callable[[Expr], bool]
) -> tuple[dict[Expr, Expr], Expr, Expr]:
    """Of the first action that is due: the new values, and its moment without and with kinks."""
    after: dict[Expr, Expr] = {}
    moment = onset = taken = ZERO
    for action in actions:
        chosen, taken = action.due & ~taken, taken | action.due
        for target, value in action.changes.items():
            after[target] = where(chosen, value, after.get(target, target))
        if is_differentiated(action.moment):
            onset = where(chosen, action.moment, onset)
            moment = moment if action.is_kink else where(chosen, action.moment, moment)
    return after, moment, onset


def _settle(after: dict[Expr, Expr], afterwards: Substitution, switches: Sequence[Switch]) -> None:
    """A switch whose argument the action has changed follows at once, as part of that jump."""
    for switch in switches:
        leaves = (node for node in walk([switch.argument]) if node in after)
        is_pushed = any_of(has_changed(leaf, after[leaf]) for leaf in leaves)
        (cell,) = afterwards([switch.cells.of(switch.argument)])
        after[switch.variable] = where(is_pushed, cell, after[switch.variable])
        afterwards.replace(switch.variable, after[switch.variable])


def _velocities(states: Sequence[Expr], rates: Sequence[Expr], direction: Expr) -> list[Expr]:
    pairs = zip(states, rates, strict=True)
    return [rate if rate is ZERO else rate + direction * twin("slip", y) for y, rate in pairs]


def shifts_of_states(
    states: Sequence[Expr],
    rates: Sequence[Expr],
    direction: Expr,
    afterwards: Substitution,
    is_last: Expr,
) -> list[Expr]:
    """How the states just after the jump change if it comes later."""
    velocities = _velocities(states, rates, direction)
    seeds = dict(zip(states, velocities, strict=True)) | {TIME: ONE}
    shifts = []
    for moved, velocity, before, after in zip(
        tangents(afterwards(states), seeds), velocities, rates, afterwards(rates), strict=True
    ):
        # In these pairs, what the jump leaves alone cancels exactly.
        shift = _difference(moved, velocity) + _difference(before, after)
        shifts.append(where(is_last, moved, shift))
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
    at_start = Substitution(dynamics.by_state(dynamics.initial))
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
