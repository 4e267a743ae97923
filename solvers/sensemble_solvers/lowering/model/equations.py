"""From an outline to the core problem. Its inputs are those of `storage`, and then the settings."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ... import limits
from ...errors import JobError
from ...formats.disk_cache import kept
from ...problem import Objective, Problem
from ...symbolic import shaped
from ...symbolic.bounds import Motion
from ...symbolic.graph import ZERO, Expr, apply, filled, reachable, substitute, symbol, walk, where
from ...symbolic.linear import TooDenseError
from ...symbolic.parser import Source, names_in, parse
from ...symbolic.shaped import Shape
from ...symbolic.unrolling import TooLargeError, Unroller
from ..events.dynamics import Dynamics
from ..events.ending import arrival, with_moving_time
from ..events.extremes import Extremes
from ..events.jumps import lower_jumps
from ..events.switches import Latches
from ..frame import Frame
from .actions import Actions
from .combinations import (
    WholeArraysError,
    require_fixed_times,
    require_regimen,
    require_workable,
    too_dense,
)
from .delays import skips_history
from .domains import error_under_roots, within_tolerance_of_domains
from .entries import array_name, entry_labels, expanded
from .extras import lower_extras
from .noise import lower_noise
from .objectives import loss_objective, loss_terms, vjp_objective
from .outline import Outline
from .reciprocals import by_reciprocals
from .residuals import Residuals, read_loss
from .resolution import is_unresolved
from .scope import Scope, require_fixed
from .storage import Storage
from .unseen_jumps import warnings_of_jumps, warnings_of_rough_jumps


@dataclass(frozen=True)
class Equations:
    problem: Problem
    inputs: dict[str, int]
    """The input that each parameter, state or entry stands for."""
    settings: list[str]
    """The keys of the inputs after those."""
    common: list[str]
    """The names of the problem's common arrays."""
    outputs: list[str]
    shapes: dict[str, Shape]
    """Of the arrays among the states, the parameters and the outputs."""
    summed: int
    """How many of the problem's `wrt`, at its end, are shared."""
    end: Expr | None
    """If the end is an expression of parameters."""
    end_moves: bool
    """Whether it has a derivative."""
    initial_constants: dict[str, float]
    """The states whose initial expression is a constant, such as `1/3`."""
    warnings: list[str]
    residuals: Residuals | None
    """For a fit."""
    is_second_order: bool = False
    """Whether a direction and a weight follow the settings. See `lowering.second_order`."""


@kept(128)
def lower_equations(outline: Outline) -> Equations:
    """Small arrays are unrolled, which opens every engine and method to them.

    So are larger ones, for the kinds of equation that take no whole arrays.
    """
    try:
        try:
            return _unrolled(outline, outline.most_unrolled) or _Lowering(outline, None).equations()
        except WholeArraysError as refusal:
            if found := _unrolled(outline, limits.UNROLLED_OPERATIONS):
                return found
            raise JobError(*refusal.args) from None
    except TooDenseError:
        raise too_dense(outline) from None


def _unrolled(outline: Outline, most: int) -> Equations | None:
    shapes = [*dict(outline.shapes).values(), *dict(outline.data_shapes).values()]
    try:
        is_small = sum(map(math.prod, shapes)) <= most
        return _Lowering(outline, Unroller(most)).equations() if is_small else None
    except TooLargeError:
        return None


