"""One step of dy = f dt + Σ g[k] dW[k]. With G = Σ g[k] ΔW[k], y gains

    euler:     f h + G,
    milstein:  f h + G + ½ (∂G/∂y) G - ½ h Σ (∂g[k]/∂y) g[k],    if the sources commute,
    sra1:      Rößler's two stages for additive noise (SIAM J. Numer. Anal. 48, 2010).

The step is a graph, so its derivatives along one path come as those of any other do.
"""

import functools
from collections.abc import Sequence

from ....problem import Problem
from ....symbolic.bounds import LENGTH
from ....symbolic.derivatives import tangents
from ....symbolic.graph import TIME, ZERO, Expr, substitute, symbols
from ...control.error_estimates import NullRule
from ..codegen.pullback import Pullback
from ..codegen.system import System
from ..codegen.wiener import Place
from ..ir.code import Array
from ..ir.values import Lanes
from .dense_output import DenseOutput
from .methods.tableau import StochasticScheme
from .protocol import AdjointStep


class Stochastic:
    """Its steps are fixed, so it has no error, and only `FixedSteps` can drive it."""

    order, is_stiff, taped_stages = 1, False, 0

    def __init__(self, scheme: StochasticScheme) -> None:
        self._order = scheme.order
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
        count = len(noise.sources) * (2 if self._order > 1 else 1)
        env.wiener.draw(place, length, env.arrays["increment"], count)
        return _new_states(system.problem, self._order)


class _Adjoint:
    """Saves lie at the starts of steps, so its dense output is the state there."""

    def __init__(
        self, method: Stochastic, pullback: Pullback, t: Lanes, t_new: Lanes, y: Array
    ) -> None:
        self._system, self._t, self._length, self._y = pullback.system, t, t_new - t, y
        wiener = self._system.env.wiener
        assert wiener
        roots = method.drawn(self._system, wiener.place(t), self._length)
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


@functools.lru_cache(maxsize=4)
def _new_states(problem: Problem, order: float) -> list[Expr]:
    assert problem.noise
    sources, y, f, h = problem.noise.sources, problem.states, problem.rates, LENGTH
    drawn = symbols("increment", 2 * len(sources))
    increments, others = drawn[: len(sources)], drawn[len(sources) :]

    def total(weights: Sequence[Expr]) -> list[Expr]:
        found = [ZERO] * len(y)
        for source, weight in zip(sources, weights, strict=True):
            for row, factor in source:
                found[row] += factor * weight
        return found

    if order > 1:
        # The integral of W over the step, divided by its length.
        means = [0.5 * (w + z * 3**-0.5) for w, z in zip(increments, others, strict=True)]
        rests = [w - mean for w, mean in zip(increments, means, strict=True)]
        late_means, late_rests = (substitute(total(x), {TIME: TIME + h}) for x in (means, rests))
        point = {x: x + 0.75 * h * a + 1.5 * b for x, a, b in zip(y, f, late_means, strict=True)}
        second = substitute(f, point | {TIME: TIME + 0.75 * h})
        rows = zip(y, f, second, total(means), late_rests, strict=True)
        return [x + (h * (1 / 3) * (a + 2 * b) + (early + late)) for x, a, b, early, late in rows]
    changes = noises = total(increments)
    if order == 1:
        bends = tangents(noises, dict(zip(y, noises, strict=True)))
        for source in sources:
            own = tangents([g for _, g in source], {y[row]: g for row, g in source})
            for (row, _), bend in zip(source, own, strict=True):
                bends[row] -= h * bend
        changes = [a + 0.5 * b for a, b in zip(noises, bends, strict=True)]
    return [x + (h * a + b) for x, a, b in zip(y, f, changes, strict=True)]
