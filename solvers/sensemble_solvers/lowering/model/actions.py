"""A model's doses and events, read as the actions and conditions of its jumps."""

from collections.abc import Collection, Mapping
from functools import partial

from ...errors import JobError
from ...spec.model_parts import EventRules
from ...symbolic.graph import ONE, ZERO, Expr, apply, is_finite, symbol, where
from ..events import doses
from ..events.dynamics import Dynamics
from ..events.instants import with_instants
from ..events.switches import Latches
from ..events.trains import Course
from ..events.triggers import Effect, timed_event
from ..frame import NEVER, Action, Frame
from .compartments import Uptake, uptake_of
from .outline import EventOutline, Outline
from .regimen import RegimenActions
from .scope import Scope


class Actions:
    def __init__(self, outline: Outline, frame: Frame, scope: Scope) -> None:
        self._outline, self._frame, self._scope = outline, frame, scope
        self.regimen: RegimenActions | None = None

    def doses(self, dynamics: Dynamics, algebraic: Collection[Expr]) -> list[Action]:
        """Infusions are added to the rates."""
        outline, frame, scope = self._outline, self._frame, self._scope
        groups: dict[tuple[Expr, Expr], dict[int, Expr]] = {}
        for at, name in enumerate(outline.dosed_states):
            groups.setdefault(self._uptake(name)[:2], {})[at] = scope.scalar(name, "model.doses")
        dosings = [doses.timeline(frame, states, *uptake) for uptake, states in groups.items()]
        steady = []
        for at, dose in enumerate(outline.series):
            parts = {
                part: frame.setting(f"series {at} {part}")
                if source is None
                else scope.of_parameters(source, f"{dose.field}.{part}", "a dose")
                for part, source in dose.parts
            }
            state = scope.scalar(dose.state, f"{dose.field}.state")
            parts = self._uptake(dose.state).of_series(parts, dose.field)
            if dose.is_steady:
                steady.append((state, _course(frame, parts)))
            else:
                dosings.append(doses.series(frame, state, parts))
        if outline.regimen:
            self.regimen = RegimenActions(outline, frame, scope, steady)
            dosings = self.regimen.dosings + dosings
            own = {y for name, _ in outline.states for y in scope.blocks(scope.names[name])}
            rates = dynamics.by_state(dynamics.rates)
            self.regimen.find_cycle({y: rate for y, rate in rates.items() if y in own}, algebraic)
        places = {y: at for at, y in enumerate(dynamics.states)}
        for dosing in dosings:
            for target, rate in dosing.infusions.items():
                state, is_own = _entry(target)
                dynamics.rates[places[state]] += where(is_own, rate, 0)
        if self.regimen and frame.own_time:
            dynamics.rates = self.regimen.paced(dynamics, algebraic)
        actions = (action for dosing in dosings for action in dosing.actions)
        return [action._replace(changes=_of_whole_arrays(action.changes)) for action in actions]

    def _uptake(self, state: str) -> Uptake:
        read = partial(self._scope.of_parameters, what="for model.doses, a compartment")
        uptake = uptake_of(state, self._outline, self._frame, read)
        self._frame.requirements.append(uptake.is_valid)
        return uptake

    def timed_events(self) -> list[Action]:
        actions = []
        for index, event in enumerate(self._outline.events):
            if event.when is None:
                at = (
                    self._frame.setting(f"event {index}")
                    if event.at is None
                    else self._scope.of_parameters(event.at, f"{event.field}.at", "an event's time")
                )
                repeats = {
                    part: self._frame.setting(f"{event.field}.{part}")
                    if source is None
                    else self._scope.of_parameters(source, f"{event.field}.{part}", "a repeat")
                    for part, source in event.repeats
                }
                actions.append(timed_event(self._frame, at, self.effect(event), **repeats))
        return actions

    def effect(self, event: EventOutline) -> Effect:
        scope, assignments = self._scope, dict[Expr, Expr]()
        for name, source in event.assignments:
            targets = scope.blocks(scope.named(name, f"{event.field}.set"))
            values = scope.parse_for(name, source, f"{event.field}.set.{name}")
            assignments.update(zip(targets, map(scope.at_instant, values), strict=True))
        if (rules := event.rules) and rules.priority is not None:
            rules = rules._replace(priority=scope.parse(rules.priority, f"{event.field}.priority"))
        effect = Effect(_of_whole_arrays(assignments), event.stops, rules or EventRules())
        if not event.is_delayed:
            return effect
        field = f"{event.field}.delay"
        if event.delay is None:
            delay = self._frame.setting(field)
        elif event.when is None:
            delay = scope.of_parameters(event.delay, field, "the delay of a timed event")
        else:
            delay = scope.at_instant(scope.parse(event.delay, field))
        return effect._replace(delay=delay, most_pending=self._outline.most_pending)

    def condition(self, event: EventOutline, latches: Latches) -> Expr:
        field = f"{event.field}.when"
        written = self._scope.parse(event.when or "", field)
        if not event.rules and not written.kinds & {"state", "time"}:
            raise JobError(
                field, "it uses neither a state nor t, so it never turns true. For a time, use at."
            )
        condition = latches.condition(with_instants(written, self._frame, latches))
        if latches.moves(condition):
            raise JobError(
                field,
                "a value that changes smoothly is equal to another for no time at all. Compare with"
                " < or >. Only t, its multiples and its remainders can be compared with ==.",
            )
        return apply("not_equal", condition, 0)


def _course(frame: Frame, parts: Mapping[str, Expr]) -> Course:
    """Of a steady dose, whose count must not have run out before the start."""
    first, every, count = parts["at"], parts["every"], parts.get("count", NEVER)
    duration = parts.get("duration", ZERO)
    frame.requirements += [is_finite(part) for part in parts.values()]
    frame.requirements += [every > 0, duration >= 0, apply("equal", count, apply("floor", count))]
    frame.requirements.append(first + count * every >= frame.setting("first time"))
    return Course(first, every, count, parts["amount"], duration)


def _entry(target: Expr) -> tuple[Expr, Expr]:
    """The symbol that it is, or is one entry of; and which entries of that it has."""
    if not target.args:
        return target, ONE
    at = target.op.nests[0].sources[0].offset  # type: ignore[attr-defined]
    return target.args[0], apply("equal", symbol("ramp", 0, target.args[0].size), at)


def _of_whole_arrays(changes: Mapping[Expr, Expr]) -> dict[Expr, Expr]:
    found: dict[Expr, Expr] = {}
    for target, value in changes.items():
        state, is_own = _entry(target)
        found[state] = where(is_own, value, found.get(state, state))
    return found
