"""One step of a Taylor method, with its error, dense output and adjoint:

    y(t + θ h) = y + Σ y[k] θ^k,    k = 1 ... p.

The series is made for the planned step h, and θ is then chosen so that its last two terms meet the
tolerance. That speaks only of the start. So the step's error is judged at its end, by the defect:
the slope of the series less the rates there.
"""

import math
from collections.abc import Sequence

from ....symbolic.bounds import LENGTH
from ....symbolic.graph import Expr
from ....symbolic.series import solution_series
from ...control.error_estimates import NullRule
from ..codegen.elementary import rough_power
from ..codegen.pullback import Pullback
from ..codegen.routines import Forward
from ..codegen.system import System
from ..ir.code import Array
from ..ir.values import Index, Lanes
from .dense_output import DenseOutput
from .methods.tableau import TaylorSeries
from .norms import Norm
from .protocol import AdjointStep, Step

_LAST_TERM = 0.3
"""In tolerances."""
_DEFECT_IN_ERROR = 0.25
"""A smooth defect grows as θ^p and leaves 1/(p + 1) of itself, but that of a corner leaves half."""
_NEARLY_WHOLE = 0.97
_ROOM, _MOST_GROWTH = 1.5, 10
"""A step is planned too long on purpose, since it can only be cut."""


class Taylor:
    is_stiff, taped_stages = TaylorSeries.is_stiff, 0

    def __init__(self, series: TaylorSeries) -> None:
        self.order, self.null_rules = series.order, [NullRule({}, series.order - 1)]
        self.boundary: float | None = series.boundary

    def step(
        self, system: System, t: Lanes, t_new: Lanes, y: Array, slope: Array, norm: Norm
    ) -> Step:
        return TaylorStep(system, self, t, t_new, y, slope, norm)

    def adjoint_step(self, pullback: Pullback, t: Lanes, t_new: Lanes, y: Array) -> AdjointStep:
        return TaylorAdjoint(pullback, self.order, t, t_new, y)


class _Series:
    def __init__(self, system: System, order: int, t: Lanes, t_new: Lanes, y: Array) -> None:
        self._system, self._order, self._t, self._y = system, order, t, y
        self._planned = t_new - t
        by_order = solution_series(system.problem.rates, order, LENGTH)
        self._roots: list[Expr] = [term for terms in by_order for term in terms]

    def _set_length(self) -> None:
        env = self._system.env
        env.arrays["length"][0] = self._planned * env.direction.value

    def _expand(self) -> DenseOutput:
        system, order = self._system, self._order
        self._set_length()
        routine = Forward(system.env, "series", self._roots, system.directions, True, layers=order)
        terms, size = routine(self._t, self._y), system.most_blocks * system.states
        parts = [self._y, *(terms.at(k * size) for k in range(order))]
        return DenseOutput(self._t, self._planned, parts, [True] * order)


class TaylorStep(_Series):
    def __init__(
        self,
        system: System,
        method: Taylor,
        t: Lanes,
        t_new: Lanes,
        y: Array,
        first: Array,
        norm: Norm,
    ) -> None:
        super().__init__(system, method.order, t, t_new, y)
        code, self._first, self._dense = system.code, first, self._expand()
        *_, before, last = self._dense.parts
        scale = norm.scale(method.null_rules[0])
        size = norm.worst(
            lambda i: (abs(y[i]), [last[i], before[i] * scale]), code.number(1 / _LAST_TERM)
        )
        share = rough_power(size, -0.5 / method.order)
        self.t_new = code.where(share < _NEARLY_WHOLE, self._planned.times_plus(share, t), t_new)
        self.length = self.t_new - t
        self.proposal: Lanes | None = self._planned * code.minimum(_ROOM * share, _MOST_GROWTH)
        self.y_new, self._slope_of_series = system.array(), system.array()
        self._dense.evaluate(self.t_new, system.components(), self.y_new, self._slope_of_series)
        self.slope_new = system.rates(self.t_new, self.y_new)

    def estimate(self, i: Index) -> Lanes:
        direction = self._system.env.direction.value
        return self.slope_new[i].times_plus(direction, -self._slope_of_series[i])

    def outline(self, i: Index) -> tuple[Lanes, Lanes, Lanes]:
        direction = self._system.env.direction.value
        error = self.estimate(i) * (_DEFECT_IN_ERROR * self.length)
        return self._first[i] * direction, self.slope_new[i] * direction, error

    def error(self, norm: Norm) -> tuple[Lanes, Lanes]:
        code = self._system.code
        check = code.variable(code.number(0))

        def defect(i: Index) -> tuple[Lanes, list[Lanes]]:
            check.value += self.y_new[i] + self.slope_new[i]
            return code.larger_size(self._y[i], self.y_new[i]), [self.estimate(i)]

        error = norm.worst(defect, _DEFECT_IN_ERROR * self.length)
        finite = check.value.is_finite()
        return code.where(finite, error, math.inf), finite

    def dense_output(self) -> DenseOutput:
        return self._dense

    def dense_error(self, norm: Norm, dense: DenseOutput) -> Lanes | None:
        """The series is more accurate within the step than at its end."""
        return None

    def slip(self, dense: DenseOutput, t: Lanes, lanes: Lanes) -> None:
        """An explicit step resolves every mode, so the rates are the true slopes."""


class TaylorAdjoint(_Series):
    """The series is one graph, so its transpose is that graph's reverse derivative."""

    def __init__(self, pullback: Pullback, order: int, t: Lanes, t_new: Lanes, y: Array) -> None:
        super().__init__(pullback.system, order, t, t_new, y)
        self._pullback = pullback
        self.seeds = [self._system.array() for _ in range(order + 1)]
        """What dense output adds to the cotangent of y, and of each term."""

    def dense_output(self) -> DenseOutput:
        return self._expand()

    def seed(self, by_part: Sequence[Array], lanes: Lanes) -> None:
        for i in self._system.components():
            for seed, part in zip(self.seeds, by_part, strict=True):
                seed[i] = self._system.code.where(lanes, part[i], 0)

    def pull_back(self, cotangent: Array, lanes: Lanes) -> None:
        system = self._system
        weights, pulled = system.code.array(len(self._roots)), system.array()
        for i in system.components():
            for k, seed in enumerate(self.seeds[1:]):
                weights[i + k * system.states] = cotangent[i] + seed[i]
        self._set_length()
        self._pullback.routine("series", self._roots, hot=True)(self._t, self._y, weights, pulled)
        for i in system.components():
            cotangent.update(i, lanes, cotangent[i] + self.seeds[0][i] + pulled[i])
