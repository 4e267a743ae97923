"""Sizes in units of the tolerance."""

import math
from collections.abc import Callable

from .llvm.code import Array
from .llvm.values import Index, Lanes
from .system import System


class Norm:
    """The mean square over the states, or over their derivatives in one direction: the worst.

    One mean over everything would let many accurate derivatives hide an inaccurate one.
    """

    def __init__(self, system: System) -> None:
        self._system = system
        self.rtol = system.code.cell(system.code.real)
        self._atol = system.array()

    def start(self, share: Callable[[Index], Lanes] | None) -> None:
        """`share` gives the absolute tolerance of a direction, relative to that of the states."""
        system, code, arguments = self._system, self._system.code, self._system.env.arguments
        self.rtol.value = arguments.setting("rtol")
        for state in code.count(0, system.states):
            self._atol[state] = arguments.atol(state)
        for block in code.count(1, system.blocks()) if share else ():
            factor = share(block - 1)  # type: ignore[misc]
            for state in code.count(0, system.states):
                atol = code.maximum(self._atol[state] * factor, code.tiny)
                self._atol[block * system.states + state] = atol

    def of(self, entry: Callable[[Index], Lanes], beside: Array, factor: Lanes) -> Lanes:
        return self.worst(lambda i: (abs(beside[i]), [entry(i)]), factor)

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
                weight = factor / size.times_plus(self.rtol.value, self._atol[i])
                for total, value in zip(sums, values, strict=False):
                    scaled = value * weight
                    total.value = scaled.times_plus(scaled, total.value)
            own = blend(*(total.value for total in sums[: len(values)]))
            worst.value = code.maximum(worst.value, code.minimum(own, math.inf))
        return worst.value * (1 / system.states)
