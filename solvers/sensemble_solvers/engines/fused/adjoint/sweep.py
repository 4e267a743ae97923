"""The checkpointed discrete adjoint: the exact derivative of the steps that were taken.

With each step or jump a map y[n+1] = Φ[n](y[n], p), and L the loss, it runs from last to first:

    λ[n] = (∂Φ[n]/∂y)ᵀ λ[n+1] + ∂L/∂y[n],
    dL/dp = ∂L/∂p + Σ (∂Φ[n]/∂p)ᵀ λ[n+1] + (∂y[0]/∂p)ᵀ λ[0].

A group of members is solved together, onto the tape. If it fits, nothing is repeated. If not, each
segment is run again from a checkpoint, last to first. Rejected steps contribute nothing.
"""

import math
from collections.abc import Callable

from ....memo import cached_property
from ....problem import Objective
from ....status import Status
from ....symbolic.graph import ZERO
from ...control.stiffness import GAVE_UP
from ..codegen.environment import Environment
from ..codegen.pullback import Pullback, Reverse
from ..codegen.routines import Forward, refresh
from ..integrate.integrator import Integrator, Taken
from ..integrate.scheduling import scheduler_for
from ..ir.accumulator import all_finite
from ..ir.code import Array
from ..ir.values import Lanes
from ..steppers.protocol import Stepper
from .tape import UNKNOWN, Record, Tape

SPOILT = 100
"""A status that no result has: the member must be solved again, alone."""


