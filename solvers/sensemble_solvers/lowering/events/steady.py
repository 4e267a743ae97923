"""Running until the states are steady, as a timed action that comes at ever longer intervals.

The solver itself must bring a member to rest, so the state is the one that the model reaches. The
last few jumps then polish it by Newton's method, which gives it the implicit function's derivative.

J is singular where something is conserved. So the correction is F² (sM - J)⁻¹ f for a tiny shift s,
where M is 1 for each state that is not algebraic. The filter F = 1 - s (sM - J)⁻¹ M removes what
lies in J's null space, along which the states and their derivatives keep their integrated values.
"""

import functools
import itertools
import math
from collections.abc import Collection, Mapping, Sequence

from ...memo import cached_property
from ...problem import AT_REST, ENDLESS
from ...status import Status
from ...symbolic import intervals
from ...symbolic.bounds import LENGTH
from ...symbolic.derivatives import sparse_jacobian, tangents
from ...symbolic.graph import (
    ONE,
    TIME,
    ZERO,
    Expr,
    all_of,
    any_of,
    apply,
    evaluate,
    finite_or_zero,
    is_zero,
    largest,
    stop_gradient,
    where,
)
from ...symbolic.intervals import Interval
from ...symbolic.linear import Factorisation
from ..frame import NEVER, STATUS, Action, Frame

_FIRST_LOOK = 30
"""In lifetimes of the fastest mode."""
_LATER, _LATER_IF_NEAR = 8, 2
_NEAR = 10
"""In tolerances."""
_ITERATIONS = 3
_SLOWEST_GROWTH = 1000
"""In units of the shift."""
_LEAST_DAMPING = 1e-4
_LEAST_DRIFT = 1e-4
"""As a share of the push. Less can leak through the filter, from a mode that is only slow."""
_SEED_AT_ZERO = 1e6
"""A parameter that is 0 has no scale, and the others must not drown it."""
_LONG = 1e12
"""A forcing that no bound shows to have ended is followed for this long."""
_abs = functools.partial(apply, "abs")


