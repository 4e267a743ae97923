"""All that the host needs to know of how the members ended."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..spaces import HostSpace
from ..status import FIRST_FAILURE, count_failures


class Tally(NamedTuple):
    members: int
    stiff: int
    mean_steps: float
    failures: Any
    """From `count_failures`, or None if no member failed."""


def tally(space: HostSpace, arrays: Mapping[str, Any], method: Any) -> Tally:
    status = arrays["status"]
    worst, stiff, steps = space.read(space.apply(_totals, status, method, arrays["steps"])).tolist()
    failures = space.read(space.apply(count_failures, status)) if worst >= FIRST_FAILURE else None
    return Tally(status.shape[0], stiff, steps, failures)


def _totals(xp: Any, status: Any, method: Any, steps: Any) -> Any:
    mean_steps = steps.sum(dtype="float32") / len(steps)
    return xp.asarray([status.max(), xp.count_nonzero(method), mean_steps], "int32")
