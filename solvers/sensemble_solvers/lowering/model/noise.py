"""A model's noise, and what kind it is, which decides the methods that it can have."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from ...problem import Noise
from ...symbolic.derivatives import tangents
from ...symbolic.graph import ZERO, Expr, evaluate, walk
from ...symbolic.numeric import NUMPY_OPERATIONS
from ..frame import Frame
from .outline import Outline
from .scope import Scope

SETTINGS = ("step", "seed low", "seed high", "path low", "path high")
_PROBES, _MOST_PAIRS = 32, 2000
Source = Mapping[Expr, Expr]
"""The factor of one Wiener process, for each state that it moves."""


def lower_noise(outline: Outline, scope: Scope, frame: Frame) -> Noise | None:
    """Each entry of an array has a process of its own, unless it names a source."""
    sources: dict[str | Expr, dict[Expr, Expr]] = {}
    for name, source, written in outline.noise:
        field = f"model.noise.{name}" + (f".{source}" if source else "")
        factors = map(scope.at_instant, scope.parse_for(name, written, field))
        for y, factor in zip(scope.blocks(scope.names[name]), factors, strict=True):
            sources.setdefault(source or y, {})[y] = factor
    if not sources:
        return None
    listed = list(sources.values())
    is_additive = not any("state" in g.kinds for source in listed for g in source.values())
    return Noise(
        tuple(tuple((y.index, g) for y, g in source.items()) for source in listed),
        is_additive,
        is_additive or _commute(listed),
        tuple(frame.setting(key).index for key in SETTINGS),
    )


def _commute(sources: Sequence[Source]) -> bool:
    """Equal functions need not be equal graphs, so they are compared at random points."""
    if len(sources) ** 2 > 1000 * _MOST_PAIRS:
        return False
    reads = [set(walk(source.values())) for source in sources]
    pairs = [
        (sources[j], sources[k])
        for j, k in itertools.combinations(range(len(sources)), 2)
        if not (reads[j].isdisjoint(sources[k]) and reads[k].isdisjoint(sources[j]))
    ]
    return len(pairs) <= _MOST_PAIRS and all(itertools.starmap(_pair_commutes, pairs))


def _pair_commutes(a: Source, b: Source) -> bool:
    states = list({**a, **b})
    one, other = (tangents([x.get(y, ZERO) for y in states], by) for x, by in ((a, b), (b, a)))
    if any(node.op in ("entry", "rank") or node.has_arrays for node in walk([*one, *other])):
        return False
    random = np.random.default_rng(0)

    def leaf(node: Expr) -> object:
        if node.number is not None:
            return np.full(_PROBES, node.number)
        return 10 ** random.uniform(-3, 3, _PROBES) * random.choice([1, 1, 1, -1], _PROBES)

    with np.errstate(all="ignore"):
        found = evaluate([*one, *other], leaf, lambda node, args: NUMPY_OPERATIONS[node.op](*args))
    left, right = np.reshape(np.array(found), (2, -1, _PROBES))
    is_known = np.isfinite(left) & np.isfinite(right)
    return bool(
        is_known.any(axis=1).all() and np.allclose(left[is_known], right[is_known], 1e-9, 0)
    )
