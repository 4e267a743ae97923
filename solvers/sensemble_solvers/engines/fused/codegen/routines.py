"""Lists of expressions, with their derivatives, as subroutines from arrays to arrays."""

from collections.abc import Sequence
from functools import partial

from ....symbolic.derivatives import tangents
from ....symbolic.graph import ONE, Expr, number, size_of, symbol, symbols_like, walk
from ....symbolic.past import HISTORY
from ..ir.code import Array
from ..ir.values import Lanes
from .environment import Environment
from .program import Program
from .steady import SEEDS, Directions
from .writes import Call, Sink, Write, result_at

_MOST_UNROLLED_NODES = 600
"""With more, the directions share one loop."""


class Forward:
    """The roots and then their derivatives, a direction at a time, from states laid out alike.

    A `hot` routine also reads what changes only at jumps from the steady parts. If the roots are
    several `layers` of one length, each layer is followed by its own derivatives. It also makes
    the writes `beside` them.
    """

    def __init__(
        self,
        env: Environment,
        name: str,
        roots: Sequence[Expr],
        directions: Directions | None = None,
        hot: bool = False,
        layers: int = 1,
        beside: Sequence[Write] = (),
    ) -> None:
        self._env, self._name, self._rows = env, env.code.unique(name), size_of(roots) // layers
        self._layer_size = self._rows * (1 + (directions.most if directions else 0))
        self._layers = layers
        self._states, self._directions = env.problem.state_count, directions
        once, each = list(roots), []
        if directions:
            each = list(env.problem.tangents(roots))
            moving = sum(1 for node in walk(each) if node.kinds & SEEDS) + len(each)
            is_few = moving * (directions.most - 1) <= _MOST_UNROLLED_NODES
            if directions.are_axes and is_few and not env.problem.has_arrays:
                once, each = once + self._unrolled(roots), []
        more = env.steady.read([root for root, _ in beside], hot)
        rewritten = env.steady.read(once + each, hot, directions)
        self._is_looped = bool(each)
        first = self._stores(rewritten[: len(once)], once)
        first += [(root, sink) for root, (_, sink) in zip(more, beside, strict=True)]
        self._program = Program(env, first, self._stores(rewritten[len(once) :], each), hot)

    def unfused(self) -> "Forward":
        self._program.may_fuse = False
        return self

    def _stores(self, roots: Sequence[Expr], like: Sequence[Expr]) -> list[Write]:
        def place(at: int) -> int:
            block, within = divmod(at, self._layers * self._rows)
            layer, row = divmod(within, self._rows)
            return layer * self._layer_size + block * self._rows + row

        pairs = zip(roots, symbols_like("stored", like), strict=True)
        return [(root, result_at(place(x.index), x.size)) for root, x in pairs]

    def _state_seeds(self, column: int) -> dict[Expr, Expr]:
        states = self._env.problem.states
        return dict(
            zip(states, symbols_like("state_seed", states, column * self._states), strict=True)
        )

    def _unrolled(self, roots: Sequence[Expr]) -> list[Expr]:
        """Few derivatives are written out one by one, which drops their zero terms."""
        return [
            root
            for column, index in enumerate(self._env.problem.wrt)
            for moved in [{symbol("input", index): ONE, HISTORY: number(column + 1)}]
            for root in tangents(roots, self._state_seeds(column) | moved)
        ]

    def __call__(self, clock: Lanes, y: Array, into: Array | None = None) -> Array:
        code = self._env.code
        into = into or code.array(self._layers * self._layer_size)
        code.subroutine(self._name, self._body, clock, y.address(), into.address())
        return into

    def _body(self, clock: Lanes, y: Lanes, into: Lanes) -> None:
        code, program = self._env.code, self._program
        states, rows = code.view(y), code.view(into)
        call = Call(clock, y, states.address(self._states), y, into, code.index(0))
        program.run(f"{self._name}.once", program.once, call)
        if self._is_looped and (directions := self._directions):
            for column in code.count(0, directions.count()):
                call = call._replace(
                    weights=states.address((column + 1) * self._states),
                    seeds=directions.seeds.address(column * directions.stride),
                    into=rows.address((column + 1) * self._rows),
                    direction=column,
                )
                program.run(f"{self._name}.each", program.each, call)


def refresh(env: Environment, after_jump: bool) -> None:
    """Compute the steady parts: the constants, or else those that a jump can change."""
    code, steady = env.code, env.steady
    name = "refresh_after_jump" if after_jump else "refresh"

    def place(stored: Expr, call: Call) -> Array:
        return steady.array(stored, call.direction)

    def body() -> None:
        parts = (steady.between_jumps if after_jump else steady.constants).items()
        once, each = (
            [(node, Sink(partial(place, x), x.size)) for node, x in parts if x.op == kind]
            for kind in ("stored", "stored_seed")
        )
        program, nowhere = Program(env, once, each), [code.workspace] * 4
        call = Call._make([code.number(0), *nowhere, code.index(0)])
        program.run(f"{name}.once", program.once, call)
        if each and (directions := steady.directions):
            for column in code.count(0, directions.count()):
                seeds = directions.seeds.address(column * directions.stride)
                program.run(
                    f"{name}.each", program.each, call._replace(seeds=seeds, direction=column)
                )

    code.subroutine(name, body, last=True)
