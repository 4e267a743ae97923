"""Where steps end when a problem has jumps. Written once, as `step_control` is."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from .step_control import Arithmetic

_BURST, _BURST_PER_VARIABLE = 200, 10
_MOST_SCANNING_PROBES, _MOST_NEWTON_PROBES, _MOST_PROBES = 24, 36, 120


class Search(NamedTuple):
    """For the first root in a step. If one is `found`, `high` is just past it."""

    low: Any
    high: Any
    probe: Any
    stride: Any
    """The least advance, in units of rounding. It grows while the probes get nowhere."""
    probes: Any
    found: Any
    done: Any


@dataclass(frozen=True)
class JumpControl:
    ops: Arithmetic
    epsilon: float
    rounding: Any
    start: Any
    end: Any
    variables: int

    def slack(self, t: Any) -> Any:
        """Times this close to `t` are the same instant."""
        return self.rounding * self.ops.maximum(abs(t), abs(self.start))

    def stop(self, timer: Any) -> Any:
        return self.ops.where(timer < self.end - self.slack(self.end), timer, self.end)

    def count_jump(self, t: Any, since: Any, jumps: Any) -> tuple[Any, Any, Any]:
        """When the present burst of jumps began, their number, and whether that is chatter."""
        ops = self.ops
        window = ops.maximum(self.epsilon**0.5 * (self.end - self.start), 1000 * self.slack(t))
        goes_on = t - since <= window
        jumps = ops.where(goes_on, jumps + 1, 1.0)
        return ops.where(goes_on, since, t), jumps, jumps > self._longest_burst

    @property
    def _longest_burst(self) -> int:
        return _BURST + _BURST_PER_VARIABLE * self.variables

    def begin_search(self, t: Any, t_new: Any, wanted: Any) -> Search:
        zero = 0 * t
        return Search(t, t_new, t, zero + 1, zero, wanted & ~wanted, ~wanted)

    def search(self, now: Search, length: Any, crossed: Any, ahead: Any) -> Search:
        """Take in what the probe saw.

        Twice Newton's step lands inside any dip of a parabola, so a scan by such steps also finds a
        root that has a twin in the same step. From there on it is Newton's method in a bracket.
        """
        ops, x = self.ops, now.probe
        crossed &= now.probes > 0
        low, high = ops.where(crossed, now.low, x), ops.where(crossed, x, now.high)
        found = now.found | crossed
        pad = now.stride * self.epsilon * ops.maximum(abs(x), 1e-3 * length)
        is_close = (high - low <= 2 * pad) | (crossed & (ahead <= 0) & (ahead >= -2 * pad))
        done = ops.where(found, is_close, low >= high) | (now.probes >= _MOST_PROBES)

        scan = ops.minimum(x + 2 * ops.maximum(ahead, 0.0) + pad, high)
        scan = ops.where(now.probes < _MOST_SCANNING_PROBES, scan, high)
        newton = x + ahead + pad
        is_usable = (newton > low) & (newton < high) & (now.probes < _MOST_NEWTON_PROBES)
        probe = ops.where(found, ops.where(is_usable, newton, 0.5 * (low + high)), scan)
        stride = ops.where(~crossed & (ahead <= pad), 4 * now.stride, now.stride)
        after = (low, high, probe, stride, now.probes + 1, found, done)
        return Search(*(ops.where(now.done, *pair) for pair in zip(now, after, strict=True)))
