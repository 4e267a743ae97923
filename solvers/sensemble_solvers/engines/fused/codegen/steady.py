"""Subexpressions that are computed once for a member, or once after each jump, and then read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ....symbolic.graph import UNIFORM, Expr, Kind, is_uniform, substitute, symbol, walk
from ..ir.code import Array, Code
from ..ir.values import Index

CONSTANT = UNIFORM | {"input", "span"}
SEEDS = frozenset({"state_seed", "input_seed", "stored_seed", "history_seed"})


@dataclass(frozen=True)
class Directions:
    """Those in which derivatives are taken. Direction n moves `wrt` by the seeds at n `stride`s."""

    most: int
    count: Callable[[], Index]
    seeds: Array
    stride: int

    @property
    def are_axes(self) -> bool:
        """Direction n moves entry n of `wrt` alone: its seeds are a window on one 1 among zeros."""
        return self.stride < 0


class SteadyParts:
    """A card's registers are few, so there only the hot routines' values are kept, and no seeds."""

    def __init__(self, code: Code) -> None:
        self._code = code
        self.constants: dict[Expr, Expr] = {}
        self.between_jumps: dict[Expr, Expr] = {}
        """Each with the symbol that stands for it. These may read the constants' symbols."""
        self._arrays: list[Array] = []
        """For each symbol, its value; or if it is a derivative, one for each direction."""
        self.directions: Directions | None = None

    def read(
        self, roots: Sequence[Expr], is_hot: bool, directions: Directions | None = None
    ) -> list[Expr]:
        """The roots, with symbols in place of their largest steady parts."""
        if not (is_hot or self._code.is_vector):
            return list(roots)
        self.directions = directions or self.directions
        kinds = CONSTANT | {"input_seed"} if self._code.is_vector else CONSTANT
        roots = self._stored(roots, kinds, self.constants)
        kinds |= {"stored", "stored_seed", "discrete", "history"}
        return self._stored(roots, kinds, self.between_jumps) if is_hot else roots

    def array(self, stored: Expr, direction: Index) -> Array:
        return self._arrays[stored.index].at(
            direction * stored.size if stored.op == "stored_seed" else 0
        )

    def _stored(
        self, roots: Sequence[Expr], kinds: frozenset[str], known: dict[Expr, Expr]
    ) -> list[Expr]:
        moving = (node for node in walk(roots) if not node.kinds <= kinds)
        for node in [*roots, *(arg for user in moving for arg in user.args)]:
            if node.args and node.kinds <= kinds and node not in known and not is_uniform(node):
                directions = self.directions if node.kinds & SEEDS else None
                kind: Kind = "stored_seed" if directions else "stored"
                known[node] = symbol(kind, len(self._arrays), node.size)
                self._arrays.append(
                    self._code.array(node.size * (directions.most if directions else 1))
                )
        return substitute(roots, known)
