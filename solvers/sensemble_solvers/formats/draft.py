"""A model under construction, whose expressions are terms."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..spec import Model
from ..spec.model_parts import Event, EventRules, RuledEvent
from ..tracing.terms import Term, as_term
from ..tracing.writing import Writer


class DraftEvent(NamedTuple):
    """With a time `at`, or else a condition and its rules."""

    assignments: dict[str, Any]
    at: Any = None
    when: Any = None
    rules: EventRules | None = None


@dataclass
class Draft:
    parameters: dict[str, float] = field(default_factory=dict)
    states: dict[str, Any] = field(default_factory=dict)
    equations: dict[str, Any] = field(default_factory=dict)
    definitions: dict[str, Any] = field(default_factory=dict)
    events: list[DraftEvent] = field(default_factory=list)

    def parameter(self, name: str, value: float) -> Term:
        self.parameters[name] = float(value)
        return Term(name)

    def define(self, name: str, value: Any) -> Term:
        self.definitions[name] = value
        return Term(name)

    def state(self, name: str, first: Any, rate: Any = 0) -> Term:
        self.states[name], self.equations[name] = first, rate
        return Term(name)

    def model(self) -> Model:
        """Its names are not those that a job may declare, so it passes by the checks of fields."""
        if not self.states:
            self.state("sbml.none", 0)
        groups = [self.states, self.equations, self.definitions]
        for event in self.events:
            priority = event.rules.priority if event.rules else None
            groups += [
                event.assignments,
                {"at": event.at, "when": event.when, "priority": priority},
            ]
        given = [
            (at, k, v) for at, group in enumerate(groups) for k, v in group.items() if v is not None
        ]
        writer = Writer({*self.parameters, *self.states, *self.definitions})
        texts: list[dict[str, str]] = [{} for _ in groups]
        written = writer.write([as_term(value) for *_, value in given])
        for (at, name, _), text in zip(given, written, strict=True):
            texts[at][name] = text
        states, equations, definitions, *rest = texts
        return Model.model_construct(
            states=states,
            parameters=self.parameters,
            definitions=definitions | writer.definitions,
            equations=equations,
            events=list(map(_event, self.events, rest[::2], rest[1::2])),
        )


def _event(event: DraftEvent, assignments: dict[str, Any], parts: dict[str, str]) -> Event:
    if event.rules is None:
        return Event.model_construct(at=parts["at"], set=assignments)
    rules = event.rules._replace(priority=parts.get("priority"))
    return RuledEvent.model_construct(when=parts["when"], set=assignments, rules=rules)
