"""The gradient by shared parameters: one sum over the members that did not fail."""

from typing import Any

import numpy as np

from ..lowering import Task
from ..problem import SHARED_GRADIENT
from ..spaces import HostSpace, sum_of_rows
from ..status import FIRST_FAILURE
from .tally import Tally


def split_gradient(task: Task, space: HostSpace, arrays: dict[str, Any]) -> None:
    """Where the kernel took shared parameters as each member's own, their columns are summed."""
    if task.equations.summed:
        own = np.empty(len(task.outline.wrt), np.int8)
        found = space.apply(_split, arrays["gradient"], arrays["status"], own)
        arrays["gradient"], arrays[SHARED_GRADIENT] = found


def _split(xp: Any, gradient: Any, status: Any, own: Any) -> tuple[Any, Any]:
    counts = (status < FIRST_FAILURE.value)[:, None]
    total = sum_of_rows(xp.where(counts, gradient[:, len(own) :], 0))
    return xp.copy(gradient[:, : len(own)]), total.astype(gradient.dtype)


def explain_left_out(tally: Tally) -> list[str]:
    failed = sum(count for count, _ in tally.failures or ())
    note = f"{SHARED_GRADIENT} leaves out the {failed:,} of {tally.members:,} members that failed."
    return [f"{note} Leave them out of the sum of the losses too."] * (failed > 0)
