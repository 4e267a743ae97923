"""The Jacobian of arrays, compressed (Curtis, Powell and Reid, IMA J. Appl. Math. 13, 1974).

Columns that share no row get one colour, and one derivative along their sum gives them all. A
scalar's row may be full, as that of an integral over a field is, so it comes from a reverse pass.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .contraction import Access, Contraction, Indices, Nest
from .derivatives import cotangents, tangents
from .functions import rule_for
from .graph import ONE, Expr, apply, contract, evaluate, filled, size_of, symbol, twin, walk

_MOST_ENTRIES, _MOST_IN_A_ROW = 30_000_000, 600


def is_sparse_enough(rates: Sequence[Expr], states: Sequence[Expr]) -> bool:
    """A quick estimate, from how many states an entry of each node reads."""
    count, reads = size_of(states), dict[Expr, dict[Expr, float]]()
    nodes = [node for node in walk(rates) if "state" in node.kinds]
    for node in nodes:
        reads[node] = {node: 1} if not node.args else {}
        if isinstance(node.op, Contraction):
            each = (
                math.prod(nest.shape) * sum(reads.get(x, {}).values())
                for nest, factors in node.op.terms(node.args)
                for x in factors
            )
            reads[node] = {node: min(sum(each) / node.size, count)}
        for arg in () if reads[node] else node.args:
            reads[node] |= reads.get(arg, {})
    row = max((sum(reads.get(rate, {}).values()) for rate in rates if rate.size > 1), default=1)
    row, largest = min(row, count), max((node.size for node in nodes), default=1)
    return row <= _MOST_IN_A_ROW and row * largest <= _MOST_ENTRIES


def compressed_jacobian(
    rates: Sequence[Expr], states: Sequence[Expr]
) -> tuple[list[Expr], dict[tuple[int, int], int]]:
    """Blocks; and for each row and column that is not always 0, its place among their entries."""
    patterns, arrays = _patterns(rates, states), [rate for rate in rates if rate.size > 1]
    colours = _colours([patterns[rate] for rate in arrays], size_of(states))
    count = int(colours.max()) + 1
    moved = tangents(arrays, {y: twin("state_seed", y) for y in states})
    seeds = {
        twin("state_seed", y): _seeds(colours[y.index : y.index + y.size], count) for y in states
    }
    products = dict(zip(arrays, _for_each(count, filled(moved, arrays), seeds), strict=True))
    blocks, places = list[Expr](), dict[tuple[int, int], int]()
    for rate, y in zip(rates, states, strict=True):
        rows, columns = patterns[rate].nonzero()
        own = size_of(blocks) + colours[columns] * rate.size + rows
        if rate.size > 1:
            blocks.append(products[rate])
        else:
            read = [
                x for x in states if ((columns >= x.index) & (columns < x.index + x.size)).any()
            ]
            every = [at for x in read for at in range(x.index, x.index + x.size)]
            own = size_of(blocks) + np.searchsorted(every, columns)
            blocks += filled(cotangents([rate], [ONE], read), read)
        pairs = zip((rows + y.index).tolist(), columns.tolist(), strict=True)
        places.update(zip(pairs, own.tolist(), strict=True))
    return blocks, places


def _patterns(rates: Sequence[Expr], states: Sequence[Expr]) -> dict[Expr, Any]:
    """For each node, which states each of its entries has a derivative by."""
    from scipy import sparse

    count, found = size_of(states), dict[Expr, Any]()

    def moved(size: int, rows: Any, arg: Expr, entries: Any) -> Any:
        ones = np.ones(rows.size, bool)
        picks = sparse.csr_array((ones, (rows.ravel(), entries.ravel())), shape=(size, arg.size))
        return picks @ found[arg]

    for node in walk(rates):
        total = sparse.csr_array((node.size, count), dtype=bool)
        if node.op == "state":
            total = sparse.eye_array(node.size, count, k=node.index, dtype=bool, format="csr")
        elif isinstance(node.op, Contraction):
            for nest, factors in node.op.terms(node.args):
                for x, access in zip(factors, nest.sources, strict=True):
                    if found[x].nnz:
                        rows, entries = (a.addresses(nest.shape) for a in (nest.target, access))
                        total += moved(node.size, rows, x, entries)
        elif rule_for(node) or node.op in ("where", "minimum", "maximum"):
            for x in (x for x in node.args if found[x].nnz):
                total += found[x] if x.size == node.size else found[x][np.zeros(node.size, int)]
        found[node] = total
    return found


def _colours(patterns: Sequence[Any], count: int) -> Any:
    """Each column in turn takes the first colour that none of its rows has."""
    from scipy import sparse

    colours = np.zeros(count, int)
    if not patterns:
        return colours
    pattern = sparse.vstack(patterns, format="csc")
    starts, rows, taken = pattern.indptr.tolist(), pattern.indices.tolist(), [0] * pattern.shape[0]
    for column in range(count):
        own, used = rows[starts[column] : starts[column + 1]], 0
        for row in own:
            used |= taken[row]
        bit = ~used & (used + 1)
        for row in own:
            taken[row] |= bit
        colours[column] = bit.bit_length() - 1
    return colours


def _seeds(colours: Any, count: int) -> Expr:
    """[colour, entry]: 1 where the entry has that colour."""
    size = len(colours)
    target = Access(count * size, 0, (1,), Indices(colours * size + np.arange(size)))
    return contract([(Nest((size,), target, (Access.scalar(1),)), [ONE])])


def _for_each(count: int, roots: Sequence[Expr], seeds: dict[Expr, Expr]) -> tuple[Expr, ...]:
    """The roots for `count` values of each seed at once, along a new first axis."""

    def with_axis(access: Access, has_it: bool) -> Access:
        size, stride = (count * access.size, access.size) if has_it else (access.size, 0)
        return access._replace(size=size, strides=(stride, *access.strides))

    def stretched(arg: Expr, value: Expr, size: int) -> Expr:
        source = with_axis(Access(arg.size, 0, (int(arg.size > 1),)), "state_seed" in arg.kinds)
        return contract([(Nest((count, size), Access.whole((count, size)), (source,)), [value])])

    def operation(node: Expr, args: list[Expr]) -> Expr:
        if "state_seed" not in node.kinds:
            return node
        if not isinstance(node.op, Contraction):
            return apply(
                node.op,
                *(stretched(*pair, node.size) for pair in zip(node.args, args, strict=True)),
            )
        terms = []
        for nest, places in node.op.terms(range(len(args))):
            has_it = [True, *("state_seed" in node.args[at].kinds for at in places)]
            accesses = [*map(with_axis, nest.accesses, has_it)]
            terms.append(
                (nest.with_accesses((count, *nest.shape), accesses), [args[at] for at in places])
            )
        return contract(terms)

    found = evaluate(roots, lambda leaf: seeds.get(leaf, leaf), operation)
    found = [stretched(root, value, root.size) for root, value in zip(roots, found, strict=True)]
    return filled(found, [symbol("state_seed", 0, count * root.size) for root in roots])
