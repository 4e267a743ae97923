"""Forward and reverse derivatives of a graph, as graphs.

In the chain rule an exact zero wins over infinity and NaN. That makes the derivative right for
`sqrt(y)` with `y` at rest at 0, for `1/(1 + exp(x))` once `exp` overflows, and beside a branch that
is not taken. A guard costs time, so one is added only where the graph can need it.

A guarded product has the derivative d(ab) = b da + a db, with both terms guarded in turn. So these
functions can be applied to their own results.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from . import past
from .contraction import Contraction
from .functions import Rule, rule_for
from .graph import ONE, ZERO, Expr, Term, apply, contract, is_number, is_zero, summed, walk, where

_Guard = Callable[[Expr, Expr], Expr]
"""From a factor that may be zero and a product that has it, the product."""


def tangents(
    roots: Sequence[Expr], seeds: Mapping[Expr, Expr], sources: Mapping[Expr, Expr] | None = None
) -> list[Expr]:
    """The derivatives of `roots` along the direction in which each symbol moves by its seed.

    `sources` are added to what the chain rule gives at some nodes.
    """
    tangent = dict(seeds)
    chain = _Chain(roots, lambda factor, term: apply("guarded", is_zero(factor), term))
    for node in chain.nodes:
        moved = [tangent.get(arg, ZERO) for arg in _operands(node)]
        if any(arg is not ZERO for arg in moved):
            tangent[node] = chain.push(node, moved)
        if sources and node in sources:
            tangent[node] = tangent.get(node, ZERO) + sources[node]
    return [tangent.get(root, ZERO) for root in roots]


def sparse_jacobian(roots: Sequence[Expr], by: Sequence[Expr]) -> dict[tuple[int, int], Expr]:
    """The derivatives that are not always zero, by row and column, in one pass over the graph."""
    rows = {leaf: {column: ONE} for column, leaf in enumerate(by)}
    chain = _Chain(roots, lambda _, term: where(is_number(term), term, 0))
    for node in chain.nodes:
        if node.args:
            known = [rows.get(arg, {}) for arg in _operands(node)]
            rows[node] = {
                column: entry
                for column in sorted({column for row in known for column in row})
                if (entry := chain.push(node, [row.get(column, ZERO) for row in known])) is not ZERO
            }
    return {
        (row, column): entry
        for row, root in enumerate(roots)
        for column, entry in rows.get(root, {}).items()
    }


def cotangents(
    roots: Sequence[Expr], weights: Sequence[Expr], by: Sequence[Expr], tame: bool = False
) -> list[Expr]:
    """The derivatives of the sum of `weights` times `roots` by each symbol in `by`.

    `tame` promises that the roots and the weights are finite, which spares most guards.
    """
    pulled = pull_back(roots, weights, tame, lambda _: False)
    return [pulled.get(node, ZERO) for node in by]


def pull_back(
    roots: Sequence[Expr], weights: Sequence[Expr], tame: bool, stops: Callable[[Expr], bool]
) -> dict[Expr, Expr]:
    """The cotangent of each node reached. Those at which it `stops` count as symbols."""
    pulled: dict[Expr, Expr] = {}
    scattered: dict[Expr, list[Term]] = {}

    def add(node: Expr, term: Expr, size: int) -> None:
        """A scalar that stood for `size` entries gets their sum."""
        pulled[node] = pulled.get(node, ZERO) + (summed(term, size) if size > node.size else term)

    nodes = walk(roots)
    is_tame = tame and not is_steep(node for node in nodes if not stops(node))
    risky = _may_hide_infinity(nodes) if is_tame else set(nodes)
    for root, weight in zip(roots, weights, strict=True):
        add(root, weight, weight.size)
    for node in reversed(nodes):
        if node in scattered:
            add(node, contract(scattered.pop(node)), 1)
        if (weight := pulled.get(node, ZERO)) is ZERO or stops(node):
            continue
        if isinstance(node.op, Contraction):
            for nest, factors in node.op.terms(node.args):
                for at, factor in enumerate(factors):
                    transposed = nest.transposed(at), _with(factors, at, weight)
                    scattered.setdefault(factor, []).append(transposed)
        elif choice := selection(node):
            condition, a, b = choice
            add(a, where(condition, weight, 0), node.size)
            add(b, where(condition, 0, weight), node.size)
        elif rule := rule_for(node):
            for arg, partial in zip(_operands(node), _partials(node, rule), strict=True):
                term = partial * weight
                if partial.number is None and (node in risky or node.op == "guarded"):
                    has_zero = apply("logical_or", is_zero(partial), is_zero(weight))
                    term = apply("guarded", has_zero, term)
                add(arg, term, node.size)
    return pulled


def product_rule(op: Contraction, values: Sequence[Expr], moved: Sequence[Expr]) -> Expr:
    """The sum in which each factor in turn is replaced by its entry of `moved`."""
    return contract(
        (nest, _with(factors, at, change))
        for (nest, factors), (_, changes) in zip(op.terms(values), op.terms(moved), strict=True)
        for at, change in enumerate(changes)
    )


def _with(factors: Sequence[Expr], at: int, other: Expr) -> list[Expr]:
    return [*factors[:at], other, *factors[at + 1 :]]


def is_steep(nodes: Iterable[Expr]) -> bool:
    """Whether the slope of one of them can be infinite where its value is not."""
    return any(rule.steep for node in nodes if (rule := rule_for(node)))


class _Chain:
    """The forward chain rule at each node of a graph."""

    def __init__(self, roots: Sequence[Expr], guard: _Guard) -> None:
        self.nodes, self._guard = walk(roots), guard
        self._steep = _downstream(self.nodes, "steep")
        self._unbounded = _downstream(self.nodes, "overflows")
        if fixed := {node: None for node in self.nodes if node.op == "stop_gradient"}:
            self.nodes = walk(roots, fixed)

    def push(self, node: Expr, moved: Sequence[Expr]) -> Expr:
        """The node's tangent, from those of its operands."""
        if isinstance(node.op, Contraction):
            return product_rule(node.op, node.args, moved)
        if choice := selection(node):
            return where(choice[0], moved[-2], moved[-1])
        if node.op in past.DIFFERENTIABLE:
            return past.tangent(node, moved)
        if not (rule := rule_for(node)):
            return ZERO
        total, steep = ZERO, self._steep
        for arg, partial, seed in zip(_operands(node), _partials(node, rule), moved, strict=True):
            if (term := partial * seed) is ZERO:
                continue
            if node.op == "guarded":
                total += term if partial is ONE else self._guard(partial, self._guard(seed, term))
                continue
            if rule.steep and partial.number is None:
                term = self._guard(seed, term)
            # y*sqrt(y) is flat at 0, but sqrt(y)*sqrt(y) and cos(sqrt(y)) are not.
            outweighed = node.op == "multiply" and arg in steep and partial not in steep
            outweighed |= node.op == "saltation" and partial.number is None
            if outweighed or (arg in self._unbounded and rule.saturates and arg in _hidden(node)):
                term = self._guard(partial, term)
            total += term
        return total


