"""Algebraic equations 0 = g(t, y, z) of index 1, for which G = ∂g/∂z can be inverted.

A stiff method keeps them within a step. At the start and after every jump they are solved by
Newton's method, z ← z - λ G⁻¹ g, of which each iteration is a jump too. G counts as fixed there, so
an iteration at the solution gives z the derivative of the implicit function, δz = -G⁻¹ δg, and a
second one gives it the second derivative.
"""

from collections.abc import Mapping, Sequence

from ...errors import JobError
from ...status import Status
from ...symbolic.derivatives import sparse_jacobian, tangents
from ...symbolic.graph import (
    ONE,
    TIME,
    ZERO,
    Expr,
    apply,
    largest,
    stop_gradient,
    substitute,
    where,
)
from ...symbolic.linear import Factorisation, matching
from ..frame import STATUS, Action, Frame
from .triggers import STOPPED

_CLOSE = 0.01
"""In tolerances. A smaller correction is not made, lest it carry z back over a root just found."""
_PATIENT_AFTER, _MOST_ITERATIONS = 12, 150
"""Rounding can keep the correction from shrinking, so later on one tolerance is close enough."""
_LAST_ITERATIONS = 2


class Constraints:
    def __init__(self, frame: Frame, residuals: Mapping[Expr, Expr], fields: Sequence[str]) -> None:
        """`residuals` go by the state that each is listed under, and their switches are latched."""
        self._frame, self.states = frame, list(residuals)
        size, listed = len(residuals), list(residuals.values())
        entries = sparse_jacobian(listed, self.states)
        unknown_of = matching(entries, size, size)
        if -1 in unknown_of:
            raise _of_higher_index(fields, entries, unknown_of.index(-1))
        self._residuals = [listed[unknown_of.index(at)] for at in range(size)]
        entries = {(unknown_of[row], column): x for (row, column), x in entries.items()}
        self._exact = Factorisation(entries, size)
        self._fixed = Factorisation({at: stop_gradient(x) for at, x in entries.items()}, size)
        self._left = frame.variable(ONE * _LAST_ITERATIONS)
        """How many more iterations must find z at the solution."""
        self._iterations, self._damping = frame.variable(ZERO), frame.variable(ONE)

    @property
    def is_solving(self) -> Expr:
        return self._left

    def rates(self) -> dict[Expr, Expr]:
        """Scaled so that a stiff step's matrix has ones on the diagonal, where it pivots."""
        distances = self._fixed.solve([-g for g in self._residuals], only_blocks=True)
        return dict(zip(self.states, distances, strict=True))

    def slopes(self, velocities: Mapping[Expr, Expr]) -> dict[Expr, Expr]:
        """From those of the other states: dz/dt = -G⁻¹ (∂g/∂t + (∂g/∂y) dy/dt)."""
        seeds = {y: v for y, v in velocities.items() if y not in self.states} | {TIME: ONE}
        found = self._exact.solve([-change for change in tangents(self._residuals, seeds)])
        return dict(zip(self.states, found, strict=True))

    def around(self, actions: Sequence[Action], instant: Expr) -> list[Action]:
        """Each action sets off the iterations, which come before any other. A stop waits for them.

        `instant` has the derivative of the time of the jump before.
        """
        restart = {self._left: ONE * _LAST_ITERATIONS, self._iterations: ZERO, self._damping: ONE}
        first = [self._iteration(instant)]
        if any(action.changes.get(STATUS) is STOPPED for action in actions):
            stops = self._frame.variable(ZERO)
            first.append(Action(stops, {STATUS: STOPPED, stops: ZERO}, instant))

        def followed(action: Action) -> Action:
            changes = {**action.changes, **restart}
            if changes.get(STATUS) is STOPPED:
                del changes[STATUS]
                changes[stops] = ONE
            return action if action.is_last else action._replace(changes=changes)

        return [*first, *map(followed, actions)]

    def _iteration(self, instant: Expr) -> Action:
        """A step is taken if the next correction would be smaller, and else it is shortened."""
        steps = dict(zip(self.states, self._fixed.solve(self._residuals), strict=True))
        trial = {z: z - self._damping * step for z, step in steps.items()}
        size = self._size(list(steps.values()))
        is_better = self._size(self._fixed.solve(substitute(self._residuals, trial))) < size
        is_there = size <= where(self._iterations < _PATIENT_AFTER, _CLOSE, 1)
        changes = {
            z: where(
                is_there,
                z - (step - stop_gradient(step)),
                stop_gradient(where(is_better, trial[z], z)),
            )
            for z, step in steps.items()
        }
        longer = apply("minimum", 4 * self._damping, 1)
        changes[self._damping] = where(is_better, longer, 0.25 * self._damping)
        changes[self._iterations] = self._iterations + 1
        changes[self._left] = self._left - is_there
        changes[STATUS] = where(self._iterations < _MOST_ITERATIONS, 0, Status.INCONSISTENT)
        return Action(self._left > 0, changes, instant)

    def _size(self, steps: Sequence[Expr]) -> Expr:
        frame = self._frame
        shares = (
            apply("abs", step) / (frame.atol(z) + frame.rtol * apply("abs", z))
            for z, step in zip(self.states, steps, strict=True)
        )
        return largest(shares)


def _of_higher_index(
    fields: Sequence[str], entries: Mapping[tuple[int, int], Expr], row: int
) -> JobError:
    has_some = any(at == row for at, _ in entries)
    cause = (
        "others already determine its algebraic states" if has_some else "it has no algebraic state"
    )
    return JobError(
        fields[row],
        f"{cause}, so the system's index is above 1. Differentiate it by t until one appears that"
        " it can be solved for.",
    )