class _Lowering:
    def __init__(self, outline: Outline, unroller: Unroller | None) -> None:
        self._outline, self._storage = outline, Storage(outline, unroller is not None)
        has_own_time = bool(outline.regimen and outline.regimen.has_own_time)
        self._frame = Frame(len(self._storage.inputs), outline.is_steady, has_own_time)
        self._scope = scope = Scope(outline, self._frame, self._storage, unroller)
        self._constants: dict[str, float] = {}
        initial = [block for state in outline.states for block in self._initial(*state)]
        names = [name for name, _ in outline.states]
        states = [block for name in names for block in scope.blocks(scope.names[name])]
        metrics = scope.metrics.values()
        states += [y for metric in metrics for y in metric.states]
        initial += [ZERO] * (len(states) - len(initial))
        self._initial_values = dict(zip(states, initial, strict=True))
        scope.delays.histories = self._initial_values | _histories(outline, scope)
        rates = self._rates() + [x for metric in metrics for x in metric.rates(scope.readers)]
        self._dynamics = Dynamics(states, initial, rates)
        self._fields = [
            _field_of(outline, name) for name in names for _ in scope.sizes(scope.names[name])
        ]
        self._fields += [metric.outline.source_field for metric in metrics for _ in metric.states]

    def equations(self) -> Equations:
        outline, storage, scope = self._outline, self._storage, self._scope
        frame, dynamics, shapes = self._frame, self._dynamics, dict(outline.shapes)
        summed = [
            label
            for name in outline.shared
            if name not in storage.common
            for label in entry_labels(name, shapes.get(name, ()))
        ]
        wrt = tuple(storage.inputs[label] for label in (*outline.wrt, *summed))
        moved = self._leaves([*map(array_name, outline.wrt), *outline.shared], set(wrt))
        shown = [scope.named(name, "outputs") for name in outline.outputs]
        like = [symbol("data", 0, size) for value in shown for size in scope.sizes(value)]
        outputs = [scope.at_instant(block) for value in shown for block in scope.blocks(value)]
        for name in map(array_name, outline.outputs):
            shapes[name] = shaped.shape_of(scope.names[name])
        end = self._end()
        is_free = end is not None and not set(moved).isdisjoint(walk([end]))
        outputs, objective, residuals = self._objective(outputs, like, moved, is_free)

        roots = list(zip(self._fields, dynamics.rates, strict=False))
        rows = zip(dynamics.states, self._fields, strict=False)
        algebraic = {z: field for z, field in rows if field.startswith("model.algebraic")}
        if outline.regimen:
            require_regimen(any(x.has_arrays for x in (*dynamics.states, *dynamics.rates)))
        actions = Actions(outline, frame, scope)
        scheduled = actions.doses(dynamics, algebraic) + actions.timed_events()
        if end is not None:
            last = arrival(frame, end)
            scheduled.append(last if is_free else last._replace(moment=ZERO))
        sought = [each.extreme(scope.readers) for each in scope.metrics.values() if each.is_extreme]
        extremes = Extremes(frame, dynamics, sought, {*algebraic}) if sought else None
        if regimen := actions.regimen:
            scheduled[:0] = regimen.actions(dynamics, self._initial_values, bool(moved))
        rate_of = dynamics.by_state(dynamics.rates)
        latches = Latches(frame, motion := Motion([y for y in rate_of if rate_of[y] is not ZERO]))
        triggered = [event for event in outline.events if event.when is not None]
        conditional = [(actions.condition(e, latches), actions.effect(e)) for e in triggered]
        written = ((f"{event.field}.when", event.when or "") for event in triggered)
        roots += [(at, x) for at, source in written if (x := scope.parse(source, at)).has_arrays]
        warnings = warnings_of_jumps(roots, _reached(dynamics, moved)) if moved else []
        if regimen:
            warnings += regimen.warnings
            regimen.require_no_events(zip(triggered, (e for _, e in conditional), strict=True))
        noise = lower_noise(outline, scope, frame)
        parts = [*dynamics.initial, *dynamics.rates, *outputs, *(noise.factors if noise else ())]
        require_workable(outline, bool(scope.delays.rows), any(x.has_arrays for x in parts))
        if noise:  # Its steps are fixed, and its paths too rough to have roots.
            require_fixed_times(scheduled, moved)
            dynamics.rates = [scope.at_instant(rate) for rate in dynamics.rates]
            warnings += warnings_of_rough_jumps(roots, noise.factors, _reached(dynamics, moved))
        else:
            dynamics.rates = [latches.rate(rate) for rate in dynamics.rates]
        latched = dynamics.by_state(dynamics.rates)
        extras = lower_extras(outline, frame, dynamics, latches, scope.delays, algebraic, moved)
        if extremes:
            extremes.watch(latches, extras.constraints)
            extras = extras._replace(extremes=extremes)
        jumps, sign_error, instant = lower_jumps(
            frame, dynamics, latches, scheduled, conditional, moved, extras
        )
        rate_of = dynamics.by_state(dynamics.rates)
        is_long = is_unresolved(frame, rate_of | latched, motion, _reached(dynamics, moved))
        if extras.marks:
            is_long |= skips_history([*latched.values(), *(s.argument for s in latches.switches)])
        if extras.settling:
            is_long |= extras.settling.is_passed_over()
        root_error = error_under_roots(frame, [*latched.values()], motion)
        problem = Problem(
            len(storage.inputs),
            tuple(dynamics.initial),
            tuple(dynamics.rates),
            tuple(outputs),
            wrt,
            objective,
            jumps,
            ZERO if noise else where(is_long, math.inf, sign_error + root_error),
            tuple(storage.leaves[name].size for name in storage.common),
            tuple(storage.common.index(name) for name in outline.shared if name in storage.common),
            tuple(z.index for z in algebraic),
            scope.delays.recall(extras.marks, instant, bool(outline.history))
            if extras.marks
            else None,
            noise,
            outline.is_steady,
        )
        problem = within_tolerance_of_domains(problem, frame, rate_of)
        count = len(storage.inputs) + len(frame.settings)
        problem = replace(problem, input_count=count, rates=by_reciprocals(problem.rates))
        problem = problem.with_sizes(dynamics.states, [*like, *outputs[len(like) :]])
        _ = problem.fingerprint, problem.operations  # So that they are kept with it.
        return Equations(
            problem,
            storage.inputs,
            list(frame.settings),
            storage.common,
            expanded(outline.outputs, shapes, "outputs"),
            {
                name: shape
                for name, shape in shapes.items()
                if shape and name not in outline.constants
            },
            len(summed),
            end,
            is_free,
            self._constants,
            warnings,
            residuals,
        )

    def _leaves(self, names: Sequence[str], inputs: set[int]) -> list[Expr]:
        """The symbols that have derivatives, or have an entry that does."""
        leaves = (self._storage.leaves[name] for name in dict.fromkeys(names))
        blocks = (b for x in leaves for b in self._scope.blocks(shaped.shaped(x, (x.size,))))
        return [b for b in blocks if b.size > 1 or b.op == "common" or b.index in inputs]

    def _objective(
        self, outputs: list[Expr], like: Sequence[Expr], moved: Sequence[Expr], is_free: bool
    ) -> tuple[list[Expr], Objective | None, Residuals | None]:
        """With the kernel's outputs. `is_free` says that the end has a derivative."""
        outline, scope, dynamics = self._outline, self._scope, self._dynamics
        objective = residuals = None
        if outline.is_fit:
            terms = loss_terms(outline, scope)
            is_plain = not any(x.has_arrays for x in (*outputs, *(term.value for term in terms)))
            data_shapes = dict(outline.data_shapes)
            data = (
                [x for name in outline.data for x in entry_labels(name, data_shapes.get(name, ()))]
                if is_plain
                else []
            )
            only_terms = outline.integrand is None and outline.final is None
            residuals, read = read_loss(
                terms * is_plain, data, outputs, set(moved), only_terms, outline.is_adjoint_fit
            )
            outputs = list(read)
        needs_jacobian = (
            residuals and (residuals.squares or residuals.misfits) and not outline.is_adjoint_fit
        )
        if outline.kind == "gradient" and not needs_jacobian:
            objective = loss_objective(outline, scope, dynamics.add_state)
            self._fields.append("analysis.loss.integral")
        if is_free or (objective and any(event.stops for event in outline.events)):
            ends = [objective.final, objective.term] if objective else []
            moving = [*ends, *outputs] if is_free else ends[:1]
            found = with_moving_time(moving, dynamics) + [*ends, *outputs][len(moving) :]
            objective = objective and replace(objective, final=found[0], term=found[1])
            outputs = found[len(ends) :]
        if outline.kind == "vjp":
            objective = vjp_objective(filled(outputs, like))
        return outputs, objective, residuals

    def _initial(self, name: str, source: Source | None) -> list[Expr]:
        outline, scope, field = self._outline, self._scope, f"model.states.{name}"
        shape = shaped.shape_of(scope.names[name])
        own = scope.blocks(shaped.shaped(self._storage.leaves[name], shape))
        if source is None:
            return own
        values = scope.parse_for(name, source, field)
        for value in substitute(values, dict.fromkeys(scope.covariates, self._frame.start)):
            require_fixed(value, field, "an initial value")
        if values[0].number is not None and len(set(values)) == 1:
            self._constants[name] = _finite(values[0].number, field)
            return own
        if name in outline.varied:
            if name in outline.partly_varied:
                reason = (
                    "it is an expression, so the ensemble must give all of its entries or none."
                )
                raise JobError(field, f"{reason} Give it numbers.")
            return own
        if name not in map(array_name, outline.wrt):
            return values
        # In wrt the state is a variable of its own: it takes the expression's value, not its slope.
        labels, wrt = entry_labels(name, shape), set(outline.wrt)
        if not wrt.issuperset(labels):
            reason = f"{name!r} is an expression, so list all of its entries or none."
            raise JobError("analysis.wrt", f"{reason} Or give it numbers.")
        return [apply("stop_gradient", value) + x for value, x in zip(values, own, strict=True)]

    def _rates(self) -> list[Expr]:
        outline, scope = self._outline, self._scope
        rates = {
            name: scope.parse_for(name, source, _field_of(outline, name))
            for (name, _), source in zip(outline.states, outline.equations, strict=True)
        }
        for at, (coefficients, source) in enumerate(outline.reactions):
            field = f"model.reactions[{at}].rate"
            if not coefficients:
                scope.parse(source, field)
            for name, coefficient in coefficients:
                pairs = zip(rates[name], scope.parse_for(name, source, field), strict=True)
                rates[name] = [total + coefficient * rate for total, rate in pairs]
        return [block for blocks in rates.values() for block in blocks]

    def _end(self) -> Expr | None:
        if self._outline.end is None:
            return None
        end = self._scope.of_parameters(self._outline.end, "time.end", "the end")
        if any(node.op == "entry" for node in walk([end])):
            raise JobError("time.end", "the end cannot read a table. Write it out.")
        return end


def _histories(outline: Outline, scope: Scope) -> dict[Expr, Expr]:
    found: dict[Expr, Expr] = {}
    for name, source in outline.history:
        values = scope.parse_for(name, source, field := f"model.history.{name}")
        if any("state" in value.kinds for value in values):
            reason = "a history cannot depend on a state, even through a definition."
            raise JobError(field, f"{reason} Write it in terms of t and parameters.")
        found.update(zip(scope.blocks(scope.names[name]), values, strict=True))
    return found


def _field_of(outline: Outline, state: str) -> str:
    return f"model.{'algebraic' if state in outline.algebraic else 'equations'}.{state}"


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


def _reached(dynamics: Dynamics, wrt: Sequence[Expr]) -> set[Expr]:
    """The symbols in `wrt`, and the states that they can reach."""
    if not wrt:
        return set()
    readers: dict[Expr, list[Expr]] = {}
    for state, *pair in zip(dynamics.states, dynamics.initial, dynamics.rates, strict=True):
        for node in walk(pair):
            if not node.args:
                readers.setdefault(node, []).append(state)
    return reachable(wrt, lambda leaf: readers.get(leaf, ()))
