"""The core that engines see: a `Problem` is compiled, and a `Batch` is what its kernel is given."""

import hashlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .memo import cached_property
from .symbolic.colouring import compressed_jacobian, is_sparse_enough
from .symbolic.contraction import Contraction
from .symbolic.derivatives import sparse_jacobian, tangents
from .symbolic.directions import Directions
from .symbolic.functions import RULES, is_small_power
from .symbolic.graph import (
    ONE,
    TIME,
    ZERO,
    Expr,
    filled,
    fingerprint,
    finite_or_zero,
    moves,
    size_of,
    symbol,
    symbols_like,
    twin,
    walk,
)
from .symbolic.numeric import NOT_SMOOTH
from .symbolic.past import HISTORY, HISTORY_SEED
from .symbolic.probes import probing_tangents

_POLYNOMIAL = frozenset({"add", "subtract", "multiply", "negative"})
_LIBRARY_CALL, _LOOP = 15, 10
SHARED_GRADIENT = "shared_gradient"

HALT, TIMER, DUE = range(3)
"""The discrete variables that engines read: a status that ends the member unless it is 0, the time
of the next timed jump times the direction, and whether to jump (again) before the next step."""
AT_REST = -1
"""In place of such a status: nothing will change any more, so the member is as at its end."""
ENDLESS = 1e18
"""The span of a member that runs until it is steady."""
ALGEBRAIC, DELAYS, NOISE, STEADY = "algebraic equations", "delay()", "noise", "steady states"
"""The kinds of equation that not every engine and method takes."""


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
    may_hide: Expr
    """Over a stretch (see `symbolic.bounds`): whether `crossed` could turn true and false again."""
    moment: Expr
    """Its derivative is that of the jump's time, also at a kink. Engines read no further."""
    is_last: Expr
    """Whether the member ends with the jump."""
    direction: Expr
    delays: tuple[Expr, ...]
    """By how much a root comes later for a unit of its argument. `moment` takes these as fixed."""
    slopes: tuple[Expr, ...] = ()
    """The states' own by the time, if some of the rates are algebraic."""


@dataclass(frozen=True)
class Recall:
    """What an engine keeps for `symbolic.past`."""

    states: tuple[int, ...]
    """The state behind each row."""
    readers: int
    """How many of the `locate` operations differ."""
    level: int
    """A discrete variable. A jump that leaves it finite is marked, with that level."""
    instant: int | None
    """A state that has the derivative of that jump's time."""
    first_level: int
    """Of the mark at the start."""


@dataclass(frozen=True)
class Noise:
    """dy = f dt + Σ g[k] dW[k], in Itô's sense."""

    sources: tuple[tuple[tuple[int, Expr], ...], ...]
    """For each k, the entries of g[k] that are not 0, each with its state."""
    is_additive: bool
    commutes: bool
    """Whether (∂g[j]/∂y) g[k] = (∂g[k]/∂y) g[j], for all j and k."""
    inputs: tuple[int, ...]
    """The step; and 24 bits each of the seed, low and high, and of the path's number."""

    @property
    def factors(self) -> list[Expr]:
        return [factor for source in self.sources for _, factor in source]


