"""From an outline to the core problem.

The inputs are the parameters, then a number for each state's initial value, then the start time.
"""

import functools
import graphlib
import math
from dataclasses import dataclass

from ..errors import JobError
from ..problem import Problem
from ..symbolic.graph import ZERO, Expr, apply, symbol, symbols
from ..symbolic.parser import names_in, parse
from .objectives import loss_objective, vjp_objective
from .outline import Outline
from .switches import guard_switches


@dataclass(frozen=True)
class Equations:
    problem: Problem
    inputs: dict[str, int]
    """The input that each parameter or state stands for."""
    initial_constants: dict[str, float]
    """The states whose initial expression is a constant, such as `1/3`."""
    warnings: list[str]
    guard_notes: list[str]
    """What to tell the user if a member ends as not finite."""


@functools.lru_cache(maxsize=128)
def lower_equations(outline: Outline) -> Equations:
    states = [name for name, _ in outline.states]
    inputs = {name: index for index, name in enumerate([*outline.parameters, *states])}
    names = dict(zip(states, symbols("state", len(states)), strict=True))
    names |= {name: symbol("input", inputs[name]) for name in outline.parameters}
    _define(outline, names)

    constants: dict[str, float] = {}
    initial = [_initial(outline, *state, names, inputs, constants) for state in outline.states]
    fields = [f"model.equations.{name}" for name in states]
    rates = [parse(*pair, names) for pair in zip(outline.equations, fields, strict=True)]
    outputs = tuple(names[name] for name in outline.outputs)

    objective = vjp_objective(outputs) if outline.kind == "vjp" else None
    if outline.kind == "gradient":
        objective, integrand = loss_objective(outline, names, symbol("state", len(states)))
        if integrand is not None:
            initial.append(ZERO)
            rates.append(integrand)
            fields.append("analysis.loss.integral")

    wrt = {inputs[name]: name for name in outline.wrt}
    start = symbol("input", len(inputs))
    rates, warnings, notes = guard_switches(initial, rates, fields, wrt, start)
    problem = Problem(len(inputs) + 1, tuple(initial), tuple(rates), outputs, tuple(wrt), objective)
    return Equations(problem, inputs, constants, warnings, notes)


@functools.lru_cache(maxsize=1024)
def constant_value(source: str, field: str, hides_pi: bool) -> float:
    """The value of an expression that may name nothing but the constant `pi`."""
    if named := next((name for name in names_in(source, field) if hides_pi or name != "pi"), None):
        raise JobError(
            field,
            f"a default is a constant and cannot use {named!r}. Give a number, or move it to"
            " model.definitions.",
        )
    return _finite(parse(source, field, {}).number or 0.0, field)


def _finite(value: float, field: str) -> float:
    if not math.isfinite(value):
        raise JobError(field, f"its value is {value}. Give a finite one.")
    return value


def _define(outline: Outline, names: dict[str, Expr]) -> None:
    """Add the definitions to `names`, each after those that it uses."""
    sources = dict(outline.definitions)
    uses = {
        name: [used for used in names_in(source, f"model.definitions.{name}") if used in sources]
        for name, source in sources.items()
    }
    try:
        order = list(graphlib.TopologicalSorter(uses).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        raise JobError(
            f"model.definitions.{cycle[0]}",
            f"the definitions form a circle: {' -> '.join(cycle)}. Make one of them a state, or"
            " solve for it.",
        ) from None
    # Those not yet parsed are never read, but a misspelling can be matched against them.
    names |= dict.fromkeys(sources, ZERO)
    for name in order:
        names[name] = parse(sources[name], f"model.definitions.{name}", names)


def _initial(
    outline: Outline,
    name: str,
    source: str | None,
    names: dict[str, Expr],
    inputs: dict[str, int],
    constants: dict[str, float],
) -> Expr:
    own = symbol("input", inputs[name])
    if source is None:
        return own
    field = f"model.states.{name}"
    value = parse(source, field, names)
    if value.kinds & {"state", "time"}:
        raise JobError(
            field,
            "an initial value cannot depend on a state or on t, even through a definition."
            " Write it in terms of parameters.",
        )
    if value.number is not None:
        constants[name] = _finite(value.number, field)
    if value.number is not None or name in outline.state_columns:
        return own
    # In wrt the state is a variable of its own: it takes the expression's value, not its slope.
    return apply("hold", value) + own if name in outline.wrt else value
