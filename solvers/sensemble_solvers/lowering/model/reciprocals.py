"""x / c as x * (1/c), where c changes only at jumps. The reciprocal is then taken once."""

from collections.abc import Sequence

from ...symbolic.graph import Expr, evaluate, moves, rebuilt, walk

_SUMS = ("add", "subtract")
_ARITHMETIC = (*_SUMS, "multiply", "divide", "negative")


def by_reciprocals(rates: Sequence[Expr]) -> tuple[Expr, ...]:
    """Not where the last bit could matter: under a test or a function, or as in 1 - y/K."""
    nodes = [node for node in walk(rates) if moves(node)]
    exact = set(walk(arg for node in nodes if node.op not in _ARITHMETIC for arg in node.args))
    exact.update(
        arg
        for node in nodes
        if node.op in _SUMS and not all(map(moves, node.args))
        for arg in node.args
    )

    def rewritten(node: Expr, args: list[Expr]) -> Expr:
        if node.op == "divide" and moves(node) and not moves(args[1]) and node not in exact:
            return args[0] * (1 / args[1])
        return rebuilt(node, args)

    return tuple(evaluate(rates, lambda leaf: leaf, rewritten))
