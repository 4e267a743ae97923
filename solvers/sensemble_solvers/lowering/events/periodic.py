"""The periodic steady state y = Φ(y), where Φ solves the model over one period of its doses.

A run-in is a short stretch of the clock in which the model goes through that period again and
again, fast. A jump between two cycles takes Newton's step, y⁺ = y + H (Φ(y) - y). H has no
derivative, so the derivatives of y follow the same iteration to those of the implicit function.

They need not be there when y is, as for a state that starts at rest. So one cycle measures the
factor q by which an error shrinks. With s for the size of the step, the errors u and v of the first
and second derivatives are then bounded by u⁺ = q u + s and v⁺ = q v + u + s, in tolerances.
Once they are small the model stands still until the stretch ends.

A step's leap beyond Φ(y) could land in the basin of another orbit. So a model that may have several
takes plain cycles, as repeated doses would, until that leap is short.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ...status import Status
from ...symbolic.graph import ZERO, Expr, apply, largest, number, stop_gradient, where
from ..frame import STATUS, Frame
from .cycles import Cycle
from .monodromy import Monodromy

CYCLES = 512
"""The most that a run-in can have."""
_LEAST_RTOL = 1e-11
"""Below it, the rounding of the clock shows in Φ."""
_ENOUGH, _MOST_STALLS = 8, 4
"""In tolerances. It doubles with each cycle in which the solver's own error stops the progress."""
_SLOW = 0.25
"""A step that is this share of the last asks for a new H."""
_NEAR = 10
"""In changes of a probe: how far from where it was measured H holds."""
_WORST_FACTOR, _SAFETY = 0.75, 3
"""Of q, and what its measure along one direction is multiplied by."""
_PAUSE = 8
"""Plain cycles after an H that is of no use."""
_LEAST_SHARE = 0.1
"""Of Φ(y), that a step leaves of a positive state. Rate laws have poles below 0."""
_SHORT_LEAP, _PATIENCE, _LONGEST_LEAP = 0.1, CYCLES // 2, 0.25
"""In shares of a state. A longer leap waits for so many cycles, and is then cut to the last."""
_REACH = 0.7
"""In the same shares: how far one H serves for leaps that are cut."""
_abs = functools.partial(apply, "abs")


class _Progress(NamedTuple):
    """Variables, all 0 as a run-in begins."""

    cycles: Expr
    stage: Expr
    """0 for a plain cycle, j for the probe of the jth state, and one more for the measure of q."""
    has_matrix: Expr
    factor: Expr
    distance: Expr
    """From where H was measured, in tolerances."""
    last_step: Expr
    first_error: Expr
    second_error: Expr
    stalls: Expr
    pause: Expr