@dataclass(frozen=True, eq=False)
class Problem:
    """Expressions of the time, the states and the inputs, which are the numbers of one member.

    With `wrt` it asks for derivatives by those inputs: of the objective, or else of the outputs.
    They may read `span`, the distance on the clock from the member's start to its end. Each entry
    of `initial`, `rates` and `outputs` is a block: one number, or a flat array of them.
    """

    input_count: int
    initial: tuple[Expr, ...]
    rates: tuple[Expr, ...]
    outputs: tuple[Expr, ...]
    wrt: tuple[int, ...] = ()
    objective: Objective | None = None
    jumps: Jumps | None = None
    guard: Expr = ZERO
    """A further squared error of a step, in units of the tolerance, of which NaN counts as none.

    It reads the step as a stretch (see `symbolic.bounds`) with no remainder, and the method's own
    estimate of each state's `error`.
    """

    common: tuple[int, ...] = ()
    """The size of each array that all members read one copy of."""
    shared: tuple[int, ...] = ()
    """Those of them by which the objective's gradient is wanted, summed over the members."""
    algebraic: tuple[int, ...] = ()
    """The states whose rate is kept at 0, in place of being their slope. To first order it is the
    distance from the state to its consistent value. A jump at the start makes them consistent."""
    recall: Recall | None = None
    noise: Noise | None = None
    is_steady: bool = False
    """A jump ends each member that is `AT_REST`."""

    @property
    def kinds(self) -> list[str]:
        has = self.algebraic, self.recall, self.noise, self.is_steady
        return list(itertools.compress((ALGEBRAIC, DELAYS, NOISE, STEADY), has))

    @property
    def roots(self) -> list[Expr]:
        roots = [*self.initial, *self.rates, *self.outputs, self.guard]
        if objective := self.objective:
            roots += [objective.term, objective.needed, objective.final]
        if jumps := self.jumps:
            roots += [*jumps.initial, *jumps.states, *jumps.discrete]
            roots += [jumps.crossed, jumps.ahead, jumps.may_hide]
        return roots + (self.noise.factors if self.noise else [])

    @cached_property
    def fingerprint(self) -> str:
        sizes: list[Any] = [self.input_count, len(self.rates), len(self.outputs)]
        sizes += [
            self.objective and self.objective.data_count,
            self.jumps and len(self.jumps.initial),
        ]
        sizes += [self.algebraic, self.recall]
        if noise := self.noise:
            sizes += [noise.inputs, [[row for row, _ in source] for source in noise.sources]]
        wrt = hashlib.sha256(np.array(self.wrt, np.int64).tobytes()).hexdigest()
        return f"{sizes}{self.common}{self.shared}{wrt}{fingerprint(self.roots)}"

    @cached_property
    def states(self) -> list[Expr]:
        return symbols_like("state", self.rates)

    @cached_property
    def state_count(self) -> int:
        return size_of(self.rates)

    @cached_property
    def output_count(self) -> int:
        return size_of(self.outputs)

    @property
    def shared_count(self) -> int:
        return sum(self.common[at] for at in self.shared)

    @property
    def shared_leaves(self) -> list[Expr]:
        return [symbol("common", at, self.common[at]) for at in self.shared]

    @property
    def has_derivatives(self) -> bool:
        return bool(self.wrt or self.shared)

    @cached_property
    def has_arrays(self) -> bool:
        return bool(self.common) or any(root.has_arrays for root in self.roots)

    @cached_property
    def has_array_kinks(self) -> bool:
        """Those are no jumps. The control of the steps finds them."""
        nodes = walk(self.rates) if self.has_arrays else ()
        return any(node.op in NOT_SMOOTH and node.size > 1 and moves(node) for node in nodes)

    @cached_property
    def operations(self) -> int:
        """About as many as one evaluation of the rates costs in additions."""
        return sum(_cost(node) for node in walk(self.rates) if node.args)

    @cached_property
    def code_size(self) -> int:
        """The same for the compiler, to which an array is a loop."""
        if not self.has_arrays:
            return self.operations
        return _LOOP * sum(1 for node in walk(self.rates) if node.args)

    @cached_property
    def directions(self) -> Directions:
        leaves = [node for node in walk(self.roots) if node.op == "input" and node.size > 1]
        return Directions(self.wrt, leaves)

    def tangents(self, roots: Sequence[Expr]) -> tuple[Expr, ...]:
        """Along `state_seed` and `input_seed`, whose one further entry moves the shared arrays."""
        seeds = {y: twin("state_seed", y) for y in self.states} | self.directions.seeds
        seeds[HISTORY] = HISTORY_SEED
        amount = symbol("input_seed", len(self.wrt))
        return filled(probing_tangents(roots, seeds, self.shared_leaves, amount), roots)

    def with_sizes(self, states: Sequence[Expr], outputs: Sequence[Expr]) -> "Problem":
        """Where scalars stood in for arrays like these."""
        return replace(
            self,
            initial=filled(self.initial, states),
            rates=filled(self.rates, states),
            outputs=filled(self.outputs, outputs),
            jumps=self.jumps and replace(self.jumps, states=filled(self.jumps.states, states)),
        )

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
        found = sparse_jacobian(self.rates, [*self.states, TIME])
        unbounded: set[Expr] = set()
        for node in walk(found.values()):
            is_bounded = _is_polynomial(node) and unbounded.isdisjoint(node.args)
            if node.args and moves(node) and not is_bounded:
                unbounded.add(node)
        return {at: finite_or_zero(x) if x in unbounded else x for at, x in found.items()}

    @cached_property
    def linearised(self) -> tuple[Sequence[Expr], dict[tuple[int, int], int], Sequence[Expr]]:
        """Blocks of the same; the place in them of each row and column; the blocks by time."""
        size = self.state_count
        if not self.has_arrays:
            entries = {at: entry for at, entry in self.linearisation.items() if at[1] < size}
            by_time = [self.linearisation.get((row, size), ZERO) for row in range(size)]
            return list(entries.values()), dict(zip(entries, itertools.count())), by_time
        blocks, places = compressed_jacobian(self.rates, self.states)
        values, by_time = (
            [finite_or_zero(x) for x in roots]
            for roots in (blocks, tangents(self.rates, {TIME: ONE}))
        )
        return filled(values, blocks), places, by_time

    @cached_property
    def has_sparse_jacobian(self) -> bool:
        return not self.has_arrays or is_sparse_enough(self.rates, self.states)

    def result_shapes(self, save_count: int) -> dict[str, tuple[int, ...]]:
        """One member's share of each floating-point array that a kernel returns."""
        outputs, wrt = self.output_count, len(self.wrt)
        shapes = {"y": (save_count, outputs), "t_final": (), "y_final": (outputs,)}
        if self.objective:
            return shapes | {"loss": (), "gradient": (wrt,)}
        return shapes | {"jacobian": (save_count, outputs, wrt)} if wrt else shapes


