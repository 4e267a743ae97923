"""A model's equations.

Every symbol `X` becomes a state or a definition, and has a second name, `initial(X)`, for its value
at the start. The parameters are the numbers behind those.
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from ....errors import JobError, quote
from ....formats.sbml.symbols import Symbols, assignments_of, symbols_in, with_math
from ....spec.base import name_of
from ....spec.model_parts import EventRules
from ....symbolic.formulas import named
from ....symbolic.graph import NAN, TIME, ZERO, Expr, apply, as_expr, where
from ..draft import Draft, DraftEvent, Value
from .earlier import Earlier
from .mathml import Meaning, Translator
from .rules import require_unread_guesses, solution

Override = Callable[[Any], Any]
"""From a symbol's own value, the one to use."""


@dataclass(frozen=True)
class Changes:
    """What a job or a PEtab problem makes of the model. The keys are SBML ids."""

    start: Value = 0.0
    time: Expr = TIME
    replaced: Mapping[str, float | None] = field(default_factory=dict)
    """Their first values become parameters, with this default or else their own."""
    differentiated: Collection[str] = ()
    driven: Collection[str] = ()
    """An input of the job takes their place."""
    at_start: Mapping[str, Override] = field(default_factory=dict)
    later: Mapping[str, Override] = field(default_factory=dict)
    """For constants, which may then differ from their first values."""


class _Meaning:
    def __init__(self, system: "System", time: Expr, is_initial: bool) -> None:
        self._system, self.time, self.is_initial = system, time, is_initial

    def value(self, symbol: str) -> Expr:
        symbols = self._system.symbols
        if symbol not in symbols.declared and symbol not in symbols.reactions:
            raise symbols.unknown(symbol)
        if self._system.is_reading_formulas:
            self._system.used.add(symbol)
        return named(f"initial({name_of(symbol)})" if self.is_initial else name_of(symbol))

    def rate(self, symbol: str) -> Expr:
        self.value(symbol)
        name, draft = f"{'initial_' * self.is_initial}rate({name_of(symbol)})", self._system.draft
        if name not in draft.definitions:
            draft.define(name, 0)  # A circle then shows when the definitions are ordered.
            draft.define(name, self._system.rate_of(symbol, self))
        if self._system.symbols.has_delay and not self.is_initial:
            return where(self.time < self._system.start, 0, named(name))
        return named(name)

    def delayed(self, node: Any, lag: Expr, local: Mapping[str, Expr]) -> Expr:
        if self.is_initial:
            return self._system.earlier(self.time).delayed(node, lag, local)
        return apply("delay", self._system.math.graph(node, self, local), lag)


