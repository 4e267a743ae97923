"""The system that is integrated: the model's states, then their derivatives in each direction."""

from collections.abc import Callable, Iterator, Sequence

from ....memo import cached_property
from ....symbolic.graph import Expr
from ..ir.accumulator import all_finite
from ..ir.code import Array
from ..ir.values import Index, Lanes
from .environment import Environment
from .routines import Forward
from .steady import Directions

_SHORT_LOOP = 4


class System:
    """States are arrays and the rates are one subroutine, so a step's code does not grow with them.

    Even three states run faster so than unrolled, since a step's stages overflow the registers.
    """

    def __init__(self, env: Environment, directions: Directions | None = None) -> None:
        self.env, self.code, self.problem = env, env.code, env.problem
        self.directions, self.states = directions, env.problem.state_count
        self.on_tape: Callable[[int], Array] | None = None
        """Where the activations of each stage of the present step lie, from the second on."""
        self.most_blocks = 1 + (directions.most if directions else 0)

    def blocks(self) -> Index:
        return self.directions.count() + 1 if self.directions else 1

    def components(self) -> Iterator[Index]:
        return self.code.entries(self.blocks() * self.states, _SHORT_LOOP)

    def each_block(self) -> Iterator[Index]:
        return self.code.each(self.blocks(), 1)

    def each_state(self) -> Iterator[Index]:
        return self.code.entries(self.states, _SHORT_LOOP)

    def array(self) -> Array:
        return self.code.array(self.most_blocks * self.states)

    def routine(self, name: str, roots: Sequence[Expr], hot: bool = False) -> Forward:
        return Forward(self.env, name, roots, self.directions, hot)

    def rates(
        self, clock: Lanes, y: Array, into: Array | None = None, activations: Array | None = None
    ) -> Array:
        """The derivative by the model's time, which is `direction` times the clock."""
        if self.env.activations.are_kept:
            self.env.activations.use(activations or self._scrap)
        return self._rates(clock, y, into)

    @cached_property
    def _rates(self) -> Forward:
        env = self.env
        beside = env.activations.writes() if env.activations.are_kept else ()
        return Forward(env, "rates", self.problem.rates, self.directions, hot=True, beside=beside)

    @cached_property
    def _scrap(self) -> Array:
        return self.code.array(self.env.activations.length)

    def is_finite(self, y: Array) -> Lanes:
        return all_finite(self.code, y, self.blocks() * self.states)

    def update(self, lanes: Lanes, target: Array, source: Array) -> None:
        for i in self.components():
            target.update(i, lanes, source[i])
