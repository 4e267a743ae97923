"""Our step control, as a Diffrax controller.

Unlike Diffrax's own it controls each derivative apart, takes its step limit as an argument, and
tells the causes of failure apart.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp

from ...status import Status
from ..step_control import StepControl


class _JaxArithmetic:
    where = staticmethod(jnp.where)
    minimum = staticmethod(jnp.fmin)
    maximum = staticmethod(jnp.fmax)

    @staticmethod
    def power(base: Any, exponent: float) -> Any:
        return jnp.clip(base, 1e-36, 1e36) ** exponent


class ControllerState(NamedTuple):
    last_error: jax.Array
    passed_last: jax.Array
    planned: jax.Array
    """The step before it was cut short to meet a stop."""
    steps: jax.Array
    status: jax.Array


class Controller(diffrax.AbstractStepSizeController[ControllerState, None]):
    """States are [block, state]: the model's, then their derivatives along each direction."""

    rtol: jax.Array
    atol: jax.Array
    max_steps: jax.Array
    stops: jax.Array
    """Sorted times on which a step must end. The last is the end."""
    order: int = eqx.field(static=True)

    @property
    def _control(self) -> StepControl:
        precision = jnp.finfo(self.rtol.dtype)
        return StepControl(
            _JaxArithmetic(), self.order, float(precision.eps), float(precision.tiny)
        )

    def wrap(self, direction: Any) -> "Controller":
        return self  # The clock always rises.

    def init(
        self,
        terms: Any,
        t0: Any,
        t1: Any,
        y0: Any,
        dt0: None,
        args: Any,
        func: Callable[..., Any],
        error_order: Any,
    ) -> tuple[Any, ControllerState]:
        y, args = jax.lax.stop_gradient((y0, args))
        control, span, slope = self._control, t1 - t0, func(terms, t0, y, args)
        speed = self._norm(slope, abs(y))
        probe = control.probe_step(span, self._norm(y, abs(y)), speed)
        bend = (func(terms, t0 + probe, y + probe * slope, args) - slope) / probe
        step = control.first_step(t0, span, speed, self._norm(bend, abs(y)))
        smooth = jnp.isfinite(y + slope).all() | (span <= 0)
        state = ControllerState(
            last_error=jnp.asarray(control.first_error, y.dtype),
            passed_last=jnp.asarray(True),
            planned=step,
            steps=jnp.int32(0),
            status=jnp.where(smooth, Status.OK.value, Status.NOT_FINITE.value).astype(jnp.int32),
        )
        return self._reach(t0, step), state

    def adapt_step_size(
        self,
        t0: Any,
        t1: Any,
        y0: Any,
        y1_candidate: Any,
        args: Any,
        y_error: Any,
        error_order: Any,
        controller_state: ControllerState,
    ) -> tuple[Any, Any, Any, Any, ControllerState, Any]:
        y, y_new, y_error = jax.lax.stop_gradient((y0, y1_candidate, y_error))
        control, last = self._control, controller_state
        finite = jnp.isfinite(y_new + y_error).all()
        error = jnp.where(finite, self._norm(y_error, jnp.maximum(abs(y), abs(y_new))), jnp.inf)
        passed = error <= 1
        t = jnp.where(passed, t1, t0)
        step = control.next_step(t1 - t0, error, last.last_error, last.passed_last)
        at_stop = passed & (t == self._next_stop(t0))
        step = jnp.where(at_stop, jnp.maximum(step, last.planned), step)

        doomed = last.status != Status.OK.value
        steps = last.steps + ~doomed
        status = control.status(t, step, finite, steps >= self.max_steps)
        status = jnp.where(doomed | (t >= self.stops[-1]), last.status, status).astype(jnp.int32)
        last_error = jnp.where(passed, control.remembered(error), last.last_error)
        results = diffrax.RESULTS
        result = results.where(
            status == Status.OK.value, results.successful, results.dt_min_reached
        )
        state = ControllerState(last_error, passed, step, steps, status)
        return passed, t, self._reach(t, step), False, state, result

    def _norm(self, values: Any, size: Any) -> Any:
        squares = jnp.mean((values / (self.atol + self.rtol * size)) ** 2, axis=1)
        return jnp.fmin(squares, jnp.inf).max()

    def _next_stop(self, t: Any) -> Any:
        return jnp.min(self.stops, where=self.stops > t, initial=jnp.inf).clip(max=self.stops[-1])

    def _reach(self, t: Any, step: Any) -> Any:
        return self._control.reach(t, step, self._next_stop(t))
