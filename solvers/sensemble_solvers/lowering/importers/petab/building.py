"""From a problem's tables and its SBML, the one model that serves all its experiments."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ....errors import JobError, quote
from ....formats.petab.description import Description, Measurement, graph_of
from ....formats.petab.files import FIELD
from ....formats.petab.scales import LOGARITHM_OF_BASE, TO_SCALE
from ....formats.sbml.document import read_document
from ....formats.sbml.symbols import Symbols
from ....spec.base import name_of
from ....symbolic.formulas import named
from ....symbolic.functions import call
from ....symbolic.graph import apply, where
from ..draft import Draft, DraftEvent
from ..sbml.system import Changes, System
from .imported import Experiments, input_for
from .likelihood import Likelihood
from .phases import Phases

_NEVER = 1e30


class Builder:
    def __init__(self, problem: Description) -> None:
        self._problem, self._draft = problem, Draft(FIELD)
        self._document = read_document(problem.sbml, FIELD)
        self._experiments = list(problem.experiments.values())
        changed = {target for e in self._experiments for _, own in e.later for target in own}
        self._symbols = Symbols(self._document.getModel(), problem.sbml, FIELD).changed(changed)
        times = [self._elapsed(each) for each in problem.measurements]
        if not times or not all(time >= 0 for time in times):
            reason = "it needs measurements, and none before its experiment starts."
            raise JobError(FIELD, f"{reason} Correct the table.")
        changes = [at - e.start for e in self._experiments for at, _ in e.later]
        span = max([time for time in times + changes if time < math.inf], default=0) or 1.0
        rests = [each.before is not None for each in self._experiments]
        self._phases = Phases(self._draft, span, any(rests), math.inf in times)
        self._columns: dict[str, Any] = {
            name: np.array(rests, float) for name in self._phases.columns
        }
        self._values = {name: self._parameter(name) for name in problem.parameters}
        starts = [each.start for each in self._experiments]
        self._start, self._time = 0, self._phases.time
        if any(starts):  # A first rest begins at the model's time 0, whatever follows it.
            firsts = [0 if rest else at for rest, at in zip(rests, starts, strict=True)]
            self._start = self._column("petab.first_time", firsts)
            shift = where(self._phases.has_begun, self._column("petab.start", starts), self._start)
            self._time = self._draft.define("petab.model_time", self._time + shift)

    def _elapsed(self, measurement: Measurement) -> float:
        return measurement.time - self._problem.experiments[measurement.experiment].start

    def build(self) -> Experiments:
        symbols, at_start, later, at_time_0 = self._symbols, {}, {}, {}
        for name in (name for name in self._values if name in symbols.declared):
            self._require_settable(name)
            at_start[name] = functools.partial(lambda value, _: value, self._values[name])
        for target in {t: None for e in self._experiments for t in (e.before or {}) | e.changes}:
            if target in self._outside_the_model():
                choose = self._choice(target, "then", [e.changes for e in self._experiments])
                self._values[target] = choose(self._values.get(target, math.nan))
                continue
            self._require_settable(target)
            base = at_start.get(target, lambda own: own)
            first = [e.changes if e.before is None else e.before for e in self._experiments]
            choose = self._choice(target, "first", first)
            at_start[target] = functools.partial(lambda f, g, own: f(g(own)), choose, base)
            if self._phases.start and not self._problem.has_lasting_changes:
                then = self._choice(
                    target, "then", [self._changes_at_0(e, target) for e in self._experiments]
                )
                if target in symbols.static:
                    later[target] = functools.partial(self._switched, choose, then, base)
                else:
                    at_time_0[target] = then
        system = System(
            symbols, Changes(self._start, self._time, at_start=at_start, later=later), self._draft
        )
        self._phases.finish(
            system.reset({t: then(self._value_of(t)) for t, then in at_time_0.items()})
        )
        for period in range(max(len(each.later) for each in self._experiments)):
            self._add_period(period, system)
        return self._with_measurements([*system.warnings, *self._problem.warnings])

    def _add_period(self, period: int, system: System) -> None:
        """The changes of each experiment that has so many periods."""
        own = [
            e.later[period] if period < len(e.later) else (_NEVER, {}) for e in self._experiments
        ]
        times = [at - e.start for (at, _), e in zip(own, self._experiments, strict=True)]
        values = {}
        for target in {target: None for _, changes in own for target in changes}:
            self._require_settable(target)
            choose = self._choice(target, f"period{period}", [c for _, c in own], self._value_of)
            values[target] = choose(self._value_of(target))
        at = self._column(f"petab.period{period}", times)
        self._draft.events.append(DraftEvent(system.reset(values), at=at))

    def _changes_at_0(self, experiment: Any, target: str) -> dict[str, Any]:
        if target not in self._symbols.static:
            return {} if experiment.before is None else dict(experiment.changes)
        return dict(experiment.changes)

    def _switched(self, first: Any, then: Any, base: Any, own: Any) -> Any:
        return where(self._phases.has_begun, then(base(own)), first(base(own)))

    def _require_settable(self, name: str) -> None:
        if name not in self._symbols.declared or name in self._symbols.assigned:
            reason = f"a table sets {quote(name)}, which the model lacks or a rule assigns."
            raise JobError(FIELD, f"{reason} Correct the id.")

    def _outside_the_model(self) -> set[str]:
        formulas = (f for each in self._problem.observables.values() for f in each[:2])
        used = {symbol for f in formulas for symbol in getattr(f, "symbols", ())}
        return used - self._symbols.declared.keys()

    def _parameter(self, name: str) -> Any:
        parameter = self._problem.parameters[name]
        if not parameter.is_estimated:
            if not math.isfinite(parameter.nominal):
                raise JobError(FIELD, f"{quote(name)} is fixed, but has no nominalValue. Give one.")
            return self._draft.parameter(f"fixed({name})", parameter.nominal)
        with np.errstate(all="ignore"):
            scaled = self._draft.parameter(
                input_for(name), TO_SCALE[parameter.scale](parameter.nominal)
            )
        base = LOGARITHM_OF_BASE[parameter.scale]
        value = call("exp", scaled * base) if base else scaled
        return self._draft.define(f"linear({name})", value)

    def _choice(
        self, target: str, when: str, changes: list[dict[str, Any]], value_of: Any = None
    ) -> Any:
        """From the target's own value, the one that each experiment gives it."""

        values = [each.get(target) for each in changes]
        formulas = list(dict.fromkeys(v for v in values if not isinstance(v, float | None)))
        options: list[Any] = [graph_of(each, value_of or self._constant) for each in formulas]
        if any(isinstance(value, float) for value in values):
            numbers = [value if isinstance(value, float) else 0 for value in values]
            options.append(self._column(f"{when}_number({target})", numbers))
        picks = [
            -1 if v is None else len(formulas) if isinstance(v, float) else formulas.index(v)
            for v in values
        ]
        pick = self._column(f"{when}_choice({target})", picks) if len(set(picks)) > 1 else picks[0]

        def chosen(own: Any) -> Any:
            if isinstance(pick, int):
                return own if pick < 0 else options[pick]
            value = own if -1 in picks else 0
            for at, option in enumerate(options):
                value = where(apply("equal", pick, at), option, value)
            return value

        return chosen

    def _column(self, name: str, values: list[Any]) -> Any:
        self._columns[name] = np.array(values, float)
        return self._draft.parameter(name, 0)

    def _constant(self, name: str) -> Any:
        """A name in a condition."""
        if name in self._values:
            return self._values[name]
        if name not in self._symbols.static:
            reason = (
                f"a condition uses {quote(name)}, which is no parameter. Add it to their table."
            )
            raise JobError(FIELD, reason)
        return named(f"initial({name_of(name)})")

    def _value_of(self, name: str) -> Any:
        """A name in an observable or its noise."""
        if name in self._symbols.declared or name in self._symbols.reactions:
            return named(name_of(name))
        known = {"time": self._time} | self._values
        if name not in known:
            reason = f"a formula uses {quote(name)}, which is not defined."
            raise JobError(FIELD, f"{reason} Add it to the parameter table.")
        return known[name]

    def _with_measurements(self, warnings: list[str]) -> Experiments:
        likelihood = Likelihood(self._problem, self._draft, self._value_of)
        rows: dict[Any, list[Measurement]] = {key: [] for key in self._problem.experiments}
        order, places = {key: at for at, key in enumerate(rows)}, []
        for each in self._problem.measurements:
            places.append(
                (order[each.experiment], len(rows[each.experiment]), likelihood.output_of(each))
            )
            rows[each.experiment].append(each)
        width = max(map(len, rows.values()))

        def padded(value_of: Callable[[Measurement], float]) -> Any:
            return np.array(
                [[*map(value_of, own), *[np.nan] * (width - len(own))] for own in rows.values()]
            )

        saves = padded(
            lambda m: self._phases.time_at_rest if m.time == math.inf else self._elapsed(m)
        )
        loss, columns = likelihood.term()
        data = {name: padded(value_of) for name, value_of in columns.items()}
        sigmas = [*map(likelihood.sigma_of, self._problem.measurements)]
        model, start, outputs = self._draft.model(), self._phases.start, likelihood.outputs
        used = self._draft.names_used().union(loss.names())
        warnings += [
            f"Nothing uses the estimated parameter {name}."
            for name in self._problem.estimated
            if f"linear({name})" not in used
        ]
        return Experiments(
            model,
            start,
            self._columns,
            saves,
            data,
            loss,
            outputs,
            np.array(places).T,
            warnings,
            sigmas,
        )
