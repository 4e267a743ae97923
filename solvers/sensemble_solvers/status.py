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
        "had a parameter, an initial value or a dose that is not valid",
        "Check those rows of the ensemble. Values must be finite, a dose's every above 0, its"
        " duration not negative and its count whole.",
    ),
    Status.TOO_MANY_EVENTS: (
        "met events or switches that came ever faster",
        "Something chatters near t_final. Give it a dead band, a stop, or a smooth form with tanh.",
    ),
}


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
