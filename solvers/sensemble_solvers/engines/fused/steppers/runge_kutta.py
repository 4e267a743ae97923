"""One step of an explicit Runge-Kutta method, with its error, dense output and adjoint:

    k[i] = f(t + c[i] h, y + h Σ a[i,j] k[j]),    y_new = y + h Σ b[j] k[j].

The last stage is the slope at y_new, and serves as the next step's first. With J[i] the Jacobian
at stage i, the adjoint runs through the stages backward:

    u[i] = h J[i]ᵀ (b[i] λ_new + Σ a[j,i] u[j]),    λ = λ_new + Σ u[i].
"""

import math
from collections.abc import Sequence

from ..codegen.pullback import Pullback
from ..codegen.system import System
from ..ir.accumulator import Accumulator
from ..ir.code import Array
from ..ir.values import Index, Lanes
from .dense_output import DenseOutput, column, combine
from .methods.tableau import Row, Tableau
from .norms import Norm
from .protocol import AdjointStep, Step


class RungeKutta:
    is_stiff = Tableau.is_stiff

    def __init__(self, tableau: Tableau) -> None:
        self._tableau, self.order, self.null_rules = (
            tableau,
            tableau.order,
            [tableau.check, tableau.error],
        )
        self.boundary: float | None = tableau.boundary
        self.taped_stages = len(tableau.stages)

    def step(
        self, system: System, t: Lanes, t_new: Lanes, y: Array, slope: Array, norm: Norm
    ) -> Step:
        return ExplicitStep(system, self._tableau, t, t_new, y, slope)

    def adjoint_step(self, pullback: Pullback, t: Lanes, t_new: Lanes, y: Array) -> AdjointStep:
        return ExplicitAdjoint(pullback, self._tableau, t, t_new, y)


class _Stages:
    """From `y` at clock `t`, where the slope is `first`, to the clock `t_new`."""

    def __init__(
        self, system: System, tableau: Tableau, t: Lanes, t_new: Lanes, y: Array, first: Array
    ) -> None:
        self._system, self._tableau = system, tableau
        self._t, self.t_new, self._y = t, t_new, y
        self.length = t_new - t
        self._h = self.length * system.env.direction.value
        self._k = [first]

    def _time(self, node: float) -> Lanes:
        """Exactly t_new at the end: rounding must not carry a stage past it."""
        return self.t_new if node == 1 else self.length.times_plus(node, self._t)

    def _move(self, row: Row, point: Array) -> None:
        for i in self._system.components():
            point[i] = combine(row, self._k, i).times_plus(self._h, self._y[i])

    def _add_stages(self, stages: Sequence[tuple[float, Row]], points: Sequence[Array]) -> None:
        for (node, row), point in zip(stages, points, strict=True):
            self._move(row, point)
            self._add_slope(self._time(node), point)

    def _add_slope(self, time: Lanes, point: Array) -> None:
        self._k.append(self._system.rates(time, point, activations=self._taped(len(self._k))))

    def _taped(self, stage: int) -> Array | None:
        """Its activations. The first stage was the last step's, and dense output's are rare."""
        on_tape = self._system.on_tape
        return on_tape(stage - 1) if on_tape and 0 < stage <= len(self._tableau.stages) else None

    def _dense_output(self, y_new: Array) -> DenseOutput:
        system, y, h, rows = self._system, self._y, self._h, self._tableau.dense
        terms = [system.array() for _ in range(3 + len(rows))]
        slope_new = self._k[len(self._tableau.stages)]
        for i in system.components():
            terms[0][i] = change = y_new[i] - y[i]
            terms[1][i] = bend = h.times_plus(self._k[0][i], -change)
            terms[2][i] = (-h).times_plus(slope_new[i], change - bend)
            for term, row in zip(terms[3:], rows, strict=True):
                term[i] = h * combine(row, self._k, i)
        rising = [depth % 2 == 0 for depth in range(len(terms))]
        return DenseOutput(self._t, self.length, [y, *terms], rising)


