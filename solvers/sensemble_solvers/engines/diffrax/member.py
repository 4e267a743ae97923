"""One member's whole job as a pure JAX function."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...problem import ENDLESS, SHARED_GRADIENT, Noise, Objective, Problem
from ...spaces import sum_of_rows
from ...status import FIRST_FAILURE, Status, of_steady_solve
from ...symbolic.graph import ZERO
from ..control.noise import Grid
from ..control.roots import JumpControl
from ..control.step_size import NEARLY_ZERO
from .adjoint import solve_and_pull_back
from .evaluation import compute
from .events import EventHandler
from .expressions import Function
from .field import Field
from .fixed_steps import FixedStepper, Stochastic
from .loops import MEMBERS, JaxArithmetic
from .sizes import PROBES
from .stepping import METHODS, IntegratorState, Stepper

_RATIOS = ((1 + 5**0.5) / 2, 1 - 0.5**0.5)


class Member(NamedTuple):
    inputs: Any
    end: Any
    longest_step: Any
    saves: Any
    slots: Any
    data: Any
    """[time, column], in the result's order of times."""


class Shared(NamedTuple):
    direction: Any
    origin: Any
    start: Any
    rounding: Any
    rtol: Any
    patience: Any
    atol: Any
    table: Any
    max_steps: Any
    common: list[Any]

    def time(self, clock: Any) -> Any:
        return self.direction * (clock + self.origin)


def solve_members(
    problem: Problem, method: str, adjoint: bool, members: Member, shared: Shared
) -> dict[str, Any]:
    """Each array of `members`, and of the result, has a leading axis of members. See `summed`."""

    def solve_one(member: Member) -> dict[str, Any]:
        solve = _Solve(problem, method, member, shared)
        return solve.in_reverse() if adjoint else solve.forward()

    return jax.vmap(solve_one, axis_name=MEMBERS)(members)


def summed(xp: Any, found: dict[str, Any], is_new: Any) -> Any:
    """The shared gradient of a chunk. `is_new` is false for the members that only pad it."""
    counts = is_new & (found["status"] < FIRST_FAILURE.value)
    return sum_of_rows(xp.where(counts[:, None], found[SHARED_GRADIENT], 0))


