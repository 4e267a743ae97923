"""All that the host needs to know of how the members ended."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ..spaces import HostSpace
from ..status import FIRST_FAILURE, count_failures


class Tally(NamedTuple):
    """It survives being stored as JSON."""

    members: int
    stiff: int
    mean_steps: float
    failures: list[list[int]] | None
    """From `count_failures`, or None if no member failed."""
    empty_losses: list[int] | None = None
    """How many members have a loss without a term, and the first of them."""

    def from_member(self, start: int) -> "Tally":
        """With the members numbered from `start`."""
        failures = self.failures and [[count, start + first] for count, first in self.failures]
        empty = self.empty_losses and [self.empty_losses[0], start + self.empty_losses[1]]
        return self._replace(failures=failures, empty_losses=empty)


def tally(space: HostSpace, arrays: Mapping[str, Any], method: Any) -> Tally:
    status = arrays["status"]
    worst, stiff, steps = space.totals(status, method, arrays["steps"])
    if worst < FIRST_FAILURE:
        return Tally(status.shape[0], stiff, steps, None)
    failures = space.read(space.apply(count_failures, status)).tolist()
    return Tally(status.shape[0], stiff, steps, failures)


def total(tallies: Iterable[Tally]) -> Tally:
    """Of spans, in order."""
    members, stiff, steps, failures = 0, 0, 0.0, None
    empty: list[int] | None = None
    for each in tallies:
        members, stiff = members + each.members, stiff + each.stiff
        steps += each.members * each.mean_steps
        if failures and each.failures:
            pairs = zip(failures, each.failures, strict=True)
            failures = [[a[0] + b[0], (a if a[0] else b)[1]] for a, b in pairs]
        else:
            failures = failures or each.failures
        if own := each.empty_losses:
            empty = [empty[0] + own[0], empty[1]] if empty else own
    return Tally(members, stiff, steps / members, failures, empty)
