"""A model under construction. Its expressions are graphs, whose leaves are its names."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ... import limits
from ...errors import JobError
from ...spec import Model
from ...spec.model_parts import Event, EventRules, RuledEvent
from ...symbolic.formulas import Formula, Name, named
from ...symbolic.graph import Expr, as_expr, walk

Value = Expr | float
NO_STATE = "sbml.none"
"""The one state of a model in which nothing changes."""


class DraftEvent(NamedTuple):
    """With a time `at`, or else a condition and its rules."""

    assignments: dict[str, Value]
    at: Value | None = None
    when: Value | None = None
    rules: EventRules = EventRules()
    delay: Value | None = None


@dataclass
class Draft:
    """A name can be used, through `named`, before it is declared."""

    source_field: str
    """The job's field that an error names."""
    parameters: dict[str, float] = field(default_factory=dict)
    states: dict[str, Value] = field(default_factory=dict)
    equations: dict[str, Value] = field(default_factory=dict)
    algebraic: dict[str, Value] = field(default_factory=dict)
    history: dict[str, Value] = field(default_factory=dict)
    definitions: dict[str, Value] = field(default_factory=dict)
    events: list[DraftEvent] = field(default_factory=list)

    def parameter(self, name: str, value: float) -> Expr:
        self.parameters[name] = float(value)
        return named(name)

    def define(self, name: str, value: Value) -> Expr:
        self.definitions[name] = value
        return named(name)

    def state(self, name: str, first: Value, rate: Value = 0) -> Expr:
        self.states[name], self.equations[name] = first, rate
        return named(name)

    def names_used(self) -> set[str]:
        return {node.text for node in self._nodes() if isinstance(node, Name)}

    def model(self) -> Model:
        """Its names are not those that a job may declare, so it passes by the checks of fields."""
        if (count := len(self._nodes())) > limits.IMPORTED_OPERATIONS:
            raise JobError(
                self.source_field,
                f"its formulas have {count:,} operations in all and the limit is"
                f" {limits.IMPORTED_OPERATIONS:,}. Simplify it.",
            )
        if not self.states:
            self.state(NO_STATE, 0)
        return Model.model_construct(
            states=_formulas(self.states),
            parameters=self.parameters,
            definitions=_formulas(self.definitions),
            equations=_formulas(self.equations),
            algebraic=_formulas(self.algebraic),
            history=_formulas(self.history),
            events=[*map(_event, self.events)],
        )

    def _nodes(self) -> list[Expr]:
        values = [*self.states.values(), *self.equations.values(), *self.definitions.values()]
        values += [*self.algebraic.values(), *self.history.values()]
        for event in self.events:
            parts = (
                event.at,
                event.when,
                event.delay,
                event.rules.priority,
                *event.assignments.values(),
            )
            values += [part for part in parts if part is not None]
        return walk(map(as_expr, values))


def _formula(value: Value | None) -> Formula | None:
    return None if value is None else Formula(as_expr(value))


def _formulas(values: dict[str, Value]) -> dict[str, Formula | None]:
    return {name: _formula(value) for name, value in values.items()}


def _event(event: DraftEvent) -> Event:
    assignments = _formulas(event.assignments)
    if event.when is None:
        return Event.model_construct(at=_formula(event.at), set=assignments)
    rules = event.rules._replace(priority=_formula(event.rules.priority))
    when, delay = _formula(event.when), _formula(event.delay)
    return RuledEvent.model_construct(when=when, set=assignments, rules=rules, delay=delay)
