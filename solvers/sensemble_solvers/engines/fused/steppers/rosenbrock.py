"""One step of a Rosenbrock method, with its error, dense output and adjoint. Stage i solves

    (M/(gamma h) - J) k[i] = f(t + c[i] h, y + Σ a[i,j] k[j]) + M Σ C[i,j] k[j]/h + d[i] h ∂f/∂t,

with the mass M, and J = ∂f/∂y at the step's start (Hairer and Wanner, Solving ODEs II, sections
IV.7 and VI.4). The last stage is the error estimate, and the last point plus that stage is y_new.

Derivatives are those of the step itself. So they solve with the states' own factorisation, and the
derivative of the Jacobian moves to their right-hand side.
"""

import math
from collections.abc import Sequence

from ....symbolic.derivatives import is_steep
from ....symbolic.graph import walk
from ..codegen.pullback import Pullback
from ..codegen.system import System
from ..ir.accumulator import Accumulator
from ..ir.code import Array
from ..ir.values import Index, Lanes
from .dense_output import DenseOutput, column, combine
from .mass import Mass
from .methods.tableau import RosenbrockTableau
from .norms import Norm
from .protocol import AdjointStep, Step
from .sparse import SparseMatrix

_CHECKED_AT = 0.25
"""Where dense output's error and the slope of that error are both at least half of their most."""


class Rosenbrock:
    is_stiff, taped_stages = RosenbrockTableau.is_stiff, 0

    def __init__(self, tableau: RosenbrockTableau) -> None:
        self._tableau, self.order, self.null_rules = tableau, tableau.order, [tableau.check]
        self.boundary: float | None = None

    def step(
        self, system: System, t: Lanes, t_new: Lanes, y: Array, slope: Array, norm: Norm
    ) -> Step:
        return RosenbrockStep(system, self._tableau, t, t_new, y, slope)

    def adjoint_step(self, pullback: Pullback, t: Lanes, t_new: Lanes, y: Array) -> AdjointStep:
        return RosenbrockAdjoint(pullback, self._tableau, t, t_new, y)


class _Stages:
    """From `y` at clock `t`, where the slope is `first`, to the clock `t_new`."""

    def __init__(
        self,
        system: System,
        tableau: RosenbrockTableau,
        t: Lanes,
        t_new: Lanes,
        y: Array,
        first: Array,
        points: Sequence[Array],
    ) -> None:
        self._system, self._tableau, self._t, self.t_new = system, tableau, t, t_new
        self._y, self._points, self.length = y, [y, *points], t_new - t
        self._h = self.length * system.env.direction.value
        self._per_h = 1 / self._h
        self._mass = Mass(system.code, system.problem, system.most_blocks)
        self._matrix = matrix = SparseMatrix(system.code, system.problem)
        self._jacobian = system.routine("jacobian", matrix.roots, hot=True)(t, y)
        self._is_sound = matrix.factorise(self._per_h * (1 / tableau.gamma), self._jacobian)
        self._k: list[Array] = []
        for stage in range(len(tableau.nodes)):
            self._add_stage(stage, first)

    def _time(self, stage: int) -> Lanes:
        node = self._tableau.nodes[stage]
        return self.t_new if node == 1 else self.length.times_plus(node, self._t)

    def _add_stage(self, stage: int, first: Array) -> None:
        system, tableau, k, point = self._system, self._tableau, self._k, self._points[stage]
        own, row = system.array(), tableau.points[stage]
        if stage == 0:
            for i in system.components():
                own[i] = first[i]
        else:
            builds_on_last = row == tableau.points[stage - 1] | {stage - 1: 1}
            for i in system.components():
                if builds_on_last:
                    point[i] = self._points[stage - 1][i] + k[-1][i]
                else:
                    point[i] = combine(row, k, i, self._y[i])
            system.rates(self._time(stage), point, own)
            for i in system.components():
                coupled = combine(tableau.couplings[stage], k, i)
                own[i] = coupled.times_plus(self._mass.times(i, self._per_h), own[i])
        drift = self._h * tableau.drift[stage]
        system.code.subroutine(
            f"{self._matrix.name}.stage", self._solve_stage, drift, own.address()
        )
        k.append(own)

    def _solve_stage(self, drift: Lanes, address: Lanes) -> None:
        system, matrix = self._system, self._matrix
        k = system.code.view(address)

        def solve(block: Index, is_derivative: bool) -> None:
            own, jacobian = (
                k.at(block * system.states),
                self._jacobian.at(block * matrix.length),
            )
            if matrix.is_forced:
                for i in system.each_state():
                    own[i] = jacobian[i + matrix.by_time].times_plus(drift, own[i])
            if is_derivative:
                matrix.add_product(jacobian, k, own)
            matrix.solve(own)

        solve(0, False)
        if system.directions:
            for block in system.code.count(1, system.blocks()):
                solve(block, True)

    def dense_output(self) -> DenseOutput:
        system, rows = self._system, [self._solution, *self._tableau.dense]
        terms = [system.array() for _ in rows]
        for i in system.components():
            for term, row in zip(terms, rows, strict=True):
                term[i] = combine(row, self._k, i)
        rising = [depth != 1 for depth in range(len(terms))]
        return DenseOutput(self._t, self.length, [self._y, *terms], rising)

    @property
    def _solution(self) -> dict[int, float]:
        return self._tableau.points[-1] | {len(self._tableau.nodes) - 1: 1.0}