def _operands(node: Expr) -> tuple[Expr, ...]:
    """What its derivative comes from: for a guarded product, the two factors."""
    if node.op != "guarded":
        return node.args
    while node.op == "guarded":
        node = node.args[1]
    return node.args if node.op == "multiply" else (node, ONE)


def _partials(node: Expr, rule: Rule) -> Sequence[Expr]:
    return _operands(node)[::-1] if node.op == "guarded" else rule.partials(node, *node.args)


def _downstream(nodes: Sequence[Expr], trait: str) -> set[Expr]:
    """The nodes whose rule has the trait, and all that use them."""
    found: set[Expr] = set()
    for node in nodes:
        if getattr(rule_for(node), trait, False) or not found.isdisjoint(node.args):
            found.add(node)
    return found


def _may_hide_infinity(nodes: Sequence[Expr]) -> set[Expr]:
    """The nodes that can be infinite or NaN, or have such an argument, under a finite root."""
    unbounded = _downstream(nodes, "overflows")
    hiding = [node for node in nodes if not unbounded.isdisjoint(_hidden(node))]
    return {*hiding, *walk(arg for node in hiding for arg in _hidden(node))}


def _hidden(node: Expr) -> tuple[Expr, ...]:
    """The arguments that can be infinite where its value is finite."""
    if node.op == "divide":
        return node.args[1:]
    leaves_out = isinstance(node.op, Contraction) and len(node.op.nests[0].sources) == 1
    hides = leaves_out or selection(node) or getattr(rule_for(node), "saturates", False)
    return node.args if hides else ()


def selection(node: Expr) -> tuple[Expr, ...] | None:
    """For a node that picks one of two values: the condition and those values."""
    match node.op:
        case "where":
            return node.args
        case "minimum":
            return apply("less_equal", *node.args), *node.args
        case "maximum":
            return apply("greater_equal", *node.args), *node.args
    return None
