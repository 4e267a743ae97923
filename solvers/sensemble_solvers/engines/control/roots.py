"""Where a step ends if the problem has jumps: at the next timer, or at the first root of

    g(t, y(t)) = 0,

with y(t) from the step's dense output. A scan halves the step until bounds on g isolate the first
root. Newton's method, t <- t - g/g', then closes in on it, and bisects if it leaves the bracket.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ...problem import ENDLESS
from .step_size import Arithmetic

_BURST, _BURST_PER_VARIABLE = 200, 10
_MOST_SCANNING_PROBES, _MOST_NEWTON_PROBES, _MOST_PROBES = 250, 20, 100


class Scan(NamedTuple):
    """Isolates the first root in a step. There is none before `low`.

    If one is `found`, the step ends at a jump, and the bracket up to `high` holds no other root.
    """

    low: Any
    high: Any
    probe: Any
    probes: Any
    found: Any
    done: Any


class Search(NamedTuple):
    """Closes in on that root, until `high` is just past it."""

    low: Any
    high: Any
    probe: Any
    stride: Any
    """The least advance, in units of rounding. It grows while the probes get nowhere."""
    probes: Any
    done: Any


@dataclass(frozen=True)
class JumpControl:
    ops: Arithmetic
    epsilon: float
    rounding: Any
    origin: Any
    start: Any
    end: Any
    variables: int

    def slack(self, t: Any) -> Any:
        """Times this close to `t` are the same instant."""
        return self.rounding * self.ops.maximum(abs(t + self.origin), abs(self.start + self.origin))

    def stop(self, timer: Any) -> Any:
        timer = timer - self.origin
        return self.ops.where(timer < self.end - self.slack(self.end), timer, self.end)

    def meets(self, timer: Any, t: Any) -> Any:
        return timer - self.origin <= t + self.slack(t)

    def count_jump(self, t: Any, since: Any, jumps: Any) -> tuple[Any, Any, Any]:
        """When the present burst of jumps began, their number, and whether that is chatter."""
        ops = self.ops
        span = ops.where(self.end > ENDLESS / 2, t, self.end) - self.start
        window = ops.maximum(self.epsilon**0.5 * span, 1000 * self.slack(t))
        goes_on = t - since <= window
        jumps = ops.where(goes_on, jumps + 1, 1.0)
        return ops.where(goes_on, since, t), jumps, jumps > self._longest_burst

    @property
    def _longest_burst(self) -> int:
        return _BURST + _BURST_PER_VARIABLE * self.variables

    def begin_scan(self, t: Any, t_new: Any, wanted: Any) -> Scan:
        return Scan(t, t_new, t_new, 0 * t, wanted & ~wanted, ~wanted)

    def scan(self, now: Scan, length: Any, crossed: Any, may_hide: Any) -> Scan:
        """Take in what holds at the probe, and on the stretch from `low` to it.

        A stretch that may hide a root is halved. After a clear one, the next is twice as long.
        A scan that takes too many probes ends the step where it has got to.
        """
        ops, x = self.ops, now.probe
        width = x - now.low
        narrowest = ops.maximum(self.epsilon**0.75 * length, 4 * self.epsilon * abs(x))
        may_hide &= width > narrowest
        low, high = ops.where(may_hide | crossed, now.low, x), ops.where(crossed, x, now.high)
        probe = ops.where(may_hide, low + 0.5 * width, ops.minimum(low + 2 * width, high))
        done = ~may_hide & (x >= high)
        gives_up = ~done & ~may_hide & (now.probes >= _MOST_SCANNING_PROBES)
        high, found = ops.where(gives_up, low, high), now.found | crossed | gives_up
        after = (low, high, probe, now.probes + 1, found, done | gives_up)
        return Scan(*(ops.where(now.done, *pair) for pair in zip(now, after, strict=True)))

    def begin_search(self, scan: Scan) -> Search:
        zero = 0 * scan.probes
        return Search(scan.low, scan.high, scan.high, zero + 1, zero, ~scan.found)

    def search(self, now: Search, length: Any, crossed: Any, ahead: Any) -> Search:
        """Take in what the probe saw. This is Newton's method in a bracket."""
        ops, x = self.ops, now.probe
        crossed |= now.probes < 1
        low, high = ops.where(crossed, now.low, x), ops.where(crossed, x, now.high)
        pad = now.stride * self.epsilon * ops.maximum(abs(x), 1e-3 * length)
        is_close = (high - low <= 2 * pad) | (crossed & (ahead <= 0) & (ahead >= -2 * pad))
        newton = x + ahead + pad
        is_usable = (newton > low) & (newton < high) & (now.probes < _MOST_NEWTON_PROBES)
        probe = ops.where(is_usable, newton, 0.5 * (low + high))
        stride = ops.where(~crossed & (ahead <= pad), 4 * now.stride, now.stride)
        after = (low, high, probe, stride, now.probes + 1, is_close | (now.probes >= _MOST_PROBES))
        return Search(*(ops.where(now.done, *pair) for pair in zip(now, after, strict=True)))
