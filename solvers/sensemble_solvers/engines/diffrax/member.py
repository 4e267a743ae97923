"""One member's whole job as a pure JAX function."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...problem import Objective, Problem
from ...status import Status
from ...symbolic.graph import ZERO
from .adjoint import solve_and_pull_back
from .expressions import Function, compute
from .stepping import METHODS, Position, Stepper

PROBES = 3
_GOLDEN_RATIO = (1 + 5**0.5) / 2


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
    start: Any
    rtol: Any
    atol: Any
    max_steps: Any


def solve_member(
    problem: Problem, method: str, adjoint: bool, member: Member, shared: Shared
) -> dict[str, Any]:
    solve = _Solve(problem, method, member, shared)
    return solve.in_reverse() if adjoint else solve.forward()


class _Solve:
    def __init__(self, problem: Problem, method: str, member: Member, shared: Shared) -> None:
        self.problem, self.method, self.member, self.shared = (
            problem,
            METHODS[method],
            member,
            shared,
        )
        self.objective = problem.objective or Objective()
        self.initial, self.rates, self.outputs, self.term, self.final_term = (
            Function(roots, len(problem.rates), problem.wrt)
            for roots in (
                problem.initial,
                problem.rates,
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
            return function.forward(time, y, inputs, seeds, data)[:, 0]

        totals = self._total(value, final, saved, final.y)
        return self._report(final, saved, seeds[:0], {"loss": totals[0], "gradient": totals[1:]})

    def in_reverse(self) -> dict[str, Any]:
        inputs, direction = self.member.inputs, self.shared.direction
        seeds, offsets = self._probes()
        stepper, start = self._begin(seeds, jnp.ones(PROBES, inputs.dtype), offsets)

        def loss(saved: Any, last: Any, inputs: Any, final: Position) -> Any:
            def value(function: Function, time: Any, y: Any, data: Any) -> Any:
                return function.reversible(time, y[0], inputs, data)

            return self._total(value, final, saved[:, None], last[None])[0]

        def rates(clock: Any, y: Any, inputs: Any) -> Any:
            return direction * self.rates.reversible(self._time(clock), y, inputs)

        def cotangents(final: Position, saved: Any) -> Any:
            return jax.grad(loss, (0, 1, 2))(saved[:, 0], final.y[0], inputs, final)

        saved = jnp.zeros((len(self.member.saves), *start.y[:1].shape), inputs.dtype)
        final, saved, pull = solve_and_pull_back(stepper, start, saved, rates, inputs, cotangents)
        _, pull_back = jax.vjp(lambda p: self.initial.reversible(start.t, start.y[0], p), inputs)
        total = loss(saved[:, 0], final.y[0], inputs, final)
        gradient = (pull.inputs + pull_back(pull.y)[0])[self.wrt]
        found = {"loss": total, "gradient": jnp.where(jnp.isnan(total), jnp.nan, gradient)}
        return self._report(final._replace(y=final.y[:1]), saved, seeds[:0], found)

    def _probes(self) -> tuple[Any, Any]:
        """Seeds and first states of the mixed derivatives that an adjoint's solve carries.

        They keep the steps short enough for derivatives, also where the state is at rest. In one
        mixture a large derivative could hide the rest, so one probe moves each input by its own
        size, one by at least 1, and one only follows equal nudges to the initial state.
        """
        inputs, count = self.member.inputs, len(self.wrt)
        # No simple ratio relates these weights, so the derivatives do not cancel in a probe.
        weights = (1 + np.arange(count) * _GOLDEN_RATIO % 1).astype(inputs.dtype)
        sizes = jnp.where(inputs[self.wrt] == 0, 1, abs(inputs[self.wrt]))
        seeds = weights * jnp.stack([sizes, self.magnitudes, jnp.zeros_like(sizes)])
        nothing = jnp.zeros((1 + count, len(self.problem.rates)), inputs.dtype)
        each = jnp.eye(count, dtype=inputs.dtype)
        nudges = self.initial.forward(self.shared.start, nothing, inputs, each)[1:]
        largest = abs(nudges).max(axis=1, keepdims=True)
        mixed = (weights[:, None] * nudges / jnp.where(largest == 0, 1, largest)).sum(axis=0)
        return seeds, jnp.zeros((PROBES, len(mixed)), inputs.dtype).at[-1].set(mixed)

    def _time(self, clock: Any) -> Any:
        """Rounding must not carry a stage past the end."""
        return self.shared.direction * jnp.minimum(clock, self.member.end)

    def _begin(self, seeds: Any, sizes: Any, offsets: Any = 0) -> tuple[Stepper, Position]:
        member, shared, inputs = self.member, self.shared, self.member.inputs

        def field(clock: Any, y: Any) -> Any:
            return shared.direction * self.rates.forward(self._time(clock), y, inputs, seeds)

        atol = jnp.concatenate([shared.atol[None], shared.atol / sizes[:, None]])
        atol = jnp.maximum(atol, np.finfo(atol.dtype).tiny)
        stepper = Stepper(
            self.method,
            jax.jit(field),
            member.end,
            member.longest_step,
            member.saves,
            shared.rtol,
            atol,
            shared.max_steps,
        )
        y = self.initial.forward(shared.start, jnp.zeros_like(atol), inputs, seeds)
        y = y.at[1:].add(offsets)
        valid = jnp.isfinite(inputs).all() & jnp.isfinite(y[0]).all()
        return stepper, stepper.begin(shared.start, y, valid)

    def _at_saves(self, final: Position, saved: Any, last: Any) -> tuple[Any, Any, Any]:
        """The model's time and the state at each save time, and whether the member got there."""
        saves = self.member.saves
        reached = (final.status != Status.INVALID_INPUT.value) & (saves <= final.t)
        states = jnp.where((saves == final.t)[:, None, None], last, saved)
        return self.shared.direction * saves, states, reached

    def _total(self, value: Any, final: Position, saved: Any, last: Any) -> Any:
        """The objective, from `value(function, time, y, data)`."""

        def share(time: Any, y: Any, reached: Any, data: Any) -> Any:
            needed = compute([self.objective.needed], input=self.member.inputs, data=data)[0] != 0
            term = jnp.where(reached, value(self.term, time, y, data), jnp.nan)
            return jnp.where(needed & ~jnp.isnan(time), term, 0)

        data = self.member.data[self.member.slots]
        total = jax.vmap(share)(*self._at_saves(final, saved, last), data).sum(axis=0)
        if self.objective.final is ZERO:
            return total
        at_end = value(self.final_term, self._time(final.t), last, None)
        return total + jnp.where(final.status == Status.OK.value, at_end, jnp.nan)

    def _report(
        self, final: Position, saved: Any, seeds: Any, found: dict[str, Any]
    ) -> dict[str, Any]:
        inputs, (times, states, reached) = self.member.inputs, self._at_saves(final, saved, final.y)
        outputs = jax.vmap(lambda t, y: self.outputs.forward(t, y, inputs, seeds))(times, states)
        reached = reached[:, None, None]
        checked = [jnp.where(reached, outputs, 0), *found.values()]
        finite = jnp.stack([jnp.isfinite(array).all() for array in checked]).all()
        flawed = (final.status == Status.OK.value) & ~finite

        outputs = outputs.at[self.member.slots].set(jnp.where(reached, outputs, jnp.nan))
        t_final = self.shared.direction * final.t
        y_final = self.outputs(t_final, final.y[0], inputs)
        return found | {
            "status": jnp.where(flawed, Status.NOT_FINITE.value, final.status),
            "steps": final.tried,
            "y": outputs[:, 0],
            "t_final": t_final,
            "y_final": jnp.where(final.status == Status.INVALID_INPUT.value, jnp.nan, y_final),
            **({"jacobian": outputs[:, 1:].transpose(0, 2, 1)} if len(seeds) else {}),
        }
