"""Adaptive steps with Diffrax's solvers, under our own loop and step control.

`diffeqsolve` takes several times longer to compile, fixes the step limit when it does, and lets a
member's neighbours change the last digits of its adjoint. Everything here is written for one
member. States are [block, state]: the model's states, then their derivatives along each direction.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

from ...problem import HALT
from ...status import Status
from ..step_control import StepControl
from ..stiffness import FIRST_LOOK, GAVE_UP, StiffnessTest
from .field import Field
from .jumping import Jumper, JumpState
from .kvaerno import Kvaerno
from .loops import JaxArithmetic, choose, put, where_wanted, while_any
from .methods import Explicit, Method, Trial

METHODS: dict[str, Method] = {
    "tsit5": Explicit(diffrax.Tsit5, 5, True, 3.5),
    "dopri8": Explicit(diffrax.Dopri8, 8, False, 5.1),
    "kvaerno5": Kvaerno(diffrax.Kvaerno5, 5, False, None),
}
_CHECKED_AT = 0.25
"""Where dense output's error and the slope of that error are both at least half of their most."""


class Position(NamedTuple):
    """All that the next step depends on."""

    t: Any
    y: Any
    slope: Any
    step: Any
    last_error: Any
    passed_last: Any
    tried: Any
    moves: Any
    """Steps that passed, and jumps."""
    saves_done: Any
    status: Any
    votes: Any
    next_look: Any
    jumps: JumpState | None

    @property
    def discrete(self) -> Any:
        return self.jumps and self.jumps.discrete

    @property
    def has_jump_due(self) -> Any:
        return self.jumps.is_due if self.jumps else jnp.asarray(False)


