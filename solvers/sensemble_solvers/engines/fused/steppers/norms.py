"""Sizes in units of the tolerance: |e|² = mean((e[i] / (atol[i] + rtol |y[i]|))²).

With large arrays the largest term takes the place of the mean, which would hide a few among many.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

from ...control.error_estimates import NullRule
from ..codegen.arithmetic import LaneArithmetic
from ..codegen.system import System
from ..ir.accumulator import Accumulator
from ..ir.code import Array
from ..ir.values import Index, Lanes


class Norm:
    """The mean square over the states, or over their derivatives in one direction: the worst.

    One mean over everything would let many accurate derivatives hide an inaccurate one.
    """

    def __init__(self, system: System, order: int, rules: Sequence[NullRule]) -> None:
        code, self._system, self._order = system.code, system, order
        self.rtol = code.cell(code.real)
        self._scales = [(rule, code.cell(code.real)) for rule in rules if rule.order != self._order]
        """Those that depend on the tolerance."""
        self.atol = system.array()

    def start(self, share: Callable[[Index], Lanes] | None) -> None:
        """`share` gives the absolute tolerance of a direction, relative to that of the states."""
        system, code, arguments = self._system, self._system.code, self._system.env.arguments
        self.rtol.value = rtol = arguments.setting("rtol")
        for rule, scale in self._scales:
            scale.value = rule.scale(LaneArithmetic(code), rtol, self._order)
        for at in code.count(0, system.states):
            self.atol[at] = arguments.atol(at)
        for block in code.count(1, system.blocks()) if share else ():
            factor = share(block - 1)  # type: ignore[misc]
            for state in code.entries(system.states):
                atol = code.maximum(self.atol[state] * factor, code.tiny)
                self.atol[block * system.states + state] = atol

    def scale(self, rule: NullRule) -> Lanes | float:
        return next((scale.value for own, scale in self._scales if own == rule), rule.factor)

    def of(self, entry: Callable[[Index], Lanes], beside: Array, factor: Lanes) -> Lanes:
        return self.worst(lambda i: (abs(beside[i]), [entry(i)]), factor)

    def worst(
        self,
        measured: Callable[[Index], tuple[Lanes, list[Lanes]]],
        factor: Lanes,
    ) -> Lanes:
        """The squared norm of `factor` times a vector; infinite if any of it is NaN.

        `measured` gives a component's own size, and values whose squares are added.
        """
        system, code = self._system, self._system.code
        worst, is_largest = code.variable(code.number(0)), system.problem.has_arrays
        for block in system.each_block():
            total = Accumulator(code)
            for state in system.each_state():
                size, values = measured(i := block * system.states + state)
                tolerance = size.times_plus(self.rtol.value, self.atol[i])
                weight = code.rough_quotient(factor, tolerance)
                total.update(state, partial(self._with, [value * weight for value in values]))
            own = (
                total.result(code.maximum) if is_largest else code.minimum(total.result(), math.inf)
            )
            worst.value = code.maximum(worst.value, own)
        return worst.value if is_largest else worst.value * (1 / system.states)

    def _with(self, scaled: Sequence[Lanes], so_far: Lanes) -> Lanes:
        code, is_largest = self._system.code, self._system.problem.has_arrays
        total = code.number(0) if is_largest else so_far
        for value in scaled:
            total = value.times_plus(value, total)
        return code.maximum(code.minimum(total, math.inf), so_far) if is_largest else total