class RosenbrockStep(_Stages):
    proposal: Lanes | None = None

    def __init__(
        self,
        system: System,
        tableau: RosenbrockTableau,
        t: Lanes,
        t_new: Lanes,
        y: Array,
        first: Array,
    ) -> None:
        self.y_new = point = system.array()
        super().__init__(system, tableau, t, t_new, y, first, [point] * (len(tableau.nodes) - 1))
        for i in system.components():
            point[i] += self._k[-1][i]
        self.slope_new = system.rates(t_new, point)

    def estimate(self, i: Index) -> Lanes:
        return self._k[-1][i]

    def outline(self, i: Index) -> tuple[Lanes, Lanes, Lanes]:
        """As an explicit step's, from dense output, since a stiff rate magnifies any error."""
        chord = self.y_new[i] - self._y[i]
        bends = [combine(row, self._k, i) for row in self._tableau.dense]
        scale = self._per_h * self._system.env.direction.value
        return (
            (chord + bends[0]) * scale,
            (chord - sum(bends[1:], bends[0])) * scale,
            self.estimate(i),
        )

    def error(self, norm: Norm) -> tuple[Lanes, Lanes]:
        code = self._system.code
        check, rule = Accumulator(code), self._tableau.check
        scale = norm.scale(rule)

        def estimate(i: Index) -> tuple[Lanes, list[Lanes]]:
            check.add(i, self.y_new[i] + self.slope_new[i])
            return self._size(i), [self._k[-1][i], combine(rule.weights, self._k, i) * scale]

        error, finite = norm.worst(estimate, code.number(1)), check.result().is_finite()
        return code.where(finite & self._is_sound, error, math.inf), finite

    def dense_error(self, norm: Norm, dense: DenseOutput) -> Lanes | None:
        """A stiff state can be exact at the ends of a step that is far too long between them.

        The defect, solved with the step's matrix, is about the error in fast and slow states alike.
        """
        system = self._system
        defect = self._defect(system, dense, self.length.times_plus(_CHECKED_AT, self._t))
        for block in system.each_block():
            self._matrix.solve(defect.at(block * system.states))
        return norm.worst(lambda i: (self._size(i), [defect[i]]), system.code.number(2))

    def slip(self, dense: DenseOutput, t: Lanes, lanes: Lanes) -> None:
        """A stiff state's rate magnifies its error, so dense output knows its slope better."""
        system, env = self._system, self._system.env
        defect, slow = self._defect(system, dense, t), system.code.array(system.states)
        for i in system.each_state():
            slow[i] = defect[i] * self._mass.times(i, self._per_h * (1 / self._tableau.gamma))
        self._matrix.solve(slow)
        for i in system.each_state():
            slip = self._mass.times(i, (defect[i] - slow[i]) * env.direction.value)
            env.arrays["slip"].update(i, lanes, slip)

    def _defect(self, system: System, dense: DenseOutput, t: Lanes) -> Array:
        point, defect = system.array(), system.array()
        dense.evaluate(t, system.components(), point, defect)
        rates = system.rates(t, point)
        for i in system.components():
            defect[i] = defect[i].times_plus(
                self._mass.times(i, system.env.direction.value), -rates[i]
            )
        return defect

    def _size(self, i: Index) -> Lanes:
        return self._system.code.maximum(abs(self._y[i]), abs(self.y_new[i]))


