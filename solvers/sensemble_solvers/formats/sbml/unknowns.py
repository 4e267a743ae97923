"""Which symbol each algebraic rule determines. The model does not say."""

from collections.abc import Collection, Mapping, Sequence

from ...symbolic.graph import reachable
from ...symbolic.linear import matching


def reached(first: Collection[str], uses: Mapping[str, Collection[str]]) -> set[str]:
    """Those symbols, and all that their formulas use."""
    return reachable(first, lambda symbol: uses.get(symbol, ()))


def unknowns_of(rules: Sequence[set[str]], free: Sequence[str]) -> tuple[list[str | None], bool]:
    """From the symbols that each rule reads; with whether some other choice would do as well."""
    places = {
        (at, column) for at, rule in enumerate(rules) for column, x in enumerate(free) if x in rule
    }
    columns = matching(places, len(rules), len(free)) if free else [-1] * len(rules)
    is_ambiguous = len({column for _, column in places}) > len(rules)
    return [free[at] if at >= 0 else None for at in columns], is_ambiguous
