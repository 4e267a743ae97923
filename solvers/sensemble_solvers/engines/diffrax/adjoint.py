"""The checkpointed discrete adjoint: the exact derivative of the steps that were taken.

With each step or jump a map y[n+1] = Φ[n](y[n], p), and L the loss, it runs from last to first:

    λ[n] = (∂Φ[n]/∂y)ᵀ λ[n+1] + ∂L/∂y[n],
    dL/dp = ∂L/∂p + Σ (∂Φ[n]/∂p)ᵀ λ[n+1] + (∂y[0]/∂p)ᵀ λ[0].

A solve is cut into segments. One loop runs a segment, taping its steps, and then either goes on,
or reverses the tape and returns to a checkpoint. A solve of one segment repeats nothing, and one
of up to `CHECKPOINTS` segments is repeated once. Rejected steps are never taped.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .loops import choose, put, where_wanted, while_any
from .sizes import CHECKPOINTS, SEGMENT_STEPS
from .stepping import IntegratorState, Stepper

_UNKNOWN = 2**30


class Pull(NamedTuple):
    """Cotangents, on their way back from the end."""

    y: Any
    inputs: Any
    saves_left: Any


class _Move(NamedTuple):
    """A step or, if it takes no time, a jump; and what it started from."""

    t: Any
    t_new: Any
    t_stop: Any
    """Before `t_new` if the step was cut back to a root."""
    state: Any
    slope: Any
    saves_before: Any
    discrete: Any
    slip: Any


class _Sweep(NamedTuple):
    at: IntegratorState
    """At the start of a segment."""
    target: Any
    """The segment to reverse next."""
    final: IntegratorState
    saved: Any
    checkpoints: IntegratorState
    segments: Any
    """The segment that each checkpoint starts, or -1."""
    pull: Pull


def solve_and_pull_back(
    stepper: Stepper,
    start: IntegratorState,
    saved: Any,
    cotangents: Callable[[IntegratorState, Any], tuple[Any, Any, Any]],
) -> tuple[IntegratorState, Any, Pull]:
    """The final position, the saved states, and the cotangents of the first state and the inputs.

    From the first two, `cotangents` gives those of the saved states, the last state and the inputs.
    """

    def turn(sweep: _Sweep, active: Any) -> _Sweep:
        segment = sweep.at.moves // SEGMENT_STEPS
        checkpoints, segments = _remember(sweep, segment, active)
        after, saved, tape = _run_segment(stepper, sweep.at, sweep.saved, active)

        ends_here = active & (sweep.target == _UNKNOWN) & ~stepper.is_under_way(after)
        final = choose(ends_here, after, sweep.final)
        by_saved, by_last, by_inputs = cotangents(final, saved)
        pull = choose(ends_here, Pull(by_last, by_inputs, after.saves_done), sweep.pull)

        reverses = ends_here | (active & (segment == sweep.target))
        count = jnp.where(reverses, after.moves - sweep.at.moves, 0)
        pull = _reverse(stepper, tape, count, by_saved, pull)
        target = jnp.where(reverses, segment - 1, sweep.target)
        nearest = jnp.argmax(jnp.where(segments <= target, segments, -1))
        at = choose(reverses, jax.tree.map(lambda kept: kept[nearest], checkpoints), after)
        return _Sweep(at, target, final, saved, checkpoints, segments, pull)

    first = _Sweep(
        at=start,
        target=jnp.int32(_UNKNOWN),
        final=start,
        saved=saved,
        checkpoints=_buffers(start, CHECKPOINTS),
        segments=jnp.full(CHECKPOINTS, -1, jnp.int32),
        pull=Pull(jnp.zeros_like(start.y[0]), stepper.field.no_gradient, jnp.int32(0)),
    )
    last = while_any(lambda sweep: sweep.target >= 0, turn, first)
    return last.final, last.saved, last.pull


def _buffers(example: Any, length: int) -> Any:
    return jax.tree.map(lambda value: jnp.zeros((length, *value.shape), value.dtype), example)


def _remember(sweep: _Sweep, segment: Any, active: Any) -> Any:
    """Checkpoints at multiples of large powers of 2 last longest, which keeps them spread out."""
    segments = sweep.segments
    worth = jnp.where(segments == 0, _UNKNOWN, segments & -segments)
    worth = jnp.where((segments < 0) | (segments > sweep.target), 0, worth)
    slot = jnp.argmin(jnp.where(segments == segment, -1, worth))
    return put(active, (sweep.checkpoints, segments), slot, (sweep.at, segment))


def _run_segment(stepper: Stepper, start: IntegratorState, saved: Any, active: Any) -> Any:
    last_move = (start.moves // SEGMENT_STEPS + 1) * SEGMENT_STEPS

    def wanted(carry: Any) -> Any:
        return active & stepper.is_under_way(carry[0]) & (carry[0].moves < last_move)

    def note(tape: Any, at: IntegratorState, t_new: Any, after: IntegratorState) -> Any:
        return put(after.moves > at.moves, tape, at.moves - start.moves, _move(at, t_new, after.t))

    def advance(carry: Any, going: Any) -> Any:
        at, saved, tape = carry
        if stepper.events:
            jumped = stepper.jump(at, going)
            at, tape = jumped, note(tape, at, at.t, jumped)
        after, saved, t_new = stepper.attempt(at, saved, going)
        return after, saved, note(tape, at, t_new, after)

    # A jump and a step can both come at the last turn.
    tape = _buffers(_move(start, start.t, start.t), SEGMENT_STEPS + 1)
    return while_any(wanted, advance, (start, saved, tape))


def _move(at: IntegratorState, t_new: Any, t_stop: Any) -> _Move:
    slip = at.jumps and at.jumps.slip
    return _Move(at.t, t_new, t_stop, at.y[0], at.slope[0], at.saves_done, at.discrete, slip)


def _reverse(stepper: Stepper, tape: _Move, count: Any, by_saved: Any, pull: Pull) -> Pull:
    def reverse_move(carry: tuple[Any, Pull], going: Any) -> tuple[Any, Pull]:
        left, pull = carry
        move: _Move = jax.tree.map(lambda taped: taped[left - 1], tape)
        is_step = going & (move.t_new > move.t)
        pull = choose(is_step, _reverse_step(stepper, move, by_saved, pull, is_step), pull)
        if events := stepper.events:

            def reverse_jump() -> Pull:
                by_y, more = events.pull(move.t, move.state, move.discrete, move.slip, pull.y)
                return pull._replace(y=by_y, inputs=pull.inputs + more)

            pull = where_wanted(going & ~is_step, reverse_jump, pull)
        return left - going, pull

    result: Pull = while_any(lambda carry: carry[0] > 0, reverse_move, (count, pull))[1]
    return result


def _reverse_step(stepper: Stepper, move: _Move, by_saved: Any, pull: Pull, going: Any) -> Pull:
    field = stepper.field.with_discrete(move.discrete)
    dense, pull_back = stepper.method.linearise(
        field, move.t, move.t_new, move.state, move.slope, stepper.norm, going
    )

    def by_dense(time: Any, cotangent: Any) -> Any:
        _, pull_back = jax.vjp(lambda d: stepper.state_at(d, move.t, move.t_new, time), dense)
        return pull_back(cotangent)[0]

    def add_save(carry: tuple[Any, Any], due: Any) -> tuple[Any, Any]:
        left, total = carry
        more = by_dense(stepper.save_time(left - 1), by_saved[left - 1])
        return left - due, choose(due, jax.tree.map(jnp.add, total, more), total)

    by_end, total = pull.y, jax.tree.map(jnp.zeros_like, dense)
    if field.problem.has_roots:
        is_cut = move.t_stop < move.t_new
        total = choose(is_cut, by_dense(move.t_stop, by_end), total)
        by_end = jnp.where(is_cut, 0, by_end)
    saves_left, total = while_any(
        lambda carry: going & (carry[0] > move.saves_before), add_save, (pull.saves_left, total)
    )
    by_y, by_inputs = pull_back((by_end, total))
    return Pull(by_y, pull.inputs + by_inputs, saves_left)
