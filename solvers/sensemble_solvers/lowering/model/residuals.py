"""What a fit reads in its loss: whether it is a sum of squares, and what it compares with data.

A kernel's outputs cannot read data. So it gives the pieces that do not, and the host does the rest.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...symbolic.derivatives import sparse_jacobian
from ...symbolic.graph import ONE, ZERO, Expr, substitute, symbol, walk, where
from .misfits import Misfit, read_misfits
from .objectives import Term

_TABLE_READS = ("entry", "rank")
_ALWAYS_FINITE = ("add", "subtract", "multiply", "negative")
_MOST_WRT, _MOST_DERIVATIVES = 64, 2000
"""For a likelihood's Jacobian. With more, the gradients of BFGS cost less."""
_TRANSFORMS = ("log", "log10", "log2", "log1p", "sqrt")


class Square(NamedTuple):
    """`weight * residual^2`, where `present`."""

    present: Expr
    weight: Expr
    residual: Expr


class Comparison(NamedTuple):
    label: str
    fitted: Expr
    observed: Expr


@dataclass(frozen=True)
class Residuals:
    """Expressions of the data and of the kernel's outputs, which are the symbols `stored`."""

    squares: list[Square]
    """Empty unless the loss is their sum."""
    slopes: dict[tuple[int, int], Expr]
    """By each output: of each square's residual, or of each weight, residual and then `rest`."""
    comparisons: list[Comparison]
    misfits: list[Misfit]
    """Empty unless the loss is their sum with `rest`, and is no plain sum of squares."""
    rest: Expr


def read_loss(
    terms: Sequence[Term],
    data_names: Sequence[str],
    outputs: Sequence[Expr],
    wrt: Collection[Expr],
    may_be_squares: bool,
    is_adjoint: bool,
) -> tuple[Residuals, tuple[Expr, ...]]:
    """With the kernel's outputs: those given, and then the other pieces."""
    readable = [term for term in terms if not _looks_data_up(term.value)]
    parts = [_squares(term.present, ONE, term.value, wrt) for term in readable]
    is_whole = may_be_squares and len(readable) == len(terms)
    squares = [square for part in parts for square in part] if is_whole and all(parts) else []
    comparisons = _comparisons(readable, data_names)
    is_small = len(wrt) <= _MOST_WRT and len(wrt) * len(outputs) <= _MOST_DERIVATIVES
    is_read = is_whole and is_small and not (squares or is_adjoint)
    misfits, rest = read_misfits(terms, wrt) if is_read else ([], ZERO)

    roots = [x for square in squares for x in square] + [rest]
    roots += [x for each in misfits for x in (each.present, each.weight, each.residual)]
    roots += [each.fitted for each in comparisons]
    every = (*outputs, *(piece for piece in _pieces(roots, outputs) if piece not in outputs))
    stored = {output: symbol("stored", at) for at, output in enumerate(every)}
    stored = {output: leaf for output, leaf in stored.items() if output.number is None}
    squares = [Square(*substitute(square, stored)) for square in squares]
    comparisons = [c._replace(fitted=substitute([c.fitted], stored)[0]) for c in comparisons]
    by = [symbol("stored", at) for at in range(len(every))]
    misfits = [Misfit._make((*substitute(each[:3], stored), each.power)) for each in misfits]
    (rest,) = substitute([rest], stored)
    moved = [square.residual for square in squares] + [x for each in misfits for x in each[1:3]]
    slopes = sparse_jacobian([*moved, rest], by)
    return Residuals(squares, slopes, comparisons, misfits, rest), every


def _looks_data_up(value: Expr) -> bool:
    return any(node.op in _TABLE_READS and "data" in node.kinds for node in walk([value]))


def _squares(present: Expr, weight: Expr, value: Expr, wrt: Collection[Expr]) -> list[Square]:
    """`weight * value` as a sum of squares, or nothing."""
    found, pending = [], [(weight, value)]

    def is_weight(node: Expr) -> bool:
        is_fixed = "state" not in node.kinds and not any(x in wrt for x in walk([node]))
        return is_fixed and node.op != "negative" and (node.number is None or node.number > 0)

    while pending:
        weight, node = pending.pop()
        a, b = (node.args[0], node.args[-1]) if node.args else (node, node)
        if (node.op == "pow" and b.number == 2) or (node.op == "multiply" and a is b):
            found.append(Square(present, weight, a.args[0] if a.op == "abs" else a))
        elif node.op == "add":
            pending += [(weight, b), (weight, a)]
        elif node.op == "multiply" and (is_weight(a) or is_weight(b)):
            pending.append((weight * a, b) if is_weight(a) else (weight * b, a))
        elif node.op == "divide" and is_weight(b):
            pending.append((weight / b, a))
        elif node.op == "where" and is_weight(a) and 0 in (b.number, node.args[1].number):
            taken = (where(a, weight, 0), node.args[1])
            pending.append(taken if b.number == 0 else (where(a, 0, weight), b))
        else:
            return []
    return found


def _comparisons(terms: Sequence[Term], data_names: Sequence[str]) -> list[Comparison]:
    """Differences of the model and the data; or, in a term that has none, their ratios."""
    found: dict[str, Comparison] = {}
    for term in terms:
        pairs = [*_pairs(term.value, "subtract")] or [*_pairs(term.value, "divide")]
        for fitted, observed in pairs:
            while fitted.op == observed.op and fitted.op in _TRANSFORMS:
                fitted, observed = fitted.args[0], observed.args[0]
            name = data_names[next(x.index for x in walk([observed]) if x.op == "data")]
            label = f"f({name})" if observed.args else name
            found.setdefault(label, Comparison(label, fitted, observed))
    return list(found.values())


def _pairs(value: Expr, op: str) -> Iterator[tuple[Expr, Expr]]:
    for node in walk([value]):
        for model, data in (node.args, node.args[::-1]) if node.op == op else ():
            if data.kinds == {"data"} and "state" in model.kinds and "data" not in model.kinds:
                yield model, data


def _pieces(roots: Sequence[Expr], outputs: Collection[Expr]) -> list[Expr]:
    """The largest parts with no data that a kernel may give at every time.

    A logarithm or a root is left to the host, since it need not be finite where no datum is.
    """
    is_piece: dict[Expr, bool] = {}
    for node in walk(roots):
        is_safe = node.op in _ALWAYS_FINITE or not node.kinds - {"input"}
        is_safe |= node.op == "divide" and not node.args[1].kinds - {"input"}
        is_safe &= all(is_piece[arg] for arg in node.args)
        is_given = node in outputs or node.op in _TABLE_READS or not node.args
        is_piece[node] = "data" not in node.kinds and (is_safe or is_given)
    pieces = {node: None for node, is_one in is_piece.items() if is_one}
    used = [*roots, *(arg for node in walk(roots, pieces) for arg in node.args)]
    return [node for node in dict.fromkeys(used) if node in pieces and node.number is None]
