"""Finding jumps and making them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp

from ...problem import DUE, HALT, TIMER, Jumps
from ...status import Status
from ..jump_control import JumpControl, Search
from .expressions import Function
from .field import Field
from .loops import while_any


class JumpState(NamedTuple):
    discrete: Any
    slip: Any
    restart: Any
    """The step that served after the last jump, which is the best guess after the next."""
    has_just_jumped: Any
    burst_start: Any
    burst: Any

    @property
    def is_due(self) -> Any:
        return self.discrete[DUE] != 0


@dataclass(frozen=True)
class Jumper:
    jumps: Jumps
    field: Field
    control: JumpControl

    def begin(self, t: Any, state: Any) -> JumpState:
        discrete = self._function(self.jumps.initial)(self.field.time(t), state, self.field.known)
        never, none = jnp.full_like(t, jnp.inf), jnp.zeros_like(t)
        return JumpState(discrete, jnp.zeros_like(state), never, jnp.asarray(False), -never, none)

    def jump(self, t: Any, y: Any, now: JumpState) -> tuple[Any, JumpState, Any]:
        """The new state, the rest, and the member's status."""
        time, known = self.field.time(t), self._known(now.discrete, now.slip)
        discrete = self._function(self.jumps.discrete)(time, y[0], known)
        y = self._function(self.jumps.states).forward(time, y, known, self.field.seeds)
        since, burst, chatters = self.control.count_jump(t, now.burst_start, now.burst)
        status = jnp.where(chatters, Status.TOO_MANY_EVENTS.value, discrete[HALT])
        status = jnp.where(jnp.isfinite(y).all(), status, Status.NOT_FINITE.value)
        after = JumpState(discrete, now.slip, now.restart, jnp.asarray(True), since, burst)
        return y, after, status.astype(jnp.int8)

    def pull(self, t: Any, state: Any, discrete: Any, slip: Any, weights: Any) -> tuple[Any, Any]:
        known = self._known(discrete, slip)
        return self._function(self.jumps.states).pull(self.field.time(t), state, known, weights)

    def stop(self, now: JumpState) -> Any:
        return self.control.stop(now.discrete[TIMER])

    def meets_timer(self, t: Any, now: JumpState) -> Any:
        return now.discrete[TIMER] <= t + self.control.slack(t)

    def first_root(
        self, state_and_slope: Any, t: Any, t_new: Any, now: JumpState, wanted: Any
    ) -> tuple[Any, Any]:
        """Where the step should end, and whether that is at a root."""
        watch = self._function([self.jumps.crossed, self.jumps.ahead])

        def probe(search: Search, _: Any) -> Search:
            state, slope = state_and_slope(search.probe)
            known = {**self.field.known, "discrete": now.discrete, "slope": slope}
            crossed, ahead = watch(self.field.time(search.probe), state, known)
            return self.control.search(search, t_new - t, crossed != 0, ahead)

        first = self.control.begin_search(t, t_new, wanted)
        last = while_any(lambda search: ~search.done, probe, first)
        return last.high, last.found

    def after_step(self, now: JumpState, step: Any, lands: Any, slip: Any) -> JumpState:
        """For a step that has passed."""
        return now._replace(
            discrete=now.discrete.at[DUE].set(lands.astype(step.dtype)),
            slip=slip,
            restart=jnp.where(now.has_just_jumped, step, now.restart),
            has_just_jumped=jnp.asarray(False),
        )

    def _function(self, roots: Any) -> Function:
        return Function(roots, self.field.problem)

    def _known(self, discrete: Any, slip: Any) -> dict[str, Any]:
        return {**self.field.known, "discrete": discrete, "slip": slip}
