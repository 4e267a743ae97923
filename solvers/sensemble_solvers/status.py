"""How a member ended, and what to try when it failed."""

from enum import IntEnum
from typing import Any


class Status(IntEnum):
    OK = 0
    STOPPED = 1
    STEP_LIMIT = 2
    STEP_TOO_SMALL = 3
    NOT_FINITE = 4
    INVALID_INPUT = 5
    TOO_MANY_EVENTS = 6
    NOT_STEADY = 7
    INCONSISTENT = 8
    OUT_OF_ROOM = 9


FIRST_FAILURE = Status.STEP_LIMIT

_EXPLANATIONS = {
    Status.STEP_LIMIT: (
        "reached the step limit",
        "Raise solver.max_steps or loosen the tolerances. If the model is stiff, leave"
        " solver.method on auto.",
    ),
    Status.STEP_TOO_SMALL: (
        "needed a step too small for the precision",
        "The solution may blow up there: see t_final and y_final. In float32 it may only change"
        " too fast: set solver.dtype to float64.",
    ),
    Status.NOT_FINITE: (
        "met a value or a derivative that is not finite",
        "Look for a division by 0, or a root or logarithm out of its range: in the equations near"
        " t_final or, if the member got to the end, in its outputs and its loss.",
    ),
    Status.INVALID_INPUT: (
        "had a parameter, an initial value, a dose or a delay that is not valid",
        "Check those rows of the ensemble. Values must be finite, a dose's every and rate above 0,"
        " its count whole, and a duration, a lag, a bioavailability or a delay not negative. The"
        " intervals of steady doses must divide the longest.",
    ),
    Status.TOO_MANY_EVENTS: (
        "met events or switches that came ever faster",
        "Something chatters near t_final. Give it a dead band, a stop, or a smooth form with tanh.",
    ),
    Status.NOT_STEADY: (
        "reached no steady state, or one that is unstable or has no derivative",
        "Solve one of them over a span, to see whether it oscillates or grows. If it only settles"
        " slowly, raise solver.max_steps. A rate constant of 0 may have to be left out of wrt."
        " If the rates differ widely, set solver.dtype to float64. Under steady dosing, look for a"
        " dose that is more than elimination can clear, or for a state that never settles.",
    ),
    Status.INCONSISTENT: (
        "found no solution of the algebraic equations, at the start or after a jump",
        "Give the algebraic states initial values that are closer to one, and check that one"
        " exists at t_final.",
    ),
    Status.OUT_OF_ROOM: (
        "had more delayed events or doses waiting, or needed a longer history, than there is"
        " room for",
        "For events and doses, raise solver.max_pending. For delay(), loosen the tolerances, or"
        " shorten wrt.",
    ),
}


def of_steady_solve(ops: Any, status: Any) -> Any:
    """A solution that oscillates or grows ends at some other limit."""
    is_unsettled = (status >= Status.STEP_LIMIT.value) & (status <= Status.NOT_FINITE.value)
    return ops.where(is_unsettled, Status.NOT_STEADY.value, status)


def count_failures(xp: Any, status: Any) -> Any:
    """For each cause of failure, how many members it has and the first of them."""
    masks = [status == code.value for code in _EXPLANATIONS]
    return xp.asarray([[mask.sum(), mask.argmax()] for mask in masks], "int32")


def cause_and_remedy(code: int) -> tuple[str, str]:
    return _EXPLANATIONS[Status(code)]


def explain_failures(counts: Any, members: int) -> list[str]:
    return [
        f"{count:,} of {members:,} members {cause} (status {code.value}; the first is"
        f" member {first}). {remedy}"
        for (code, (cause, remedy)), (count, first) in zip(
            _EXPLANATIONS.items(), counts, strict=True
        )
        if count
    ]
