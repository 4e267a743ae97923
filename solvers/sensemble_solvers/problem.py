"""The core that engines see: a `Problem` is compiled, and a `Batch` is what its kernel is given."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from .symbolic.derivatives import sparse_jacobian
from .symbolic.graph import TIME, ZERO, Expr, fingerprint, is_finite, symbols, walk, where

_POLYNOMIAL = frozenset({"add", "subtract", "multiply", "negative"})
HALT, TIMER, DUE = range(3)
"""The discrete variables that engines read: a status that ends the member unless it is 0, the clock
of the next timed jump, and whether to jump (again) before the next step."""


@dataclass(frozen=True)
class Objective:
    """A number for each member: `term` summed over the save times, plus `final` at the end."""

    term: Expr = ZERO
    needed: Expr = ZERO
    """Of the data alone: whether this save time counts, so that missing it spoils the sum."""
    final: Expr = ZERO
    data_count: int = 0


@dataclass(frozen=True)
class Jumps:
    """Discrete variables, which have no derivatives, and the map that is applied at a jump.

    A step ends at the timer, or is cut back to where `crossed` turns true. The map follows.
    """

    initial: tuple[Expr, ...]
    """The discrete variables at the start."""
    states: tuple[Expr, ...]
    """After a jump. Their derivatives include its motion, for which they read each state's `slip`:
    its true slope by the clock minus its rate. Only a stiff state has any."""
    discrete: tuple[Expr, ...]
    crossed: Expr
    ahead: Expr
    """Newton's estimate of the clock's distance to that root, from each state's `slope` by it."""


@dataclass(frozen=True, eq=False)
class Problem:
    """Expressions of the time, the states and the inputs, which are the numbers of one member.

    With `wrt` it asks for derivatives by those inputs: of the objective, or else of the outputs.
    """

    input_count: int
    initial: tuple[Expr, ...]
    rates: tuple[Expr, ...]
    outputs: tuple[Expr, ...]
    wrt: tuple[int, ...] = ()
    objective: Objective | None = None
    jumps: Jumps | None = None

    @cached_property
    def fingerprint(self) -> str:
        roots = [*self.initial, *self.rates, *self.outputs]
        sizes = [self.input_count, len(self.rates), len(self.outputs), self.wrt]
        if objective := self.objective:
            roots += [objective.term, objective.needed, objective.final]
            sizes.append(objective.data_count)
        if jumps := self.jumps:
            roots += [*jumps.initial, *jumps.states, *jumps.discrete, jumps.crossed, jumps.ahead]
            sizes.append(("discrete", len(jumps.initial)))
        return f"{sizes}{fingerprint(roots)}"

    @cached_property
    def is_forced(self) -> bool:
        """Whether a rate or a root depends on the time itself."""
        crossed = [self.jumps.crossed] if self.jumps else []
        return any("time" in root.kinds for root in (*self.rates, *crossed))

    @property
    def has_roots(self) -> bool:
        return self.jumps is not None and self.jumps.crossed is not ZERO

    @cached_property
    def needs_slip(self) -> bool:
        return self.jumps is not None and any("slip" in y.kinds for y in self.jumps.states)

    @cached_property
    def linearisation(self) -> dict[tuple[int, int], Expr]:
        """The rates' derivatives by row and column. The column after the states' is the time's.

        A slope that is infinite at one point, as that of sqrt at 0, is left to the step control.
        """
        found = sparse_jacobian(self.rates, [*symbols("state", len(self.rates)), TIME])
        return {place: _unless_infinite(entry) for place, entry in found.items()}

    def result_shapes(self, save_count: int) -> dict[str, tuple[int, ...]]:
        """One member's share of each floating-point array that a kernel returns."""
        outputs, wrt = len(self.outputs), len(self.wrt)
        shapes = {"y": (save_count, outputs), "t_final": (), "y_final": (outputs,)}
        if self.objective:
            return shapes | {"loss": (), "gradient": (wrt,)}
        return shapes | {"jacobian": (save_count, outputs, wrt)} if wrt else shapes


def _unless_infinite(entry: Expr) -> Expr:
    is_polynomial = all(node.op in _POLYNOMIAL for node in walk([entry]) if node.args)
    return entry if is_polynomial else where(is_finite(entry), entry, 0)


@dataclass(frozen=True)
class Clock:
    """Times multiplied by `direction`, so that they always rise.

    Arrays have a row for each member, or one row for all.
    """

    direction: float
    start: float
    rounding: float
    """Times that differ by this share of their size, or of the start's, are one instant."""
    ends: NDArray[Any]
    longest_steps: NDArray[Any]
    saves: NDArray[Any]
    """[row, time], sorted, with NaN padding last."""
    slots: NDArray[Any]
    """[row, time]: where each sorted save time stands in the result."""


@dataclass(frozen=True)
class Resident:
    """The ensemble's whole table [member, column], which the engine already holds on its device."""

    table: Any
    first_row: int


@dataclass(frozen=True)
class Batch:
    """The numbers of some members, all in the job's precision."""

    size: int
    defaults: NDArray[Any]
    """[input]."""
    columns: dict[int, NDArray[Any]]
    """The inputs that vary, each [member]."""
    clock: Clock
    data: list[NDArray[Any]]
    """Each [row, time], in the result's order of times."""
    table: NDArray[Any]
    """What `entry` and `rank` read. It is never empty."""
    rtol: float
    atol: NDArray[Any]
    """[state]."""
    max_steps: int
    resident: Resident | None = None
    """If given, it has the values of `columns`, which need not be copied to the device."""
    patience: float = math.inf
    """An explicit method gives a stiff member up if it has more steps than this still to go."""
    rows: NDArray[Any] | None = None
    """If given, only these members are solved."""

    @property
    def count(self) -> int:
        return self.size if self.rows is None else len(self.rows)
