"""The steps of a model with noise. They lie on a grid, and split at saves and jumps."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from ...status import Status
from ..control.noise import Grid, increment_count, new_states
from .expressions import Function
from .field import Field
from .loops import choose, put, while_any
from .methods import PullBack
from .stepping import IntegratorState, Stepper
from .wiener import normals


@dataclass(frozen=True)
class Stochastic:
    """It has what an adjoint asks of a `Method`. Saves lie at the starts of its steps."""

    name: str
    grid: Grid
    has_dense_output = False

    def drawn(self, field: Field, t: Any, t_new: Any) -> tuple[Function, dict[str, Any]]:
        """The step, and what it reads."""
        noise, length = field.problem.noise, t_new - t
        assert noise
        numbers = field.known["input"][np.array(noise.inputs[1:])]
        drawn = normals(numbers, self.grid.place(t), increment_count(noise, self.name))
        known = {"length": length[None], "increment": drawn.astype(t.dtype) * jnp.sqrt(length)}
        return Function(new_states(field.problem, self.name), field.problem), {
            **field.known,
            **known,
        }

    def linearise(
        self, field: Field, t: Any, t_new: Any, state: Any, *_: Any
    ) -> tuple[Any, PullBack]:
        step, known = self.drawn(field, t, t_new)

        def pull_back(cotangents: tuple[Any, Any]) -> tuple[Any, Any]:
            by_state, by_inputs = step.pull(field.time(t), state, known, cotangents[0])
            return by_state + cotangents[1]["y0"], by_inputs

        return {"y0": state}, pull_back


@dataclass(frozen=True)
class FixedStepper(Stepper):
    method: Any

    def _first_step(self, field: Field, t: Any, y: Any, slope: Any, longest: Any) -> Any:
        return longest

    def attempt(
        self, at: IntegratorState, saved: Any, active: Any
    ) -> tuple[IntegratorState, Any, Any]:
        active &= self.is_under_way(at) & ~at.has_jump_due
        field, events, grid = self.field.with_discrete(at.discrete), self.events, self.method.grid
        place = grid.place(at.t)

        def save(carry: tuple[Any, Any], due: Any) -> tuple[Any, Any]:
            index, buffer = carry
            return index + due, put(due, buffer, index, at.y[: buffer.shape[1]])

        saves_done, saved = while_any(
            lambda carry: active & (self.save_time(carry[0]) <= at.t + place.slack),
            save,
            (at.saves_done, saved),
        )
        stop = events.stop(at.jumps) if events and at.jumps else field.end
        t_new = grid.reach(place, stop, self.save_time(saves_done))
        step, known = self.method.drawn(field, at.t, t_new)
        y = step.forward(field.time(at.t), at.y, known, field.seeds)

        moved, finite = at._replace(t=t_new, y=y, moves=at.moves + 1), jnp.isfinite(y).all()
        if events and at.jumps:
            lands = events.meets_timer(t_new, at.jumps)
            moved = moved._replace(jumps=events.after_step(at.jumps, lands, at.jumps.slip))
        is_spent = (at.tried + 1 >= self.max_steps) & (t_new < field.end)
        status = jnp.where(is_spent, Status.STEP_LIMIT.value, Status.OK.value)
        status = jnp.where(finite, status, Status.NOT_FINITE.value).astype(jnp.int8)
        after = choose(finite, moved, at)._replace(
            tried=at.tried + 1, saves_done=saves_done, status=status
        )
        return choose(active, after, at), saved, t_new
