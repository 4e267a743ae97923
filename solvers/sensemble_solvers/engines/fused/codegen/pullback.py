"""Reverse derivatives as subroutines, and the gradient that they add up to.

A routine's chain rule stops at each constant c(p) of the member, and sums that constant's cotangent
over the whole sweep. The rest, (∂c/∂p)ᵀ, is applied once at the end.
"""

from collections.abc import Sequence
from functools import partial

from ....memo import cached_property
from ....symbolic.derivatives import cotangents, pull_back
from ....symbolic.graph import ZERO, Expr, symbol, symbols, walk
from ..ir.code import Array
from ..ir.values import Lanes
from .environment import Environment
from .routines import Call, Program, stores
from .steady import CONSTANT
from .system import System


class Pullback:
    """Routines add to their pending sums in every lane. `commit` keeps that where it was meant."""

    def __init__(self, env: Environment) -> None:
        self.system, self._env, self._code = System(env), env, env.code
        self._routines: list[Reverse] = []
        self.uncommitted: dict[Reverse, None] = {}

    def start(self) -> None:
        def body() -> None:
            for routine in self._routines:
                for sums in (routine.pending, routine.totals):
                    self._code.clear(sums, len(routine.constants))

        self._code.subroutine("clear_gradient", body, last=True)

    def routine(self, name: str, roots: Sequence[Expr], hot: bool = False) -> "Reverse":
        self._routines.append(Reverse(self, f"pull_{name}", roots, hot))
        return self._routines[-1]

    @cached_property
    def rates(self) -> "Reverse":
        return self.routine("rates", self.system.problem.rates, hot=True)

    def commit(self, lanes: Lanes) -> None:
        """For the routines called since the last commit."""
        code = self._code
        for routine in self.uncommitted:
            for at in code.count(0, len(routine.constants)):
                routine.totals[at] += code.where(lanes, routine.pending[at], 0)
                routine.pending[at] = code.number(0)
        self.uncommitted.clear()

    def gradient(self) -> Array:
        """Once every routine has been made."""
        env, code = self._env, self._code
        constants = [node for routine in self._routines for node in routine.constants]
        weights, gradient, first = code.array(len(constants)), code.array(len(env.problem.wrt)), 0
        for routine in self._routines:
            code.copy_array(weights.at(first), routine.totals, len(routine.constants))
            first += len(routine.constants)
        wrt = [symbol("input", index) for index in env.problem.wrt]
        pulled = cotangents(constants, symbols("cotangent", len(constants)), wrt)
        program = Program(env, stores(env.steady.read(pulled, False)))
        given, into = weights.address(), gradient.address()
        program.run(
            "gradient", program.once, Call(code.number(0), given, given, given, into, code.index(0))
        )
        return gradient


class Reverse:
    """From cotangents of the roots, those of the states. Those of the constants are summed."""

    def __init__(self, pullback: Pullback, name: str, roots: Sequence[Expr], hot: bool) -> None:
        env = pullback.system.env
        self._pullback, self._code, self._name = pullback, env.code, env.code.unique(name)
        weights = symbols("cotangent", len(roots))
        pulled = pull_back(roots, weights, hot, lambda node: node.kinds <= CONSTANT)
        moved = {symbol("input", index) for index in env.problem.wrt}
        for node in walk(node for node in pulled if node.kinds <= CONSTANT):
            if not moved.isdisjoint(node.args):
                moved.add(node)
        self.constants = [node for node in pulled if node in moved and pulled[node] is not ZERO]
        self.pending, self.totals = (env.code.array(len(self.constants)) for _ in range(2))
        states = symbols("state", env.problem.state_count)
        found = env.steady.read([pulled.get(node, ZERO) for node in states + self.constants], hot)
        sums = [(root, partial(self._add, at)) for at, root in enumerate(found[len(states) :])]
        self._program = Program(env, [*stores(found[: len(states)]), *sums], hot=hot)

    def __call__(self, clock: Lanes, y: Array, weights: Array, into: Array) -> None:
        self._pullback.uncommitted[self] = None
        addresses = (array.address() for array in (y, weights, into))
        self._code.subroutine(self._name, self._body, clock, *addresses)

    def _add(self, at: int, _: Call, value: Lanes) -> None:
        self.pending[at] += value

    def _body(self, clock: Lanes, y: Lanes, weights: Lanes, into: Lanes) -> None:
        call = Call(clock, y, weights, y, into, self._code.index(0))
        self._program.run(self._name, self._program.once, call)
