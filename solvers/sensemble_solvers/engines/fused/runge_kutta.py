"""One step of an explicit Runge-Kutta method: its stages, its error and its dense output."""

import math
from collections.abc import Sequence

from .llvm.code import Array
from .llvm.values import Index, Lanes
from .methods.tableau import Row, Tableau
from .norms import Norm
from .system import System


def combine(row: Row, k: Sequence[Array], i: Index) -> Lanes:
    (stage, weight), *others = row.items()
    total = k[stage][i] * weight
    for stage, weight in others:
        total = k[stage][i].times_plus(weight, total)
    return total


class Step:
    """A trial step from `y` at clock `t`, where the slope is `first`, to the clock `t_new`."""

    def __init__(
        self, system: System, tableau: Tableau, t: Lanes, t_new: Lanes, y: Array, first: Array
    ) -> None:
        self._system, self._tableau = system, tableau
        self._t, self._t_new, self._y = t, t_new, y
        self.length = t_new - t
        self._h = self.length * system.direction.value
        self._k = [first]
        self.y_new = self._add_stages(tableau.stages)
        self.slope_new = self._k[-1]

    def _add_stages(self, stages: Sequence[tuple[float, Row]]) -> Array:
        """Returns the state at which the last of them was taken."""
        system, point = self._system, self._system.array()
        for c, row in stages:
            for i in system.components():
                point[i] = combine(row, self._k, i).times_plus(self._h, self._y[i])
            # Exactly t_new: rounding must not carry a stage past the end.
            t = self._t_new if c == 1 else self.length.times_plus(c, self._t)
            self._k.append(system.rates(t, point))
        return point

    def error(self, norm: Norm) -> tuple[Lanes, Lanes]:
        """The squared error in units of the tolerance, and whether the step is finite."""
        code, tableau = self._system.code, self._tableau
        rows = [tableau.error, *([tableau.coarse_error] if tableau.coarse_error else [])]
        check = code.variable(code.number(0))

        def estimates(i: Index) -> tuple[Lanes, list[Lanes]]:
            check.value += self.y_new[i] + self.slope_new[i]
            size = code.maximum(abs(self._y[i]), abs(self.y_new[i]))
            return size, [combine(row, self._k, i) for row in rows]

        error = norm.worst(estimates, self.length, _blend)
        finite = check.value.is_finite()
        return code.where(finite, error, math.inf), finite

    def dense_output(self) -> "DenseOutput":
        system, y, h = self._system, self._y, self._h
        self._add_stages(self._tableau.dense_stages)
        terms = [system.array() for _ in range(3 + len(self._tableau.dense))]
        check = system.code.variable(system.code.number(0))
        for i in system.components():
            terms[0][i] = change = self.y_new[i] - y[i]
            terms[1][i] = bend = h.times_plus(self._k[0][i], -change)
            terms[2][i] = (-h).times_plus(self.slope_new[i], change - bend)
            for term, row in zip(terms[3:], self._tableau.dense, strict=True):
                term[i] = h * combine(row, self._k, i)
            check.value += terms[-1][i]
        return DenseOutput(system, self._t, self.length, y, terms, check.value.is_finite())


def _blend(fine: Lanes, coarse: Lanes | None = None) -> Lanes:
    if coarse is None:
        return fine
    return fine * (fine / fine.code.maximum(coarse.times_plus(0.01, fine), 1e-30))


class DenseOutput:
    """y + θ(a + (1 - θ)(b + θ(c + (1 - θ)(...)))), where θ runs from 0 to 1 over the step."""

    def __init__(
        self, system: System, t: Lanes, length: Lanes, y: Array, terms: list[Array], finite: Lanes
    ) -> None:
        self._system, self._t, self._length, self._parts = system, t, length, [y, *terms]
        self.finite = finite

    def error(self, norm: Norm) -> Lanes:
        """What its highest term adds, which no polynomial of lower degree could stand in for.

        Extra stages can magnify an error that the step's own estimate passed, most of all in a
        long step near a steady state.
        """
        y, change, *_, highest = self._parts
        share = self._system.code.number(2.0 ** (5 - 2 * (len(self._parts) - 1)))
        return norm.worst(lambda i: (abs(y[i]) + abs(change[i]), [highest[i]]), share)

    def evaluate(self, t: Lanes, into: Array) -> None:
        theta = (t - self._t) / self._length
        factors = theta, 1 - theta
        for i in self._system.components():
            value = self._parts[-1][i]
            for depth in reversed(range(len(self._parts) - 1)):
                value = value.times_plus(factors[depth % 2], self._parts[depth][i])
            into[i] = value