class Settling:
    def __init__(
        self,
        frame: Frame,
        rates: Mapping[Expr, Expr],
        initial: Mapping[Expr, Expr],
        algebraic: Collection[Expr],
        wrt: Sequence[Expr],
    ) -> None:
        """`rates` are latched."""
        self._frame, self._wrt, self._initial = frame, wrt, initial
        self._y = y = [state for state, rate in rates.items() if rate is not ZERO]
        self._f, self._mass = [rates[x] for x in y], [x not in algebraic for x in y]
        found = sparse_jacobian(self._f, y)
        self._jacobian = {at: stop_gradient(finite_or_zero(x)) for at, x in found.items()}
        self._elapsed = TIME - frame.start
        self._shift = 0.25 * frame.rounding**0.75 * largest([self._speed, 1 / self._elapsed])
        share = apply("maximum", frame.rtol, apply("sqrt", frame.rounding))
        self._near = [_NEAR * (frame.atol(x) + share * _abs(x)) for x in y]

    def is_passed_over(self) -> Expr:
        """Whether a step is too long for a mode that grows. It would damp one below `atol`."""
        return self._grows(1 / LENGTH)

    def action(self, waits: Expr, arguments: Sequence[Expr]) -> Action:
        """`waits` says that a timed jump is still to come. `arguments` are those of switches."""
        frame, y, alarm = self._frame, self._y, self._frame.alarm
        first = apply("minimum", _FIRST_LOOK / self._speed, 1)
        soonest = 64 * frame.slack_at(frame.start)
        frame.first_values[alarm.index] = frame.start + largest([first, soonest])
        seen, done = [frame.variable(x) for x in y], frame.variable(ZERO)
        rough = self._newton.solve(self._f)
        steps = self._filtered(self._filtered(rough))
        is_near = self._is_near(rough, steps) & ~waits
        has_stayed = all_of(
            _abs(a - b) <= near for a, b, near in zip(y, seen, self._near, strict=True)
        )
        is_steady = is_near & has_stayed & self._is_unforced(arguments) & self._is_stable()
        polishes = (done > 0) | is_steady

        later = frame.start + where(is_near, _LATER_IF_NEAR, _LATER) * self._elapsed
        changes = {alarm: where(polishes, alarm, later), done: done + polishes}
        changes |= zip(seen, y, strict=True)
        for x, step, is_absent in zip(y, steps, self._is_absent, strict=True):
            changes[x] = where(polishes, x + (step - where(is_absent, stop_gradient(step), 0)), x)
        ending = where(self._lacks_derivative(), Status.NOT_STEADY, AT_REST)
        going = where(self._elapsed < ENDLESS / (2 * _LATER), Status.OK, Status.NOT_STEADY)
        is_over = done >= _ITERATIONS - 1
        changes[STATUS] = where(is_over, ending, going)
        changes[alarm] = where(is_over, NEVER, changes[alarm])
        return frame.timed(alarm, changes, ZERO)

    @cached_property
    def _speed(self) -> Expr:
        """About that of the fastest mode, in a way that the states' units do not change."""
        jacobian, mass, speeds = self._jacobian, self._mass, [ZERO]
        for (row, column), entry in jacobian.items():
            if row == column and mass[row]:
                speeds.append(_abs(entry))
            elif row < column and (column, row) in jacobian and (mass[row] or mass[column]):
                loop = _abs(entry * jacobian[column, row])
                speeds.append(apply("sqrt", loop) if mass[row] and mass[column] else loop)
        return largest(speeds)

    def _shifted(
        self, jacobian: Mapping[tuple[int, int], Expr], shift: Expr
    ) -> dict[tuple[int, int], Expr]:
        entries = {at: -entry for at, entry in jacobian.items()}
        for at in itertools.compress(itertools.count(), self._mass):
            entries[at, at] = shift + entries.get((at, at), ZERO)
        return entries

    @cached_property
    def _newton(self) -> Factorisation:
        return Factorisation(
            self._shifted(self._jacobian, stop_gradient(self._shift)), len(self._y)
        )

    def _neutral(self, x: Sequence[Expr]) -> list[Expr]:
        """The part that lies in the null space."""
        shift = stop_gradient(self._shift)
        return self._newton.solve([shift * a * m for a, m in zip(x, self._mass, strict=True)])

    def _filtered(self, x: Sequence[Expr]) -> list[Expr]:
        return [a - b for a, b in zip(x, self._neutral(x), strict=True)]

    def _is_near(self, rough: Sequence[Expr], steps: Sequence[Expr]) -> Expr:
        """The filter hides a drift too, which shows in the rates or in the rough correction."""
        rows = zip(self._y, self._f, rough, steps, self._near, self._leeway, strict=True)
        return all_of(
            (_abs(step) <= near) & (_abs(far) <= 0.1 * _abs(y) + near) & (_abs(f) <= leeway)
            for y, f, far, step, near, leeway in rows
        )

    @cached_property
    def _leeway(self) -> list[Expr]:
        """For each rate: what states that are near rest may leave of it."""
        found = [near / _LONG for near in self._near]
        for (row, column), entry in self._jacobian.items():
            found[row] += _abs(entry) * self._near[column]
        return found

    def _is_unforced(self, arguments: Sequence[Expr]) -> Expr:
        """Whether no later time can change a rate."""

        def leaf(node: Expr) -> Interval:
            return Interval(node, node + ENDLESS if node is TIME else node)

        def bounds(node: Expr, args: list[Interval]) -> Interval:
            return intervals.bounds(node, args) if "time" in node.kinds else Interval(node, node)

        rows = zip(self._f, evaluate(self._f, leaf, bounds), self._leeway, strict=True)
        has_ended = all_of(own.width <= leeway for f, own, leeway in rows if "time" in f.kinds)
        if any("time" in x.kinds for x in arguments):
            has_ended = ZERO
        return ONE if has_ended is ONE else has_ended | (self._elapsed > _LONG)

    @cached_property
    def _is_absent(self) -> list[Expr]:
        """Such a state stays where it is, stable or not, as a species does that was never there."""
        return [
            is_zero(f)
            & (is_zero(y) if self._wrt else is_zero(y) | apply("equal", y, self._initial[y]))
            if has_mass
            else ZERO
            for y, f, has_mass in zip(self._y, self._f, self._mass, strict=True)
        ]

    @cached_property
    def _among_present(self) -> dict[tuple[int, int], Expr]:
        return {at: where(self._is_absent[at[0]], 0, x) for at, x in self._jacobian.items()}

    def _grows(self, rate: Expr) -> Expr:
        """Whether some block has an odd number of real modes that grow faster than that."""
        lu = Factorisation(self._shifted(self._among_present, rate), len(self._y), may_pivot=False)
        signs = ([apply("sign", lu.pivots[at]) for at in block] for block in lu.blocks)
        return any_of(math.prod(own, start=ONE) < 0 for own in signs)

    def _is_stable(self) -> Expr:
        """The solver's own damping ends an oscillation that is small enough. The trace shows it."""
        jacobian, slowest = self._among_present, _SLOWEST_GROWTH * self._shift
        unstable = [self._grows(slowest)]
        loops = [ZERO] * len(self._y)  # The diagonal of J², which reads no other block.
        for (row, column), entry in jacobian.items():
            loops[row] += entry * jacobian.get((column, row), ZERO)
        for block in self._newton.blocks:
            if len(block) > 1 and all(self._mass[at] for at in block):
                trace = sum((jacobian.get((at, at), ZERO) for at in block), ZERO)
                squares = sum((loops[at] for at in block), ZERO)
                frequency = apply("sqrt", 0.5 * (trace * trace - squares))
                is_undamped = (frequency > slowest) & (trace > -_LEAST_DAMPING * frequency)
                unstable.append((trace > slowest) | is_undamped)
        return ~any_of(unstable)

    def _lacks_derivative(self) -> Expr:
        """Whether wrt would break a conservation law, as a rate of decay does that is 0.

        Or it moves a mode that is so slow that the filter takes it for one.
        """
        wrt = enumerate(self._wrt)
        seeds = {p: (1 + at * 0.618034 % 1) * where(p, p, _SEED_AT_ZERO) for at, p in wrt}
        starts = map(finite_or_zero, tangents(list(self._initial.values()), seeds))
        seeds |= zip(self._initial, starts, strict=True)
        pushes = [finite_or_zero(push) for push in tangents(self._f, seeds)]
        if all(push is ZERO for push in pushes):
            return ZERO
        drifts = self._neutral(self._neutral(self._neutral(pushes)))
        pairs = zip(drifts, self._newton.bound(self._doubts(pushes, seeds)), strict=True)
        return any_of(_abs(drift) > self._shift * bound for drift, bound in pairs)

    def _doubts(self, pushes: Sequence[Expr], seeds: Mapping[Expr, Expr]) -> list[Expr]:
        """For each push: what states that are near rest may leave of it, once they have moved."""
        found = [
            _LEAST_DRIFT * _abs(push) + near / (self._elapsed if "time" in f.kinds else _LONG)
            for push, near, f in zip(pushes, self._near, self._f, strict=True)
        ]
        for (row, column), entry in self._jacobian.items():
            found[row] += _LEAST_DRIFT * _abs(entry * seeds[self._y[column]])
        steps = zip(self._y, self._filtered(self._newton.solve(pushes)), strict=True)
        left = tangents(
            self._f, {**seeds, **{y: stop_gradient(seeds[y] + step) for y, step in steps}}
        )
        for (row, column), entry in sparse_jacobian(left, self._y).items():
            found[row] += _abs(finite_or_zero(entry)) * self._near[column]
        return found
