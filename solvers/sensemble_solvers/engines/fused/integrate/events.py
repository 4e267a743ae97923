"""Finding jumps, and making them: y⁺ = G(t, y⁻, p), where G's derivative has the saltation term."""

import math
from collections.abc import Callable
from typing import TypeVar

from ....problem import AT_REST, DUE, HALT, TIMER, Jumps
from ....status import Status
from ....symbolic.graph import Expr
from ...control.roots import JumpControl, Scan, Search
from ..codegen.arithmetic import LaneArithmetic
from ..codegen.routines import Forward, refresh
from ..codegen.system import System
from ..ir.code import Array
from ..ir.values import Lanes
from ..steppers.dense_output import DenseOutput
from .recording import Recorder
from .state import IntegratorState

_Loop = TypeVar("_Loop", Scan, Search)


class EventHandler:
    def __init__(
        self, system: System, state: IntegratorState, jumps: Jumps, history: Recorder | None
    ) -> None:
        self._history = history
        self._system, self._env, self._state, self._jumps = system, system.env, state, jumps
        self._code = code = system.code
        self._burst_start, self._burst = code.cell(code.real), code.cell(code.real)

    @property
    def control(self) -> JumpControl:
        code, setting = self._code, self._env.arguments.setting
        return JumpControl(
            LaneArithmetic(code),
            code.epsilon,
            setting("rounding"),
            self._env.origin.value,
            setting("start"),
            self._state.end.value,
            self._env.discrete_count,
        )

    @property
    def stop(self) -> Lanes:
        stop: Lanes = self.control.stop(self._env.discrete[TIMER])
        return stop

    def start(self, lanes: Lanes) -> Lanes:
        """Returns whether the member's numbers are valid."""
        env = self._env
        self._set_discrete(lanes, Forward(env, "first_discrete", self._jumps.initial))
        for i in self._system.each_state():
            env.arrays["slip"].update(i, lanes, 0)
        self._burst_start.update(lanes, -math.inf)
        return env.discrete[HALT].equals(0)

    def jump(self, lanes: Lanes) -> None:
        system, state, code = self._system, self._state, self._code
        t = state.t.value
        after = system.routine("jump", self._jumps.states)(t, state.y)
        self._set_discrete(lanes, Forward(self._env, "next_discrete", self._jumps.discrete))
        system.update(lanes, state.y, after)
        if self._history:
            self._history.after_jump(lanes)
        refresh(self._env, after_jump=True)
        system.rates(t, state.y, state.slope)

        since, jumps, chatters = self.control.count_jump(
            t, self._burst_start.value, self._burst.value
        )
        self._burst_start.update(lanes, since)
        self._burst.update(lanes, jumps)
        status = self._env.discrete[HALT].to(code.whole.element)
        if system.problem.is_steady:
            state.t.update(lanes & status.equals(AT_REST), state.end.value)
            status = code.maximum(status, Status.OK.value)
        status = code.where(chatters, Status.TOO_MANY_EVENTS.value, status)
        state.status.update(
            lanes, code.where(system.is_finite(state.y), status, Status.NOT_FINITE.value)
        )

    def first_root(self, dense: DenseOutput, t_new: Lanes, lanes: Lanes) -> tuple[Lanes, Lanes]:
        """Where the step should end, and whether that is at a root."""
        system, env, jumps, control = self._system, self._env, self._jumps, self.control
        arrays, t = env.arrays, self._state.t.value
        point, fourth = self._code.array(system.states), self._code.array(system.states)
        for i in system.each_state():
            fourth[i] = dense.remainder(i)

        def look(name: str, root: Expr, probe: Lanes) -> Array:
            return Forward(env, name, [jumps.crossed, root], hot=True).unfused()(probe, point)

        def scan(now: Scan) -> Scan:
            arrays["length"][0] = width = now.probe - now.low
            share = width / (t_new - t)
            for i in system.each_state():
                arrays["remainder"][i] = fourth[i] * ((share * share) * (share * share))
            before = arrays["state_before"], arrays["slope_before"]
            dense.evaluate(now.low, system.each_state(), *before)
            dense.evaluate(now.probe, system.each_state(), point, arrays["slope"])
            seen = look("scan", jumps.may_hide, now.probe)
            return control.scan(now, t_new - t, seen[0].differs(0), seen[1].differs(0))

        def search(now: Search) -> Search:
            dense.evaluate(now.probe, system.each_state(), point, arrays["slope"])
            seen = look("watch", jumps.ahead, now.probe)
            return control.search(now, t_new - t, seen[0].differs(0), seen[1])

        bracket = self._until_done(scan, control.begin_scan(t, t_new, lanes))
        return self._until_done(search, control.begin_search(bracket)).high, bracket.found

    def _until_done(self, advance: Callable[[_Loop], _Loop], first: _Loop) -> _Loop:
        cells = [self._code.variable(value) for value in first]
        with self._code.loop() as go_on_if:
            now = type(first)(*(cell.value for cell in cells))
            go_on_if((~now.done).any())
            for cell, value in zip(cells, advance(now), strict=True):
                cell.value = value
        return type(first)(*(cell.value for cell in cells))

    def meets_timer(self, t: Lanes) -> Lanes:
        meets: Lanes = self.control.meets(self._env.discrete[TIMER], t)
        return meets

    def after_step(self, passed: Lanes, lands: Lanes) -> None:
        self._env.discrete.update(DUE, passed & lands, 1)

    def _set_discrete(self, lanes: Lanes, routine: Forward) -> None:
        values = routine(self._state.t.value, self._state.y)
        for index in self._code.count(0, self._env.discrete_count):
            self._env.discrete.update(index, lanes, values[index])
