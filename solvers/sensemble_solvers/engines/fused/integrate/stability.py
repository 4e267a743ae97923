"""The longest step of an adjoint's solve under an explicit method: h r ≤ 0.9 boundary.

That solve is dithered, so that an unstable step shows as an error. But a dither can also undo what
such a step has grown, and the control can hold the steps where each one does. The reverse sweep has
no dither, and grows by all of them. So the spectral radius r of ∂f/∂y is followed, by two rounds of
the power method every few steps.
"""

import math
from functools import partial

from ....problem import Problem
from ....symbolic.derivatives import is_steep
from ....symbolic.graph import moves, walk
from ..codegen.system import System
from ..ir.accumulator import Accumulator
from ..ir.code import Array
from ..ir.values import Index, Lanes
from ..steppers.norms import Norm
from .state import IntegratorState

_FIRST_CHECK, _MOST_STEPS_BETWEEN_CHECKS = 3, 8
_STABLE = 0.9
_NEAR, _LEAST_ERROR = 0.5, 1e-8
"""Near the boundary the dither shows in the squared error. If it does not, the measure is wrong."""
_FRESH = 0.02
"""The share of each round's vector that is new, so that no mode is lost for good."""
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def has_bounded_slopes(problem: Problem) -> bool:
    """Beside a root or a ratio of decayed states the measure is wrong, and stable steps would take
    those states down to underflow."""
    nodes = walk(problem.rates)
    return not (is_steep(nodes) or any(n.op == "divide" and moves(n.args[1]) for n in nodes))


class StableSteps:
    def __init__(self, system: System, state: IntegratorState, norm: Norm, boundary: float) -> None:
        """`system` has no tangents."""
        self._system, self._state, self._norm, self._boundary = system, state, norm, boundary
        code = self._code = system.code
        self.longest, self._next_check = code.cell(code.real), code.cell(code.real)
        self._mode = system.array()
        """In units of the tolerance."""

    def start(self, lanes: Lanes) -> None:
        self.longest.update(lanes, math.inf)
        self._next_check.update(lanes, _FIRST_CHECK)
        for i in self._system.components():
            self._mode.update(i, lanes, self._code.number(0))

    def after_step(self, length: Lanes, error: Lanes, passed: Lanes) -> None:
        code, state = self._code, self._state
        steps = state.steps.value.to(code.real.element)
        checks = passed & (steps >= self._next_check.value) & ~state.has_jump_due
        with code.when(checks.any()):
            share = self._radius(length, checks) * (1 / self._boundary)
            counts = (share > 0) & ((share < _NEAR) | (error > _LEAST_ERROR))
            self.longest.update(checks, code.where(counts, _STABLE * length / share, math.inf))
            self._next_check.update(checks, steps + code.minimum(steps, _MOST_STEPS_BETWEEN_CHECKS))

    def _radius(self, length: Lanes, lanes: Lanes) -> Lanes:
        """Times `length`. Two rounds, since an oscillator's pair of modes turn into each other."""
        system, state, code = self._system, self._state, self._code
        reach = code.maximum(code.epsilon**0.5 / self._norm.rtol.value, 1.0)
        mode, point = system.array(), system.array()
        for at in code.entries(system.states):
            turns = code.ramp(code.index(at)) * _GOLDEN_RATIO
            mode[at] = self._mode[at] + _FRESH * (turns - turns.intrinsic("floor") + 0.5)
        self._normalise(mode)
        growth = code.variable(code.number(1))
        for _ in code.count(0, 2):
            for i in system.components():
                point[i] = mode[i].times_plus(reach * self._tolerance(i), state.y[i])
            system.rates(state.t.value, point, mode)
            for i in system.components():
                mode[i] = (mode[i] - state.slope[i]) * length / (reach * self._tolerance(i))
            growth.value *= self._normalise(mode)
        is_known = growth.value.is_finite() & (growth.value > 0)
        for i in system.components():
            self._mode.update(i, lanes, code.where(is_known, mode[i], 0))
        return growth.value.intrinsic("sqrt")

    def _tolerance(self, i: Index) -> Lanes:
        return abs(self._state.y[i]).times_plus(self._norm.rtol.value, self._norm.atol[i])

    def _normalise(self, mode: Array) -> Lanes:
        """Gives the length that it had."""
        total = Accumulator(self._code, interleaved=self._system.problem.has_arrays)
        for i in self._system.components():
            total.update(i, partial(mode[i].times_plus, mode[i]))
        size = total.result().intrinsic("sqrt")
        inverse = 1 / size
        for i in self._system.components():
            mode[i] = mode[i] * inverse
        return size
