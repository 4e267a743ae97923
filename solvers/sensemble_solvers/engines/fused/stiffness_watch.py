"""The test for stiffness, on lanes."""

from ..stiffness import FIRST_LOOK, GAVE_UP, StiffnessTest
from .llvm.code import Array
from .llvm.values import Lanes
from .norms import Norm
from .position import LaneArithmetic, Position
from .runge_kutta import ExplicitStep
from .system import System


class StiffnessWatch:
    def __init__(self, system: System, at: Position, norm: Norm, boundary: float) -> None:
        self._system, self._at, self._norm, self._boundary = system, at, norm, boundary
        code = system.code
        self._votes, self._next_look = code.cell(code.real), code.cell(code.real)

    def start(self, lanes: Lanes) -> None:
        self._votes.update(lanes, 0)
        self._next_look.update(lanes, FIRST_LOOK)

    def after_step(self, step: ExplicitStep, passed: Lanes) -> None:
        system, at, code = self._system, self._at, self._system.code
        patience = system.env.arguments.setting("patience")
        test = StiffnessTest(LaneArithmetic(code), self._boundary, code.epsilon)
        left = at.end.value - at.t.value
        far = passed & (left > patience * step.length)
        with code.when(far.any()):
            steps = at.steps.value.to(code.real.element)
            looks = far & (steps >= self._next_look.value) & ~at.has_jump_due
            with code.when(looks.any()):
                mode = system.array()
                for i in system.components():
                    mode[i] = step.estimate(i)
                growth = self._growth(mode, step.length, test.nudge(self._norm.rtol.value))
                votes, next_look, gives_up = test.vote(growth, self._votes.value, steps)
                self._votes.update(looks, votes)
                self._next_look.update(looks, next_look)
                at.status.update(looks & gives_up, GAVE_UP)

    def _growth(self, mode: Array, length: Lanes, nudge: Lanes) -> Lanes:
        system, at, code = self._system, self._at, self._system.code
        point, growth = system.array(), code.variable(code.number(1))
        size = code.variable(self._norm.of(mode.__getitem__, at.y, code.number(1)))
        for _ in code.count(0, 2):
            scale = nudge / size.value.intrinsic("sqrt")
            for i in system.components():
                point[i] = mode[i].times_plus(scale, at.y[i])
            system.rates(at.t.value, point, mode)
            for i in system.components():
                mode[i] = (mode[i] - at.slope[i]) * (length / nudge)
            size.value = self._norm.of(mode.__getitem__, at.y, code.number(1))
            growth.value *= size.value
        return growth.value
