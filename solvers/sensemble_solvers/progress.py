"""How a running job reports, and how it is stopped."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from .errors import JobTimeoutError


@dataclass(frozen=True)
class Progress:
    """`done` of `total` members are finished. `phase` is `compiling` or `solving`."""

    phase: str
    done: int
    total: int


class Monitor:
    """Engines call `report` several times a second, and stop if it raises."""

    def __init__(
        self,
        total: int,
        listener: Callable[[Progress], object] | None = None,
        timeout: float | None = None,
    ) -> None:
        self._total, self._listener, self._timeout = total, listener, timeout
        self._began = time.monotonic()

    def report(self, phase: str, done: int) -> None:
        if self._listener:
            self._listener(Progress(phase, done, self._total))
        late = self._timeout is not None and time.monotonic() - self._began > self._timeout
        if late and done < self._total:
            raise JobTimeoutError(
                f"solver.timeout: after {self._timeout:g} s the job was still {phase}, with"
                f" {done:,} of {self._total:,} members done. Raise the timeout, or split the job."
            )
