"""Sizes in units of the tolerance."""

import math
from collections.abc import Callable

from .arguments import Arguments
from .llvm.values import Index, Lanes
from .system import System


class Norm:
    """The mean square over the states, or over their derivatives by one input: the worst of these.

    One mean over everything would let many accurate derivatives hide an inaccurate one.
    """

    def __init__(self, system: System, arguments: Arguments) -> None:
        self._system, self._arguments = system, arguments
        code = system.code
        self._rtol = code.cell(code.real)
        self._atol = system.array()

    def start(self) -> None:
        """A derivative by a large input is small, so its absolute tolerance shrinks with it."""
        system, code = self._system, self._system.code
        self._rtol.value = self._arguments.setting("rtol")
        shares = code.array(system.blocks)
        shares[0] = code.number(1)
        for column, index in enumerate(system.problem.wrt):
            shares[1 + column] = 1 / code.maximum(abs(system.inputs[index]), 1)
        for block in code.count(0, system.blocks):
            for state in code.count(0, system.states):
                atol = self._arguments.atol(state) * shares[block]
                self._atol[block * system.states + state] = code.maximum(atol, code.tiny)

    def worst(
        self,
        measured: Callable[[Index], tuple[Lanes, list[Lanes]]],
        factor: Lanes,
        blend: Callable[..., Lanes] = lambda only: only,
    ) -> Lanes:
        """The squared norm of `factor` times a vector; infinite if any of it is NaN.

        `measured` gives a component's own size and one or two values, whose sums of squares
        `blend` makes into one.
        """
        system, code = self._system, self._system.code
        worst = code.variable(code.number(0))
        for block in system.each_block():
            sums = [code.variable(code.number(0)) for _ in range(2)]
            for state in system.each_state():
                i = block * system.states + state
                size, values = measured(i)
                weight = factor / size.times_plus(self._rtol.value, self._atol[i])
                for total, value in zip(sums, values, strict=False):
                    scaled = value * weight
                    total.value = scaled.times_plus(scaled, total.value)
            own = blend(*(total.value for total in sums[: len(values)]))
            worst.value = code.maximum(worst.value, code.minimum(own, math.inf))
        return worst.value * (1 / system.states)