class Adjoint:
    def __init__(self, env: Environment, stepper: Stepper, integrator: Integrator) -> None:
        self._env, self._stepper, self._integrator = env, stepper, integrator
        self._code = code = env.code
        self._tape = Tape(env, carried_bytes=code.workspace_bytes, stages=stepper.taped_stages)
        self._pullback = Pullback(env)
        if env.activations.are_kept:
            integrator.system.on_tape = self._tape.next_activations
        self._system, self._objective = self._pullback.system, env.problem.objective or Objective()
        self._cotangent, self._pulled = self._system.array(), self._system.array()
        self._one, self._loss = code.array(1), code.cell(code.real)
        self._saves_left, self._status = code.cell(code.whole), code.cell(code.whole)
        self._seeds: list[Array] = []

    def solve_in_groups(self) -> None:
        code, scheduler = self._code, scheduler_for(self._env)
        self._one[0] = code.number(1)
        code.subroutine("clear_seeds", self._clear_seeds, last=True)
        with code.loop() as go_on_if:
            scheduler.fill()
            occupied = scheduler.occupied.value
            go_on_if(occupied.any() & self._env.arguments.is_wanted)
            self._integrator.begin(code.constant(code.mask, True), occupied)
            code.subroutine("sweep", self._sweep, occupied)
            code.subroutine("conclude", self._conclude, occupied, scheduler.last_turn.value)
            scheduler.release(occupied, self._status.value)

    def _sweep(self, occupied: Lanes) -> None:
        code, tape = self._code, self._tape
        segment, target = code.variable(code.index(0)), code.variable(code.index(UNKNOWN))
        tape.start()
        self._pullback.start()
        with code.loop() as go_on_if:
            go_on_if((target.value >= 0) & self._env.arguments.is_wanted)
            tape.keep(segment.value, target.value)
            code.subroutine("run_segment", self._run_segment)
            with code.when(
                target.value.equals(UNKNOWN) & ~self._integrator.state.is_under_way.any()
            ):
                self._turn_round(occupied)
                is_needed = (occupied & self._status.value.differs(GAVE_UP)).any()
                target.value = code.where(is_needed, segment.value, -1)
            is_reversed = segment.value.equals(target.value)
            segment.value += 1
            with code.when(is_reversed):
                code.subroutine("reverse_segment", self._reverse_segment)
                target.value -= 1
                with code.when(target.value >= 0):
                    segment.value = tape.return_to(target.value)
                    refresh(self._env, after_jump=True)

    def _run_segment(self) -> None:
        code, env, state, states = (
            self._code,
            self._env,
            self._integrator.state,
            self._system.states,
        )

        def note(lanes: Lanes, is_jump: bool) -> Record:
            record = self._tape.append()
            record.is_jump.value, record.lanes.value = code.index(is_jump), lanes
            record.t.value = state.t.value
            code.copy_array(record.y, state.y, states)
            return record

        def on_step(step: Taken) -> None:
            with code.when(step.lanes.any()):
                record = note(step.lanes, False)
                record.t_new.value, record.t_stop.value = step.t_new, step.t_stop
                record.saves_before.value = step.saves_before

        def on_jump(lanes: Lanes) -> None:
            record = note(lanes, True)
            code.copy_array(record.discrete, env.discrete, env.discrete_count)
            code.copy_array(record.slip, env.arrays["slip"], states * env.problem.needs_slip)

        self._tape.length.value = code.index(0)
        with code.loop() as go_on_if:
            active = state.is_under_way
            go_on_if(active.any() & self._tape.has_room & env.arguments.is_wanted)
            self._integrator.advance(active, on_step, on_jump)

    def _turn_round(self, occupied: Lanes) -> None:
        """Write the solve's results, and start from the cotangent of its last state."""
        state, save_at = self._integrator.state, self._integrator.save_at
        saves_before = save_at.cursor.value
        self._integrator.finish(occupied)
        self._status.value, self._loss.value = state.status.value, save_at.totals[0]
        self._saves_left.value = save_at.reached.value
        has_failed = self._status.value > Status.STOPPED
        self._pullback.counted.value = (
            occupied & ~has_failed if self._env.problem.shared else occupied
        )
        self._code.clear(self._cotangent, self._system.states)
        if self._objective.final is not ZERO:
            final = self._pullback.routine("final", [self._objective.final])
            self._pullback.only(occupied)
            final(state.t.value, state.y, self._one, self._cotangent)
        self._pull_saves(saves_before, lambda _: state.y, self._add_to_cotangent)

    def _conclude(self, occupied: Lanes, turn: Lanes) -> None:
        code, env, pullback = self._code, self._env, self._pullback
        start, count = env.arguments.setting("start"), len(env.problem.wrt)
        first = Forward(env, "plain_initial", env.problem.initial)(start, self._pulled)
        self._saves_left.update(self._status.value.equals(GAVE_UP), 0)
        self._pull_saves(code.constant(code.whole, 0), lambda _: first, self._add_to_cotangent)
        pullback.only(occupied)
        pullback.routine("initial", env.problem.initial)(
            start, first, self._cotangent, self._pulled
        )
        loss, gradient = self._loss.value, pullback.gradient()
        for at in code.count(0, count):
            gradient.update(at, loss.differs(loss) | ~pullback.counted.value, math.nan)
        is_flawed = (self._status.value <= Status.STOPPED) & ~all_finite(code, gradient, count)
        self._status.update(is_flawed, Status.NOT_FINITE.value)
        if env.problem.shared:
            self._share(is_flawed, turn)
        if count:
            env.arguments.write_rows("gradient", gradient, count, only=occupied)
        env.arguments.write("status", self._status.value.to("i8"), occupied)

    def _share(self, is_flawed: Lanes, turn: Lanes) -> None:
        """One member that failed on the way back has spoilt the sum of all in the lanes."""
        code, counted = self._code, self._pullback.counted.value
        is_sound = self._pullback.shared_is_finite() & ~(counted & is_flawed).any()
        with code.when(is_sound):
            self._pullback.add_shared(turn / self._env.arguments.word("share"))
        with code.when(~is_sound):
            self._status.update(counted, SPOILT if code.lanes > 1 else Status.NOT_FINITE.value)

    def _reverse_segment(self) -> None:
        code, length = self._code, self._tape.length.value
        for done in code.count(0, length):
            record = self._tape.record(length - 1 - done)
            with code.when(record.is_jump.value.equals(0)):
                self._reverse_step(record)
            if jumps := self._env.problem.jumps:
                with code.when(record.is_jump.value.differs(0)):
                    self._reverse_jump(record, self._pullback.routine("jump", jumps.states))

    def _reverse_jump(self, record: Record, routine: Reverse) -> None:
        code, env, states = self._code, self._env, self._system.states
        code.copy_array(env.discrete, record.discrete, env.discrete_count)
        code.copy_array(env.arrays["slip"], record.slip, states * env.problem.needs_slip)
        refresh(env, after_jump=True)
        self._pullback.only(record.lanes.value)
        routine(record.t.value, record.y, self._cotangent, self._pulled)
        self._system.update(record.lanes.value, self._cotangent, self._pulled)

    def _reverse_step(self, record: Record) -> None:
        code, system, lanes = self._code, self._system, record.lanes.value
        t, t_new, t_stop = record.t.value, record.t_new.value, record.t_stop.value
        system.on_tape = record.activations if self._env.activations.are_kept else None
        step = self._stepper.adjoint_step(self._pullback, t, t_new, record.y)
        self._seeds = step.seeds
        uses_dense = is_cut = lanes & (t_stop < t_new)
        if self._objective.term is not ZERO:
            uses_dense |= self._saves_left.value > record.saves_before.value
        with code.when(any_dense := uses_dense.any()):
            dense, point = step.dense_output(), system.array()
            by_part = [system.array() for _ in dense.parts]

            def add(time: Lanes, where: Lanes, cotangent: Array) -> None:
                weights = dense.weights(time)
                for i in system.components():
                    for total, weight in zip(by_part, weights, strict=True):
                        total[i] += code.where(where, weight * cotangent[i], 0)

            def state_at(time: Lanes) -> Array:
                dense.evaluate(time, system.components(), point)
                return point

            for total in by_part:
                code.clear(total, system.states)
            if self._env.problem.has_roots:
                add(t_stop, is_cut, self._cotangent)
                for i in system.components():
                    self._cotangent.update(i, is_cut, 0)
            self._pull_saves(record.saves_before.value, state_at, add)
            self._pullback.only(uses_dense)
            step.seed(by_part, uses_dense)
        self._pullback.only(lanes)
        step.pull_back(self._cotangent, lanes)
        with code.when(any_dense):
            code.subroutine("clear_seeds", self._clear_seeds, last=True)

    def _clear_seeds(self) -> None:
        for seed in self._seeds:
            self._code.clear(seed, self._system.states)

    def _pull_saves(
        self,
        down_to: Lanes,
        state_at: Callable[[Lanes], Array],
        add: Callable[[Lanes, Lanes, Array], None],
    ) -> None:
        """Hand `add` the time, the lanes and the state's cotangent of each save still to do."""
        if self._objective.term is ZERO:
            return
        code, save_at, left = self._code, self._integrator.save_at, self._saves_left
        with code.loop() as go_on_if:
            due = left.value > down_to
            go_on_if(due.any())
            left.value -= code.where(due, 1, 0)
            time = save_at.time_at(left.value)
            y = state_at(time)
            counts = due & save_at.load_data(left.value, y)
            self._pullback.only(counts)
            self._pull_term(time, y, self._one, self._pulled)
            add(time, counts, self._pulled)

    @cached_property
    def _pull_term(self) -> Reverse:
        return self._pullback.routine("term", [self._objective.term])

    def _add_to_cotangent(self, _: Lanes, lanes: Lanes, more: Array) -> None:
        for i in self._system.components():
            self._cotangent[i] += self._code.where(lanes, more[i], 0)
