"""The adaptive integration of dy/dt = f(t, y, p), with one member in each lane.

A member begins, advances by one step or one jump at a time, and finishes. A step is kept where its
error is at most 1, and is cut back to the first root that lies within it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from ....status import Status, of_steady_solve
from ....symbolic.graph import ZERO
from ...control.step_size import StepControl
from ..codegen.arithmetic import LaneArithmetic
from ..codegen.environment import Environment
from ..codegen.routines import Forward, refresh
from ..codegen.system import System
from ..ir.accumulator import all_finite
from ..ir.values import Lanes
from ..steppers.norms import Norm
from ..steppers.protocol import Step, Stepper
from .events import EventHandler
from .recording import Recorder
from .saving import SaveAt
from .stability import StableSteps, has_bounded_slopes
from .state import IntegratorState
from .stiffness import StiffnessDetector
from .tangents import ErrorControlTangents, ForwardSeeds

_CALM = 0.5
"""Below this squared error, something other than the error has limited a step."""


class Taken(NamedTuple):
    """A step that some lanes have passed, told before they move."""

    lanes: Lanes
    t_new: Lanes
    t_stop: Lanes
    """Before `t_new` if the step was cut back to a root."""
    saves_before: Lanes


class _Verdict(NamedTuple):
    error: Lanes
    finite: Lanes
    t_stop: Lanes
    lands: Lanes
    """On a jump."""


class Integrator:
    """It allocates all that it carries from step to step when it is made."""

    def __init__(
        self,
        env: Environment,
        stepper: Stepper,
        tangents: ForwardSeeds | ErrorControlTangents | None,
    ) -> None:
        code = self._code = env.code
        self._env, self._stepper, self._tangents = env, stepper, tangents
        self.system = system = System(env, tangents.directions if tangents else None)
        self.state = state = IntegratorState(system)
        self.save_at = SaveAt(system if tangents and tangents.are_results else System(env))
        self._norm = Norm(system, stepper.order, stepper.null_rules)
        facts = stepper.order, code.epsilon, code.tiny, stepper.is_stiff
        self._control = StepControl(LaneArithmetic(code), *facts)
        jumps, recall = env.problem.jumps, env.problem.recall
        self._history = (
            Recorder(system, state, env.history, recall) if env.history and recall else None
        )
        self._events = EventHandler(system, state, jumps, self._history) if jumps else None
        self._stiffness = None
        if stepper.boundary:
            self._stiffness = StiffnessDetector(system, state, self._norm, stepper.boundary)
        self._stable = None
        is_adjoint = isinstance(tangents, ErrorControlTangents)
        if stepper.boundary and is_adjoint and has_bounded_slopes(env.problem):
            self._stable = StableSteps(System(env), state, self._norm, stepper.boundary)

    def begin(self, lanes: Lanes, occupied: Lanes) -> None:
        """Start anew in `lanes`, of which those that are not `occupied` get nothing to do."""
        self._code.subroutine("begin", self._begin, lanes, occupied)

    def finish(self, lanes: Lanes) -> None:
        """Write the results of `lanes`, and settle their status."""
        self._code.subroutine("finish", self._finish, lanes)

    def advance(
        self,
        active: Lanes,
        on_step: Callable[[Taken], None] = lambda _: None,
        on_jump: Callable[[Lanes], None] = lambda _: None,
    ) -> None:
        """One jump in the lanes that have one due, or if there is none, one step in all."""
        if not self._events:
            return self._step(active, on_step)
        due = active & self.state.has_jump_due
        with self._code.when(any_due := due.any()):
            on_jump(due)
            self._code.subroutine("make_jump", self._jump, due)
        with self._code.when(~any_due):
            self._step(active, on_step)
        return None

    def _begin(self, lanes: Lanes, occupied: Lanes) -> None:
        code, env, system, state = self._code, self._env, self.system, self.state
        arguments, problem = env.arguments, env.problem
        env.direction.value, env.origin.value = map(arguments.setting, ("direction", "origin"))
        for index in code.count(0, problem.input_count):
            env.inputs[index] = arguments.read("inputs", nth=index)
        state.end.value, state.longest_step.value = (
            arguments.read("ends"),
            arguments.read("longest_steps"),
        )
        state.t.update(lanes, arguments.setting("start"))
        t = state.t.value
        env.arrays["span"][0] = state.end.value - arguments.setting("start")
        if self._tangents:
            self._tangents.start()
        if self._history:
            self._history.clear(lanes)
        refresh(env, after_jump=False)
        first = system.routine("initial", problem.initial)(t, state.y)
        if self._tangents:
            self._tangents.offset(first)
        system.update(lanes, state.y, first)
        valid = occupied & all_finite(code, env.inputs, problem.input_count)
        valid &= all_finite(code, state.y, system.states)
        if self._history:
            self._history.start(lanes)
        if self._events:
            valid &= self._events.start(lanes)
            refresh(env, after_jump=True)
        system.rates(t, state.y, state.slope)
        self._norm.start(self._tangents.share if self._tangents else None)
        self.save_at.start(lanes)
        if self._stiffness:
            self._stiffness.start(lanes)
        if self._stable:
            self._stable.start(lanes)

        smooth = system.is_finite(state.y) & system.is_finite(state.slope)
        smooth |= (state.end.value <= t) | state.has_jump_due
        status = code.where(smooth, Status.OK.value, Status.NOT_FINITE.value)
        state.status.update(lanes, code.where(valid, status, Status.INVALID_INPUT.value))
        state.steps.update(lanes, 0)
        state.step.update(lanes, 0.1 * (state.end.value - t))
        state.last_error.update(lanes, self._control.first_error)
        code.subroutine("start_afresh", self._start_afresh, lanes)
        if not self._events:  # Saves at the start then need no dense output.
            with code.loop() as go_on_if:
                due = lanes & valid & (self.save_at.next_time <= t)
                go_on_if(due.any())
                self.save_at.record(state.y, due, due, due)

    def _jump(self, lanes: Lanes) -> None:
        assert self._events
        self._events.jump(lanes)
        with self._code.when((steps_next := lanes & ~self.state.has_jump_due).any()):
            self._code.subroutine("start_afresh", self._start_afresh, steps_next)

    def _start_afresh(self, lanes: Lanes) -> None:
        """Steps taken before a jump say nothing of how fast the states change after it."""
        system, norm, state = self.system, self._norm, self.state
        if self._history:
            self._history.before_steps(lanes)
        t, y, slope = state.t.value, state.y, state.slope
        span = self._code.minimum(state.end.value - t, state.step.value)
        one, point = self._code.number(1), system.array()
        speed = norm.of(slope.__getitem__, y, one)
        probe = self._control.probe_step(span, norm.of(y.__getitem__, y, one), speed)
        signed = probe * self._env.direction.value
        for i in system.components():
            point[i] = slope[i].times_plus(signed, y[i])
        ahead = system.rates(t + probe, point)
        curvature = norm.of(lambda i: ahead[i] - slope[i], y, 1 / probe)
        step = self._control.first_step(t, state.step.value, speed, curvature, norm.rtol.value)
        state.step.update(lanes, step)
        state.passed_last.update(lanes, lanes)

    def _step(self, active: Lanes, on_step: Callable[[Taken], None]) -> None:
        code, control, system, state = self._code, self._control, self.system, self.state
        t, end, planned = state.t.value, state.end.value, state.step.value
        stop = self._events.stop if self._events else end
        longest = state.longest_step.value
        longest = code.minimum(longest, self._stable.longest.value) if self._stable else longest
        t_new = control.reach(t, code.minimum(planned, longest), stop)
        if self._tangents and not self._stepper.is_stiff:
            self._tangents.disturb(state.y, active, control, self._norm)
        if self._history:
            self._history.before_step()
        step = self._stepper.step(system, t, t_new, state.y, state.slope, self._norm)
        t_new, saves_before = step.t_new, self.save_at.cursor.value
        error, finite, t_stop, lands = self._look_within(step, t_new, active)
        passed = active & (error <= 1)
        on_step(Taken(passed, t_new, t_stop, saves_before))

        length = control.next_step(
            step.length, error, state.last_error.value, state.passed_last.value
        )
        if step.proposal is not None:
            is_calm = state.passed_last.value & (error < _CALM)
            length = code.where(is_calm, step.proposal, length)
        if self._events:  # A step cut short for a jump says nothing against the one planned.
            length = code.where(passed & t_new.equals(stop), code.maximum(length, planned), length)
        state.step.value = length
        state.last_error.update(passed, control.remembered(error))
        state.passed_last.value = passed
        state.t.update(passed, t_stop)
        for i in system.components():
            state.y.update(i, passed, step.y_new[i])
            state.slope.update(i, passed, step.slope_new[i])
        state.steps.value = steps = state.steps.value + code.where(active, 1, 0)
        max_steps = self._env.arguments.word("max_steps").to(code.whole.element).spread()
        status = control.status(state.t.value, length, finite, steps >= max_steps)
        state.status.update(active & (state.t.value < end), status)
        if self._events:
            self._events.after_step(passed, lands)
        if self._stiffness:
            self._stiffness.after_step(step, passed)
        if self._stable:
            self._stable.after_step(step.length, error, passed)

    def _guard(self, step: Step, t_new: Lanes) -> Lanes:
        env = self._env
        env.arrays["length"][0] = step.length
        for i in self.system.each_state():
            env.arrays["state_before"][i] = self.state.y[i]
            for kind, value in zip(
                ("slope_before", "slope", "error"), step.outline(i), strict=True
            ):
                if kind in env.problem.guard.kinds:
                    env.arrays[kind][i] = value
        return Forward(env, "guard", [env.problem.guard], hot=True)(t_new, step.y_new)[0]

    def _look_within(self, step: Step, t_new: Lanes, active: Lanes) -> _Verdict:
        """Find a good step's first root and record its saves. It fails if dense output does."""
        code, save_at, events, problem = self._code, self.save_at, self._events, self._env.problem
        lands = events.meets_timer(t_new) if events else code.constant(code.mask, False)
        cells = [code.variable(x) for x in (*step.error(self._norm), t_new, lands)]
        error, finite, t_stop, lands_cell = cells
        if problem.guard is not ZERO:
            error.value = code.maximum(self._guard(step, t_new), error.value)

        def is_saved(before: Lanes) -> Lanes:
            """What is saved at the instant of a jump waits until after it."""
            return save_at.next_time < (before - events.control.slack(before) if events else before)

        slips = problem.needs_slip and self._stepper.is_stiff
        looks = active & (error.value <= 1)
        if not (problem.has_roots or self._history):
            looks &= is_saved(t_new) | lands if slips else is_saved(t_new)
        with code.when(looks.any()):
            dense, point = step.dense_output(), self.system.array()
            if (dense_error := step.dense_error(self._norm, dense)) is not None:
                error.update(looks, code.maximum(error.value, dense_error))
                finite.value &= ~looks | (dense_error < math.inf)
                looks &= error.value <= 1
            if history := self._history:
                error.value = code.maximum(error.value, history.error(self._norm, dense, looks))
                looks &= error.value <= 1
                history.add(dense, step.length, looks)
            if events and problem.has_roots:
                t_stop.value, found = events.first_root(dense, t_new, looks)
                lands_cell.value = lands | found
            with code.loop() as go_on_if:
                due = looks & is_saved(t_stop.value)
                go_on_if(due.any())
                dense.evaluate(save_at.next_time, self.system.components(), point)
                save_at.record(point, due, due, due)
            if slips:
                with code.when((landing := looks & lands_cell.value).any()):
                    step.slip(dense, t_stop.value, landing)
            if problem.has_roots:
                with code.when((is_cut := t_stop.value < t_new).any()):
                    dense.evaluate(t_stop.value, self.system.components(), point)
                    self.system.update(is_cut, step.y_new, point)
        return _Verdict(*(cell.value for cell in cells))

    def _finish(self, lanes: Lanes) -> None:
        code, save_at, state = self._code, self.save_at, self.state
        t, status = state.t.value, state.status.value
        if self._env.problem.is_steady:
            state.status.update(lanes, of_steady_solve(code, status))
        valid, complete = status.differs(Status.INVALID_INPUT), status <= Status.STOPPED
        latest = t
        if self._events:
            unfinished = code.where(state.has_jump_due, -math.inf, t)
            latest = code.where(complete, t + self._events.control.slack(t), unfinished)
        with code.loop() as go_on_if:
            due = lanes & save_at.pending
            go_on_if(due.any() & self._env.arguments.is_wanted)
            reached = valid & (save_at.next_time <= latest)
            save_at.record(state.y, due, reached, reached | status.differs(Status.STOPPED))
        save_at.finish(state.y, t, lanes, valid, complete)
        state.status.update(lanes & complete & ~save_at.all_finite, Status.NOT_FINITE.value)
        if self._history:
            is_lost = self._history.is_lost & (state.status.value > Status.STOPPED)
            state.status.update(lanes & is_lost, Status.OUT_OF_ROOM.value)
        self._env.arguments.write("status", state.status.value.to("i8"), lanes)
        self._env.arguments.write("steps", state.steps.value.to("i32"), lanes)
