"""Expressions as code that writes them to their places.

LLVM's time grows steeply with the length of a function. So a long list is cut into pieces of
bounded length, which pass values on through memory. Loops over arrays are pieces too.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ....symbolic.graph import Expr, walk
from ..ir.code import Array
from ..ir.values import Lanes
from .common import is_common
from .environment import Environment
from .expressions import Evaluator, cost
from .loops import Loop, in_stages, is_own_loop, view_of
from .steady import SEEDS
from .writes import Call, Sink, Write

_PIECE_COST, _STORE_COST = 900, 3


@dataclass(eq=False)
class _Straight:
    """A run of scalar code."""

    nodes: list[Expr] = field(default_factory=list)
    writes: dict[int, list[Write]] = field(default_factory=dict)
    """By how many of the nodes come first."""
    cost: int = 0

    def used(self) -> list[Expr]:
        written = (root for writes in self.writes.values() for root, _ in writes)
        return [*written, *(arg for node in self.nodes for arg in node.args)]


_Piece = _Straight | Loop


class Program:
    """Writes that happen once, and then writes that happen for each direction."""

    def __init__(
        self, env: Environment, once: Sequence[Write], each: Sequence[Write] = (), hot: bool = False
    ) -> None:
        self._env, self._is_hot, self._home = env, hot, dict[Expr, Any]()
        self.may_fuse = hot or not env.problem.has_roots
        """All that looks for a root or acts on one must agree on its side, to the last bit."""
        self._direct: dict[Expr, Sink] = {}
        """The contractions that are computed where they are wanted."""
        roots = (root for root, _ in (*once, *each))
        self._home |= dict.fromkeys(
            filter(is_common, walk(roots)) if env.problem.has_arrays else ()
        )
        nodes = [node for node in walk((root for root, _ in each), self._home) if node.args]
        self._for_each = {node: None for node in nodes if not node.kinds & SEEDS}
        cut = self._cut_with_loops if env.problem.has_arrays else self._cut
        self.once, self.each = cut([*once, *self._for_each.items()]), cut(each)
        passed_on = {
            node: None
            for piece in (*self.once, *self.each)
            for node in piece.used()
            if self._home.get(node) not in (None, piece) and node not in self._direct
        }
        memory = env.code.array(sum(node.size == 1 for node in passed_on))
        places = iter(range(len(passed_on)))
        self._memory = {
            x: env.code.array(x.size) if x.size > 1 else memory.at(next(places)) for x in passed_on
        }

    def _cut(self, writes: Iterable[tuple[Expr, Sink | None]]) -> list[_Piece]:
        pieces = [_Straight()]

        def with_room(more: int) -> _Straight:
            if pieces[-1].cost > _PIECE_COST:
                pieces.append(_Straight())
            pieces[-1].cost += more
            return pieces[-1]

        for root, sink in writes:
            for node in walk([root], self._home):
                if node.args:
                    self._home[node] = piece = with_room(1 if view_of(node) else cost(node))
                    piece.nodes.append(node)
            if sink:
                piece = with_room(_STORE_COST)
                piece.writes.setdefault(len(piece.nodes), []).append((root, sink))
        return [*pieces]

    def _cut_with_loops(self, writes: Iterable[tuple[Expr, Sink | None]]) -> list[_Piece]:
        wanted = []
        for root, sink in writes:
            is_new = not any(root in known for known in (self._home, self._direct, self._for_each))
            if sink and not sink.lanes and is_new and root.size > 1 and is_own_loop(root):
                self._direct[root], sink = sink, None
            wanted.append((root, sink))
        stages, homes = in_stages(wanted, self._home)
        self._home |= homes
        pieces: list[_Piece] = []
        for stage in stages:
            scalars: list[tuple[Expr, Sink | None]] = [(node, None) for node in stage.scalars]
            scalars += [(x, s) for x, s in wanted if s and s.size == 1 and stage is stages[-1]]
            pieces += [*(self._cut(scalars) if scalars else ()), *stage.loops]
        return pieces

    def run(self, name: str, pieces: Sequence[_Piece], call: Call) -> None:
        if len(pieces) == 1:
            return self._write(pieces[0], *call)
        for at, piece in enumerate(pieces):
            is_hot = self._is_hot or not isinstance(piece, _Straight)
            self._env.code.piece(f"{name}.{at}", partial(self._write, piece), *call, is_hot=is_hot)
        return None

    def _write(self, piece: _Piece, *args: Lanes) -> None:
        call = Call(*args)
        if isinstance(piece, _Straight):
            self._write_straight(piece, call)
        else:
            piece.write(self._env, call, partial(self._locate, call), self._memory)

    def _locate(self, call: Call, node: Expr) -> Array:
        env, code = self._env, self._env.code
        if node in self._memory:
            return self._memory[node]
        if node in self._direct:
            return self._direct[node].array(call)
        if is_common(node):
            return env.common.array(node)
        if node.op == "time" or node.number is not None:
            own = code.local_array(1)
            own[0] = env.time(call.clock) if node.number is None else code.number(node.number)
            return own
        if node.op in ("stored", "stored_seed"):
            return env.steady.array(node, call.direction)
        if node.op == "activation":
            return env.activations.array(node.index)
        given = {"state": call.state, "input_seed": call.seeds}
        given |= dict.fromkeys(("state_seed", "cotangent"), call.weights)
        return (code.view(given[node.op]) if node.op in given else env.arrays[node.op]).at(
            node.index
        )

    def _write_straight(self, piece: _Straight, call: Call) -> None:
        env, code = self._env, self._env.code

        def read(node: Expr) -> Lanes:
            match node.op:
                case "time":
                    return env.time(call.clock)
                case "history":
                    return code.number(0)
                case "history_seed":
                    return (call.direction + 1).to(code.real.element).spread()
            return self._locate(call, node)[0].spread()

        compute = Evaluator(code, read, env.arguments.entry, env.history)
        compute.may_fuse = self.may_fuse

        def fetch(nodes: Iterable[Expr]) -> None:
            for node in nodes:
                if node not in compute.values and (node in self._memory or is_common(node)):
                    compute.values[node] = read(node)

        for done in range(len(piece.nodes) + 1):
            for root, sink in piece.writes.get(done, ()):
                fetch([root])
                value, array = compute(root), sink.array(call)
                array[0] = (
                    array[0] + code.where(sink.lanes.value, value, 0) if sink.lanes else value
                )
            for node in piece.nodes[done : done + 1]:
                if view := view_of(node):
                    entry = self._locate(call, node.args[0])[view.sources[0].offset]
                    compute.values[node] = entry.spread()
                else:
                    fetch(node.args)
                value = compute(node)
                if node in self._memory:
                    self._memory[node][0] = value
