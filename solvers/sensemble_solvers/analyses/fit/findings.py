"""What the user should know of a whole fit."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ...lowering import Task
from ...lowering.arrays import is_by_member
from ...status import Status
from .descent import Termination
from .region import region_of

NEEDED = ("loss", "ending", "confounded", "estimate", "standard_error", "status")
_MOST_GROUPS, _MOST_NAMED = 5, 30
STOPPED = (
    "An event stops the model at the estimate{}. Data after a stop add no loss, so the fit gains by"
    " stopping early. Check t_final, or remove the stop."
)
UNFINISHED = {
    Termination.STALLED: (
        "stalled: no step lowered the loss, though it is not level",
        "Tighten solver.rtol, or look for values that cannot be solved, or for a kink in the loss.",
    ),
    Termination.ITERATION_LIMIT: (
        "reached the iteration limit",
        "Raise analysis.max_iterations, or start again from the estimate.",
    ),
    Termination.NO_DATA: ("have no data", "Their estimates are NaN."),
}


def is_one_problem(task: Task) -> bool:
    """Whether the members differ only in where they start."""
    if not set(task.members.names) <= set(task.outline.wrt):
        return False
    is_own = task.schedule.save.ndim > 1 or any(map(is_by_member, task.data))
    return task.members.size == 1 or not (task.layout.is_plain and is_own)


def findings(task: Task, names: list[str], spans: Iterable[Mapping[str, Any]]) -> list[str]:
    """Among starts for one problem, only the best one's estimate matters."""
    low, high = (np.asarray(side, task.dtype) for side in region_of(task)[:2])
    is_one, least, size = is_one_problem(task), np.inf, task.members.size
    endings, at_bound = np.zeros(len(Termination), int), np.zeros(len(names), int)
    groups: Counter[tuple[str, ...]] = Counter()
    best_ending, stopped, unsure = Termination.CONVERGED, 0, 0
    for arrays in spans:
        endings += np.bincount(arrays["ending"], minlength=len(Termination))
        rows = np.flatnonzero(np.isfinite(loss := arrays["loss"]))
        if is_one:
            if not rows.size or loss[rows].min() >= least:
                continue
            rows = rows[[loss[rows].argmin()]]
            least, best_ending = loss[rows[0]], arrays["ending"][rows[0]]
            groups, at_bound, stopped, unsure = Counter(), 0 * at_bound, 0, 0
        estimate = arrays["estimate"][rows]
        is_free = (low < estimate) & (estimate < high)
        at_bound += (~is_free & (low < high)).sum(axis=0)
        unsure += int((is_free & np.isnan(arrays["standard_error"][rows])).any(axis=1).sum())
        stopped += int((arrays["status"][rows] == Status.STOPPED).sum())
        patterns = arrays["confounded"][rows]
        patterns, counts = np.unique(patterns[patterns.any(axis=1)], axis=0, return_counts=True)
        for pattern, count in zip(patterns, counts, strict=True):
            for group in np.unique(pattern[pattern > 0]):
                groups[tuple(np.array(names)[pattern == group])] += int(count)

    def whose(count: int) -> str:
        return "" if is_one else f" for {count:,} of {size:,} members"

    best = " The best start is one of them." if is_one and size > 1 else ""
    warnings = [
        f"{endings[code]:,} of {size:,} members {cause}."
        f"{best if code == best_ending else ''} {remedy}"
        for code, (cause, remedy) in UNFINISHED.items()
        if endings[code]
    ]
    for group, count in groups.most_common(_MOST_GROUPS):
        warnings.append(
            f"The data cannot tell {_listed(group)} apart{whose(count)}: a change in one is made up"
            " for by the rest. Fix one of them, fit their combination, or add data."
            if len(group) > 1
            else f"The data do not determine {group[0]}{whose(count)}: near the estimate it has no"
            " effect on the loss. Start from other values, add data, or leave it out of wrt."
        )
    if held := [f"{name}{whose(n)}" for name, n in zip(names, at_bound, strict=True) if n]:
        warnings.append(
            f"At a bound, and so without a standard error: {some_of(held)}. The best value may"
            " lie beyond it."
        )
    if unsure:
        warnings.append(
            f"There are no standard errors{whose(unsure)}: the data are no more than the"
            " parameters, or the loss is not smooth at the estimate."
        )
    if stopped:
        warnings.append(STOPPED.format(whose(stopped)))
    return warnings


def _listed(names: tuple[str, ...]) -> str:
    return (
        some_of(names) if len(names) > _MOST_NAMED else f"{', '.join(names[:-1])} and {names[-1]}"
    )


def some_of(names: Sequence[Any], count: int | None = None) -> str:
    """Of `count` in all, if these are only the first."""
    shown = [*map(str, names[:_MOST_NAMED])]
    rest = (count or len(names)) - len(shown)
    return ", ".join(shown) + f" and {rest:,} more" * (rest > 0)
