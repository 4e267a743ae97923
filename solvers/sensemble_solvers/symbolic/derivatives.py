"""Forward and reverse derivatives of a graph, as graphs.

In the chain rule an exact zero wins over infinity and NaN. That makes the derivative right for
`sqrt(y)` with `y` at rest at 0, for `1/(1 + exp(x))` once `exp` overflows, and beside a branch that
is not taken. A guard costs time, so forward mode adds one only where the graph can need it.
"""

from collections.abc import Mapping, Sequence

from .functions import rule_for
from .graph import ZERO, Expr, apply, is_zero, walk, where


def tangents(roots: Sequence[Expr], seeds: Mapping[Expr, Expr]) -> list[Expr]:
    """The derivatives of `roots` along the direction in which each symbol moves by its seed."""
    tangent = dict(seeds)
    steep: set[Expr] = set()
    unbounded: set[Expr] = set()
    for node in walk(roots):
        rule = rule_for(node)
        if (rule and rule.steep) or not steep.isdisjoint(node.args):
            steep.add(node)
        if (rule and rule.overflows) or not unbounded.isdisjoint(node.args):
            unbounded.add(node)
        if all(tangent.get(arg, ZERO) is ZERO for arg in node.args):
            continue
        if choice := _selection(node):
            condition, a, b = choice
            tangent[node] = where(condition, tangent.get(a, ZERO), tangent.get(b, ZERO))
        elif rule:
            total = ZERO
            for arg, partial in zip(node.args, rule.partials(node, *node.args), strict=True):
                moved = tangent.get(arg, ZERO)
                term = partial * moved
                if rule.steep:
                    term = where(is_zero(moved), 0, term)
                # y*sqrt(y) is flat at 0, but sqrt(y)*sqrt(y) and cos(sqrt(y)) are not.
                outweighed = node.op == "multiply" and arg in steep and partial not in steep
                if outweighed or (rule.saturates and arg in unbounded):
                    term = where(is_zero(partial), 0, term)
                total += term
            tangent[node] = total
    return [tangent.get(root, ZERO) for root in roots]


def cotangents(roots: Sequence[Expr], weights: Sequence[Expr], by: Sequence[Expr]) -> list[Expr]:
    """The derivatives of the sum of `weights` times `roots` by each symbol in `by`."""
    pulled: dict[Expr, Expr] = {}

    def add(node: Expr, term: Expr) -> None:
        pulled[node] = pulled.get(node, ZERO) + term

    for root, weight in zip(roots, weights, strict=True):
        add(root, weight)
    for node in reversed(walk(roots)):
        if (weight := pulled.get(node, ZERO)) is ZERO:
            continue
        if choice := _selection(node):
            condition, a, b = choice
            add(a, where(condition, weight, 0))
            add(b, where(condition, 0, weight))
        elif rule := rule_for(node):
            for arg, partial in zip(node.args, rule.partials(node, *node.args), strict=True):
                term = partial * weight
                if partial.number is None:
                    term = where(apply("logical_or", is_zero(partial), is_zero(weight)), 0, term)
                add(arg, term)
    return [pulled.get(node, ZERO) for node in by]


def _selection(node: Expr) -> tuple[Expr, ...] | None:
    """For a node that picks one of two values: the condition and those values."""
    match node.op:
        case "where":
            return node.args
        case "minimum":
            return apply("less_equal", *node.args), *node.args
        case "maximum":
            return apply("greater_equal", *node.args), *node.args
    return None
