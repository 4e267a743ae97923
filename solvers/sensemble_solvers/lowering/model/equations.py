"""From an outline to the core problem.

The inputs are the parameters, then a number for each state's initial value, then the settings.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...errors import JobError
from ...formats.disk_cache import kept
from ...problem import Problem
from ...spec.model_parts import EventRules
from ...symbolic.bounds import Motion
from ...symbolic.graph import ZERO, Expr, apply, symbol, symbols, walk, where
from ...symbolic.numeric import EQUALITIES
from ...symbolic.parser import Source, names_in, parse
from ..events import doses
from ..events.instants import with_instants
from ..events.jumps import Dynamics, lower_jumps
from ..events.switches import Latches
from ..events.triggers import Effect, timed_event
from ..frame import Action, Frame
from .domains import error_under_roots, has_domain, within_tolerance_of_domains
from .objectives import loss_objective, loss_terms, vjp_objective
from .outline import EventOutline, Outline
from .reciprocals import by_reciprocals
from .residuals import Residuals, read_loss
from .resolution import is_unresolved
from .scope import Scope


@dataclass(frozen=True)
class Equations:
    problem: Problem
    inputs: dict[str, int]
    """The input that each parameter or state stands for."""
    settings: list[str]
    """The keys of the inputs after those."""
    initial_constants: dict[str, float]
    """The states whose initial expression is a constant, such as `1/3`."""
    warnings: list[str]
    residuals: Residuals | None
    """For a fit."""


@kept(128)
def lower_equations(outline: Outline) -> Equations:
    states = [name for name, _ in outline.states]
    inputs = {name: index for index, name in enumerate([*outline.parameters, *states])}
    frame = Frame(len(inputs))
    scope = Scope(outline, frame)
    constants: dict[str, float] = {}
    initial = [_initial(outline, *state, scope, inputs, constants) for state in outline.states]
    dynamics = Dynamics(initial, _rates(outline, scope))
    fields = [f"model.equations.{name}" for name in states]
    outputs = tuple(scope.at_instant(scope.names[name]) for name in outline.outputs)

    wrt = [symbol("input", inputs[name]) for name in outline.wrt]
    objective, residuals = vjp_objective(outputs) if outline.kind == "vjp" else None, None
    if outline.is_fit:
        terms, may_be_squares = loss_terms(outline, scope), outline.integrand is None
        residuals, outputs = read_loss(terms, outline.data, outputs, set(wrt), may_be_squares)
    needs_jacobian = residuals and residuals.squares and not outline.is_adjoint_fit
    if outline.kind == "gradient" and not needs_jacobian:
        objective, integrand = loss_objective(outline, scope, symbol("state", len(states)))
        if integrand is not None:
            dynamics.add_state(integrand)
            fields.append("analysis.loss.integral")
    warnings = _equality_warnings(dynamics, fields, wrt)

    scheduled = _doses(outline, frame, scope, dynamics) + _timed_events(outline, frame, scope)
    moving = [
        y for y, rate in zip(dynamics.states, dynamics.rates, strict=True) if rate is not ZERO
    ]
    latches = Latches(frame, motion := Motion(moving))
    conditional = [
        (_condition(event, frame, scope, latches), _effect(event, scope))
        for event in outline.events
        if event.when is not None
    ]
    dynamics.rates = [latches.rate(rate) for rate in dynamics.rates]
    jumps, sign_error = lower_jumps(frame, dynamics, latches, scheduled, conditional, wrt)
    is_long = is_unresolved(frame, dynamics.rates, motion, _reached(dynamics, wrt))
    root_error = error_under_roots(frame, dynamics.rates, motion)
    problem = Problem(
        len(inputs),
        tuple(dynamics.initial),
        tuple(dynamics.rates),
        outputs,
        tuple(leaf.index for leaf in wrt),
        objective,
        jumps,
        where(is_long, math.inf, sign_error + root_error),
    )
    problem = within_tolerance_of_domains(problem, frame)
    count = len(inputs) + len(frame.settings)
    problem = replace(problem, input_count=count, rates=by_reciprocals(problem.rates))
    _ = problem.fingerprint, problem.operations  # So that they are kept with it.
    return Equations(problem, inputs, list(frame.settings), constants, warnings, residuals)


@functools.lru_cache(maxsize=1024)
def constant_value(source: str, field: str, hides_pi: bool) -> float:
    """The value of an expression that may name nothing but the constant `pi`."""
    if named := next((name for name in names_in(source, field) if hides_pi or name != "pi"), None):
        raise JobError(
            field,
            f"a default is a constant and cannot use {named!r}. Give a number, or move it to"
            " model.definitions.",
        )
    return _finite(parse(source, field, {}).number or 0.0, field)


def _finite(value: float, field: str) -> float:
    if not math.isfinite(value):
        raise JobError(field, f"its value is {value}. Give a finite one.")
    return value


def _initial(
    outline: Outline,
    name: str,
    source: Source | None,
    scope: Scope,
    inputs: dict[str, int],
    constants: dict[str, float],
) -> Expr:
    own = symbol("input", inputs[name])
    if source is None:
        return own
    field = f"model.states.{name}"
    value = scope.of_parameters(source, field, "an initial value")
    if value.number is not None:
        constants[name] = _finite(value.number, field)
    if value.number is not None or name in outline.state_columns:
        return own
    # In wrt the state is a variable of its own: it takes the expression's value, not its slope.
    return apply("stop_gradient", value) + own if name in outline.wrt else value


def _rates(outline: Outline, scope: Scope) -> list[Expr]:
    rates = {
        name: scope.parse(source, f"model.equations.{name}")
        for (name, _), source in zip(outline.states, outline.equations, strict=True)
    }
    for at, (coefficients, source) in enumerate(outline.reactions):
        rate = scope.parse(source, f"model.reactions[{at}].rate")
        for name, coefficient in coefficients:
            rates[name] += coefficient * rate
    return list(rates.values())


def _doses(outline: Outline, frame: Frame, scope: Scope, dynamics: Dynamics) -> list[Action]:
    """Infusions are added to the rates."""
    dosings = []
    if outline.dosed_states:
        dosings.append(doses.timeline(frame, [scope.names[y] for y in outline.dosed_states]))
    for at, dose in enumerate(outline.series):
        parts = {
            part: frame.setting(f"series {at} {part}")
            if source is None
            else scope.of_parameters(source, f"{dose.field}.{part}", "a dose")
            for part, source in dose.parts
        }
        dosings.append(doses.series(frame, scope.names[dose.state], parts))
    for dosing in dosings:
        for state, rate in dosing.infusions.items():
            dynamics.rates[state.index] += rate
    return [action for dosing in dosings for action in dosing.actions]


def _timed_events(outline: Outline, frame: Frame, scope: Scope) -> list[Action]:
    actions = []
    for index, event in enumerate(outline.events):
        if event.when is None:
            at = (
                frame.setting(f"event {index}")
                if event.at is None
                else scope.of_parameters(event.at, f"{event.field}.at", "an event's time")
            )
            actions.append(timed_event(frame, at, _effect(event, scope)))
    return actions


def _effect(event: EventOutline, scope: Scope) -> Effect:
    assignments = {
        scope.names[name]: scope.at_instant(scope.parse(source, f"{event.field}.set.{name}"))
        for name, source in event.assignments
    }
    if (rules := event.rules) and rules.priority is not None:
        rules = rules._replace(priority=scope.parse(rules.priority, f"{event.field}.priority"))
    return Effect(assignments, event.stops, rules or EventRules())


def _condition(event: EventOutline, frame: Frame, scope: Scope, latches: Latches) -> Expr:
    field = f"{event.field}.when"
    written = scope.parse(event.when or "", field)
    if not event.rules and not written.kinds & {"state", "time"}:
        raise JobError(
            field, "it uses neither a state nor t, so it never turns true. For a time, use at."
        )
    if latches.moves(condition := latches.condition(with_instants(written, frame, latches))):
        raise JobError(
            field,
            "a value that changes smoothly is equal to another for no time at all. Compare with"
            " < or >. Only t, its multiples and its remainders can be compared with ==.",
        )
    return apply("not_equal", condition, 0)


def _is_equality(node: Expr) -> bool:
    """A test for NaN or for infinity is none."""
    if node.op not in EQUALITIES:
        return False
    return node.args[0] is not node.args[1] and not math.isinf(node.args[1].number or 0)


def _is_test_of_a_domain(node: Expr) -> bool:
    """A test for NaN that can turn true on the way, and is no switch that a step would stop at."""
    if node.op not in EQUALITIES or node.args[0] is not node.args[1]:
        return False
    return any(has_domain(part) and part.kinds & {"state", "time"} for part in walk([node]))


_UNSEEN_JUMPS = {
    _is_equality: "tests for equality something that wrt moves. Where the two are equal, the"
    " derivative is only that of the branch taken. Use a value just beside it.",
    _is_test_of_a_domain: "tests a root or a logarithm for NaN. If the rate jumps where that turns"
    " NaN, the derivatives miss the jump. Compare its argument, as in where(x > 0, log(x), 0).",
}


def _equality_warnings(dynamics: Dynamics, fields: Sequence[str], wrt: Sequence[Expr]) -> list[str]:
    if not (wrt and any(node.op in EQUALITIES for node in walk(dynamics.rates))):
        return []
    moved = _reached(dynamics, wrt)
    return [
        f"{field} {warning}"
        for rate, field in zip(dynamics.rates, fields, strict=True)
        for is_suspect, warning in _UNSEEN_JUMPS.items()
        if not moved.isdisjoint(walk(filter(is_suspect, walk([rate]))))
    ]


def _reached(dynamics: Dynamics, wrt: Sequence[Expr]) -> set[Expr]:
    """The inputs in `wrt`, and the states that they can reach."""
    if not wrt:
        return set()
    readers: dict[Expr, list[Expr]] = {}
    states = symbols("state", len(dynamics.rates))
    for state, *pair in zip(states, dynamics.initial, dynamics.rates, strict=True):
        for node in walk(pair):
            if not node.args:
                readers.setdefault(node, []).append(state)
    pending, reached = list(wrt), set(wrt)
    while pending:
        more = set(readers.get(pending.pop(), ())) - reached
        reached |= more
        pending += more
    return reached