class RosenbrockAdjoint(_Stages):
    """Takes a step again, keeping its points, and then pulls cotangents back through it."""

    def __init__(
        self, pullback: Pullback, tableau: RosenbrockTableau, t: Lanes, t_new: Lanes, y: Array
    ) -> None:
        system, self._pullback = pullback.system, pullback
        points = [system.array() for _ in tableau.nodes[1:]]
        super().__init__(system, tableau, t, t_new, y, system.rates(t, y), points)
        self.seeds = [system.array() for _ in range(len(tableau.nodes) + 1)]
        """What dense output adds to the cotangent of each stage, and last of y."""
        self._is_steep = is_steep(walk(system.problem.rates))

    def seed(self, by_part: Sequence[Array], lanes: Lanes) -> None:
        code, rows = self._system.code, [{}, self._solution, *self._tableau.dense]
        for i in self._system.components():
            for stage, seed in enumerate(self.seeds):
                row = column(rows, stage) if stage < len(self._k) else {0: 1.0}
                seed[i] = code.where(lanes, combine(row, by_part, i, code.number(0)), 0)

    def pull_back(self, cotangent: Array, lanes: Lanes) -> None:
        system, tableau, matrix, code = self._system, self._tableau, self._matrix, self._system.code
        by_point = [*(system.array() for _ in self._k), cotangent, system.array()]
        by_side, by_jacobian = [system.array() for _ in self._k], code.array(matrix.length)
        code.clear(by_jacobian, matrix.length)
        for stage in reversed(range(len(self._k))):
            side, coupled = by_side[stage], column(tableau.couplings, stage)
            for i in system.components():
                weights = column([*tableau.points, self._solution], stage)
                total = combine(weights, by_point, i, self.seeds[stage][i])
                side[i] = (
                    combine(coupled, by_side, i).times_plus(self._mass.times(i, self._per_h), total)
                    if coupled
                    else total
                )
            matrix.solve(side, transposed=True)
            matrix.add_outer_product(side, self._k[stage], by_jacobian)
            if matrix.is_forced and tableau.drift[stage]:
                by_time, drift = by_jacobian.at(matrix.by_time), self._h * tableau.drift[stage]
                for i in system.components():
                    by_time[i] = side[i].times_plus(drift, by_time[i])
            self._pullback.rates(self._time(stage), self._points[stage], side, by_point[stage])
            self._drop_infinities(by_point[stage])
        pull_jacobian = self._pullback.routine("jacobian", matrix.roots, hot=True)
        pull_jacobian(self._t, self._y, by_jacobian, by_point[-1])
        self._drop_infinities(by_point[-1])
        every = dict.fromkeys(range(len(by_point)), 1.0)
        for i in system.components():
            cotangent.update(i, lanes, combine(every, by_point, i, self.seeds[-1][i]))

    def _drop_infinities(self, cotangent: Array) -> None:
        """The tangents were finite, so such a state does not move. The LU would spread it."""
        if self._is_steep:
            for i in self._system.components():
                cotangent[i] = self._system.code.where(cotangent[i].is_finite(), cotangent[i], 0)
