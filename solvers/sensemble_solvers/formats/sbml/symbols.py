"""What a model says of each of its symbols: its value, and what changes it."""

import copy
import html
import math
from collections.abc import Collection, Iterator
from typing import Any

import libsbml

from ...errors import JobError, quote
from ...memo import cached_property
from .unknowns import reached, unknowns_of

_DELAY = "http://www.sbml.org/sbml/symbols/delay"
_OF_TIME = (libsbml.AST_NAME_TIME, libsbml.AST_FUNCTION_RATE_OF, libsbml.AST_FUNCTION_DELAY)


def with_math(elements: Any) -> Iterator[Any]:
    """From level 3 version 2, an element without a formula is as if it were absent."""
    return (each for each in elements if each is not None and each.isSetMath())


class Symbols:
    def __init__(self, model: Any, text: str, field: str) -> None:
        """`text` is the XML that `model` was read from."""
        self.model, self.field = model, field
        self.has_delay = _DELAY in html.unescape(text)
        self._refuse_fast_reactions()
        self.species = {each.getId(): each for each in model.getListOfSpecies()}
        self.compartments = {each.getId(): each for each in model.getListOfCompartments()}
        self.reactions = {each.getId(): each for each in model.getListOfReactions()}
        rules = list(with_math(model.getListOfRules()))
        self.assigned = {r.getVariable(): r.getMath() for r in rules if r.isAssignment()}
        self.rated = {r.getVariable(): r.getMath() for r in rules if r.isRate()}
        assignments = with_math(model.getListOfInitialAssignments())
        self.initial = {each.getSymbol(): each.getMath() for each in assignments}
        self.events = [e for e in model.getListOfEvents() if any(with_math([e.getTrigger()]))]
        self.jumping = {target for event in self.events for target in assignments_of(event)}
        self.declared = dict(self._declared_values())
        """The number that each symbol is given, or None."""
        self.parameters = [each.getId() for each in model.getListOfParameters()]
        self.parameters += [symbol for symbol in self.declared if "." in symbol]
        targets = {*self.assigned, *self.rated, *self.initial, *self.jumping}
        if unknown := sorted(targets - self.declared.keys()):
            raise self.unknown(unknown[0])
        self.is_ambiguous = False
        self.solved = self._match([rule for rule in rules if rule.isAlgebraic()])
        """The algebraic rule that determines each of these."""
        self._as_amounts: Collection[str] = ()
        self.static = self._static()
        """The symbols that never change."""

    def changed(self, moving: Collection[str], as_amounts: Collection[str] = ()) -> "Symbols":
        """For a job that also changes those symbols, and doses those species by amount."""
        other = copy.copy(self)
        other.jumping, other._as_amounts = {*self.jumping, *moving, *as_amounts}, as_amounts
        other.static = other._static()
        return other

    def unknown(self, symbol: str) -> JobError:
        return JobError(self.field, f"it uses the id {quote(symbol)}, which it lacks. Declare it.")

    def is_concentration(self, symbol: str) -> bool:
        if (species := self.species.get(symbol)) is None or species.getHasOnlySubstanceUnits():
            return False
        return self.has_size(species.getCompartment())

    def has_size(self, symbol: str) -> bool:
        if (compartment := self.compartments.get(symbol)) is None:
            raise self.unknown(symbol)
        is_given = compartment.isSetSize() or symbol in self.assigned or symbol in self.initial
        is_given |= symbol in self.solved
        return bool(compartment.getSpatialDimensionsAsDouble() != 0 or is_given)

    def is_kept_as_amount(self, symbol: str) -> bool:
        """A concentration in a compartment that changes size follows from its amount."""
        has_rule = symbol in self.assigned or symbol in self.solved
        has_rule |= symbol in self.rated and symbol not in self._as_amounts
        if has_rule or not self.is_concentration(symbol):
            return False
        return (
            symbol in self._as_amounts or self.species[symbol].getCompartment() not in self.static
        )

    def locals_of(self, reaction: Any) -> dict[str, Any]:
        if (law := reaction.getKineticLaw()) is None:
            return {}
        own = law.getListOfLocalParameters() if law.getLevel() > 2 else law.getListOfParameters()
        return {each.getId(): each for each in own}

    def idle_delay_constants(self) -> set[str]:
        """Those of 0 that the events' delays read, as some editors write them by default."""
        delays = with_math(event.getDelay() for event in self.events)
        uses = {symbol: symbols_in(f) for symbol, f in (self.initial | self.assigned).items()}
        read = reached([symbol for each in delays for symbol in symbols_in(each.getMath())], uses)
        return {symbol for symbol in read if self.declared.get(symbol) == 0}

    def is_explicit(self, symbol: str) -> bool:
        """Whether its algebraic rule reads it only by its own name."""
        return symbol not in reached(self._uses[symbol] - {symbol}, self._uses)

    def varied_before(self, symbol: str) -> bool:
        """Whether an initial assignment makes it a function of the time before the start."""
        if not self.has_delay or symbol not in self.initial or self._is_constant(symbol):
            return False
        return "" in reached(symbols_in(self.initial[symbol]), self._first_uses)

    @cached_property
    def _first_uses(self) -> dict[str, set[str]]:
        return {name: symbols_in(formula) for name, formula in self.initial.items()} | self._uses

    def _is_constant(self, symbol: str) -> bool:
        return "." in symbol or bool(self.model.getElementBySId(symbol).getConstant())

    @cached_property
    def _uses(self) -> dict[str, set[str]]:
        """Only algebraic rules and delays need this, so no other model's laws are walked."""
        sizes = {
            symbol: {each.getCompartment()}
            for symbol, each in self.species.items()
            if symbol not in self.rated and not each.getHasOnlySubstanceUnits()
        }
        solved = {symbol: symbols_in(rule) for symbol, rule in self.solved.items()}
        return sizes | self._formulas_use | solved

    @cached_property
    def _formulas_use(self) -> dict[str, set[str]]:
        uses = {symbol: symbols_in(formula) for symbol, formula in self.assigned.items()}
        for symbol, reaction in self.reactions.items():
            for law in with_math([reaction.getKineticLaw()]):
                uses[symbol] = symbols_in(law.getMath()) - self.locals_of(reaction).keys()
        return uses

    def _match(self, rules: list[Any]) -> dict[str, Any]:
        if not rules:
            return {}
        sides = (
            r
            for each in self.reactions.values()
            for r in (*each.getListOfReactants(), *each.getListOfProducts())
        )
        reacting = {reference.getSpecies() for reference in sides}
        taken = {
            s for s in reacting if s in self.species and not self.species[s].getBoundaryCondition()
        }
        taken |= {*self.assigned, *self.rated, *self.jumping}
        free = [s for s in self.declared if s not in taken and not self._is_constant(s)]
        free.sort(key=lambda s: self.declared[s] is not None or s in self.initial)
        read = [reached(symbols_in(rule.getMath()), self._formulas_use) for rule in rules]
        unknowns, self.is_ambiguous = unknowns_of(read, free)
        if None in unknowns:
            raise JobError(
                self.field,
                f"the algebraic rule on line {rules[unknowns.index(None)].getLine()} has no symbol"
                " left to determine, so the model has too many equations or an index above 1."
                " Remove the rule, or differentiate it.",
            )
        return {str(s): rule.getMath() for s, rule in zip(unknowns, rules, strict=True)}

    def _declared_values(self) -> Iterator[tuple[str, float | None]]:
        for symbol, each in self.compartments.items():
            yield symbol, each.getSize() if each.isSetSize() else None
        for symbol, each in self.species.items():
            value = each.getInitialAmount() if each.isSetInitialAmount() else None
            yield (
                symbol,
                each.getInitialConcentration() if each.isSetInitialConcentration() else value,
            )
        for each in self.model.getListOfParameters():
            yield each.getId(), each.getValue() if each.isSetValue() else None
        for symbol, reaction in self.reactions.items():
            for name, each in self.locals_of(reaction).items():
                yield f"{symbol}.{name}", each.getValue() if each.isSetValue() else None
            for each in (*reaction.getListOfReactants(), *reaction.getListOfProducts()):
                if each.isSetId() and each.getLevel() > 2:
                    value = each.getStoichiometry()
                    yield each.getId(), None if math.isnan(value) else value

    def _static(self) -> set[str]:
        moving = {"", *self.rated, *self.jumping, *self.reactions, *self.solved}
        moving |= set(filter(self.varied_before, self.initial))
        moving |= {
            s for s, each in self.species.items() if not (each.getConstant() or s in self.assigned)
        }
        uses = {symbol: symbols_in(formula) for symbol, formula in self.assigned.items()}
        uses |= {
            symbol: {each.getCompartment()}
            for symbol, each in self.species.items()
            if symbol not in uses and self.is_concentration(symbol)
        }
        while more := {s for s, used in uses.items() if s not in moving and moving & used}:
            moving |= more
        return self.declared.keys() - moving

    def _refuse_fast_reactions(self) -> None:
        for reaction in self.model.getListOfReactions():
            if reaction.isSetFast() and reaction.getFast():
                raise JobError(
                    self.field,
                    f"fast reactions are not supported, and {quote(reaction.getId())} is one. Give"
                    " it large rate constants in place of the flag.",
                )


def assignments_of(event: Any) -> dict[str, Any]:
    return {e.getVariable(): e.getMath() for e in with_math(event.getListOfEventAssignments())}


def symbols_in(node: Any) -> set[str]:
    """With the empty name for the time, `rateOf` and `delay`."""
    found, pending = set(), [node]
    while pending:
        kind = (node := pending.pop()).getType()
        if kind in (libsbml.AST_NAME, *_OF_TIME):
            found.add(node.getName() if kind == libsbml.AST_NAME else "")
        pending += map(node.getChild, range(node.getNumChildren()))
    return found
