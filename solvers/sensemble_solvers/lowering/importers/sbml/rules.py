"""Algebraic rules. One that is linear in its unknown is solved for it, and suits every engine."""

from collections.abc import Collection
from typing import Any

from ....errors import JobError, quote
from ....symbolic.derivatives import tangents
from ....symbolic.formulas import Formula, named
from ....symbolic.graph import ONE, ZERO, Expr, as_expr, reachable, substitute, walk
from ..draft import Draft
from .mathml import Meaning, Translator

_UNKNOWN = named("sbml.unknown")
_ARITHMETIC = frozenset({"add", "subtract", "multiply", "divide", "negative"})


def solution(math: Translator, rule: Any, symbol: str, meaning: Meaning) -> Expr | None:
    """For a rule that names the symbol only directly."""
    residual = math.graph(rule, meaning, {symbol: _UNKNOWN})
    users = {_UNKNOWN}
    for node in walk([residual]):
        if not users.isdisjoint(node.args):
            if node.op not in _ARITHMETIC:
                return None
            users.add(node)
    (slope,) = tangents([residual], {_UNKNOWN: ONE})
    if slope is ZERO or _UNKNOWN in walk([slope]):
        return None
    return -substitute([residual], {_UNKNOWN: ZERO})[0] / slope


def require_unread_guesses(draft: Draft, names: Collection[str]) -> None:
    """Until Newton's method has run, the first values of those states are only guesses."""
    roots = [x for name, x in draft.states.items() if name not in names]
    roots += [x for name, x in draft.definitions.items() if not name.startswith("initial")]
    first = (name for root in roots for name in Formula(as_expr(root)).names())
    read = reachable(first, lambda name: Formula(as_expr(draft.definitions.get(name, 0))).names())
    if name := next((name for name in names if f"initial({name})" in read), None):
        raise JobError(
            draft.source_field,
            f"an initial value depends on {quote(name)}, which a nonlinear algebraic rule"
            " determines. That is not yet supported. Give the value as a number.",
        )
