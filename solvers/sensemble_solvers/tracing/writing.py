"""Terms as the text of expressions."""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from .terms import ATOM, SIGN, Term

_LONGEST_REPEAT = 60
_LONGEST_TEXT, _MOST_BRACKETS = 20_000, 40


class _Text(NamedTuple):
    text: str
    binding: int
    depth: int


class Writer:
    """A part that is long and repeated, or too large for one expression, becomes a definition."""

    def __init__(self, taken: Collection[str]) -> None:
        self._names = (name for n in itertools.count(1) if (name := f"_{n}") not in taken)
        self.definitions: dict[str, str] = {}
        self.tables: dict[str, dict[str, list[float]]] = {}
        self.constants: dict[str, Any] = {}
        self._by_content: dict[tuple[Any, ...], str] = {}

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
        if term.constant is not None:
            return _Text(self._constant_name(term.constant), ATOM, 0)
        form = f"{self._table_name(term.table)}({{}})" if term.table else term.form
        shown, depth = [], 0
        for part, needs in zip(parts, term.needs, strict=True):
            is_bare = part.binding >= needs
            shown.append(part.text if is_bare else f"({part.text})")
            depth = max(depth, part.depth + (not is_bare or term.binding >= SIGN))
        return _Text(form.format(*shown), term.binding, depth)

    def _constant_name(self, array: Any) -> str:
        parts = [array] if isinstance(array, np.ndarray) else [array.data, *array.coords]
        if (content := (array.shape, *(x.tobytes() for x in parts))) not in self._by_content:
            self._by_content[content] = name = next(self._names)
            self.constants[name] = array
        return self._by_content[content]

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
