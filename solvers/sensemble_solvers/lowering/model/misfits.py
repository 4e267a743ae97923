"""A loss read as a normal or Laplace likelihood: sum of w |r|^p, plus what normalises it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...symbolic.graph import ONE, ZERO, Expr, walk, where
from .objectives import Term


class Misfit(NamedTuple):
    """`weight * |residual|^power`, where `present`. The weight may depend on what is fitted."""

    present: Expr
    weight: Expr
    residual: Expr
    power: int


def read_misfits(terms: Sequence[Term], wrt: Collection[Expr]) -> tuple[list[Misfit], Expr]:
    """With the rest, which has only constants and logarithms of the noise. Or else no misfits."""

    def moving(*roots: Expr) -> set[Expr]:
        return {x for x in walk(roots) if x in wrt or (not x.args and "state" in x.kinds)}

    misfits, rest, pending = [], ZERO, [(term.present, ONE, term.value) for term in terms]
    while pending:
        present, weight, node = pending.pop()
        a, b = (node.args[0], node.args[-1]) if node.args else (node, node)
        power = (
            2 if (node.op == "pow" and b.number == 2) or (node.op == "multiply" and a is b) else 1
        )
        if not moving(weight, node) or (node.op == "log" and not moving(weight)):
            rest += where(present, weight * node, 0)
        elif power == 2 or node.op == "abs":
            if a.op == "divide":
                weight, a = weight / a.args[1] ** power, a.args[0]
            misfits.append(Misfit(present, weight, a, power))
        elif node.op == "add":
            pending += [(present, weight, b), (present, weight, a)]
        elif node.op == "multiply" and (_is_factor(a) and not moving(a)):
            pending.append((present, weight * a, b))
        elif node.op == "multiply" and (_is_factor(b) and not moving(b)):
            pending.append((present, weight * b, a))
        elif node.op == "divide" and _is_factor(b):
            pending.append((present, weight / b, a))
        elif node.op == "where" and not moving(a):
            pending += [(where(a, present, 0), weight, node.args[1])]
            pending += [(where(a, 0, present), weight, b)]
        else:
            return [], ZERO
    is_normalised = moving(rest) == moving(*(each.weight for each in misfits))
    # A residual within a weight or a logarithm makes a robust loss, which is not this one.
    inner = set(walk([rest, *(each.weight for each in misfits)]))
    is_robust = any(m.residual in inner and "data" in m.residual.kinds for m in misfits)
    return (misfits, rest) if is_normalised and not is_robust else ([], ZERO)


def _is_factor(node: Expr) -> bool:
    return node.op != "negative" and (node.number is None or node.number > 0)
