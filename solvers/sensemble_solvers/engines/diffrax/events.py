"""Finding jumps and making them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp

from ...problem import DUE, HALT, TIMER, Jumps
from ...status import Status
from ...symbolic.graph import Expr
from ..control.roots import JumpControl, Scan, Search
from .expressions import Function
from .field import Field
from .loops import while_any


class JumpState(NamedTuple):
    discrete: Any
    slip: Any
    burst_start: Any
    burst: Any

    @property
    def is_due(self) -> Any:
        return self.discrete[DUE] != 0


@dataclass(frozen=True)
class EventHandler:
    jumps: Jumps
    field: Field
    control: JumpControl

    def begin(self, t: Any, state: Any) -> JumpState:
        discrete = self._function(self.jumps.initial)(self.field.time(t), state, self.field.known)
        never, none = jnp.full_like(t, -jnp.inf), jnp.zeros_like(t)
        return JumpState(discrete, jnp.zeros_like(state), never, none)

    def jump(self, t: Any, y: Any, now: JumpState) -> tuple[Any, JumpState, Any]:
        """The new state, the rest, and the member's status."""
        time, known = self.field.time(t), self._known(now.discrete, now.slip)
        discrete = self._function(self.jumps.discrete)(time, y[0], known)
        y = self._function(self.jumps.states).forward(time, y, known, self.field.seeds)
        since, burst, chatters = self.control.count_jump(t, now.burst_start, now.burst)
        status = jnp.where(chatters, Status.TOO_MANY_EVENTS.value, discrete[HALT].clip(0))
        status = jnp.where(jnp.isfinite(y).all(), status, Status.NOT_FINITE.value)
        after = JumpState(discrete, now.slip, since, burst)
        return y, after, status.astype(jnp.int8)

    def pull(self, t: Any, state: Any, discrete: Any, slip: Any, weights: Any) -> tuple[Any, Any]:
        known = self._known(discrete, slip)
        return self._function(self.jumps.states).pull(self.field.time(t), state, known, weights)

    def stop(self, now: JumpState) -> Any:
        return self.control.stop(now.discrete[TIMER])

    def meets_timer(self, t: Any, now: JumpState) -> Any:
        return self.control.meets(now.discrete[TIMER], t)

    def first_root(
        self, state_and_slope: Any, remainder: Any, t: Any, t_new: Any, now: JumpState, wanted: Any
    ) -> tuple[Any, Any]:
        """Where the step should end, and whether that is at a jump."""
        jumps, control = self.jumps, self.control

        def look(root: Expr, probe: Any, more: dict[str, Any]) -> tuple[Any, Any]:
            state, slope = state_and_slope(probe)
            known = {**self.field.known, "discrete": now.discrete, "slope": slope, **more}
            seen = self._function([jumps.crossed, root])(self.field.time(probe), state, known)
            return seen[0] != 0, seen[1]

        def scan(at: Scan, _: Any) -> Scan:
            width, (state, slope) = at.probe - at.low, state_and_slope(at.low)
            stretch = {"length": width[None], "state_before": state, "slope_before": slope}
            stretch["remainder"] = remainder * (width / (t_new - t)) ** 4
            crossed, may_hide = look(jumps.may_hide, at.probe, stretch)
            return control.scan(at, t_new - t, crossed, may_hide != 0)

        def search(at: Search, _: Any) -> Search:
            return control.search(at, t_new - t, *look(jumps.ahead, at.probe, {}))

        bracket = while_any(lambda at: ~at.done, scan, control.begin_scan(t, t_new, wanted))
        root = while_any(lambda at: ~at.done, search, control.begin_search(bracket))
        return root.high, bracket.found

    def after_step(self, now: JumpState, lands: Any, slip: Any) -> JumpState:
        """For a step that has passed."""
        discrete = now.discrete.at[DUE].set(lands.astype(slip.dtype))
        return now._replace(discrete=discrete, slip=slip)

    def _function(self, roots: Any) -> Function:
        return Function(roots, self.field.problem)

    def _known(self, discrete: Any, slip: Any) -> dict[str, Any]:
        return {**self.field.known, "discrete": discrete, "slip": slip}
