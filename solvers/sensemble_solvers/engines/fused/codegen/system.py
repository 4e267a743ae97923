"""The system that is integrated: the model's states, then their derivatives in each direction."""

from collections.abc import Iterator, Sequence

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

    @cached_property
    def rates(self) -> Forward:
        """The derivative by the model's time, which is `direction` times the clock."""
        return self.routine("rates", self.problem.rates, hot=True)

    def is_finite(self, y: Array) -> Lanes:
        return all_finite(self.code, y, self.blocks() * self.states)

    def update(self, lanes: Lanes, target: Array, source: Array) -> None:
        for i in self.components():
            target.update(i, lanes, source[i])
