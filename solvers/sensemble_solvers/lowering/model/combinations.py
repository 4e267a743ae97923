"""The kinds of equation that do not yet work together, each refused by name."""

import itertools
from collections.abc import Collection, Sequence

from ... import limits
from ...errors import JobError
from ...problem import ALGEBRAIC, DELAYS, NOISE, STEADY
from ...symbolic.formulas import Formula
from ...symbolic.graph import Expr, walk
from ..frame import Action
from .outline import Outline

_REMEDY = "Leave one of the two out."


class WholeArraysError(Exception):
    """The model must be unrolled. It has the field and the reason for refusing one that cannot."""


def require_workable(outline: Outline, has_delays: bool, has_arrays: bool) -> None:
    fields = {
        NOISE: outline.noise and "model.noise",
        STEADY: outline.is_steady and "time.steady",
        ALGEBRAIC: outline.algebraic and "model.algebraic",
        DELAYS: has_delays and "model",
    }
    kinds = {kind: field for kind, field in fields.items() if field}
    for first, second in itertools.combinations(kinds, 2):
        if (first, second) != (STEADY, ALGEBRAIC):
            raise JobError(kinds[first], f"{first} cannot yet be combined with {second}. {_REMEDY}")
    for kind, field in kinds.items() if has_arrays else ():
        large = f"arrays of over {limits.UNROLLED_OPERATIONS:,} entries or operations"
        reason = f"{kind} cannot yet be combined with {large}."
        raise WholeArraysError(field, f"{reason} Use smaller ones.")
    if outline.regimen and outline.regimen.has_own_time:
        _require_own_time(outline, [kind for kind in kinds if kind != ALGEBRAIC])
    if not has_delays and any(not isinstance(x, Formula) for _, x in outline.history):
        raise JobError("model.history", "nothing reads it. Use delay(state, lag), or leave it out.")
    for metric in outline.metrics:
        if outline.is_steady:
            raise JobError(metric.field, "a steady state has no course in time. Give time an end.")
        if outline.noise and metric.kind not in ("integral", "time_above"):
            reason = "a path with noise has no slope to find its extremes by."
            raise JobError(metric.source_field, f"{reason} Save it often, and search those values.")
    for event in outline.events if outline.noise else ():
        if event.when is not None:
            reason = "noise cannot yet be combined with an event that has a condition."
            raise JobError(f"{event.field}.when", f"{reason} Give it a time, with at.")


def require_regimen(has_arrays: bool) -> None:
    if has_arrays:
        large = f"arrays of over {limits.UNROLLED_OPERATIONS:,} entries or operations"
        reason = f"steady doses, resets and the records' compartments cannot yet have {large}."
        raise WholeArraysError("model.states", f"{reason} Use smaller ones.")


def _require_own_time(outline: Outline, kinds: Sequence[str]) -> None:
    reason = "steady doses and resets cannot yet be combined with"
    if kinds:
        raise JobError("model", f"{reason} {kinds[0]}. {_REMEDY}")
    for event in (event for event in outline.events if event.when is not None):
        if event.is_delayed or (event.rules and event.rules.fires_at_start):
            what = "has a delay" if event.is_delayed else "can fire at the start"
            raise JobError(event.field, f"{reason} an event that {what}. {_REMEDY}")


def require_fixed_times(actions: Sequence[Action], wrt: Collection[Expr]) -> None:
    if not set(wrt).isdisjoint(walk(action.moment for action in actions)):
        raise JobError(
            "analysis.wrt",
            "a path with noise has no derivative by the time of a dose, of an event or of the end."
            " List wrt without the parameters of those times.",
        )


def too_dense(outline: Outline) -> JobError:
    return JobError(
        "time.steady" if outline.is_steady else "model.algebraic",
        f"Newton's method would take over {limits.ELIMINATION_OPERATIONS:,} operations, as so many"
        " of the states depend on each other. Solve over a span, with differential equations.",
    )
