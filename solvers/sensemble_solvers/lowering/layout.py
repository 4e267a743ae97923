"""How the rows that a kernel solves make up the job's members."""

from typing import Any, ClassVar

from ..problem import Block

Shapes = dict[str, tuple[int, ...]]


class Layout:
    """In a plain job each member is one row. In a PEtab problem it is one for each experiment."""

    is_plain: ClassVar[bool] = True
    """If not, the times and the data belong to the rows, which are folded on the host."""
    count = 1
    """Of the rows of a member."""
    has_rest = False
    """Whether some row runs until it reaches a steady state."""
    times: Any = None
    """Those of the result, if they are not the save times."""

    def spread(self, members: list[Block]) -> list[Block]:
        """The members' columns with a row for each solve."""
        return members

    def rows(self, span: slice) -> Any:
        """Where the times and the data of each solve are."""
        return span

    def outputs(self, inner: list[str]) -> list[str]:
        return list(inner)

    def shapes(self, inner: Shapes) -> Shapes:
        """One member's share of the result, from that of each of its rows."""
        return inner

    def fold(self, arrays: dict[str, Any]) -> dict[str, Any]:
        """The members' arrays, from those of their rows."""
        return arrays
