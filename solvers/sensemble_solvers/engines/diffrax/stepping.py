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

from ...problem import AT_REST, HALT
from ...status import Status
from ...symbolic.derivatives import is_steep
from ...symbolic.graph import ZERO, walk
from ..control.error_estimates import DOPRI8, TSIT5
from ..control.step_size import StepControl
from ..control.stiffness import FIRST_LOOK, GAVE_UP, StiffnessTest
from .events import EventHandler, JumpState
from .expressions import Function
from .field import Field
from .kvaerno import CUBIC_TERM, Kvaerno
from .loops import JaxArithmetic, choose, put, where_wanted, while_any
from .methods import Explicit, Method, Trial

METHODS: dict[str, Method] = {
    "tsit5": Explicit(diffrax.Tsit5, 5, True, 3.5, 4, TSIT5),
    "dopri8": Explicit(diffrax.Dopri8, 8, False, 5.1, 6, DOPRI8),
    "kvaerno5": Kvaerno(diffrax.Kvaerno5, 5, False, None, 3, CUBIC_TERM),
}
_CHECKED_AT = 0.25
"""Where dense output's error and the slope of that error are both at least half of their most."""


class IntegratorState(NamedTuple):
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
    events: EventHandler | None
    longest_step: Any
    saves: Any
    """Sorted, with NaN padding last."""
    rtol: Any
    atol: Any
    max_steps: Any
    patience: Any
    dithered: Any = None
    """For an adjoint: each state's share of `StepControl.dither`, in the first tangent."""

    @property
    def _control(self) -> StepControl:
        limits = np.finfo(self.rtol.dtype)
        facts = float(limits.eps), float(limits.tiny), self.method.boundary is None
        return StepControl(JaxArithmetic(), self.method.error_order, *facts)

    def begin(self, t: Any, y: Any, valid: Any) -> IntegratorState:
        jumps = self.events.begin(t, y[0]) if self.events else None
        field = self.field.with_discrete(jumps and jumps.discrete)
        span, slope = field.end - t, field(t, y)
        step = self._first_step(field, t, y, slope, 0.1 * span)
        smooth = jnp.isfinite(y + slope).all() | (span <= 0)
        if jumps:
            smooth, valid = smooth | jumps.is_due, valid & (jumps.discrete[HALT] == 0)
        status = jnp.where(smooth, Status.OK.value, Status.NOT_FINITE.value)
        status = jnp.where(valid, status, Status.INVALID_INPUT.value).astype(jnp.int8)
        none = jnp.int32(0)
        error, votes, look = jnp.asarray([StepControl.first_error, 0, FIRST_LOOK], y.dtype)
        return IntegratorState(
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

    def _first_step(self, field: Field, t: Any, y: Any, slope: Any, longest: Any) -> Any:
        """Steps taken before a jump say nothing of how fast the states change after it."""
        control, speed = self._control, self.norm(slope, abs(y))
        probe = control.probe_step(jnp.minimum(field.end - t, longest), self.norm(y, abs(y)), speed)
        bend = (field(t + probe, y + probe * slope) - slope) / probe
        return control.first_step(t, longest, speed, self.norm(bend, abs(y)), self.rtol)

    def is_under_way(self, at: IntegratorState) -> Any:
        return (at.status == Status.OK.value) & ((at.t < self.field.end) | at.has_jump_due)

    def run(self, start: IntegratorState, saved: Any) -> tuple[IntegratorState, Any]:
        """To the end. `saved` gets the state at each save time before the last step's end."""
        result: tuple[IntegratorState, Any] = while_any(
            lambda carry: self.is_under_way(carry[0]),
            lambda carry, active: self.attempt(self.jump(carry[0], active), carry[1], active)[:2],
            (start, saved),
        )
        return result

    def jump(self, at: IntegratorState, active: Any) -> IntegratorState:
        """Make one, if one is due."""
        if not ((events := self.events) and (now := at.jumps)):
            return at

        def jumped() -> IntegratorState:
            y, jumps, status = events.jump(at.t, at.y, now)
            field = self.field.with_discrete(jumps.discrete)
            slope = field(at.t, y)
            step = self._first_step(field, at.t, y, slope, at.step)
            step = jnp.where(jumps.is_due, at.step, step)
            return at._replace(
                t=jnp.where(jumps.discrete[HALT] == AT_REST, field.end, at.t),
                y=y,
                slope=slope,
                step=step,
                passed_last=jnp.asarray(True),
                moves=at.moves + 1,
                status=status,
                jumps=jumps,
            )

        result: IntegratorState = where_wanted(active & now.is_due, jumped, at)
        return result

    def attempt(
        self, at: IntegratorState, saved: Any, active: Any
    ) -> tuple[IntegratorState, Any, Any]:
        """Try a step, unless a jump is due. Also gives where it ends before any root cuts it."""
        active &= self.is_under_way(at) & ~at.has_jump_due
        control, field, stop = self._control, self.field.with_discrete(at.discrete), self._stop(at)
        t_new = control.reach(at.t, jnp.minimum(at.step, self.longest_step), stop)
        trial = self.method.step(
            field, at.t, t_new, self._disturbed(at.y), at.slope, self.norm, active
        )

        finite = jnp.isfinite(trial.y + trial.error + trial.slope).all()
        scale = self.method.check.scale(JaxArithmetic(), self.rtol, self.method.error_order)
        error = self.norm(trial.error, jnp.maximum(abs(at.y), abs(trial.y)), scale * trial.check)
        error = jnp.maximum(error, self._dense_error(field, at, t_new, trial))
        error = jnp.fmax(error, self._guard(field, at, t_new, trial))
        error = jnp.where(finite & trial.is_sound, error, jnp.inf)
        passed = active & (error <= 1)
        step = control.next_step(t_new - at.t, error, at.last_error, at.passed_last)
        # A step that was cut short for a stop says nothing against the one planned.
        step = jnp.where(passed & (t_new == stop), jnp.maximum(step, at.step), step)

        moved = at._replace(t=t_new, y=trial.y, slope=trial.slope, moves=at.moves + 1)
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
        return self.events.control.slack(t) if self.events else 0

    def norm(self, values: Any, size: Any, *more: Any) -> Any:
        tolerance = self.atol[: len(values)] + self.rtol * size
        squares = sum(((each / tolerance) ** 2 for each in more), (values / tolerance) ** 2)
        is_largest = self.field.problem.has_arrays  # A mean would hide a few entries among many.
        return jnp.fmin(squares if is_largest else jnp.mean(squares, axis=1), jnp.inf).max()

    def _disturbed(self, y: Any) -> Any:
        if self.dithered is None or self.method.boundary is None:
            return y
        steep = is_steep(walk(self.field.problem.rates))
        change = self._control.dither(y[0], y[1], self.rtol, self.atol[0], steep)
        return y.at[1].add(self.dithered * change)

    def _stop(self, at: IntegratorState) -> Any:
        stop = self.events.stop(at.jumps) if self.events and at.jumps else self.field.end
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

    def _dense_error(self, field: Field, at: IntegratorState, t_new: Any, trial: Trial) -> Any:
        """Where jumps rest on a dense output of lower order, its defect is bounded too."""
        if self.method.has_dense_output or not (field.problem.has_roots or self._slips):
            return 0
        h = t_new - at.t
        defect = self._defect(field, at.t, t_new, trial, at.t + _CHECKED_AT * h)
        return self.norm(0.5 * h * trial.damp(defect), jnp.maximum(abs(at.y), abs(trial.y)))

    def _guard(self, field: Field, at: IntegratorState, t_new: Any, trial: Trial) -> Any:
        if (guard := field.problem.guard) is ZERO:
            return 0
        stretch = {"length": (t_new - at.t)[None], "error": trial.error[0]}
        stretch |= {"state_before": at.y[0], "slope_before": at.slope[0], "slope": trial.slope[0]}
        return Function([guard], field.problem)(
            field.time(t_new), trial.y[0], {**field.known, **stretch}
        )[0]

    def _land(
        self, field: Field, at: IntegratorState, moved: IntegratorState, trial: Trial, passed: Any
    ) -> IntegratorState:
        """Cut the step back to its first root, and note whether it ends on a jump."""
        if not (self.events and at.jumps):
            return moved
        t, t_new, slip = at.t, moved.t, at.jumps.slip
        lands = self.events.meets_timer(t_new, at.jumps)
        if field.problem.has_roots:

            def state_and_slope(time: Any) -> Any:
                return [both[0] for both in self.method.with_slope(trial.dense, t, t_new, time)]

            dense = state_and_slope, self.method.remainder(trial.dense, t)
            t_stop, found = self.events.first_root(*dense, t, t_new, at.jumps, passed)
            y = jnp.where(t_stop < t_new, self.state_at(trial.dense, t, t_new, t_stop), moved.y)
            moved, lands = moved._replace(t=t_stop, y=y), lands | found
        if self._slips:  # A stiff state's rate magnifies its error; dense output knows better.
            defect = self._defect(field, t, t_new, trial, moved.t)[:1]
            slip = (defect - trial.damp(defect))[0]
        return moved._replace(jumps=self.events.after_step(at.jumps, lands, slip))

    def _save(
        self, at: IntegratorState, t_new: Any, t_stop: Any, trial: Trial, saved: Any, passed: Any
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
        self, field: Field, at: IntegratorState, length: Any, mode: Any, passed: Any
    ) -> IntegratorState:
        if self.method.boundary is None:
            return at
        test = StiffnessTest(JaxArithmetic(), self.method.boundary, self._control.epsilon)
        steps, perturbation = at.tried.astype(length.dtype), test.perturbation(self.rtol)

        def magnify(mode: Any, _: None) -> tuple[Any, Any]:
            point = at.y + mode * (perturbation / jnp.sqrt(self.norm(mode, abs(at.y))))
            mode = (field(at.t, point) - at.slope) * (length / perturbation)
            return mode, self.norm(mode, abs(at.y))

        def vote() -> Any:
            growth = jax.lax.scan(magnify, mode, length=2)[1].prod()
            votes, next_look, gives_up = test.vote(growth, at.votes, steps)
            return votes, next_look, jnp.where(gives_up, jnp.int8(GAVE_UP), at.status)

        is_far = field.end - at.t > self.patience * length
        looks = passed & is_far & (steps >= at.next_look) & ~at.has_jump_due
        votes, next_look, status = where_wanted(looks, vote, (at.votes, at.next_look, at.status))
        return at._replace(votes=votes, next_look=next_look, status=status)