class ExplicitStep(_Stages):
    proposal: Lanes | None = None

    def __init__(
        self, system: System, tableau: Tableau, t: Lanes, t_new: Lanes, y: Array, first: Array
    ) -> None:
        super().__init__(system, tableau, t, t_new, y, first)
        self.y_new = system.array()
        self._add_stages(tableau.stages, [self.y_new] * len(tableau.stages))
        self.slope_new = self._k[-1]

    def estimate(self, i: Index) -> Lanes:
        return combine(self._tableau.error.weights, self._k, i)

    def outline(self, i: Index) -> tuple[Lanes, Lanes, Lanes]:
        direction = self._system.env.direction.value
        return self._k[0][i] * direction, self.slope_new[i] * direction, self.estimate(i) * self._h

    def error(self, norm: Norm) -> tuple[Lanes, Lanes]:
        code, tableau = self._system.code, self._tableau
        rules = tableau.error, tableau.check
        scales = [norm.scale(rule) for rule in rules]
        check = Accumulator(code)

        def estimates(i: Index) -> tuple[Lanes, list[Lanes]]:
            check.add(i, self.y_new[i] + self.slope_new[i])
            size = code.larger_size(self._y[i], self.y_new[i])
            return size, [
                combine(r.weights, self._k, i) * s for r, s in zip(rules, scales, strict=True)
            ]

        error = norm.worst(estimates, self.length)
        finite = check.result().is_finite()
        return code.where(finite, error, math.inf), finite

    def dense_output(self) -> DenseOutput:
        stages = self._tableau.dense_stages
        self._add_stages(stages, [self._system.array()] * len(stages))
        return self._dense_output(self.y_new)

    def dense_error(self, norm: Norm, dense: DenseOutput) -> Lanes | None:
        """What its highest term adds, which no polynomial of lower degree could stand in for.

        Extra stages can magnify an error that the step's own estimate passed, most of all in a
        long step near a steady state.
        """
        if not self._tableau.dense_stages:
            return None
        y, change, *_, highest = dense.parts
        share = self._system.code.number(2.0 ** (5 - 2 * (len(dense.parts) - 1)))
        return norm.worst(lambda i: (abs(y[i]) + abs(change[i]), [highest[i]]), share)

    def slip(self, dense: DenseOutput, t: Lanes, lanes: Lanes) -> None:
        """An explicit step resolves every mode, so the rates are the true slopes."""


class ExplicitAdjoint(_Stages):
    """Takes a step again, keeping its points, and then pulls cotangents back through it.

    The stages from the one at the new solution on matter only to dense output.
    """

    def __init__(
        self, pullback: Pullback, tableau: Tableau, t: Lanes, t_new: Lanes, y: Array
    ) -> None:
        system = pullback.system
        super().__init__(system, tableau, t, t_new, y, y)
        self._k, self._activations = [], dict[int, Array]()
        self._add_slope(t, y)
        self._pullback, self._main = pullback, len(tableau.stages)
        self._stages = [(0.0, {}), *tableau.stages, *tableau.dense_stages]
        self._points = [y, *(system.array() for _ in self._stages[1:])]
        self._pulled = [system.array() for _ in self._stages]
        self._weights = system.array()
        self.seeds = [system.array() for _ in range(self._main + 1)]
        """What dense output adds to the cotangent of each main stage, and last of y."""
        self._add_stages(self._stages[1 : self._main - 1], self._points[1 : self._main - 1])
        self._move(self._stages[self._main - 1][1], self._points[self._main - 1])

    def dense_output(self) -> DenseOutput:
        main = self._main
        self._add_slope(self._time(self._stages[main - 1][0]), self._points[main - 1])
        self._add_stages(self._stages[main:], self._points[main:])
        return self._dense_output(self._points[main])

    def seed(self, by_part: Sequence[Array], lanes: Lanes) -> None:
        system, main, solution = self._system, self._main, self._stages[self._main][1]
        bend = {stage: (stage == 0) - weight for stage, weight in solution.items()}
        twist = {stage: weight - bend[stage] for stage, weight in solution.items()} | {main: -1.0}
        rows = [{}, solution, bend, twist, *self._tableau.dense]
        rows += [row for _, row in self._stages[main:]]
        sources = [*by_part, *self._pulled[main:]]
        for stage in reversed(range(main, len(self._stages))):
            for i in system.components():
                self._weights[i] = self._h * combine(column(rows, stage), sources, i)
            self._pull_stage(stage)
        to_y = dict.fromkeys([0, *range(len(by_part), len(sources))], 1.0)
        for i in system.components():
            for stage, seed in enumerate(self.seeds):
                row = column(rows, stage) if stage < main else to_y
                seed[i] = system.code.where(lanes, combine(row, sources, i, self._h.like(0)), 0)

    def pull_back(self, cotangent: Array, lanes: Lanes) -> None:
        system, main = self._system, self._main
        rows, sources = (
            [row for _, row in self._stages[: main + 1]],
            [*self._pulled[:main], cotangent],
        )
        for stage in reversed(range(main)):
            for i in system.components():
                total = combine(column(rows, stage), sources, i, self.seeds[stage][i])
                self._weights[i] = self._h * total
            self._pull_stage(stage)
        every = dict.fromkeys(range(main + 1), 1.0)
        for i in system.components():
            cotangent.update(i, lanes, combine(every, sources, i, self.seeds[-1][i]))

    def _add_slope(self, time: Lanes, point: Array) -> None:
        system, own = self._system, None
        if (taped := self._taped(len(self._k))) is None and system.on_tape:
            own = self._activations[len(self._k)] = system.code.array(system.env.activations.length)
        self._k.append(taped or system.rates(time, point, activations=own))

    def _pull_stage(self, stage: int) -> None:
        time = self._time(self._stages[stage][0])
        if self._system.on_tape:
            self._system.env.activations.use(self._taped(stage) or self._activations[stage])
        self._pullback.rates(time, self._points[stage], self._weights, self._pulled[stage])
