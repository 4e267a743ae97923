"""The actions of a timetable: its doses, its resets, and the run-ins of its steady states."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial

from ... import limits
from ...errors import JobError
from ...formats.records.events import MODELLED_DURATION, MODELLED_RATE
from ...status import Status
from ...symbolic.graph import (
    ONE,
    ZERO,
    Expr,
    any_of,
    apply,
    is_finite,
    largest,
    number,
    substitute,
    where,
)
from ...symbolic.parser import Source
from ..events.cycles import Cycle, find_cycle
from ..events.doses import Dosing
from ..events.dynamics import Dynamics
from ..events.periodic import CYCLES, Shooting
from ..events.timetable import Timetable
from ..events.trains import Course, Laps, Train
from ..events.triggers import Effect
from ..frame import NEVER, STATUS, Action, Frame
from .compartments import Uptake, uptake_of
from .outline import EventOutline, Outline
from .scope import Scope

_IDLE = number(1e30)
"""The counts of a slot without a row."""
_equal = partial(apply, "equal")


class RegimenActions:
    def __init__(
        self, outline: Outline, frame: Frame, scope: Scope, steady: Sequence[tuple[Expr, Course]]
    ) -> None:
        """`steady` has the model's own steady doses, each with its state."""
        assert outline.regimen
        self._outline, self._regimen, self._frame, self._scope = (
            outline,
            outline.regimen,
            frame,
            scope,
        )
        self._table = table = Timetable(frame)
        self._targets = [scope.scalar(name, "records") for name in self._regimen.dosed]
        self._uptakes = [uptake_of(y, outline, frame, self._of_row) for y in self._regimen.dosed]
        self._has_run_ins = bool(self._regimen.steadily_dosed)
        self._is_cycling = frame.variable(ZERO) if self._has_run_ins else ZERO
        self._periods = [course.every for _, course in steady]
        self._pace = self._pace_of(table.passed - 1)
        self._rows = [frame.variable(ZERO) for _ in range(self._regimen.slots)]
        self._slots = [self._slot(row) for row in self._rows]
        self._steady = [self._steady_train(*each) for each in steady]
        self.dosings: list[Dosing] = [each.dosing(frame) for each in self._steady]
        for row, slot in zip(self._rows, self._slots, strict=True):
            self.dosings.append(slot.dosing(frame, partial(self._delay, row, slot.course.first)))
        self.cycle: Cycle | None = None
        self.warnings: list[str] = []

    def find_cycle(self, rates: Mapping[Expr, Expr], algebraic: Collection[Expr]) -> None:
        """`rates` are those of the model's own states, without infusions."""
        if not self._has_run_ins:
            return
        dosed = {self._scope.scalar(name, "records") for name in self._regimen.steadily_dosed}
        self.cycle = cycle = find_cycle(rates, dosed, algebraic, self._frame.time)
        if (count := len(cycle.unknowns)) > limits.PERIODIC_STATES:
            reason = f"{count:,} states settle under steady dosing, and the limit is"
            remedy = "Write the doses that lead to the steady state."
            raise JobError("model.states", f"{reason} {limits.PERIODIC_STATES}. {remedy}")
        settled = {*cycle.states, *algebraic}
        growing = {y for y, rate in rates.items() if y not in settled and rate is not ZERO}
        if names := [name for name, _ in self._outline.states if growing & self._blocks(name)]:
            self.warnings.append(
                f"The state {names[0]!r} only accumulates, so it has no steady state. It starts"
                " from its initial value at a steady dose. For an area, use model.metrics."
            )
        if cycle.is_forced:
            self.warnings.append(
                "The rates depend on t. The steady state is that of the one dosing interval after"
                " the steady dose, repeated. That is right if they repeat with each interval."
            )
        if self._regimen.has_sums and not cycle.is_linear:
            self.warnings.append(
                "records: SS 2 adds two solutions, as NONMEM does, and the model is not linear. So"
                " the sum is not its steady state. Write the doses that lead there, with ADDL."
            )

    def require_no_events(self, events: Iterable[tuple[EventOutline, Effect]]) -> None:
        """None acts in a run-in, so one that its states set off would change the steady state."""
        for event, effect in events if self.cycle else ():
            assert self.cycle
            if "state" in self._scope.parse(event.when or "", event.field).kinds and (
                not effect.assignments.keys().isdisjoint(self.cycle.states)
            ):
                reason = "an event that a state sets off cannot be part of a steady state."
                raise JobError(event.field, f"{reason} Write the doses that lead there.")

    def paced(self, dynamics: Dynamics, algebraic: Collection[Expr]) -> list[Expr]:
        """The rates by the clock. Only the states that settle move in a run-in."""
        is_live, settling = self._frame.is_live, {*(self.cycle.states if self.cycle else ())}
        speed = where(self._is_cycling, self._pace, is_live)
        return [
            rate if y in algebraic else speed * rate if y in settling else where(is_live, rate, 0)
            for y, rate in dynamics.by_state(dynamics.rates).items()
        ]

    def actions(
        self, dynamics: Dynamics, initial: Mapping[Expr, Expr], has_wrt: bool
    ) -> list[Action]:
        """Those that come before the doses. The frame must have all its counters.

        A reset gives the states their `initial` values.
        """
        frame, table = self._frame, self._table
        entry, own = table.entry(table.passed), frame.own_time
        changes = {table.passed: table.passed + 1} | self._admitted()
        if not own:
            return [frame.timed(table.next_clock, changes, ZERO)]
        counters = frame.counters
        firsts = substitute(
            [frame.first_values[x.index] for x in counters], {frame.start: entry.time}
        )
        anew = {y: self._scope.at_instant(value) for y, value in initial.items()}
        anew |= zip(counters, firsts, strict=True)
        changes |= {x: where(entry.starts_anew, value, x) for x, value in anew.items()}
        runs_in = entry.run_in > 0 if self._has_run_ins else ZERO
        changes |= {
            own.is_live: ~runs_in,
            own.resets: own.resets + entry.starts_anew,
            own.origin: where(runs_in, entry.time, 0),
            own.anchor: where(runs_in, table.next_clock, entry.offset),
            own.speed: where(runs_in, self._pace_of(table.passed), 1),
        }
        if not (cycle := self.cycle):
            return [frame.timed(table.next_clock, changes, ZERO)]

        shooting = Shooting(
            frame, cycle, [dynamics.add_state(ZERO) for _ in cycle.unknowns], has_wrt
        )
        begun = {y: anew[y] for y in cycle.states}
        begun |= shooting.begun([anew[y] for y in cycle.unknowns])
        # What earlier doses have left waits for the steady state, to which it is added.
        kept = {y: dynamics.add_state(ZERO) for y in cycle.states if self._regimen.has_sums}
        begun |= {kept[y]: where(entry.starts_anew, 0, y - anew[y]) for y in kept}
        changes |= {x: where(runs_in, value, changes.get(x, x)) for x, value in begun.items()}
        changes[self._is_cycling] = runs_in
        ending = self._end_of_cycle(shooting, kept)
        return [*shooting.matrix.squaring(), ending, frame.timed(table.next_clock, changes, ZERO)]

    def _end_of_cycle(self, shooting: Shooting, kept: Mapping[Expr, Expr]) -> Action:
        """It waits for the cycle's doses, which rounding may have put just after it."""
        own, is_cycling = self._frame.own_time, self._is_cycling
        assert own
        changes, is_steady = shooting.after_cycle()
        changes |= {y: changes[y] + where(is_steady, left, 0) for y, left in kept.items()}
        for train in (*self._steady, *self._slots):
            changes |= train.rewound()
        end = own.anchor + self._table.entry(self._table.passed - 1).run_in / CYCLES
        changes |= {own.anchor: end, own.speed: where(is_steady, 0, own.speed)}
        changes[is_cycling] = ~is_steady
        waits = any_of(a.timer < NEVER for dosing in self.dosings for a in dosing.actions)
        return self._frame.timed(where(is_cycling & ~waits, end, NEVER), changes, ZERO)

    def _pace_of(self, place: Expr) -> Expr:
        entry = self._table.entry(place)
        period = largest(self._periods) if self._periods else entry.every
        return period * (CYCLES / entry.run_in) if self._has_run_ins else ONE

    def _steady_train(self, state: Expr, course: Course) -> Train:
        frame = self._frame
        ratio = largest(self._periods) / course.every
        doses = apply("floor", ratio + 0.5)
        frame.requirements.append(apply("abs", ratio - doses) <= frame.rounding * doses)
        counts = course.counts_at(frame.start - frame.slack_at(course.first), frame)
        lasts = tuple(frame.counter(count + doses) for count in counts)
        laps = Laps(self._is_cycling, doses, lasts, self._pace)
        begun, ended = map(frame.counter, counts)
        return Train(course, {state: ONE}, begun, ended, laps)

    def _slot(self, row: Expr) -> Train:
        frame, laps = self._frame, None
        if self._has_run_ins:
            takes_part = self._is_cycling & _equal(row, self._table.passed - 1)
            laps = Laps(takes_part, ONE, (frame.variable(ZERO), frame.variable(ZERO)), self._pace)
        shares = dict(zip(self._targets, self._shares(row), strict=True))
        return Train(
            self._course(row)[0], shares, frame.variable(_IDLE), frame.variable(_IDLE), laps
        )

    def _shares(self, place: Expr) -> list[Expr]:
        target, count = self._table.entry(place).target, len(self._targets)
        return [_equal(target, at) if count > 1 else ONE for at in range(count)]

    def _course(self, place: Expr) -> tuple[Course, Expr]:
        """With whether it is valid. A bioavailability shortens an infusion that has a rate."""
        entry = self._table.entry(place)
        of_row = self._table.covariates(place, self._scope.covariates)
        own: list[Expr] = []
        for values in zip(*self._uptakes, strict=True):
            own.append(values[0] or ZERO)
            for share, value in zip(self._shares(place)[1:], values[1:], strict=True):
                own[-1] = where(share, value or ZERO, own[-1])
        uptake = Uptake(*substitute(own, of_row | {self._frame.time: entry.time}))
        is_constant = entry.is_constant if self._has_run_ins else ZERO
        first = entry.time + where(is_constant, 0, uptake.lag)
        amount, is_valid = entry.amount * uptake.bioavailability, uptake.is_valid
        if not self._regimen.has_infusions:
            return Course(first, entry.every, entry.number, amount, ZERO), is_valid
        has_rate = (entry.rate > 0) | _equal(entry.rate, MODELLED_RATE)
        rate = where(_equal(entry.rate, MODELLED_RATE), uptake.rate or ZERO, entry.rate)
        given = where(
            _equal(entry.rate, MODELLED_DURATION), uptake.duration or ZERO, entry.duration
        )
        duration = where(has_rate, amount / where(has_rate, rate, 1), given)
        duration = where(is_constant, entry.every, duration)
        is_valid &= (
            is_finite(duration) & (duration >= 0) & is_finite(rate) & (~has_rate | (rate >= 0))
        )
        amount = where(is_constant, rate * entry.every, amount)
        return Course(first, entry.every, entry.number, amount, duration), is_valid

    def _admitted(self) -> dict[Expr, Expr]:
        """The next entry takes the first free slot. One that starts anew frees them all."""
        if not self._slots:
            return {}
        place = self._table.passed
        entry, (course, is_valid) = self._table.entry(place), self._course(place)
        frees = entry.starts_anew if self._frame.own_time else ZERO
        counts = ZERO, ZERO
        if self._has_run_ins:
            begun, ended = course.counts_at(entry.time, self._frame)
            counts = where(entry.run_in, begun, 0), where(entry.run_in, ended, 0)
        changes, waits = dict[Expr, Expr](), entry.doses > 0
        for row, slot in zip(self._rows, self._slots, strict=True):
            takes = waits & (~slot.is_under_way | (frees > 0))
            waits &= ~takes
            changes[row] = where(takes, place, row)
            for x, count in zip((slot.begun, slot.ended), counts, strict=True):
                changes[x] = where(takes, count, where(frees, _IDLE, x))
            for x, count in zip(slot.laps.limits if slot.laps else (), counts, strict=False):
                changes[x] = where(takes, count + 1, x)
        status = where((entry.doses > 0) & ~is_valid, Status.INVALID_INPUT, STATUS)
        return changes | {STATUS: where(waits, Status.OUT_OF_ROOM, status)}

    def _delay(self, row: Expr, first: Expr, time: Expr) -> Expr:
        """An additional dose comes after the rows at its time, and a lagged one before them."""
        waits = _equal(first, self._table.entry(row).time) & (time > first)
        if self._outline.events:  # They come after a dose, unless a row must come before it.
            own = self._frame.own_time
            waits &= self._table.has_row_at(time + own.anchor if own else time)
        return where(waits, self._frame.ties_at(time), 0)

    def _of_row(self, source: Source, field: str) -> Expr:
        if "state" in (value := self._scope.parse(source, field)).kinds:
            reason = "it cannot depend on a state, even through a definition."
            raise JobError(field, f"{reason} Write it in terms of parameters and covariates.")
        return value

    def _blocks(self, name: str) -> set[Expr]:
        return {*self._scope.blocks(self._scope.names[name])}
