"""Lists of expressions, with their derivatives, as subroutines from arrays to arrays.

LLVM's time grows steeply with the length of a function. So a long list is cut into pieces of
bounded length, which pass values on through memory, and many directions share one loop.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from ....symbolic.derivatives import tangents
from ....symbolic.graph import ONE, Expr, symbol, symbols, walk
from ..ir.code import Array
from ..ir.values import Lanes
from .environment import Environment
from .expressions import Evaluator, cost
from .steady import SEEDS, Directions

_PIECE_COST, _STORE_COST = 900, 3
_MOST_UNROLLED_NODES = 600

Sink = Callable[["Call", Lanes], None]
Write = tuple[Expr, Sink]


class Call(NamedTuple):
    clock: Lanes
    state: Lanes
    weights: Lanes
    """The seeds of the states, or the cotangents of the roots."""
    seeds: Lanes
    into: Lanes
    direction: Lanes


@dataclass
class _Piece:
    nodes: list[Expr] = field(default_factory=list)
    writes: dict[int, list[Write]] = field(default_factory=dict)
    """By how many of the nodes come first."""
    cost: int = 0

    def used(self) -> list[Expr]:
        written = (root for writes in self.writes.values() for root, _ in writes)
        return [*written, *(arg for node in self.nodes for arg in node.args)]


class Program:
    """Writes that happen once, and then writes that happen for each direction."""

    def __init__(
        self, env: Environment, once: Sequence[Write], each: Sequence[Write] = (), hot: bool = False
    ) -> None:
        self._env, self._is_hot, self._home = env, hot, dict[Expr, _Piece]()
        shared = [n for n in walk(root for root, _ in each) if n.args and not n.kinds & SEEDS]
        self.once = self._cut([*once, *((node, None) for node in shared)])
        self.each = self._cut(each)
        passed_on = {
            node: None
            for piece in (*self.once, *self.each)
            for node in piece.used()
            if self._home.get(node, piece) is not piece
        }
        self._places = {node: at for at, node in enumerate(passed_on)}
        self._memory = env.code.array(len(passed_on))

    def _cut(self, writes: Iterable[tuple[Expr, Sink | None]]) -> list[_Piece]:
        pieces = [_Piece()]

        def with_room(more: int) -> _Piece:
            if pieces[-1].cost > _PIECE_COST:
                pieces.append(_Piece())
            pieces[-1].cost += more
            return pieces[-1]

        for root, sink in writes:
            for node in walk([root], self._home):
                if node.args:
                    self._home[node] = piece = with_room(cost(node))
                    piece.nodes.append(node)
            if sink:
                piece = with_room(_STORE_COST)
                piece.writes.setdefault(len(piece.nodes), []).append((root, sink))
        return pieces

    def run(self, name: str, pieces: Sequence[_Piece], call: Call) -> None:
        if len(pieces) == 1:
            return self._write(pieces[0], *call)
        for at, piece in enumerate(pieces):
            write = partial(self._write, piece)
            self._env.code.piece(f"{name}.{at}", write, *call, is_hot=self._is_hot)
        return None

    def _write(self, piece: _Piece, *args: Lanes) -> None:
        env, call = self._env, Call(*args)
        weights = env.code.view(call.weights)
        arrays = env.arrays | {"state_seed": weights, "cotangent": weights}
        arrays |= {"state": env.code.view(call.state), "input_seed": env.code.view(call.seeds)}

        def read(leaf: Expr) -> Lanes:
            if leaf.op == "time":
                return env.time(call.clock)
            if leaf.op in ("stored", "stored_seed"):
                return env.steady.arrays[leaf.index][0 if leaf.op == "stored" else call.direction]
            return arrays[leaf.op][leaf.index]

        compute = Evaluator(env.code, read, env.arguments.entry)

        def fetch(nodes: Iterable[Expr]) -> None:
            for node in nodes:
                if node in self._places and node not in compute.values:
                    compute.values[node] = self._memory[self._places[node]]

        for done in range(len(piece.nodes) + 1):
            for root, sink in piece.writes.get(done, ()):
                fetch([root])
                sink(call, compute(root))
            for node in piece.nodes[done : done + 1]:
                fetch(node.args)
                value = compute(node)
                if node in self._places:
                    self._memory[self._places[node]] = value


def _store(at: int, call: Call, value: Lanes) -> None:
    value.code.view(call.into)[at] = value


def stores(roots: Sequence[Expr]) -> list[Write]:
    return [(root, partial(_store, at)) for at, root in enumerate(roots)]


class Forward:
    """The roots and then their derivatives, a direction at a time, from states laid out alike.

    A `hot` routine also reads what changes only at jumps from the steady parts. If the roots are
    several `layers` of one length, each layer is followed by its own derivatives.
    """

    def __init__(
        self,
        env: Environment,
        name: str,
        roots: Sequence[Expr],
        directions: Directions | None = None,
        hot: bool = False,
        layers: int = 1,
    ) -> None:
        self._env, self._name, self._rows = env, env.code.unique(name), len(roots) // layers
        self._layer_size = self._rows * (1 + (directions.most if directions else 0))
        self._layers = layers
        self._states, self._directions = env.problem.state_count, directions
        once, each = list(roots), []
        if directions:
            moves = {
                symbol("input", i): symbol("input_seed", at) for at, i in enumerate(env.problem.wrt)
            }
            each = tangents(roots, self._state_seeds(0) | moves)
            moving = sum(1 for node in walk(each) if node.kinds & SEEDS) + len(each)
            if directions.are_axes and moving * (directions.most - 1) <= _MOST_UNROLLED_NODES:
                once, each = once + self._unrolled(roots), []
        rewritten = env.steady.read(once + each, hot, directions)
        once, each = rewritten[: len(once)], rewritten[len(once) :]
        self._is_looped = bool(each)
        self._program = Program(env, self._stores(once), self._stores(each), hot)

    def _stores(self, roots: Sequence[Expr]) -> list[Write]:
        def place(at: int) -> int:
            block, within = divmod(at, self._layers * self._rows)
            layer, row = divmod(within, self._rows)
            return layer * self._layer_size + block * self._rows + row

        return [(root, partial(_store, place(at))) for at, root in enumerate(roots)]

    def _state_seeds(self, column: int) -> dict[Expr, Expr]:
        return {
            state: symbol("state_seed", column * self._states + state.index)
            for state in symbols("state", self._states)
        }

    def _unrolled(self, roots: Sequence[Expr]) -> list[Expr]:
        """Few derivatives are written out one by one, which drops their zero terms."""
        return [
            root
            for column, index in enumerate(self._env.problem.wrt)
            for root in tangents(roots, self._state_seeds(column) | {symbol("input", index): ONE})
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

    def keep(stored: Expr, call: Call, value: Lanes) -> None:
        steady.arrays[stored.index][0 if stored.op == "stored" else call.direction] = value

    def body() -> None:
        parts = (steady.between_jumps if after_jump else steady.constants).items()
        once, each = (
            [(node, partial(keep, stored)) for node, stored in parts if stored.op == kind]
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
