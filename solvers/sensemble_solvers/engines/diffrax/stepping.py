"""Adaptive steps with Diffrax's solvers, under our own loop and step control.

`diffeqsolve` takes several times longer to compile, fixes the step limit when it does, and lets a
member's neighbours change the last digits of its adjoint. Everything here is written for one
member and mapped over the axis `MEMBERS`. States are [block, state]: the model's states, then
their derivatives along each direction.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ...status import Status
from ..step_control import StepControl

MEMBERS = "members"


class Method(NamedTuple):
    solver: Any
    error_order: int
    has_dense_output: bool
    """As accurate as its steps. Otherwise steps end on the save times."""


METHODS = {"tsit5": Method(diffrax.Tsit5, 5, True), "dopri8": Method(diffrax.Dopri8, 8, False)}


class Position(NamedTuple):
    """All that the next step depends on."""

    t: Any
    y: Any
    slope: Any
    step: Any
    last_error: Any
    passed_last: Any
    tried: Any
    passed: Any
    saves_done: Any
    status: Any


def while_any(wanted: Callable[[Any], Any], body: Callable[[Any, Any], Any], carry: Any) -> Any:
    """Repeat `body(carry, wanted(carry))` until no member wants it. The body masks itself.

    A condition of the member's own would have JAX copy every buffer in the carry at every turn.
    """
    return lax.while_loop(
        lambda now: lax.pmax(wanted(now).astype(jnp.int32), MEMBERS) > 0,
        lambda now: body(now, wanted(now)),
        carry,
    )


def choose(condition: Any, a: Any, b: Any) -> Any:
    return jax.tree.map(partial(jnp.where, condition), a, b)


def put(condition: Any, buffers: Any, index: Any, values: Any) -> Any:
    """Write in place where `condition` holds."""

    def write(buffer: Any, value: Any) -> Any:
        return buffer.at[jnp.where(condition, index, len(buffer))].set(value, mode="drop")

    return jax.tree.map(write, buffers, values)


class _JaxArithmetic:
    where: Any = staticmethod(jnp.where)
    minimum: Any = staticmethod(jnp.fmin)
    maximum: Any = staticmethod(jnp.fmax)

    @staticmethod
    def power(base: Any, exponent: float) -> Any:
        return jnp.clip(base, 1e-36, 1e36) ** exponent


@dataclass(frozen=True)
class Stepper:
    method: Method
    field: Callable[[Any, Any], Any]
    end: Any
    longest_step: Any
    saves: Any
    """Sorted, with NaN padding last."""
    rtol: Any
    atol: Any
    max_steps: Any

    @property
    def _control(self) -> StepControl:
        limits = np.finfo(self.rtol.dtype)
        order = self.method.error_order
        return StepControl(_JaxArithmetic(), order, float(limits.eps), float(limits.tiny))

    def begin(self, t: Any, y: Any, valid: Any) -> Position:
        control, span, slope = self._control, self.end - t, self.field(t, y)
        speed = self._norm(slope, abs(y))
        probe = control.probe_step(span, self._norm(y, abs(y)), speed)
        bend = (self.field(t + probe, y + probe * slope) - slope) / probe
        step = control.first_step(t, span, speed, self._norm(bend, abs(y)))
        smooth = jnp.isfinite(y + slope).all() | (span <= 0)
        status = jnp.where(smooth, Status.OK.value, Status.NOT_FINITE.value)
        status = jnp.where(valid, status, Status.INVALID_INPUT.value).astype(jnp.int8)
        none, error = jnp.int32(0), jnp.asarray(control.first_error, y.dtype)
        return Position(t, y, slope, step, error, jnp.asarray(True), none, none, none, status)

    def is_under_way(self, at: Position) -> Any:
        return (at.status == Status.OK.value) & (at.t < self.end)

    def run(self, start: Position, saved: Any) -> tuple[Position, Any]:
        """To the end. `saved` gets the state at each save time before the last step's end."""
        result: tuple[Position, Any] = while_any(
            lambda carry: self.is_under_way(carry[0]),
            lambda carry, active: self.attempt(carry[0], carry[1], active),
            (start, saved),
        )
        return result

    def attempt(self, at: Position, saved: Any, active: Any) -> tuple[Position, Any]:
        control, solver, stop = self._control, self.method.solver(scan_kind="lax"), self._stop(at.t)
        t_new = control.reach(at.t, jnp.minimum(at.step, self.longest_step), stop)
        term = diffrax.ODETerm(lambda t, y, _: self.field(t, y))
        # The solver's state: this is not its first step, and the last one ended with this slope.
        state = jnp.asarray(False), at.slope
        y, y_error, dense, (_, slope), _ = solver.step(term, at.t, t_new, at.y, None, state, False)

        finite = jnp.isfinite(y + y_error + slope).all()
        error = jnp.where(finite, self._norm(y_error, jnp.maximum(abs(at.y), abs(y))), jnp.inf)
        passed = active & (error <= 1)
        step = control.next_step(t_new - at.t, error, at.last_error, at.passed_last)
        # A step that was cut short for a save time says nothing against the one planned.
        step = jnp.where(passed & (t_new == stop), jnp.maximum(step, at.step), step)

        between = solver.interpolation_cls(t0=at.t, t1=t_new, **dense)

        def save(carry: tuple[Any, Any], due: Any) -> tuple[Any, Any]:
            index, buffer = carry
            state = (
                between.evaluate(self.save_time(index)) if self.method.has_dense_output else at.y
            )
            return index + due, put(due, buffer, index, state[: buffer.shape[1]])

        saves_done, saved = while_any(
            lambda carry: passed & (self.save_time(carry[0]) < t_new), save, (at.saves_done, saved)
        )
        t, y, slope, last_error = choose(
            passed,
            (t_new, y, slope, control.remembered(error)),
            (at.t, at.y, at.slope, at.last_error),
        )
        tried = at.tried + 1
        status = control.status(t, step, finite, tried >= self.max_steps)
        status = jnp.where(t < self.end, status, Status.OK.value).astype(jnp.int8)
        after = Position(
            t, y, slope, step, last_error, passed, tried, at.passed + passed, saves_done, status
        )
        return choose(active, after, at), saved

    def save_time(self, index: Any) -> Any:
        """NaN outside the list."""
        return jnp.where((index >= 0) & (index < len(self.saves)), self.saves[index], jnp.nan)

    def _stop(self, t: Any) -> Any:
        if self.method.has_dense_output:
            return self.end
        return jnp.where(self.saves > t, self.saves, self.end).min()

    def _norm(self, values: Any, size: Any) -> Any:
        squares = jnp.mean((values / (self.atol + self.rtol * size)) ** 2, axis=1)
        return jnp.fmin(squares, jnp.inf).max()
