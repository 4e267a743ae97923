"""One step of a model with noise, and its adjoint. `control.noise` has the formulas."""

from collections.abc import Sequence

from ....symbolic.graph import Expr
from ...control.error_estimates import NullRule
from ...control.noise import Place, increment_count, new_states
from ..codegen.pullback import Pullback
from ..codegen.system import System
from ..ir.code import Array
from ..ir.values import Lanes
from .dense_output import DenseOutput
from .methods.tableau import StochasticScheme
from .protocol import AdjointStep


class Stochastic:
    """Its steps are fixed, so it has no error, and only `FixedSteps` can drive it."""

    order, is_stiff, taped_stages = 1, False, 0

    def __init__(self, scheme: StochasticScheme) -> None:
        self._name = scheme.name
        self.boundary: float | None = None
        self.null_rules: list[NullRule] = []

    def advance(self, system: System, place: Place, t: Lanes, t_new: Lanes, y: Array) -> Array:
        return system.routine("advance", self.drawn(system, place, t_new - t), hot=True)(t, y)

    def adjoint_step(self, pullback: Pullback, t: Lanes, t_new: Lanes, y: Array) -> AdjointStep:
        return _Adjoint(self, pullback, t, t_new, y)

    def drawn(self, system: System, place: Place, length: Lanes) -> list[Expr]:
        """The new states, once the increments that they read have been drawn."""
        env, noise = system.env, system.problem.noise
        assert env.wiener
        assert noise
        env.arrays["length"][0] = length
        env.wiener.draw(place, length, env.arrays["increment"], increment_count(noise, self._name))
        return new_states(system.problem, self._name)


class _Adjoint:
    """Saves lie at the starts of steps, so its dense output is the state there."""

    def __init__(
        self, method: Stochastic, pullback: Pullback, t: Lanes, t_new: Lanes, y: Array
    ) -> None:
        self._system, self._t, self._length, self._y = pullback.system, t, t_new - t, y
        wiener = self._system.env.wiener
        assert wiener
        roots = method.drawn(self._system, wiener.grid.place(t), self._length)
        self._pull = pullback.routine("advance", roots, hot=True)
        self.seeds = [self._system.array()]

    def dense_output(self) -> DenseOutput:
        return DenseOutput(self._t, self._length, [self._y], [])

    def seed(self, by_part: Sequence[Array], lanes: Lanes) -> None:
        for i in self._system.components():
            self.seeds[0][i] = self._system.code.where(lanes, by_part[0][i], 0)

    def pull_back(self, cotangent: Array, lanes: Lanes) -> None:
        pulled = self._system.array()
        self._pull(self._t, self._y, cotangent, pulled)
        for i in self._system.components():
            cotangent.update(i, lanes, pulled[i] + self.seeds[0][i])
