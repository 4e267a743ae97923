"""Members whose loss is 0 only because none of its terms counted."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..lowering import Task
from ..lowering.model.objectives import data_of_terms
from ..problem import Batch
from ..spaces import HostSpace


def find_empty_losses(
    task: Task, space: HostSpace, batch: Batch, arrays: Mapping[str, Any]
) -> list[int] | None:
    """How many there are and the first of them, or None."""
    outline = task.outline
    may_drop = outline.data or task.has_own_times or any(e.stops for e in outline.events)
    has_more = outline.integrand is not None or outline.final is not None
    if (
        task.outline.kind != "gradient"
        or task.outline.is_fit
        or task.direction is not None
        or has_more
        or not may_drop
    ):
        return None
    if not space.read(space.apply(_has_zero, arrays["loss"])):
        return None
    uses = np.array(
        [[name in own for name in outline.data] for own in data_of_terms(outline)], bool
    )
    firsts = np.array([block.first_row for block in batch.data], np.int32)
    data = (block.array for block in batch.data)
    found = space.read(space.apply(_count, arrays["loss"], arrays["y"], uses, firsts, *data))
    return found.tolist() if found[0] else None


def explain_empty_losses(found: list[int], members: int) -> str:
    count, first = found
    return (
        f"{count:,} of {members:,} members have a loss of 0 only because it has no term left (the"
        f" first is member {first}): all their data are missing, or come after a stop. Leave them"
        " out of any comparison of losses."
    )


def _has_zero(xp: Any, loss: Any) -> Any:
    return (loss == 0).any()


def _count(xp: Any, loss: Any, y: Any, uses: Any, firsts: Any, *data: Any) -> Any:
    """`uses` is [term, datum]. A member's data begin at the rows `firsts`."""
    is_missing = [
        xp.isnan(own[firsts[at] + xp.arange(len(loss))] if own.ndim > 1 and len(own) > 1 else own)
        for at, own in enumerate(data)
    ]
    is_missing = [own.all(axis=2) if own.ndim > 2 else own for own in is_missing]
    has_term = xp.zeros_like(loss, bool)
    is_reached = ~xp.isnan(y).all(axis=2)
    for used in uses:
        counts = is_reached
        for at, missing in enumerate(is_missing):
            counts = counts & ~(used[at] & missing)
        has_term = has_term | counts.any(axis=1)
    is_empty = (loss == 0) & ~has_term
    return xp.asarray([is_empty.sum(), is_empty.argmax()], "int32")
