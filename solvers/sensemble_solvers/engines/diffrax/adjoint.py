"""The checkpointed discrete adjoint: the exact derivative of the steps that were taken.

A solve is cut into segments. One loop runs a segment, taping its steps, and then either goes on,
or reverses the tape and returns to a checkpoint. A solve of one segment repeats nothing, and one
of up to `CHECKPOINTS` segments is repeated once. Rejected steps are never taped.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp

from .stepping import Position, Stepper, choose, put, while_any

SEGMENT_STEPS = 128
CHECKPOINTS = 32
_UNKNOWN = 2**30


class Pull(NamedTuple):
    """Cotangents, on their way back from the end."""

    y: Any
    inputs: Any
    saves_left: Any


class _Sweep(NamedTuple):
    at: Position
    """At the start of a segment."""
    target: Any
    """The segment to reverse next."""
    final: Position
    saved: Any
    checkpoints: Position
    segments: Any
    """The segment that each checkpoint starts, or -1."""
    pull: Pull


def solve_and_pull_back(
    stepper: Stepper,
    start: Position,
    saved: Any,
    rates: Callable[[Any, Any, Any], Any],
    inputs: Any,
    cotangents: Callable[[Position, Any], tuple[Any, Any, Any]],
) -> tuple[Position, Any, Pull]:
    """The final position, the saved states, and the cotangents of the first state and the inputs.

    From the first two, `cotangents` gives those of the saved states, the last state and the inputs.
    """

    def turn(sweep: _Sweep, active: Any) -> _Sweep:
        segment = sweep.at.passed // SEGMENT_STEPS
        checkpoints, segments = _remember(sweep, segment, active)
        after, saved, tape = _run_segment(stepper, sweep.at, sweep.saved, active)

        ends_here = active & (sweep.target == _UNKNOWN) & ~stepper.is_under_way(after)
        final = choose(ends_here, after, sweep.final)
        by_saved, by_last, by_inputs = cotangents(final, saved)
        pull = choose(ends_here, Pull(by_last, by_inputs, after.saves_done), sweep.pull)

        reverses = ends_here | (active & (segment == sweep.target))
        count = jnp.where(reverses, after.passed - sweep.at.passed, 0)
        pull = _reverse(stepper, rates, inputs, tape, count, by_saved, pull)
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
        pull=Pull(jnp.zeros_like(start.y[0]), jnp.zeros_like(inputs), jnp.int32(0)),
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


def _run_segment(stepper: Stepper, start: Position, saved: Any, active: Any) -> Any:
    def wanted(carry: Any) -> Any:
        at = carry[0]
        return active & stepper.is_under_way(at) & (at.passed - start.passed < SEGMENT_STEPS)

    def attempt(carry: Any, going: Any) -> Any:
        at, saved, tape = carry
        after, saved = stepper.attempt(at, saved, going)
        return after, saved, put(going, tape, at.passed - start.passed, (at.t, after.t, at.y[0]))

    tape = _buffers((start.t, start.t, start.y[0]), SEGMENT_STEPS)
    return while_any(wanted, attempt, (start, saved, tape))


def _reverse(
    stepper: Stepper,
    rates: Callable[[Any, Any, Any], Any],
    inputs: Any,
    tape: Any,
    count: Any,
    by_saved: Any,
    pull: Pull,
) -> Pull:
    solver, term = stepper.method.solver(scan_kind="checkpointed"), diffrax.ODETerm(rates)

    def reverse_step(carry: tuple[Any, Pull], going: Any) -> tuple[Any, Pull]:
        left, pull = carry
        t, t_new, y = jax.tree.map(lambda taped: taped[left - 1], tape)

        def step(y: Any, inputs: Any) -> tuple[Any, Any]:
            state = solver.init(term, t, t_new, y, inputs)
            y_new, _, dense, _, _ = solver.step(term, t, t_new, y, inputs, state, False)
            return y_new, dense if stepper.method.has_dense_output else y

        def interpolate(dense: Any, index: Any) -> Any:
            if not stepper.method.has_dense_output:
                return dense
            between = solver.interpolation_cls(t0=t, t1=t_new, **dense)
            return between.evaluate(stepper.save_time(index))

        def add_save(carry: tuple[Any, Any], due: Any) -> tuple[Any, Any]:
            saves_left, total = carry
            _, pull_back = jax.vjp(lambda d: interpolate(d, saves_left - 1), dense)
            more = jax.tree.map(jnp.add, total, *pull_back(by_saved[saves_left - 1]))
            return saves_left - due, choose(due, more, total)

        (_, dense), pull_back = jax.vjp(step, y, inputs)
        saves_left, by_dense = while_any(
            lambda carry: going & (stepper.save_time(carry[0] - 1) >= t),
            add_save,
            (pull.saves_left, jax.tree.map(jnp.zeros_like, dense)),
        )
        by_y, by_inputs = pull_back((pull.y, by_dense))
        return left - going, choose(going, Pull(by_y, pull.inputs + by_inputs, saves_left), pull)

    result: Pull = while_any(lambda carry: carry[0] > 0, reverse_step, (count, pull))[1]
    return result