@dataclass(frozen=True)
class Stepper:
    method: Method
    field: Field
    jumper: Jumper | None
    longest_step: Any
    saves: Any
    """Sorted, with NaN padding last."""
    rtol: Any
    atol: Any
    max_steps: Any
    patience: Any

    @property
    def _control(self) -> StepControl:
        limits = np.finfo(self.rtol.dtype)
        order = self.method.error_order
        return StepControl(JaxArithmetic(), order, float(limits.eps), float(limits.tiny))

    def begin(self, t: Any, y: Any, valid: Any) -> Position:
        jumps = self.jumper.begin(t, y[0]) if self.jumper else None
        field = self.field.with_discrete(jumps and jumps.discrete)
        control, span, slope = self._control, field.end - t, field(t, y)
        speed = self.norm(slope, abs(y))
        probe = control.probe_step(span, self.norm(y, abs(y)), speed)
        bend = (field(t + probe, y + probe * slope) - slope) / probe
        step = control.first_step(t, span, speed, self.norm(bend, abs(y)))
        smooth = jnp.isfinite(y + slope).all() | (span <= 0)
        if jumps:
            smooth, valid = smooth | jumps.is_due, valid & (jumps.discrete[HALT] == 0)
        status = jnp.where(smooth, Status.OK.value, Status.NOT_FINITE.value)
        status = jnp.where(valid, status, Status.INVALID_INPUT.value).astype(jnp.int8)
        none = jnp.int32(0)
        error, votes, look = jnp.asarray([control.first_error, 0, FIRST_LOOK], y.dtype)
        return Position(
            t,
            y,
            slope,
            step,
            error,
            jnp.asarray(True),
            none,
            none,
            none,
            status,
            votes,
            look,
            jumps,
        )

    def is_under_way(self, at: Position) -> Any:
        return (at.status == Status.OK.value) & ((at.t < self.field.end) | at.has_jump_due)

    def run(self, start: Position, saved: Any) -> tuple[Position, Any]:
        """To the end. `saved` gets the state at each save time before the last step's end."""
        result: tuple[Position, Any] = while_any(
            lambda carry: self.is_under_way(carry[0]),
            lambda carry, active: self.attempt(self.jump(carry[0], active), carry[1], active)[:2],
            (start, saved),
        )
        return result

    def jump(self, at: Position, active: Any) -> Position:
        """Make one, if one is due."""
        if not ((jumper := self.jumper) and (now := at.jumps)):
            return at

        def jumped() -> Position:
            y, jumps, status = jumper.jump(at.t, at.y, now)
            slope = self.field.with_discrete(jumps.discrete)(at.t, y)
            step = jnp.minimum(at.step, now.restart)
            return at._replace(
                y=y, slope=slope, step=step, moves=at.moves + 1, status=status, jumps=jumps
            )

        result: Position = where_wanted(active & now.is_due, jumped, at)
        return result

    def attempt(self, at: Position, saved: Any, active: Any) -> tuple[Position, Any, Any]:
        """Try a step, unless a jump is due. Also gives where it ends before any root cuts it."""
        active &= self.is_under_way(at) & ~at.has_jump_due
        control, field, stop = self._control, self.field.with_discrete(at.discrete), self._stop(at)
        t_new = control.reach(at.t, jnp.minimum(at.step, self.longest_step), stop)
        trial = self.method.step(field, at.t, t_new, at.y, at.slope, self.norm, active)

        finite = jnp.isfinite(trial.y + trial.error + trial.slope).all()
        error = self.norm(trial.error, jnp.maximum(abs(at.y), abs(trial.y)))
        error = jnp.maximum(error, self._dense_error(field, at, t_new, trial))
        error = jnp.where(finite & trial.is_sound, error, jnp.inf)
        passed = active & (error <= 1)
        step = control.next_step(t_new - at.t, error, at.last_error, at.passed_last)
        # A step that was cut short for a stop says nothing against the one planned.
        step = jnp.where(passed & (t_new == stop), jnp.maximum(step, at.step), step)

        moved = at._replace(t=t_new, y=trial.y, slope=trial.slope, step=step, moves=at.moves + 1)
        moved = self._land(field, at, moved, trial, passed)
        saves_done, saved = self._save(at, t_new, moved.t, trial, saved, passed)
        after = choose(passed, moved._replace(last_error=control.remembered(error)), at)
        status = control.status(after.t, step, finite, at.tried + 1 >= self.max_steps)
        after = after._replace(
            step=step,
            passed_last=passed,
            tried=at.tried + 1,
            saves_done=saves_done,
            status=jnp.where(after.t < field.end, status, Status.OK.value).astype(jnp.int8),
        )
        after = self._watch_stiffness(field, after, t_new - at.t, trial.error, passed)
        return choose(active, after, at), saved, t_new

    def state_at(self, dense: Any, t: Any, t_new: Any, time: Any) -> Any:
        """For a save time or a root."""
        if self.method.has_dense_output or self.field.problem.has_roots:
            return self.method.interpolate(dense, t, t_new, time)
        return dense["y0"]

    def save_time(self, index: Any) -> Any:
        """NaN outside the list."""
        return jnp.where((index >= 0) & (index < len(self.saves)), self.saves[index], jnp.nan)

    def slack(self, t: Any) -> Any:
        return self.jumper.control.slack(t) if self.jumper else 0

    def norm(self, values: Any, size: Any) -> Any:
        scaled = values / (self.atol[: len(values)] + self.rtol * size)
        return jnp.fmin(jnp.mean(scaled**2, axis=1), jnp.inf).max()

    def _stop(self, at: Position) -> Any:
        stop = self.jumper.stop(at.jumps) if self.jumper and at.jumps else self.field.end
        if self.method.has_dense_output:
            return stop
        is_between = (self.saves > at.t + self.slack(at.t)) & (self.saves < stop - self.slack(stop))
        return jnp.where(is_between, self.saves, stop).min()

    @property
    def _slips(self) -> bool:
        return self.field.problem.needs_slip and self.method.boundary is None

    def _defect(self, field: Field, t: Any, t_new: Any, trial: Trial, time: Any) -> Any:
        y, slope = self.method.with_slope(trial.dense, t, t_new, time)
        return slope - field(time, y)

    def _dense_error(self, field: Field, at: Position, t_new: Any, trial: Trial) -> Any:
        """Where jumps rest on a dense output of lower order, its defect is bounded too."""
        if self.method.has_dense_output or not (field.problem.has_roots or self._slips):
            return 0
        h = t_new - at.t
        defect = self._defect(field, at.t, t_new, trial, at.t + _CHECKED_AT * h)
        return self.norm(0.5 * h * trial.damp(defect), jnp.maximum(abs(at.y), abs(trial.y)))

    def _land(
        self, field: Field, at: Position, moved: Position, trial: Trial, passed: Any
    ) -> Position:
        """Cut the step back to its first root, and note whether it ends on a jump."""
        if not (self.jumper and at.jumps):
            return moved
        t, t_new, slip = at.t, moved.t, at.jumps.slip
        lands = self.jumper.meets_timer(t_new, at.jumps)
        if field.problem.has_roots:

            def state_and_slope(time: Any) -> Any:
                return [both[0] for both in self.method.with_slope(trial.dense, t, t_new, time)]

            t_stop, found = self.jumper.first_root(state_and_slope, t, t_new, at.jumps, passed)
            y = jnp.where(t_stop < t_new, self.state_at(trial.dense, t, t_new, t_stop), moved.y)
            moved, lands = moved._replace(t=t_stop, y=y), lands | found
        if self._slips:  # A stiff state's rate magnifies its error; dense output knows better.
            defect = self._defect(field, t, t_new, trial, moved.t)[:1]
            slip = (defect - trial.damp(defect))[0]
        return moved._replace(jumps=self.jumper.after_step(at.jumps, moved.step, lands, slip))

    def _save(
        self, at: Position, t_new: Any, t_stop: Any, trial: Trial, saved: Any, passed: Any
    ) -> Any:
        """What is saved at the instant of a jump waits until after it."""

        def save(carry: tuple[Any, Any], due: Any) -> tuple[Any, Any]:
            index, buffer = carry
            state = self.state_at(trial.dense, at.t, t_new, self.save_time(index))
            return index + due, put(due, buffer, index, state[: buffer.shape[1]])

        before = t_stop - self.slack(t_stop)
        return while_any(
            lambda carry: passed & (self.save_time(carry[0]) < before), save, (at.saves_done, saved)
        )

    def _watch_stiffness(
        self, field: Field, at: Position, length: Any, mode: Any, passed: Any
    ) -> Position:
        if self.method.boundary is None:
            return at
        test = StiffnessTest(JaxArithmetic(), self.method.boundary, self._control.epsilon)
        steps, nudge = at.tried.astype(length.dtype), test.nudge(self.rtol)

        def magnify(mode: Any, _: None) -> tuple[Any, Any]:
            point = at.y + mode * (nudge / jnp.sqrt(self.norm(mode, abs(at.y))))
            mode = (field(at.t, point) - at.slope) * (length / nudge)
            return mode, self.norm(mode, abs(at.y))

        def vote() -> Any:
            growth = jax.lax.scan(magnify, mode, length=2)[1].prod()
            votes, next_look, gives_up = test.vote(growth, at.votes, steps)
            return votes, next_look, jnp.where(gives_up, jnp.int8(GAVE_UP), at.status)

        is_far = field.end - at.t > self.patience * length
        looks = passed & is_far & (steps >= at.next_look) & ~at.has_jump_due
        votes, next_look, status = where_wanted(looks, vote, (at.votes, at.next_look, at.status))
        return at._replace(votes=votes, next_look=next_look, status=status)
