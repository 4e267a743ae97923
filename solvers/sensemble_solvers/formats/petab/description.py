"""What a problem says, in either version."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ...errors import JobError
from ...symbolic.formulas import Name
from ...symbolic.graph import Expr, as_expr, evaluate, rebuilt
from .files import FIELD

UNSUPPORTED = "function "
"""Begins the name that stands for a function that we lack. It does no harm until it is used."""


class Written(NamedTuple):
    """A formula of a table."""

    graph: Expr
    symbols: frozenset[str]
    """Also those that cancel."""


def graph_of(formula: Written | float, value_of: Callable[[str], Any]) -> Expr:
    def leaf(node: Expr) -> Expr:
        if not isinstance(node, Name):
            return node
        if node.text.startswith(UNSUPPORTED):
            reason = f"a formula uses the {node.text}, which is not supported."
            raise JobError(FIELD, f"{reason} Write it another way.")
        return as_expr(value_of(node.text))

    if not isinstance(formula, Written):
        return as_expr(formula)
    return evaluate([formula.graph], leaf, rebuilt)[0]


class Prior(NamedTuple):
    parameter: str
    name: str
    numbers: tuple[float, ...]
    truncation: tuple[float, float] | None = None


class Parameter(NamedTuple):
    """Numbers are on the linear scale."""

    nominal: float
    is_estimated: bool
    scale: str
    bounds: tuple[float, float]
    prior: Prior | None


class Observable(NamedTuple):
    formula: Any
    noise: Any
    placeholders: tuple[str, ...]
    noise_placeholders: tuple[str, ...]
    transformation: str
    distribution: str


class Measurement(NamedTuple):
    observable: str
    experiment: Any
    time: float
    value: float
    overrides: tuple[Any, ...]
    noise_overrides: tuple[Any, ...]
    """Each a number or a formula."""


class Experiment(NamedTuple):
    """The new value of each target: a number or a formula."""

    before: dict[str, Any] | None
    """If given, the model first comes to rest under these."""
    changes: dict[str, Any]
    start: float = 0.0
    later: tuple[tuple[float, dict[str, Any]], ...] = ()
    """Further changes and their times. Their formulas read the running model."""


class Description(NamedTuple):
    sbml: str
    parameters: dict[str, Parameter]
    observables: dict[str, Observable]
    experiments: dict[Any, Experiment]
    measurements: list[Measurement]
    has_lasting_changes: bool = False
    """What is set before the rest holds until a later change sets it again."""
    warnings: tuple[str, ...] = ()

    @property
    def estimated(self) -> dict[str, Parameter]:
        return {name: each for name, each in self.parameters.items() if each.is_estimated}
