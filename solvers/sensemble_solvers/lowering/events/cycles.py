"""Which states have a periodic steady state, and which of those are its unknowns.

A state settles if its rate reads it, perhaps through others. So must all that such a rate reads,
and what the steady doses add to. The rest only accumulate, as an area or the urine does.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ... import limits
from ...symbolic.graph import ZERO, Expr, reachable, walk
from .feedback import can_grow

_Terms = dict[frozenset[tuple[Expr, int]], float]
"""Products of powers, each with its coefficient."""
_MOST_TERMS = 200


class Cycle(NamedTuple):
    unknowns: list[Expr]
    followers: dict[Expr, dict[Expr, float]]
    """States that a conserved total ties to the unknowns, with their slopes by those."""
    pattern: set[tuple[int, int]]
    """Each unknown, with each that can reach it."""
    is_linear: bool
    is_forced: bool
    may_switch: bool
    """Whether it may have several stable orbits."""

    @property
    def states(self) -> list[Expr]:
        return [*self.unknowns, *self.followers]

    def moved_to(self, values: Sequence[Expr]) -> dict[Expr, Expr]:
        """With those values for the unknowns."""
        new = dict(zip(self.unknowns, values, strict=True))
        return new | {
            y: y + sum((slope * (new[x] - x) for x, slope in slopes.items()), ZERO)
            for y, slopes in self.followers.items()
        }


def find_cycle(
    rates: Mapping[Expr, Expr], dosed: Collection[Expr], algebraic: Collection[Expr], time: Expr
) -> Cycle:
    """`rates` are the model's own, without infusions."""
    reads = {y: {x for x in walk([rate]) if x in rates} for y, rate in rates.items()}
    for z in algebraic:
        reads[z] |= {*algebraic}
    upstream = {y: reachable(reads[y], reads.__getitem__) for y in rates}
    sources = [y for y in rates if y not in algebraic and (y in upstream[y] or y in dosed)]
    involved = {*sources}.union(*map(upstream.__getitem__, sources))
    moving = [y for y in rates if y in involved and (rates[y] is not ZERO or y in dosed)]
    settling = [y for y in moving if y not in algebraic]
    followers = _conserved({y: rates[y] for y in settling if y not in dosed})
    for y, slopes in followers.items():
        reads[y] |= {*slopes}
    unknowns = [y for y in settling if y not in followers]
    reach = [reachable([y], reads.__getitem__) for y in unknowns]
    pattern = {(i, j) for i, own in enumerate(reach) for j, x in enumerate(unknowns) if x in own}
    roots = [rates[y] for y in moving]
    is_linear = _is_linear(roots, {*moving})
    is_tried = len(unknowns) <= limits.PERIODIC_STATES and moving == settling
    may_switch = not is_linear and (not is_tried or can_grow({y: rates[y] for y in moving}))
    return Cycle(unknowns, followers, pattern, is_linear, time in walk(roots), may_switch)


def _is_linear(roots: Sequence[Expr], states: set[Expr]) -> bool:
    moved = set(states)
    for node in walk(roots):
        if not any(flags := [arg in moved for arg in node.args]):
            continue
        moved.add(node)
        is_scaled = (node.op == "multiply" and not all(flags)) or (
            node.op == "divide" and not flags[1]
        )
        is_chosen = node.op == "where" and not flags[0]
        if not (is_scaled or is_chosen or node.op in ("add", "subtract", "negative")):
            return False
    return True


def _conserved(rates: Mapping[Expr, Expr]) -> dict[Expr, dict[Expr, float]]:
    """Each rate that is a sum of multiples of earlier ones, whatever the parameters."""
    terms = _as_terms([*rates.values()])
    keys = list(dict.fromkeys(key for own in terms for key in own))
    found, free, columns = {}, list[Expr](), np.zeros((len(keys), 0))
    for y, own in zip(rates, terms, strict=True):
        column = np.array([own.get(key, 0) for key in keys], float)
        weights = np.linalg.lstsq(columns, column)[0].round(12) if free else np.zeros(0)
        if (abs(columns @ weights - column) <= 1e-13 * abs(column)).all():
            found[y] = {x: float(w) for x, w in zip(free, weights, strict=True) if w}
        else:
            free, columns = [*free, y], np.column_stack([columns, column])
    return found


def _as_terms(roots: Sequence[Expr]) -> list[_Terms]:
    found: dict[Expr, _Terms] = {}
    for node in walk(roots):
        args, own = (
            [found[arg] for arg in node.args],
            defaultdict[frozenset[tuple[Expr, int]], float](float),
        )
        if node.number is not None:
            own[frozenset()] = node.number
        elif node.op in ("add", "subtract", "negative"):
            for at, arg in enumerate(args, 1):
                for key, value in arg.items():
                    own[key] += -value if node.op != "add" and at == len(args) else value
        elif node.op == "multiply" or (node.op == "divide" and len(args[1]) == 1):
            sign = 1 if node.op == "multiply" else -1
            for left, a in args[0].items():
                for right, b in args[1].items():
                    powers = Counter(dict(left))
                    powers.update({x: sign * n for x, n in right})
                    own[frozenset((x, n) for x, n in powers.items() if n)] += a * b**sign
        is_opaque = not own or len(own) > _MOST_TERMS or not np.isfinite([*own.values()]).all()
        found[node] = (
            {frozenset([(node, 1)]): 1.0} if is_opaque else {k: v for k, v in own.items() if v}
        )
    return [found[root] for root in roots]
