"""Calling a function once with terms, and writing what it gives as expressions."""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import JobError
from .rebinding import rebound
from .terms import ATOM, SIGN, Term, Terms, as_term

_LONGEST_REPEAT = 60
_LONGEST_TEXT, _MOST_BRACKETS = 20_000, 40


class Traced(NamedTuple):
    equations: dict[str, str]
    definitions: dict[str, str]
    tables: dict[str, dict[str, list[float]]]


def trace(
    function: Callable[..., Any],
    states: Sequence[str],
    parameters: Sequence[str],
    taken: Collection[str],
) -> Traced:
    """`taken` has the names that definitions and tables must not get."""
    try:
        rates = rebound(function)(Term("t"), _named(states), _named(parameters))
    except (TypeError, ValueError) as error:
        if isinstance(error.__cause__, JobError):
            raise error.__cause__ from None
        reason = f"tracing f(t, y, p) raised {type(error).__name__}: {error}."
        raise JobError("model", f"{reason} Use arithmetic and NumPy's functions.") from error
    if isinstance(rates, Mapping) and set(rates) == set(states):
        rates = [rates[name] for name in states]
    entries = [
        e for each in np.ravel(np.array(rates, object)) for e in np.ravel(np.array(each, object))
    ]
    if rates is None or len(entries) != len(states):
        found = "nothing" if rates is None else f"{len(entries)} values"
        reason = f"the function returns {found}. Return one for each state: {len(states)}."
        raise JobError("model", reason)
    roots, writer = [as_term(entry) for entry in entries], _Writer(taken)
    equations = dict(zip(states, writer.write(roots), strict=True))
    return Traced(equations, writer.definitions, writer.tables)


def _named(names: Sequence[str]) -> Terms:
    array = np.array([Term(name) for name in names], object).view(Terms)
    array.names = tuple(names)
    return array


class _Text(NamedTuple):
    text: str
    binding: int
    depth: int


class _Writer:
    """A part that is long and repeated, or too large for one expression, becomes a definition."""

    def __init__(self, taken: Collection[str]) -> None:
        self._names = (name for n in itertools.count(1) if (name := f"_{n}") not in taken)
        self.definitions: dict[str, str] = {}
        self.tables: dict[str, dict[str, list[float]]] = {}

    def write(self, roots: Sequence[Term]) -> list[str]:
        order = _in_order(roots)
        uses = Counter(id(part) for term in order for part in term.parts) + Counter(map(id, roots))
        texts: dict[int, _Text] = {}
        for term in order:
            own = self._text(term, [texts[id(part)] for part in term.parts])
            longest = _LONGEST_REPEAT if uses[id(term)] > 1 else _LONGEST_TEXT
            if term.parts and (len(own.text) > longest or own.depth > _MOST_BRACKETS):
                self.definitions[name := next(self._names)] = own.text
                own = _Text(name, ATOM, 0)
            texts[id(term)] = own
        return [texts[id(root)].text for root in roots]

    def _text(self, term: Term, parts: Sequence[_Text]) -> _Text:
        form = f"{self._table_name(term.table)}({{}})" if term.table else term.form
        shown, depth = [], 0
        for part, needs in zip(parts, term.needs, strict=True):
            is_bare = part.binding >= needs
            shown.append(part.text if is_bare else f"({part.text})")
            depth = max(depth, part.depth + (not is_bare or term.binding >= SIGN))
        return _Text(form.format(*shown), term.binding, depth)

    def _table_name(self, table: dict[str, list[float]]) -> str:
        name = next((name for name, known in self.tables.items() if known == table), None)
        self.tables[name := name or next(self._names)] = table
        return name


def _in_order(roots: Sequence[Term]) -> list[Term]:
    """Parts first, without recursion: a long sum is a deep chain."""
    order, seen, pending = [], set(), [(root, False) for root in reversed(roots)]
    while pending:
        term, is_ready = pending.pop()
        if is_ready:
            order.append(term)
        elif id(term) not in seen:
            seen.add(id(term))
            pending += [(term, True), *((part, False) for part in reversed(term.parts))]
    return order