class Shooting:
    def __init__(self, frame: Frame, cycle: Cycle, bases: Sequence[Expr], has_wrt: bool) -> None:
        """`bases` are states that only jump, one for each unknown. They hold y through a cycle."""
        self._frame, self._cycle, self._bases, self._has_wrt = frame, cycle, bases, has_wrt
        self._now = _Progress(*(frame.variable(ZERO) for _ in _Progress._fields))
        self._images, self._sizes = ([frame.variable(ZERO) for _ in bases] for _ in range(2))
        """Φ(y) while probes run, and by how much each changes its state."""
        self.matrix = Monodromy(frame, len(bases), cycle.pattern)
        self._rtol = apply("maximum", frame.rtol, _LEAST_RTOL)
        self._is_linear = number(cycle.is_linear)
        self._share = 1 if cycle.is_linear else apply("sqrt", self._rtol)
        self._stages = [apply("equal", self._now.stage, at) for at in range(len(bases) + 2)]
        self._weights = [0.5 + 0.5 * (at * 0.618034 % 1) for at in range(1, len(bases) + 1)]

    def begun(self, starts: Sequence[Expr]) -> dict[Expr, Expr]:
        return dict.fromkeys(self._now, ZERO) | dict(zip(self._bases, starts, strict=True))

    def after_cycle(self) -> tuple[dict[Expr, Expr], Expr]:
        """The changes, and whether the states are then steady."""
        now, unknowns, bases = self._now, self._cycle.unknowns, self._bases
        is_plain, *probes, is_measure = self._stages
        moved = [y - image for y, image in zip(unknowns, self._images, strict=True)]
        factor = where(is_measure, self._factor(moved), now.factor)
        is_usable = self.matrix.is_stable & (factor < _WORST_FACTOR)
        has_matrix = where(is_measure, is_usable, now.has_matrix)
        # After the probes Φ(y) has the derivative of the last of them, which is near enough.
        ends = [
            y - stop_gradient(where(is_measure, x, 0)) for y, x in zip(unknowns, moved, strict=True)
        ]
        scales = [
            apply("maximum", _abs(end), _abs(base)) + self._frame.atol(y) / self._frame.rtol
            for y, end, base in zip(unknowns, ends, bases, strict=True)
        ]
        nexts, is_cut = self._newton(ends, scales, has_matrix)
        steps = zip(nexts, bases, scales, strict=True)
        step = largest(_abs(new - base) / scale for new, base, scale in steps) / self._rtol

        near = _NEAR * self._share / self._rtol
        is_known = now.has_matrix & (self._is_linear | (now.distance + step <= near))
        is_slow = (now.cycles > 0) & (step > _SLOW * now.last_step)
        is_slow &= ~(is_cut & (now.distance * self._rtol < _REACH))
        is_wanted = self._is_linear | is_slow | (_NEAR * step <= near)
        restarts = is_plain & ~is_known & is_wanted & (now.pause <= 0)
        advances = is_measure | (is_plain & ~restarts)
        drift = 0 if self._cycle.is_linear else now.distance * self._rtol
        first, second = ((factor + drift) * x + step for x in (now.first_error, now.second_error))
        second += now.first_error
        enough = _ENOUGH * apply("pow", 2, now.stalls)
        is_close = is_plain & is_known & ~is_cut
        is_steady = is_close & ((second if self._has_wrt else step) <= enough)
        stalls = is_close & (step > 0.5 * now.last_step) & (4 * step > enough)
        after = _Progress(
            now.cycles + 1,
            where(advances, 0, now.stage + 1),
            has_matrix,
            factor,
            where(is_measure, 0, now.distance) + where(advances, step, 0),
            where(advances, step, now.last_step),
            where(is_measure, 1 / self._rtol, first),
            where(is_measure, 1 / self._rtol, second),
            where(is_measure, 0, apply("minimum", now.stalls + stalls, _MOST_STALLS)),
            where(is_measure & ~is_usable, _PAUSE, now.pause - 1),
        )
        changes = dict(zip(now, after, strict=True))
        changes |= self.matrix.measured(restarts, probes, moved, self._sizes)
        starts = []
        for at, (y, base, size) in enumerate(zip(unknowns, bases, self._sizes, strict=True)):
            changes[base] = where(advances, nexts[at], base)
            changes[self._images[at]] = where(restarts, y, self._images[at])
            changes[size] = where(restarts, self._share * scales[at], size)
            own = restarts if at == 0 else probes[at - 1]
            push = (own + self._weights[at] * probes[-1]) * changes[size]
            starts.append(changes[base] + stop_gradient(push))
        is_hopeless = is_measure & ~is_usable & (self._is_linear | (step <= 1))
        fails = is_hopeless | ~(step < math.inf) | (now.cycles >= CYCLES - 2)
        changes[STATUS] = where(fails & ~is_steady, Status.NOT_STEADY, STATUS)
        return changes | self._cycle.moved_to(starts), is_steady

    def _factor(self, moved: Sequence[Expr]) -> Expr:
        """What Newton's step would leave of the change that this cycle began with."""
        pushes = [weight * size for weight, size in zip(self._weights, self._sizes, strict=True)]
        back = self.matrix.times([push - x for push, x in zip(pushes, moved, strict=True)])
        left = zip(pushes, back, self._sizes, strict=True)
        return _SAFETY * largest(_abs(push - x) / size for push, x, size in left)

    def _newton(
        self, ends: Sequence[Expr], scales: Sequence[Expr], has_matrix: Expr
    ) -> tuple[list[Expr], Expr]:
        """With whether the step was cut short."""
        gaps = [end - base for end, base in zip(ends, self._bases, strict=True)]
        steps, found, is_cut = self.matrix.times(gaps), [], ZERO
        if self._cycle.may_switch:
            leaps = [step - gap for step, gap in zip(steps, gaps, strict=True)]
            size = largest(_abs(leap) / scale for leap, scale in zip(leaps, scales, strict=True))
            is_late = self._now.cycles >= _PATIENCE
            is_cut = has_matrix & (size > where(is_late, _LONGEST_LEAP, _SHORT_LEAP))
            share = stop_gradient(where(is_cut, is_late * _LONGEST_LEAP / size, 1))
            steps = [gap + share * leap for gap, leap in zip(gaps, leaps, strict=True)]
        for end, base, step in zip(ends, self._bases, steps, strict=True):
            new = where(has_matrix, base + step, end)
            if not self._cycle.is_linear:
                lack = apply("maximum", _LEAST_SHARE * end - new, 0)
                new += stop_gradient(where(end > 0, lack, 0))
            found.append(new)
        return found, is_cut
