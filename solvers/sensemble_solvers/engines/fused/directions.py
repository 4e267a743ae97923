"""The directions in which a solve carries derivatives, and the tolerance of each."""

from ...symbolic.graph import symbol, walk
from .environment import Environment
from .llvm.code import Array
from .llvm.values import INDEX, Index, Lanes
from .routines import Directions

_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Axes:
    """One for each entry of `wrt`."""

    def __init__(self, env: Environment) -> None:
        self._env, count = env, len(env.problem.wrt)
        self._window = env.code.array(2 * count)
        self.directions = Directions(count, lambda: count, self._window.at(count), stride=-1)
        self._wrt = env.code.constants(env.problem.wrt)

    def start(self) -> None:
        code, count = self._env.code, self.directions.most
        for at in code.count(0, 2 * count):
            self._window[at] = code.where(at.equals(count), 1.0, 0.0)

    def offset(self, y: Array) -> None:
        """The first derivatives are those of the initial values."""

    def share(self, direction: Index) -> Lanes:
        """A derivative by a large input is small, so its absolute tolerance shrinks with it."""
        return 1 / self._env.code.maximum(abs(self._env.inputs[self._wrt[direction]]), 1)


class Probes:
    """The mixed derivatives that an adjoint's solve carries, to keep its steps short enough.

    In one mixture a large derivative could hide the rest. So the first moves each input by its own
    size, and the last by at least 1, which is left out where that is the same. If `wrt` moves the
    initial values, one between them follows equal nudges to those.
    """

    def __init__(self, env: Environment) -> None:
        self._env, code, problem = env, env.code, env.problem
        wrt = {symbol("input", index) for index in problem.wrt}
        self._nudges = not wrt.isdisjoint(walk(problem.initial))
        most, self._count = 2 + self._nudges, code.cell(INDEX)
        seeds = code.array(most * len(wrt))
        self.directions = Directions(most, lambda: self._count.value, seeds, len(wrt))
        self._wrt = code.constants(problem.wrt)

    def start(self) -> None:
        code, directions = self._env.code, self.directions
        differs = code.variable(code.constant(code.mask, False))
        for at in code.count(0, directions.stride):
            size, weight = abs(self._env.inputs[self._wrt[at]]), self._weight(at)
            size = code.where(size.equals(0), 1.0, size)
            directions.seeds[at] = weight * size
            directions.seeds[at + directions.stride] = code.number(0)
            last = at + (directions.most - 1) * directions.stride
            directions.seeds[last] = weight * code.maximum(size, 1)
            differs.value |= size < 1
        self._count.value = differs.value.any().to("i64") + (directions.most - 1)

    def offset(self, y: Array) -> None:
        if self._nudges:
            code, states = self._env.code, len(self._env.problem.rates)
            for at in code.count(0, states):
                y[at + 2 * states] = code.where(y[at + states].equals(0), 0.0, self._weight(at))

    def share(self, direction: Index) -> Lanes:
        return self._env.code.number(1)

    def _weight(self, at: Lanes) -> Lanes:
        """No simple ratio relates these, so the derivatives do not cancel in a probe."""
        turns = at.to(self._env.code.real.element) * _GOLDEN_RATIO
        return (turns - turns.intrinsic("floor") + 1).spread()
