"""Which member is in which lane. Threads claim shares of the members, and lanes draw on those."""

from ...control.stiffness import GAVE_UP
from ..codegen.environment import Environment
from ..ir.values import INDEX, Lanes
from .integrator import Integrator

_IDLE_STEPS_WORTH_A_REFILL = 2
"""A refill costs every lane about this many steps, so it waits until as much has been lost."""


class LaneScheduler:
    def __init__(self, env: Environment) -> None:
        self._code, self._arguments = code, _ = env.code, env.arguments
        self._next, self._stop, self._done = (code.variable(code.index(0)) for _ in range(3))
        self.last_turn = code.variable(code.index(0))
        self.occupied = code.variable(code.constant(code.mask, False))
        for lane in range(code.lanes):
            self._arguments.assign(lane, code.index(0))

    def release(self, lanes: Lanes, status: Lanes) -> None:
        self._done.value += (lanes & status.differs(GAVE_UP)).count()
        self.occupied.value &= ~lanes

    def fill(self) -> None:
        """Give each empty lane the next member, while there is one."""
        code, arguments = self._code, self._arguments
        for lane in code.count(0, code.lanes):
            with code.when(~self.occupied.value.lane(lane)):
                with code.when(self._next.value >= self._stop.value, rarely=True):
                    self._claim()
                with code.when(self._next.value < self._stop.value):
                    arguments.assign(lane, self._next.value)
                    self.last_turn.value = self._next.value
                    self._next.value += 1
                    self.occupied.value = self.occupied.value.with_lane(lane, True)

    def _claim(self) -> None:
        code, arguments = self._code, self._arguments
        code.fetch_and_add(arguments.word_address("done"), self._done.value)
        self._done.value = code.constant(INDEX, 0)
        share = arguments.word("share")
        self._next.value = first = code.fetch_and_add(arguments.word_address("claimed"), share)
        self._stop.value = code.minimum(first + share, arguments.word("size"))


class ThreadScheduler:
    """On a card the threads take the members from `claimed` on, one each, `share` apart."""

    def __init__(self, env: Environment) -> None:
        self._code, self._arguments = code, _ = env.code, env.arguments
        self._next = self.last_turn = code.variable(code.thread() + self._arguments.word("claimed"))
        self.occupied = code.variable(code.constant(code.mask, False))

    def release(self, lanes: Lanes, status: Lanes) -> None:
        self._next.value += self._arguments.word("share")

    def fill(self) -> None:
        self.occupied.value = self._next.value < self._arguments.word("size")
        with self._code.when(self.occupied.value):
            # A list of rows whose length only the card knows is filled up with -1.
            self.occupied.value = self._arguments.assign(0, self._next.value) >= 0


def scheduler_for(env: Environment) -> LaneScheduler | ThreadScheduler:
    return LaneScheduler(env) if env.code.is_vector else ThreadScheduler(env)


def solve_alone(env: Environment, integrator: Integrator) -> None:
    """A thread has one member at a time."""
    code, scheduler = env.code, ThreadScheduler(env)
    own = code.constant(code.mask, True)

    def solve() -> None:
        integrator.begin(own, own)
        with code.loop() as go_on_if:
            go_on_if(integrator.state.is_under_way & env.arguments.is_wanted)
            integrator.advance(own)
        integrator.finish(own)

    if code.solves_one_member:
        scheduler.fill()
        with code.when(scheduler.occupied.value):
            solve()
        return
    with code.loop() as go_on_if:
        scheduler.fill()
        go_on_if(scheduler.occupied.value & env.arguments.is_wanted)
        solve()
        scheduler.release(own, integrator.state.status.value)


def solve_in_turn(env: Environment, integrator: Integrator) -> None:
    """A lane whose member has ended takes the next one, while the other lanes carry on."""
    code, state, scheduler = env.code, integrator.state, LaneScheduler(env)

    def advance(occupied: Lanes) -> None:
        lost = code.variable(code.index(0))
        with code.loop() as go_on_if:
            active = state.is_under_way
            is_worth_it = lost.value < _IDLE_STEPS_WORTH_A_REFILL * code.lanes
            go_on_if(active.any() & is_worth_it & env.arguments.is_wanted)
            lost.value += (occupied & ~active).count()
            integrator.advance(active)

    with code.loop() as go_on_if:
        empty = ~scheduler.occupied.value
        scheduler.fill()
        occupied = scheduler.occupied.value
        go_on_if(occupied.any() & env.arguments.is_wanted)
        integrator.begin(empty, occupied)
        code.subroutine("advance", advance, occupied)
        integrator.finish(ended := occupied & ~state.is_under_way)
        scheduler.release(ended, state.status.value)
