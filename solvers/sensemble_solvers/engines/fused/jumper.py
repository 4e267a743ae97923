"""Finding jumps and making them."""

import math

from ...problem import DUE, HALT, TIMER, Jumps
from ...status import Status
from ..jump_control import JumpControl, Search
from .dense_output import DenseOutput
from .llvm.values import Lanes
from .position import LaneArithmetic, Position
from .routines import Forward, refresh
from .system import System


class Jumper:
    def __init__(self, system: System, at: Position, jumps: Jumps) -> None:
        self._system, self._env, self._at, self._jumps = system, system.env, at, jumps
        self._code = code = system.code
        self._burst_start, self._burst = code.cell(code.real), code.cell(code.real)
        self._restart = code.cell(code.real)
        """The step that served after the last jump, which is the best guess after the next."""
        self._has_just_jumped = code.cell(code.mask)

    @property
    def control(self) -> JumpControl:
        code, setting = self._code, self._env.arguments.setting
        return JumpControl(
            LaneArithmetic(code),
            code.epsilon,
            setting("rounding"),
            setting("start"),
            self._at.end.value,
            self._env.discrete_count,
        )

    @property
    def stop(self) -> Lanes:
        stop: Lanes = self.control.stop(self._env.discrete[TIMER])
        return stop

    def start(self, lanes: Lanes) -> Lanes:
        """Returns whether the member's numbers are valid."""
        env, code = self._env, self._code
        self._set_discrete(lanes, Forward(env, "first_discrete", self._jumps.initial))
        for i in self._system.each_state():
            env.arrays["slip"].update(i, lanes, 0)
        self._burst_start.update(lanes, -math.inf)
        self._restart.update(lanes, math.inf)
        self._has_just_jumped.update(lanes, code.constant(code.mask, False))
        return env.discrete[HALT].equals(0)

    def jump(self, lanes: Lanes) -> None:
        system, at, code = self._system, self._at, self._code
        t = at.t.value
        after = system.routine("jump", self._jumps.states)(t, at.y)
        self._set_discrete(lanes, Forward(self._env, "next_discrete", self._jumps.discrete))
        system.update(lanes, at.y, after)
        refresh(self._env, after_jump=True)
        system.rates(t, at.y, at.slope)

        since, jumps, chatters = self.control.count_jump(
            t, self._burst_start.value, self._burst.value
        )
        self._burst_start.update(lanes, since)
        self._burst.update(lanes, jumps)
        status = self._env.discrete[HALT].to(code.whole.element)
        status = code.where(chatters, Status.TOO_MANY_EVENTS.value, status)
        at.status.update(lanes, code.where(system.is_finite(at.y), status, Status.NOT_FINITE.value))
        at.step.update(lanes, code.minimum(at.step.value, self._restart.value))
        self._has_just_jumped.value |= lanes

    def first_root(self, dense: DenseOutput, t_new: Lanes, lanes: Lanes) -> tuple[Lanes, Lanes]:
        """Where the step should end, and whether that is at a root."""
        system, code, control, t = self._system, self._code, self.control, self._at.t.value
        watch = Forward(self._env, "watch", [self._jumps.crossed, self._jumps.ahead], hot=True)
        point = code.array(system.states)
        cells = [code.variable(value) for value in control.begin_search(t, t_new, lanes)]
        with code.loop() as go_on_if:
            now = Search(*(cell.value for cell in cells))
            go_on_if((~now.done).any())
            dense.evaluate(now.probe, system.each_state(), point, self._env.arrays["slope"])
            seen = watch(now.probe, point)
            after = control.search(now, t_new - t, seen[0].differs(0), seen[1])
            for cell, value in zip(cells, after, strict=True):
                cell.value = value
        result = Search(*(cell.value for cell in cells))
        return result.high, result.found

    def meets_timer(self, t: Lanes) -> Lanes:
        latest: Lanes = t + self.control.slack(t)
        return self._env.discrete[TIMER] <= latest

    def after_step(self, passed: Lanes, lands: Lanes) -> None:
        self._restart.update(passed & self._has_just_jumped.value, self._at.step.value)
        self._has_just_jumped.value &= ~passed
        self._env.discrete.update(DUE, passed & lands, 1)

    def _set_discrete(self, lanes: Lanes, routine: Forward) -> None:
        values = routine(self._at.t.value, self._at.y)
        for index in self._code.count(0, self._env.discrete_count):
            self._env.discrete.update(index, lanes, values[index])
