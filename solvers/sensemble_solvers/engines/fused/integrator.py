"""The kernel: the whole adaptive integration, with one member in each lane."""

from collections.abc import Callable

from ...problem import Problem
from ...status import Status
from ..step_control import StepControl
from .arguments import Arguments
from .elementary import rough_power
from .layout import ENTRY
from .llvm.code import Code
from .llvm.values import Index, Lanes
from .methods.tableau import Tableau
from .norms import Norm
from .recorder import Recorder
from .runge_kutta import Step
from .system import System


def write_kernel(problem: Problem, tableau: Tableau, dtype: str, lanes: int) -> Code:
    code = Code(dtype, lanes)
    code.entry(ENTRY, _Integrator(code, problem, tableau).solve_members)
    return code


class _LaneArithmetic:
    def __init__(self, code: Code) -> None:
        self.where, self.minimum, self.maximum = code.where, code.minimum, code.maximum
        self.power = rough_power


class _Integrator:
    def __init__(self, code: Code, problem: Problem, tableau: Tableau) -> None:
        self.code, self.tableau = code, tableau
        self.system = system = System(code, problem)
        self.arguments = Arguments(code, problem)
        self.norm = Norm(system, self.arguments)
        self.recorder = Recorder(system, self.arguments)
        self.control = StepControl(_LaneArithmetic(code), tableau.order, code.epsilon, code.tiny)
        self.y, self.slope, self.point = system.array(), system.array(), system.array()
        self.t, self.end, self.step = (code.cell(code.real) for _ in range(3))
        self.status, self.steps = code.cell(code.whole), code.cell(code.whole)

    def solve_members(self) -> None:
        """Take shares of the members until none is left."""
        code, arguments = self.code, self.arguments
        size, share = arguments.word("size"), arguments.word("share")
        self.system.direction.value = arguments.setting("direction")
        with code.loop() as go_on_if:
            first = code.fetch_and_add(arguments.word_address("claimed"), share)
            go_on_if((first < size) & self._wanted())
            stop = code.minimum(first + share, size)
            for member in code.count(first, stop, code.lanes):
                arguments.seat(member, stop)
                code.subroutine("begin", self._begin)
                code.subroutine("integrate", self._integrate)
                code.subroutine("finish", self._finish)
            code.fetch_and_add(arguments.word_address("done"), stop - first)

    def _wanted(self) -> Lanes:
        return self.code.peek(self.arguments.word_address("stop")).equals(0)

    def _begin(self) -> None:
        code, system, arguments = self.code, self.system, self.arguments
        for index in code.count(0, system.problem.input_count):
            system.inputs[index] = arguments.read("inputs", nth=index)
        self.t.value = t = arguments.setting("start")
        self.end.value = arguments.read("ends")
        self.steps.value = code.constant(code.whole, 0)
        system.start(self.y)
        system.rates(t, self.y, into=self.slope)
        self.norm.start()
        self.recorder.start()

        valid = self._all_finite(system.inputs.__getitem__, system.problem.input_count)
        valid &= self._all_finite(self.y.__getitem__, system.states)
        smooth = self._all_finite(lambda i: self.y[i] + self.slope[i], system.size)
        status = code.where(
            smooth | (self.end.value <= t), Status.OK.value, Status.NOT_FINITE.value
        )
        self.status.value = code.where(valid, status, Status.INVALID_INPUT.value)
        self.step.value = self._first_step(t, self.end.value - t)
        # Saves at the start need no dense output.
        with code.loop() as go_on_if:
            due = valid & (self.recorder.next_time <= t)
            go_on_if(due.any())
            self.recorder.record(self.y, due, due)

    def _all_finite(self, entry: Callable[[Index], Lanes], length: int) -> Lanes:
        total = self.code.variable(self.code.number(0))
        for i in self.code.count(0, length):
            total.value += 0 * entry(i)
        return total.value.is_finite()

    def _first_step(self, t: Lanes, span: Lanes) -> Lanes:
        system, y, slope = self.system, self.y, self.slope

        def norm_of(entry: Callable[[Index], Lanes], factor: Lanes) -> Lanes:
            return self.norm.worst(lambda i: (abs(y[i]), [entry(i)]), factor)

        one = self.code.number(1)
        speed = norm_of(slope.__getitem__, one)
        probe = self.control.probe_step(span, norm_of(y.__getitem__, one), speed)
        signed = probe * system.direction.value
        for i in system.components():
            self.point[i] = slope[i].times_plus(signed, y[i])
        ahead = system.rates(t + probe, self.point)
        curvature = norm_of(lambda i: ahead[i] - slope[i], 1 / probe)
        step: Lanes = self.control.first_step(t, span, speed, curvature)
        return step

    def _integrate(self) -> None:
        code, control, end = self.code, self.control, self.end.value
        max_steps = self.arguments.word("max_steps").to(code.whole.element).spread()
        longest = self.arguments.read("longest_steps")
        last_error = code.variable(code.number(control.first_error))
        passed_last = code.variable(code.constant(code.mask, True))
        with code.loop() as go_on_if:
            t = self.t.value
            active = self.status.value.equals(Status.OK) & (t < end)
            go_on_if(active.any() & self._wanted())
            t_new = control.reach(t, code.minimum(self.step.value, longest), end)
            step = Step(self.system, self.tableau, t, t_new, self.y, self.slope)
            error, finite = step.error(self.norm)
            error, finite = self._save_within(step, t_new, active, error, finite)
            passed = active & (error <= 1)

            length = control.next_step(step.length, error, last_error.value, passed_last.value)
            self.step.value = length
            last_error.value = code.where(passed, control.remembered(error), last_error.value)
            passed_last.value = passed
            self.t.value = t = code.where(passed, t_new, t)
            for i in self.system.components():
                self.y[i] = code.where(passed, step.y_new[i], self.y[i])
                self.slope[i] = code.where(passed, step.slope_new[i], self.slope[i])
            self.steps.value = steps = self.steps.value + code.where(active, 1, 0)
            status = control.status(t, length, finite, steps >= max_steps)
            self.status.value = code.where(active & (t < end), status, self.status.value)

    def _save_within(
        self, step: Step, t_new: Lanes, active: Lanes, error: Lanes, finite: Lanes
    ) -> tuple[Lanes, Lanes]:
        """Record the save times that a good step passes. It fails if its dense output does."""
        code, recorder = self.code, self.recorder
        final_error, final_finite = code.variable(error), code.variable(finite)
        saving = active & (error <= 1) & (recorder.next_time < t_new)
        with code.when(saving.any()):
            dense = step.dense_output()
            if self.tableau.dense_stages:
                final_error.value = code.where(
                    saving, code.maximum(error, dense.error(self.norm)), error
                )
                final_finite.value = finite & (dense.finite | ~saving)
                saving &= final_error.value <= 1
            with code.loop() as go_on_if:
                due = saving & (recorder.next_time < t_new)
                go_on_if(due.any())
                dense.evaluate(recorder.next_time, into=self.point)
                recorder.record(self.point, due, due)
        return final_error.value, final_finite.value

    def _finish(self) -> None:
        code, recorder, t, status = self.code, self.recorder, self.t.value, self.status.value
        valid = status.differs(Status.INVALID_INPUT)
        with code.loop() as go_on_if:
            due = recorder.pending
            go_on_if(due.any() & self._wanted())
            recorder.record(self.y, due, valid & (recorder.next_time <= t))
        complete = status.equals(Status.OK)
        recorder.finish(self.y, t, valid, complete)
        status = code.where(complete & ~recorder.all_finite, Status.NOT_FINITE.value, status)
        self.arguments.write("status", status.to("i8"))
        self.arguments.write("steps", self.steps.value.to("i32"))
