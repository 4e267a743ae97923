"""Graphs over a model's names, which an importer builds where a job would give text.

Binding a formula does what parsing does for text: it puts the meaning of each name in its place.
"""

import threading
import weakref
from collections.abc import Mapping
from typing import NamedTuple

from ..errors import JobError, quote
from ..memo import free_after_fork
from .derivatives import tangents
from .graph import ONE, Expr, apply, evaluate, walk


class Name(Expr):
    """A leaf that only a formula has. Make one with `named`."""

    __slots__ = ("text",)
    text: str


_names: weakref.WeakValueDictionary[str, Name] = weakref.WeakValueDictionary()
_names_lock = free_after_fork(threading.Lock())


def named(text: str) -> Expr:
    with _names_lock:
        if (node := _names.get(text)) is None:
            node = _names[text] = Name()
            node.op, node.args, node.number, node.index = "name", (), None, 0
            node.size, node.has_arrays = 1, False
            node.text, node.kinds = text, frozenset(["name"])
    return node


def partial_derivative(value: Expr, state: Expr) -> Expr:
    """It is taken at binding, when the definitions between the two are known."""
    return apply("partial_derivative", value, state)


class Formula(NamedTuple):
    graph: Expr

    def __repr__(self) -> str:
        """As in text, formulas that differ only in their numbers differ only in those here."""
        return " ".join(
            node.text if isinstance(node, Name) else f"{node.op if node.args else node.number}"
            for node in walk([self.graph])
        )

    def names(self) -> list[str]:
        return [node.text for node in walk([self.graph]) if isinstance(node, Name)]

    def bind(self, field: str, names: Mapping[str, Expr]) -> Expr:
        def leaf(node: Expr) -> Expr:
            if not isinstance(node, Name):
                return node
            if node.text not in names:
                raise JobError(field, f"unknown name {quote(node.text)}. Declare it.")
            return names[node.text]

        return evaluate([self.graph], leaf, _operation)[0]


def _operation(node: Expr, args: list[Expr]) -> Expr:
    if node.op == "partial_derivative":
        return tangents(args[:1], {args[1]: ONE})[0]
    return apply(node.op, *args)
