"""The core that engines see: a `Problem` is compiled, and a `Batch` is what its kernel is given."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from .symbolic.graph import ZERO, Expr, fingerprint, walk
from .symbolic.numeric import SWITCHES

_ROUGH = frozenset({*SWITCHES, "abs", "minimum", "maximum"})


@dataclass(frozen=True)
class Objective:
    """A number for each member: `term` summed over the save times, plus `final` at the end."""

    term: Expr = ZERO
    needed: Expr = ZERO
    """Of the data alone: whether this save time counts, so that missing it spoils the sum."""
    final: Expr = ZERO
    data_count: int = 0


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

    @cached_property
    def fingerprint(self) -> str:
        roots = [*self.initial, *self.rates, *self.outputs]
        sizes = [self.input_count, len(self.rates), len(self.outputs), self.wrt]
        if objective := self.objective:
            roots += [objective.term, objective.needed, objective.final]
            sizes.append(objective.data_count)
        return f"{sizes}{fingerprint(roots)}"

    @cached_property
    def is_forced(self) -> bool:
        """Whether a rate depends on the time itself."""
        return any("time" in rate.kinds for rate in self.rates)

    @cached_property
    def is_smooth(self) -> bool:
        """Whether no rate has a kink or a jump that a run can meet."""
        return not any(n.op in _ROUGH and n.kinds & {"state", "time"} for n in walk(self.rates))

    def result_shapes(self, save_count: int) -> dict[str, tuple[int, ...]]:
        """One member's share of each floating-point array that a kernel returns."""
        outputs, wrt = len(self.outputs), len(self.wrt)
        shapes = {"y": (save_count, outputs), "t_final": (), "y_final": (outputs,)}
        if self.objective:
            return shapes | {"loss": (), "gradient": (wrt,)}
        return shapes | {"jacobian": (save_count, outputs, wrt)} if wrt else shapes


@dataclass(frozen=True)
class Clock:
    """Times multiplied by `direction`, so that they always rise.

    Arrays have a row for each member, or one row for all.
    """

    direction: float
    start: float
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
    rtol: float
    atol: NDArray[Any]
    """[state]."""
    max_steps: int
    resident: Resident | None = None
    """If given, it has the values of `columns`, which need not be copied to the device."""
