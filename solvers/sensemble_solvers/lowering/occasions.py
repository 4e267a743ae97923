"""From a kernel's clock back to the model's time, where resets or run-ins set the two apart."""

from typing import Any, NamedTuple


class Occasions(NamedTuple):
    """Each is [member, stretch], or has one row for all."""

    begins: Any
    """On the clock, in order. Padding is infinite."""
    offsets: Any
    times: Any
    """The model's time is the clock less the offset, but no earlier than this."""

    def of(self, members: Any) -> "Occasions":
        return Occasions(*(each[members] if len(each) > 1 else each for each in self))


def time_at(xp: Any, clock: Any, begins: Any, offsets: Any, times: Any) -> Any:
    stretch = (begins[:, 1:] <= clock[:, None]).sum(axis=1)
    member = xp.arange(len(begins))
    return xp.maximum(clock - offsets[member, stretch], times[member, stretch])
