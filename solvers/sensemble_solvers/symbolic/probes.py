"""One mixed direction in all the shared arrays, along which an adjoint's solve watches its error.

Each entry moves by about its own size, times a weight that no simple ratio relates to the others'.
A matrix in a product moves by u vᵀ instead, which costs two vectors and no second product.
"""

import math
from collections.abc import Collection, Mapping, Sequence

from .contraction import Access, Contraction, Nest
from .derivatives import tangents
from .graph import ZERO, Expr, apply, contract, is_uniform, is_zero, summed, symbol, walk, where

_GOLDEN_RATIO = (1 + 5**0.5) / 2


def probing_tangents(
    roots: Sequence[Expr], seeds: Mapping[Expr, Expr], shared: Collection[Expr], amount: Expr
) -> list[Expr]:
    """As `tangents`, while the `shared` symbols also move by `amount` along that direction."""
    moved, sources, seeds = set(shared), dict[Expr, Expr](), dict(seeds)
    for node in walk(roots) if shared else ():
        if is_uniform(node):
            moved.update([node] * (not moved.isdisjoint(node.args)))
            continue
        is_contraction = isinstance(node.op, Contraction)
        for nest, args in node.op.terms(node.args) if is_contraction else [(None, node.args)]:  # type: ignore[attr-defined]
            for at, arg in enumerate(args):
                if arg in moved and nest and nest.sources[1:]:
                    change = amount * _change_of_product(nest, args, at)
                    sources[node] = sources.get(node, ZERO) + change
                elif arg in moved:
                    seeds[arg] = amount * _change(arg)
    seeds |= {root: amount * _change(root) for root in roots if root in moved}
    return tangents(roots, seeds, sources)


def _weights(size: int) -> Expr:
    turns = _GOLDEN_RATIO * symbol("ramp", 0, size) if size > 1 else ZERO
    return turns - apply("floor", turns) + 1


def _typical_size(x: Expr) -> Expr:
    size = summed(apply("abs", x), x.size) / x.size
    return where(is_zero(size), 1, size)


def _change(x: Expr) -> Expr:
    return _weights(x.size) * (0.5 * (apply("abs", x) + _typical_size(x)))


def _change_of_product(nest: Nest, factors: Sequence[Expr], at: int) -> Expr:
    own, other, shape = nest.sources[at], nest.sources[1 - at], nest.shape
    rows = [d for d in nest.kept if own.strides[d]]
    columns = [d for d, stride in enumerate(own.strides) if stride and d not in rows]
    is_plain = not any(a.table for a in nest.accesses) and not any(other.strides[d] for d in rows)
    if not (rows and columns and is_plain):
        return contract([(nest, [_change(x) if n == at else x for n, x in enumerate(factors)])])

    def over(axes: Sequence[int]) -> Access:
        whole = Access.whole([shape[d] for d in axes])
        strides = dict(zip(axes, whole.strides, strict=True))
        return whole._replace(strides=tuple(strides.get(d, 0) for d in range(len(shape))))

    def without(axes: Sequence[int]) -> tuple[int, ...]:
        return tuple(1 if d in axes else length for d, length in enumerate(shape))

    rest = over([d for d in range(len(shape)) if d not in rows + columns])
    u, v = (_weights(math.prod(shape[d] for d in axes)) for axes in (rows, columns))
    inner = contract([(Nest(without(rows), rest, (over(columns), other)), [v, factors[1 - at]])])
    outer = Nest(without(columns), nest.target, (over(rows), rest))
    return contract([(outer, [u * _typical_size(factors[at]), inner])])