def _cost(node: Expr) -> int:
    if isinstance(node.op, Contraction):
        return node.op.work
    return node.size * (_LIBRARY_CALL if is_dear(node) else 1)


def is_dear(node: Expr) -> bool:
    if node.op == "pow":
        return not is_small_power(node.args[1].number)
    return node.op in RULES and node.op not in _POLYNOMIAL


def _is_polynomial(node: Expr) -> bool:
    return node.op in _POLYNOMIAL or (node.op == "pow" and node.args[1].number in range(17))


@dataclass(frozen=True)
class Clock:
    """Times multiplied by `direction`, so that they always rise, and counted from `origin`.

    Arrays have a row for each member, or one row for all.
    """

    direction: float
    origin: float
    start: float
    rounding: float
    """Times that differ by this share of their size, or of the start's, are one instant."""
    ends: NDArray[Any]
    longest_steps: NDArray[Any]
    saves: NDArray[Any]
    """[row, time], sorted, with NaN padding last."""
    slots: NDArray[Any]
    """[row, time]: where each sorted save time stands in the result."""

    def time(self, clock: Any) -> Any:
        return self.direction * (clock + self.origin)


class Block(NamedTuple):
    """Columns of numbers on any device. The batch's members have the rows from `first_row` on.

    An array with one row serves every member.
    """

    array: Any
    first_row: Any = 0


class Rows(NamedTuple):
    """The first `size` of `indices`, which lie where the engine's arrays are computed on."""

    indices: Any
    size: int


@dataclass(frozen=True)
class Batch:
    """The numbers of some members. NumPy's arrays have the job's precision."""

    size: int
    defaults: NDArray[Any]
    """[input]."""
    varied: list[int]
    """The inputs that the members' columns stand for."""
    members: list[Block]
    """Each [member] or [member, column]."""
    clock: Clock
    data: list[Block]
    """Each [time], [member, time] or [member, time, column], in the result's order of times."""
    table: NDArray[Any]
    """What `entry` and `rank` read. It is never empty."""
    rtol: float
    atol: NDArray[Any]
    """[state]."""
    max_steps: int
    patience: float = math.inf
    """An explicit method gives a stiff member up if it has more steps than this still to go."""
    rows: Rows | None = None
    """If given, only these members are solved."""
    common: Sequence[Any] = ()
    """On any device, each with its entries in C order."""

    @property
    def count(self) -> int:
        return self.size if self.rows is None else self.rows.size

    def but(self, **fields: Any) -> "Batch":
        """As `dataclasses.replace`, in a fifth of its time."""
        twin = object.__new__(Batch)
        vars(twin).update(vars(self), **fields)
        return twin

    def member_columns(self) -> list[NDArray[Any]]:
        """Each [member], if the blocks are on the host."""
        return [c for array, _ in self.members for c in (array.T if array.ndim == 2 else [array])]

    def data_columns(self) -> list[NDArray[Any]]:
        """Each [row, time], if the blocks are on the host."""
        return [
            column
            for array, _ in self.data
            for column in (array.transpose(2, 0, 1) if array.ndim == 3 else [np.atleast_2d(array)])
        ]
