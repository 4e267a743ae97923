"""The adaptive integration, with one member in each lane: how it begins, advances and ends."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ...status import Status
from ..step_control import StepControl
from .directions import Axes, Probes
from .environment import Environment
from .jumper import Jumper
from .llvm.values import Lanes
from .methods.tableau import RosenbrockTableau, Tableau
from .norms import Norm
from .position import LaneArithmetic, Position
from .recorder import Recorder
from .rosenbrock import RosenbrockStep
from .routines import refresh
from .runge_kutta import ExplicitStep
from .stiffness_watch import StiffnessWatch
from .system import System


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
        self, env: Environment, tableau: Tableau | RosenbrockTableau, carried: Axes | Probes | None
    ) -> None:
        code = self._code = env.code
        self._env, self._tableau, self._carried = env, tableau, carried
        self.system = system = System(env, carried.directions if carried else None)
        self.at = at = Position(system)
        self.recorder = Recorder(system if isinstance(carried, Axes) else System(env))
        self._norm = Norm(system)
        self._control = StepControl(LaneArithmetic(code), tableau.order, code.epsilon, code.tiny)
        self._jumper = Jumper(system, at, jumps) if (jumps := env.problem.jumps) else None
        self._watch = None
        if isinstance(tableau, Tableau):
            self._watch = StiffnessWatch(system, at, self._norm, tableau.boundary)

    def begin(self, lanes: Lanes, seated: Lanes) -> None:
        """Start anew in `lanes`, of which those that are not `seated` get nothing to do."""
        self._code.subroutine("begin", self._begin, lanes, seated)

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
        if not self._jumper:
            return self._step(active, on_step)
        due = active & self.at.has_jump_due
        with self._code.when(any_due := due.any()):
            on_jump(due)
            self._code.subroutine("make_jump", self._jumper.jump, due)
        with self._code.when(~any_due):
            self._step(active, on_step)
        return None

    def _begin(self, lanes: Lanes, seated: Lanes) -> None:
        code, env, system, at = self._code, self._env, self.system, self.at
        arguments, problem = env.arguments, env.problem
        env.direction.value = arguments.setting("direction")
        for index in code.count(0, problem.input_count):
            env.inputs[index] = arguments.read("inputs", nth=index)
        at.end.value, at.longest_step.value = (
            arguments.read("ends"),
            arguments.read("longest_steps"),
        )
        at.t.update(lanes, arguments.setting("start"))
        t = at.t.value
        if self._carried:
            self._carried.start()
        first = system.routine("initial", problem.initial)(t, at.y)
        if self._carried:
            self._carried.offset(first)
        system.update(lanes, at.y, first)
        valid = seated & code.all_finite(env.inputs, problem.input_count)
        valid &= code.all_finite(at.y, system.states)
        if self._jumper:
            valid &= self._jumper.start(lanes)
        refresh(env)
        system.rates(t, at.y, at.slope)
        self._norm.start(self._carried.share if self._carried else None)
        self.recorder.start(lanes)
        if self._watch:
            self._watch.start(lanes)

        smooth = system.is_finite(at.y) & system.is_finite(at.slope)
        smooth |= (at.end.value <= t) | at.has_jump_due
        status = code.where(smooth, Status.OK.value, Status.NOT_FINITE.value)
        at.status.update(lanes, code.where(valid, status, Status.INVALID_INPUT.value))
        at.steps.update(lanes, 0)
        at.step.update(lanes, self._first_step(t, at.end.value - t))
        at.last_error.update(lanes, self._control.first_error)
        at.passed_last.update(lanes, lanes)
        if not self._jumper:  # Saves at the start then need no dense output.
            with code.loop() as go_on_if:
                due = lanes & valid & (self.recorder.next_time <= t)
                go_on_if(due.any())
                self.recorder.record(at.y, due, due, due)

    def _first_step(self, t: Lanes, span: Lanes) -> Lanes:
        system, norm, y, slope = self.system, self._norm, self.at.y, self.at.slope
        one, point = self._code.number(1), system.array()
        speed = norm.of(slope.__getitem__, y, one)
        probe = self._control.probe_step(span, norm.of(y.__getitem__, y, one), speed)
        signed = probe * self._env.direction.value
        for i in system.components():
            point[i] = slope[i].times_plus(signed, y[i])
        ahead = system.rates(t + probe, point)
        curvature = norm.of(lambda i: ahead[i] - slope[i], y, 1 / probe)
        step: Lanes = self._control.first_step(t, span, speed, curvature)
        return step

    def _step(self, active: Lanes, on_step: Callable[[Taken], None]) -> None:
        code, control, system, at = self._code, self._control, self.system, self.at
        t, end, planned = at.t.value, at.end.value, at.step.value
        stop = self._jumper.stop if self._jumper else end
        t_new = control.reach(t, code.minimum(planned, at.longest_step.value), stop)
        step: ExplicitStep | RosenbrockStep
        if isinstance(self._tableau, Tableau):
            step = ExplicitStep(system, self._tableau, t, t_new, at.y, at.slope)
        else:
            step = RosenbrockStep(system, self._tableau, t, t_new, at.y, at.slope)
        saves_before = self.recorder.cursor.value
        error, finite, t_stop, lands = self._look_within(step, t_new, active)
        passed = active & (error <= 1)
        on_step(Taken(passed, t_new, t_stop, saves_before))

        length = control.next_step(step.length, error, at.last_error.value, at.passed_last.value)
        if self._jumper:  # A step cut short for a jump says nothing against the one planned.
            length = code.where(passed & t_new.equals(stop), code.maximum(length, planned), length)
        at.step.value = length
        at.last_error.update(passed, control.remembered(error))
        at.passed_last.value = passed
        at.t.update(passed, t_stop)
        for i in system.components():
            at.y.update(i, passed, step.y_new[i])
            at.slope.update(i, passed, step.slope_new[i])
        at.steps.value = steps = at.steps.value + code.where(active, 1, 0)
        max_steps = self._env.arguments.word("max_steps").to(code.whole.element).spread()
        status = control.status(at.t.value, length, finite, steps >= max_steps)
        at.status.update(active & (at.t.value < end), status)
        if self._jumper:
            self._jumper.after_step(passed, lands)
        if self._watch and isinstance(step, ExplicitStep):
            self._watch.after_step(step, passed)

    def _look_within(
        self, step: ExplicitStep | RosenbrockStep, t_new: Lanes, active: Lanes
    ) -> _Verdict:
        """Find a good step's first root and record its saves. It fails if dense output does."""
        code, recorder, jumper, problem = self._code, self.recorder, self._jumper, self._env.problem
        lands = jumper.meets_timer(t_new) if jumper else code.constant(code.mask, False)
        cells = [code.variable(x) for x in (*step.error(self._norm), t_new, lands)]
        error, finite, t_stop, lands_cell = cells

        def is_saved(before: Lanes) -> Lanes:
            """What is saved at the instant of a jump waits until after it."""
            return recorder.next_time < (
                before - jumper.control.slack(before) if jumper else before
            )

        slips = problem.needs_slip and isinstance(step, RosenbrockStep)
        looks = active & (error.value <= 1)
        if not problem.has_roots:
            looks &= is_saved(t_new) | lands if slips else is_saved(t_new)
        with code.when(looks.any()):
            dense, point = step.dense_output(), self.system.array()
            if (dense_error := step.dense_error(self._norm, dense)) is not None:
                error.update(looks, code.maximum(error.value, dense_error))
                finite.value &= ~looks | (dense_error < math.inf)
                looks &= error.value <= 1
            if jumper and problem.has_roots:
                t_stop.value, found = jumper.first_root(dense, t_new, looks)
                lands_cell.value = lands | found
            with code.loop() as go_on_if:
                due = looks & is_saved(t_stop.value)
                go_on_if(due.any())
                dense.evaluate(recorder.next_time, self.system.components(), point)
                recorder.record(point, due, due, due)
            if slips:
                with code.when((landing := looks & lands_cell.value).any()):
                    step.slip(dense, t_stop.value, landing)
            if problem.has_roots:
                with code.when((is_cut := t_stop.value < t_new).any()):
                    dense.evaluate(t_stop.value, self.system.components(), point)
                    self.system.update(is_cut, step.y_new, point)
        return _Verdict(*(cell.value for cell in cells))

    def _finish(self, lanes: Lanes) -> None:
        code, recorder, at = self._code, self.recorder, self.at
        t, status = at.t.value, at.status.value
        valid, complete = status.differs(Status.INVALID_INPUT), status <= Status.STOPPED
        latest = t
        if self._jumper:
            unfinished = code.where(at.has_jump_due, -math.inf, t)
            latest = code.where(complete, t + self._jumper.control.slack(t), unfinished)
        with code.loop() as go_on_if:
            due = lanes & recorder.pending
            go_on_if(due.any() & self._env.arguments.is_wanted)
            reached = valid & (recorder.next_time <= latest)
            recorder.record(at.y, due, reached, reached | status.differs(Status.STOPPED))
        recorder.finish(at.y, t, lanes, valid, complete)
        at.status.update(lanes & complete & ~recorder.all_finite, Status.NOT_FINITE.value)
        self._env.arguments.write("status", at.status.value.to("i8"), lanes)
        self._env.arguments.write("steps", at.steps.value.to("i32"), lanes)
