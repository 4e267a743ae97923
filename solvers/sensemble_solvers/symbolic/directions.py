"""Between a list of inputs that have derivatives and the symbols that hold those inputs."""

from collections.abc import Mapping, Sequence

from ..memo import cached_property
from .contraction import Access, Nest
from .graph import ZERO, Expr, Term, contract, filled, run_of, symbol


class Directions:
    """The list is cut into runs of neighbouring entries of one symbol."""

    def __init__(self, wrt: Sequence[int], arrays: Sequence[Expr]) -> None:
        """`arrays` are the symbols of several inputs."""
        holders = {at: x for x in arrays for at in range(x.index, x.index + x.size)} if wrt else {}
        self._runs: list[tuple[Expr, int, int]] = []
        """Each with its first entry in the symbol, and its length."""
        for index in wrt:
            leaf = holders.get(index) or symbol("input", index)
            last, start, count = self._runs[-1] if self._runs else (None, 0, 0)
            if leaf is last and index == leaf.index + start + count:
                self._runs[-1] = leaf, start, count + 1
            else:
                self._runs.append((leaf, index - leaf.index, 1))
        self.leaves = list(dict.fromkeys(leaf for leaf, _, _ in self._runs))

    @cached_property
    def seeds(self) -> dict[Expr, Expr]:
        """How each symbol moves, if entry n of the list moves by `input_seed` n."""
        terms: dict[Expr, list[Term]] = {}
        first = 0
        for leaf, start, count in self._runs:
            nest = Nest((count,), Access(leaf.size, start, (1,)), (Access.whole([count]),))
            terms.setdefault(leaf, []).append((nest, [symbol("input_seed", first, count)]))
            first += count
        return {leaf: contract(own) for leaf, own in terms.items()}

    def gradient(self, pulled: Mapping[Expr, Expr]) -> tuple[Expr, ...]:
        """From the symbols' cotangents, the list's own, in blocks."""
        blocks = [run_of(pulled.get(leaf, ZERO), start, count) for leaf, start, count in self._runs]
        return filled(blocks, [symbol("input_seed", 0, count) for _, _, count in self._runs])