class _Solve:
    def __init__(self, problem: Problem, method: str, member: Member, shared: Shared) -> None:
        self.problem, self.method, self.member, self.shared = problem, method, member, shared
        self.objective = problem.objective or Objective()
        self.known = {"input": member.inputs, "table": shared.table, "common": shared.common}
        self.known["span"] = (member.end - shared.start)[None]
        self.initial, self.outputs, self.term, self.final_term = (
            Function(roots, problem)
            for roots in (
                problem.initial,
                problem.outputs,
                [self.objective.term],
                [self.objective.final],
            )
        )
        self.wrt = np.array(problem.wrt, np.int32)
        self.magnitudes = jnp.fmax(abs(member.inputs[self.wrt]), 1)

    def forward(self) -> dict[str, Any]:
        """Derivatives are extra states, so that they are under error control."""
        inputs = self.member.inputs
        seeds = jnp.eye(len(self.wrt), dtype=inputs.dtype)
        # A derivative by a large input is small, so its absolute tolerance shrinks with it.
        stepper, start = self._begin(seeds, self.magnitudes)
        final, saved = stepper.run(
            start, jnp.zeros((len(self.member.saves), *start.y.shape), inputs.dtype)
        )
        if not self.problem.objective:
            return self._report(final, saved, seeds, {})

        def value(function: Function, time: Any, y: Any, data: Any) -> Any:
            return function.forward(time, y, self.known | {"data": data}, seeds)[:, 0]

        totals = self._total(value, final, saved, final.y)
        return self._report(final, saved, seeds[:0], {"loss": totals[0], "gradient": totals[1:]})

    def in_reverse(self) -> dict[str, Any]:
        inputs = self.member.inputs
        seeds, offsets = self._probes()
        stepper, start = self._begin(seeds, jnp.ones(PROBES, inputs.dtype), offsets)
        shares = 1 + np.arange(self.problem.state_count) * _RATIOS[0] % 1
        stepper = replace(stepper, dithered=shares.astype(inputs.dtype))
        nothing = stepper.field.no_gradient

        def loss(saved: Any, last: Any, inputs: Any, final: IntegratorState) -> Any:
            def value(function: Function, time: Any, y: Any, data: Any) -> Any:
                return function.reversible(time, y[0], inputs, self.known | {"data": data})

            return self._total(value, final, saved[:, None], last[None])[0]

        def cotangents(final: IntegratorState, saved: Any) -> Any:
            return jax.grad(loss, (0, 1, 2))(saved[:, 0], final.y[0], nothing, final)

        saved = jnp.zeros((len(self.member.saves), *start.y[:1].shape), inputs.dtype)
        final, saved, pull = solve_and_pull_back(stepper, start, saved, cotangents)
        total = loss(saved[:, 0], final.y[0], nothing, final)
        gradient = pull.inputs + self.initial.pull(start.t, start.y[0], self.known, pull.y)[1]
        gradient = jnp.where(jnp.isnan(total), jnp.nan, gradient)
        found = {"loss": total, "gradient": gradient[: len(self.wrt)]}
        if self.problem.shared:
            found[SHARED_GRADIENT] = gradient[len(self.wrt) :]
        return self._report(final._replace(y=final.y[:1]), saved, seeds[:0], found)

    def _probes(self) -> tuple[Any, Any]:
        """Seeds and first states of the mixed derivatives that an adjoint's solve carries.

        They keep the steps short enough for derivatives, also where the state is at rest. In one
        mixture a large derivative could hide the rest, so one probe moves each input by its own
        size, one by at least 1, and one only follows equal changes of the initial state.
        """
        inputs, count = self.member.inputs, len(self.wrt)
        # No simple ratio relates these weights, so the derivatives do not cancel in all probes.
        weights, others = (1 + np.outer(_RATIOS, np.arange(count)) % 1).astype(inputs.dtype)
        sizes = jnp.where(inputs[self.wrt] == 0, 1, abs(inputs[self.wrt]))
        # An input at 0 leaves no trace in the states, so then the second moves only such inputs.
        is_left_out = (inputs[self.wrt] == 0).any() & (abs(inputs[self.wrt]) > NEARLY_ZERO)
        others = jnp.where(is_left_out, 0, others)
        seeds = jnp.stack([weights * sizes, others * self.magnitudes, jnp.zeros_like(sizes)])
        if self.problem.has_arrays:
            return self._probes_of_arrays(seeds)
        nothing = jnp.zeros((1 + count, self.problem.state_count), inputs.dtype)
        each = jnp.eye(count, dtype=inputs.dtype)
        moves = self.initial.forward(self.shared.start, nothing, self.known, each)[1:]
        largest = abs(moves).max(axis=1, keepdims=True)
        mixed = (weights[:, None] * moves / jnp.where(largest == 0, 1, largest)).sum(axis=0)
        return seeds, jnp.zeros((PROBES, len(mixed)), inputs.dtype).at[-1].set(mixed)

    def _probes_of_arrays(self, seeds: Any) -> tuple[Any, Any]:
        """The first also moves the shared arrays, and the last each state that the first moves."""
        count, dtype = self.problem.state_count, seeds.dtype
        seeds = jnp.hstack([seeds, np.eye(PROBES, 1, dtype=dtype)])
        nothing = jnp.zeros((PROBES, count), dtype)
        moves = self.initial.forward(self.shared.start, nothing[:2], self.known, seeds[:1])[1]
        weights = (1 + np.arange(count) * _RATIOS[0] % 1).astype(dtype)
        return seeds, nothing.at[-1].set(jnp.where(moves == 0, 0, weights))

    def _begin(self, seeds: Any, sizes: Any, offsets: Any = 0) -> tuple[Stepper, IntegratorState]:
        member, shared, inputs, problem = self.member, self.shared, self.member.inputs, self.problem
        rates = Function(problem.rates, problem, tame=True)
        field, events = (
            Field(problem, rates, self.known, seeds, shared.direction, shared.origin, member.end),
            None,
        )
        if jumps := problem.jumps:
            numbers = (shared.rounding, shared.origin, shared.start, member.end, len(jumps.initial))
            control = JumpControl(JaxArithmetic(), float(np.finfo(inputs.dtype).eps), *numbers)
            events = EventHandler(jumps, field, control)
        atol = jnp.concatenate([shared.atol[None], shared.atol / sizes[:, None]])
        atol = jnp.maximum(atol, np.finfo(atol.dtype).tiny)
        stepper = (FixedStepper if problem.noise else Stepper)(
            self._stochastic(problem.noise) if problem.noise else METHODS[self.method],
            field,
            events,
            member.longest_step,
            member.saves,
            shared.rtol,
            atol,
            shared.max_steps,
            shared.patience,
        )
        y = self.initial.forward(shared.start, jnp.zeros_like(atol), self.known, seeds)
        y = y.at[1:].add(offsets)
        valid = jnp.isfinite(inputs).all() & jnp.isfinite(y[0]).all()
        return stepper, stepper.begin(shared.start, y, valid)

    def _stochastic(self, noise: Noise) -> Any:
        step, shared = self.member.inputs[noise.inputs[0]], self.shared
        numbers = step, 1 / step, shared.start, shared.origin, shared.rounding
        return Stochastic(self.method, Grid(JaxArithmetic(), jnp.floor, *numbers))

    def _at_saves(self, final: IntegratorState, saved: Any, last: Any) -> tuple[Any, Any, Any]:
        """The model's time and the state at each save time, and whether the member got there."""
        saves, latest = self.member.saves, final.t
        if self.problem.jumps:
            sizes = (abs(self.shared.time(clock)) for clock in (latest, self.shared.start))
            slack = self.shared.rounding * jnp.maximum(*sizes)
            unfinished = jnp.where(final.has_jump_due, -jnp.inf, latest)
            latest = jnp.where(final.status <= Status.STOPPED.value, latest + slack, unfinished)
        is_passed = np.arange(len(saves)) < final.saves_done
        reached = is_passed | (final.status != Status.INVALID_INPUT.value) & (saves <= latest)
        states = jnp.where(is_passed[:, None, None], saved, last)
        return self.shared.time(saves), states, reached

    def _total(self, value: Any, final: IntegratorState, saved: Any, last: Any) -> Any:
        """The objective, from `value(function, time, y, data)`."""

        def share(time: Any, y: Any, reached: Any, data: Any) -> Any:
            needed = compute([self.objective.needed], self.known | {"data": data})[0] != 0
            needed &= reached | (final.status != Status.STOPPED.value)
            term = jnp.where(reached, value(self.term, time, y, data), jnp.nan)
            return jnp.where(needed & ~jnp.isnan(time), term, 0)

        data = self.member.data[self.member.slots]
        total = jax.vmap(share)(*self._at_saves(final, saved, last), data).sum(axis=0)
        if self.objective.final is ZERO:
            return total
        at_end = value(self.final_term, self.shared.time(final.t), last, None)
        return total + jnp.where(final.status <= Status.STOPPED.value, at_end, jnp.nan)

    def _report(
        self, final: IntegratorState, saved: Any, seeds: Any, found: dict[str, Any]
    ) -> dict[str, Any]:
        known, (times, states, reached) = self.known, self._at_saves(final, saved, final.y)
        outputs = jax.vmap(lambda t, y: self.outputs.forward(t, y, known, seeds))(times, states)
        reached = reached[:, None, None]
        checked = [jnp.where(reached, outputs, 0), *found.values()]
        finite = jnp.stack([jnp.isfinite(array).all() for array in checked]).all()
        flawed = (final.status <= Status.STOPPED.value) & ~finite

        outputs = outputs.at[self.member.slots].set(jnp.where(reached, outputs, jnp.nan))
        t_final = self.shared.time(final.t)
        y_final = self.outputs(t_final, final.y[0], known)
        status = final.status
        if self.problem.is_steady:
            status, t_final = (
                of_steady_solve(jnp, status),
                jnp.where(t_final > ENDLESS / 2, jnp.inf, t_final),
            )
        return found | {
            "status": jnp.where(flawed, Status.NOT_FINITE.value, status),
            "steps": final.tried,
            "y": outputs[:, 0],
            "t_final": t_final,
            "y_final": jnp.where(final.status == Status.INVALID_INPUT.value, jnp.nan, y_final),
            **({"jacobian": outputs[:, 1:].transpose(0, 2, 1)} if len(seeds) else {}),
        }