class System:
    def __init__(self, symbols: Symbols, changes: Changes, draft: Draft) -> None:
        self.symbols, self._changes, self.draft = symbols, changes, draft
        self.inputs: dict[str, str] = {}
        """The parameter behind each name that an ensemble or wrt can have."""
        self.warnings: list[str] = []
        self.used: set[str] = set()
        self.is_reading_formulas = True
        self.math, self._unset = Translator(symbols.model, symbols.field), list[str]()
        self._now = _Meaning(self, changes.time, is_initial=False)
        self.start = as_expr(changes.start)
        self._first = _Meaning(self, self.start, is_initial=True)
        self._participants = self._index_reactions()
        self._ruled = {*symbols.assigned, *filter(self._can_solve, symbols.solved)}
        """The symbols that a formula gives at all times."""
        for symbol, reaction in symbols.reactions.items():
            draft.define(name_of(symbol), self._law(reaction, self._now))
            draft.define(f"initial({name_of(symbol)})", self._law(reaction, self._first))
        for symbol in symbols.declared:
            self._add_first_value(symbol)
            self._add_symbol(symbol)
        self._add_events()
        self._report_gaps()
        if draft.algebraic:
            require_unread_guesses(draft, draft.algebraic)

    def earlier(self, time: Expr) -> Earlier:
        return Earlier(self.math, time, self._value_before)

    def _value_before(self, symbol: str, meaning: Meaning) -> Expr:
        symbols, changes = self.symbols, self._changes
        if symbol in symbols.reactions:
            return as_expr(self._law(symbols.reactions[symbol], meaning))
        if symbol in self._ruled:
            return self._by_rule(symbol, meaning)
        if symbols.varied_before(symbol) and symbol not in (*changes.replaced, *changes.at_start):
            return self.math.graph(symbols.initial[symbol], meaning)
        return self._first.value(symbol)

    def _can_solve(self, symbol: str) -> bool:
        rule = self.symbols.solved[symbol]
        return self.symbols.is_explicit(symbol) and bool(
            solution(self.math, rule, symbol, self._now)
        )

    def _by_rule(self, symbol: str, meaning: Meaning) -> Expr:
        if symbol in self.symbols.assigned:
            return self.math.graph(self.symbols.assigned[symbol], meaning)
        return solution(self.math, self.symbols.solved[symbol], symbol, meaning) or NAN

    def _state_and_value(self, symbol: str, value: Any, size: Any = None) -> tuple[str, Any]:
        """The state to set, and to what, so that the symbol gets this value."""
        if not self.symbols.is_kept_as_amount(symbol):
            return name_of(symbol), value
        return f"amount({name_of(symbol)})", value * (
            self._size(symbol, self._now) if size is None else size
        )

    def rate_of(self, symbol: str, meaning: _Meaning) -> Any:
        symbols = self.symbols
        if symbol in symbols.rated:
            return self.math.graph(symbols.rated[symbol], meaning)
        if symbol in symbols.static:
            return 0
        if symbol in symbols.assigned or symbol in symbols.solved or symbol in symbols.reactions:
            reason = f"rateOf cannot take {quote(symbol)}, which a formula assigns. Write its rate."
            raise JobError(symbols.field, reason)
        if symbol not in symbols.species:
            return 0
        flow = self._flow(symbol, meaning)
        if flow is ZERO and not symbols.is_kept_as_amount(symbol):
            return 0
        if symbols.is_kept_as_amount(symbol):
            growth = meaning.rate(symbols.species[symbol].getCompartment())
            flow = flow - growth * meaning.value(symbol)
        return flow / self._size(symbol, meaning) if symbols.is_concentration(symbol) else flow

    def _size(self, species: str, meaning: Meaning) -> Any:
        compartment = self.symbols.species[species].getCompartment()
        return meaning.value(compartment) if self.symbols.has_size(compartment) else 1

    def _index_reactions(self) -> dict[str, list[tuple[str, int, Any]]]:
        found: dict[str, list[tuple[str, int, Any]]] = {name: [] for name in self.symbols.species}
        for symbol, reaction in self.symbols.reactions.items():
            for sign, side in (
                (-1, reaction.getListOfReactants()),
                (1, reaction.getListOfProducts()),
            ):
                for reference in side:
                    if reference.getSpecies() not in found:
                        raise self.symbols.unknown(reference.getSpecies())
                    found[reference.getSpecies()].append((symbol, sign, reference))
        return found

    def _law(self, reaction: Any, meaning: Meaning) -> Any:
        if (law := reaction.getKineticLaw()) is None or not law.isSetMath():
            if meaning is self._now:
                self.warnings.append(
                    f"The reaction {reaction.getId()} has no kinetic law, so its rate is 0."
                )
            return 0
        used = symbols_in(law.getMath()) & self.symbols.locals_of(reaction).keys()
        local = {name: meaning.value(f"{reaction.getId()}.{name}") for name in used}
        return self.math.graph(law.getMath(), meaning, local)

    def _flow(self, symbol: str, meaning: _Meaning) -> Any:
        """What the reactions add to the species' amount."""
        species, total = self.symbols.species[symbol], None
        if symbol in self.symbols.rated:
            growth = meaning.rate(species.getCompartment()) * meaning.value(symbol)
            return self.rate_of(symbol, meaning) * self._size(symbol, meaning) + growth
        if species.getBoundaryCondition() or species.getConstant():
            return ZERO
        for reaction, sign, reference in self._participants[symbol]:
            term = meaning.value(reaction)
            if (count := self._stoichiometry(reference, meaning)) is not None:
                term = count * term
            total = sign * term if total is None else total + term if sign > 0 else total - term
        factor = species.getConversionFactor() or self.symbols.model.getConversionFactor()
        return ZERO if total is None else total * meaning.value(factor) if factor else total

    def _stoichiometry(self, reference: Any, meaning: _Meaning) -> Any:
        """None for 1."""
        if reference.isSetStoichiometryMath():
            return self.math.graph(reference.getStoichiometryMath().getMath(), meaning)
        if reference.getId() in self.symbols.declared and reference.getLevel() > 2:
            return meaning.value(reference.getId())
        if math.isnan(count := reference.getStoichiometry()):
            self.warnings.append(f"A stoichiometry of {reference.getSpecies()} is unset, and is 1.")
        return None if count == 1 or math.isnan(count) else count

    def _add_first_value(self, symbol: str) -> None:
        symbols, changes, name = self.symbols, self._changes, name_of(symbol)
        first = f"initial({name})"
        if symbol in self._ruled:
            self.draft.define(first, self._by_rule(symbol, self._first))
            return
        if symbol in changes.replaced:
            value = changes.replaced[symbol]
            self.draft.parameter(first, (symbols.declared[symbol] or 0) if value is None else value)
            self.inputs[name] = first
            return
        own = self._own_first_value(symbol)
        if symbol in changes.at_start:
            own = changes.at_start[symbol](own)
        elif symbol in changes.differentiated and name not in self.inputs:
            self.inputs[name] = f"offset({name})"
            own = apply("stop_gradient", own) + self.draft.parameter(self.inputs[name], 0)
        self.draft.define(first, own)

    def _own_first_value(self, symbol: str) -> Any:
        symbols, name = self.symbols, name_of(symbol)
        if symbol in symbols.initial:
            return self.math.graph(symbols.initial[symbol], self._first)
        if (value := symbols.declared[symbol]) is None and symbol not in symbols.solved:
            if symbol not in self._changes.at_start:
                self._unset.append(symbol)
            if symbol not in symbols.compartments:
                return math.nan
        value = 1.0 if value is None else value
        number: Any = (
            self.draft.parameter(f"declared({name})", value) if math.isfinite(value) else value
        )
        species = symbols.species.get(symbol)
        if species and species.isSetInitialConcentration() != symbols.is_concentration(symbol):
            size = self._size(symbol, self._first)
            return number * size if species.isSetInitialConcentration() else number / size
        if math.isfinite(value):
            self.inputs[name] = f"declared({name})"
        return number

    def _add_symbol(self, symbol: str) -> None:
        symbols, draft, name = self.symbols, self.draft, name_of(symbol)
        first: Expr = named(f"initial({name})")
        if symbol in self._changes.driven:
            pass
        elif symbol in self._ruled:
            draft.define(name, self._by_rule(symbol, self._now))
        elif symbol in symbols.solved:
            draft.states[name] = first
            draft.algebraic[name] = self.math.graph(symbols.solved[symbol], self._now)
        elif symbols.is_kept_as_amount(symbol):
            first = first * self._size(symbol, self._first)
            amount = draft.state(f"amount({name})", first, self._flow(symbol, self._now))
            draft.define(name, amount / self._size(symbol, self._now))
        elif symbol in symbols.static:
            draft.define(name, self._constant(symbol, first))
        else:
            draft.state(name, first, self.rate_of(symbol, self._now))
        if symbols.varied_before(symbol) and symbol not in self._ruled:
            before = self.earlier(self._changes.time)
            size = self._size(symbol, before) if symbol in symbols.species else 1
            state, draft.history[state] = self._state_and_value(symbol, before.value(symbol), size)
        if symbol in symbols.species:
            self.is_reading_formulas = False
            own = named(name)
            size, is_concentration = self._size(symbol, self._now), symbols.is_concentration(symbol)
            draft.define(f"concentration({name})", own if is_concentration else own / size)
            if not symbols.is_kept_as_amount(symbol):
                draft.define(f"amount({name})", own * size if is_concentration else own)
            self.is_reading_formulas = True

    def _constant(self, symbol: str, first: Expr) -> Any:
        """An initial assignment from constants alone follows their later values."""
        symbols, changes, value = self.symbols, self._changes, first
        formula = symbols.initial.get(symbol)
        if changes.later and formula and symbols_in(formula) <= symbols.static:
            is_own = symbol in changes.later or symbol not in changes.at_start
            value = self.math.graph(formula, self._now) if is_own else first
        elif symbol in changes.later:
            value = self._own_first_value(symbol)
        return changes.later[symbol](value) if symbol in changes.later else value

    def _add_events(self) -> None:
        events = [(event, assignments_of(event)) for event in self.symbols.events]
        events = [(event, formulas) for event, formulas in events if formulas]
        for event, formulas in events:
            trigger, priority = event.getTrigger(), event.getPriority()
            is_level_3 = event.getLevel() > 2
            delays = (
                self.math.graph(x.getMath(), self._now) for x in with_math([event.getDelay()])
            )
            delay = next((each for each in delays if each is not ZERO), None)
            rules = EventRules(
                self.math.graph(priority.getMath(), self._now)
                if priority and priority.isSetMath()
                else None,
                is_persistent=not is_level_3 or trigger.getPersistent(),
                fires_at_start=is_level_3 and not trigger.getInitialValue(),
                reads_when_triggered=bool(delay or events[1:])
                and event.getUseValuesFromTriggerTime(),
                may_close_in=True,
            )
            values = {target: self.math.graph(f, self._now) for target, f in formulas.items()}
            when = self.math.trigger(trigger.getMath(), self._now)
            self.draft.events.append(DraftEvent(self.effect(values), None, when, rules, delay))

    def effect(self, values: dict[str, Any]) -> dict[str, Any]:
        """A new size leaves amounts alone, so it rescales the states that are concentrations."""
        changes = dict(self._state_and_value(*change) for change in values.items())
        for symbol, species in self.symbols.species.items():
            size = values.get(species.getCompartment())
            if (
                size is not None
                and symbol in self.symbols.rated
                and self.symbols.is_concentration(symbol)
                and not self.symbols.is_kept_as_amount(symbol)
            ):
                own = values.get(symbol, self._now.value(symbol))
                changes[name_of(symbol)] = own * self._size(symbol, self._now) / size
        return changes

    def reset(self, values: dict[str, Any]) -> dict[str, Any]:
        """As `effect`, but a new size leaves concentrations alone, as in a condition of PEtab."""
        changes: dict[str, Any] = {}
        for symbol, species in self.symbols.species.items():
            size = values.get(species.getCompartment())
            if size is not None and self.symbols.is_kept_as_amount(symbol):
                value = values.get(symbol, self._now.value(symbol))
                changes.update([self._state_and_value(symbol, value, size)])
        return dict(self._state_and_value(*change) for change in values.items()) | changes

    def _report_gaps(self) -> None:
        symbols = self.symbols
        for symbol in self._unset:
            is_needed = symbol in self.used or name_of(symbol) in self.draft.states
            if is_needed and symbol in symbols.compartments:
                self.warnings.append(f"The compartment {symbol} has no size, and is taken as 1.")
            elif is_needed or f"amount({name_of(symbol)})" in self.draft.states:
                raise JobError(
                    symbols.field,
                    f"{quote(symbol)} has no value. Give it one, here or in model.parameters.",
                )
        if symbols.is_ambiguous:
            self.warnings.append(
                f"The algebraic rules were solved for {', '.join(symbols.solved)}, though other"
                " symbols are as free. Declare those constant."
            )
        if any(each.isSetMath() for each in symbols.model.getListOfConstraints()):
            self.warnings.append("The model's constraints are not checked.")
        self.warnings = list(dict.fromkeys(self.warnings))
