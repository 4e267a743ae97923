"""Which member is in which lane. Threads claim shares of the members, and lanes draw on those."""

from ..stiffness import GAVE_UP
from .environment import Environment
from .integrator import Integrator
from .llvm.values import INDEX, Lanes

_IDLE_STEPS_WORTH_A_REFILL = 2
"""A refill costs every lane about this many steps, so it waits until as much has been lost."""


class Seating:
    def __init__(self, env: Environment) -> None:
        self._code, self._arguments = code, _ = env.code, env.arguments
        self._next, self._stop, self._done = (code.variable(code.index(0)) for _ in range(3))
        self.seated = code.variable(code.constant(code.mask, False))
        for lane in range(code.lanes):
            self._arguments.seat(lane, code.index(0))

    def release(self, lanes: Lanes, status: Lanes) -> None:
        self._done.value += (lanes & status.differs(GAVE_UP)).count()
        self.seated.value &= ~lanes

    def fill(self) -> None:
        """Give each empty lane the next member, while there is one."""
        code, arguments = self._code, self._arguments
        for lane in code.count(0, code.lanes):
            with code.when(~self.seated.value.lane(lane)):
                with code.when(self._next.value >= self._stop.value, rarely=True):
                    self._claim()
                with code.when(self._next.value < self._stop.value):
                    arguments.seat(lane, self._next.value)
                    self._next.value += 1
                    self.seated.value = self.seated.value.with_lane(lane, True)

    def _claim(self) -> None:
        code, arguments = self._code, self._arguments
        code.fetch_and_add(arguments.word_address("done"), self._done.value)
        self._done.value = code.constant(INDEX, 0)
        share = arguments.word("share")
        self._next.value = first = code.fetch_and_add(arguments.word_address("claimed"), share)
        self._stop.value = code.minimum(first + share, arguments.word("size"))


def solve_in_turn(env: Environment, integrator: Integrator) -> None:
    """A lane whose member has ended takes the next one, while the other lanes carry on."""
    code, at, seating = env.code, integrator.at, Seating(env)

    def advance(seated: Lanes) -> None:
        lost = code.variable(code.index(0))
        with code.loop() as go_on_if:
            active = at.is_under_way
            is_worth_it = lost.value < _IDLE_STEPS_WORTH_A_REFILL * code.lanes
            go_on_if(active.any() & is_worth_it & env.arguments.is_wanted)
            lost.value += (seated & ~active).count()
            integrator.advance(active)

    with code.loop() as go_on_if:
        empty = ~seating.seated.value
        seating.fill()
        seated = seating.seated.value
        go_on_if(seated.any() & env.arguments.is_wanted)
        integrator.begin(empty, seated)
        code.subroutine("advance", advance, seated)
        integrator.finish(ended := seated & ~at.is_under_way)
        seating.release(ended, at.status.value)
