"""How long a step is. Written once, over any arithmetic with these few operations.

Errors are squared norms in units of the tolerance, so a step passes when its error is at most 1.
"""

from dataclasses import dataclass
from typing import Any, Protocol

from ..status import Status

_SAFETY = 0.8
_MEMORY = 0.2
"""How much the last step's error counts, which damps oscillation of the step."""
_MOST_GROWTH = 10.0
_MOST_SHRINKAGE = 0.2
_STRETCH = 1.05
"""A step may be this much longer than planned if that reaches its stop."""
_LEAST_REMEMBERED_ERROR = 1e-8
_SHORTEST_STEP = 4
"""In units of the last place of the time."""


class Arithmetic(Protocol):
    """`minimum` and `maximum` return `b` where `a` is NaN. `power` may be rough."""

    def where(self, condition: Any, a: Any, b: Any) -> Any: ...
    def minimum(self, a: Any, b: Any) -> Any: ...
    def maximum(self, a: Any, b: Any) -> Any: ...
    def power(self, base: Any, exponent: float) -> Any: ...


@dataclass(frozen=True)
class StepControl:
    """A proportional-integral controller (Hairer and Wanner, Solving ODEs II, section IV.2)."""

    ops: Arithmetic
    order: int
    """The error estimate goes as the step to this power."""
    epsilon: float
    tiny: float
    first_error = _LEAST_REMEMBERED_ERROR

    def probe_step(self, span: Any, size: Any, slope: Any) -> Any:
        """A short step over which to measure curvature, from the norms of y and its slope."""
        ops = self.ops
        guess = 0.01 * ops.power(size / slope, 0.5)
        guess = ops.where((size > 1e-10) & (slope > 1e-30), guess, 1e-6 * span)
        return ops.minimum(guess, 0.1 * span)

    def first_step(self, t: Any, span: Any, slope: Any, curvature: Any) -> Any:
        ops = self.ops
        step = ops.power(1e4 * ops.maximum(curvature, slope), -0.5 / self.order)
        return ops.maximum(ops.minimum(step, 0.1 * span), 16 * self.shortest_step(t))

    def reach(self, t: Any, step: Any, stop: Any) -> Any:
        """Where the next step ends. The last two share what is left, to leave no sliver."""
        ops, left = self.ops, stop - t
        return ops.where(left <= _STRETCH * step, stop, t + ops.minimum(0.5 * left, step))

    def next_step(self, step: Any, error: Any, last_error: Any, may_grow: Any) -> Any:
        """`error` is infinite for a step that was not finite."""
        ops = self.ops
        exponent = 0.5 / self.order
        damping = _SAFETY * ops.power(last_error, _MEMORY * exponent)
        factor = damping * ops.power(error, (0.75 * _MEMORY - 1) * exponent)
        factor = ops.maximum(factor, _MOST_SHRINKAGE)
        return step * ops.minimum(factor, ops.where(may_grow, _MOST_GROWTH, 1.0))

    def remembered(self, error: Any) -> Any:
        return self.ops.maximum(error, _LEAST_REMEMBERED_ERROR)

    def shortest_step(self, t: Any) -> Any:
        return self.ops.maximum(_SHORTEST_STEP * self.epsilon * abs(t), self.tiny)

    def status(self, t: Any, step: Any, was_finite: Any, out_of_steps: Any) -> Any:
        """For a member that is not yet at its end and would try `step` next."""
        ops = self.ops
        stuck = ops.where(was_finite, Status.STEP_TOO_SMALL.value, Status.NOT_FINITE.value)
        status = ops.where(out_of_steps, Status.STEP_LIMIT.value, Status.OK.value)
        return ops.where(step < self.shortest_step(t), stuck, status)
