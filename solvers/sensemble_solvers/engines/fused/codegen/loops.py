"""The parts of a program that compute arrays, and the order in which they run.

Each node is computed as late as it can be. Entrywise operations and views that then fall together
share one loop, and only what is used outside it is stored. Each other contraction has its own.
"""

import itertools
import math
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ....symbolic.contraction import Access, Contraction, Nest
from ....symbolic.graph import Expr, apply, contract, walk
from ..ir.code import Array
from .common import is_common
from .environment import Environment
from .expressions import Evaluator
from .nests import Operand, Plan, best_axis, places, plan_for, write_nest, write_summed_over_lanes
from .writes import Call, Sink

Locate = Callable[[Expr], Array]
"""Where the entries of a symbol lie, or those of a node that another part has computed."""


def view_of(node: Expr) -> Nest | None:
    nests = node.op.nests if isinstance(node.op, Contraction) else ()
    return nests[0] if len(nests) == 1 and nests[0].is_view else None


def is_entrywise(node: Expr) -> bool:
    return node.size > 1 and (not isinstance(node.op, Contraction) or view_of(node) is not None)


@dataclass(eq=False)
class EntryLoop:
    """Entrywise nodes of one size. Its axes are fine enough for each view's strides."""

    size: int
    nodes: list[Expr] = field(default_factory=list)
    writes: list[tuple[Expr, Sink]] = field(default_factory=list)
    cuts: set[int] = field(default_factory=set)
    """The numbers of entries after which an axis begins anew."""

    def takes(self, node: Expr) -> bool:
        own = Access.whole(view.shape).strides if (view := view_of(node)) else ()
        if any(b % a for a, b in itertools.pairwise(sorted({*self.cuts, *own}))):
            return False
        self.cuts.update(own)
        self.nodes.insert(0, node)
        return True

    def used(self) -> list[Expr]:
        return [*(root for root, _ in self.writes), *(x for node in self.nodes for x in node.args)]

    def write(self, env: Environment, call: Call, locate: Locate, stored: Container[Expr]) -> None:
        code, edges = env.code, sorted({1, *self.cuts, self.size}, reverse=True)
        shape = [a // b for a, b in itertools.pairwise(edges)]
        whole, own = Access.whole(shape), set(self.nodes)
        reads = {
            node: Operand(locate(node.args[0]), _refined(view, whole))
            for node in self.nodes
            if (view := view_of(node))
        }
        computed = [node for node in self.nodes if node not in reads]
        outside = [*(root for root, _ in self.writes), *(x for n in computed for x in n.args)]
        outside = [x for x in dict.fromkeys(outside) if x not in own and x.number is None]
        scalars = {x: locate(x)[0] for x in outside if x.size == 1}
        reads |= {x: Operand(locate(x), whole) for x in outside if x.size > 1}
        results = [
            (node, Operand(locate(node), whole), None) for node in self.nodes if node in stored
        ]
        masks = [sink.lanes and sink.lanes.value for _, sink in self.writes]
        results += [
            (root, Operand(sink.array(call), whole), mask)  # type: ignore[misc]
            for (root, sink), mask in zip(self.writes, masks, strict=True)
        ]
        accesses = [x.access for x in (*reads.values(), *(each[1] for each in results))]
        axis = best_axis(shape, range(len(shape)), accesses) if code.width > 1 else len(shape) - 1
        assert axis is not None
        for outer in places(code, shape, [d for d in range(len(shape)) if d != axis]):
            for i in code.entries(shape[axis]):
                place = outer | {axis: i}
                compute = Evaluator(code, lambda leaf: scalars[leaf], env.arguments.entry)
                compute.values = {x: value.spread() for x, value in scalars.items()}
                compute.values |= {x: operand.read(place, axis) for x, operand in reads.items()}
                for root, operand, mask in results:
                    value = compute(root)
                    if mask is not None:
                        value = operand.read(place, axis) + code.where(mask, value, 0)
                    operand.write(place, axis, value)


def _refined(view: Nest, whole: Access) -> Access:
    """Its source's strides along the finer axes of `whole`."""
    coarse = list(zip(view.target.strides, view.sources[0].strides, strict=True))
    steps = (next(s * (fine // at) for at, s in coarse if at <= fine) for fine in whole.strides)
    return view.sources[0]._replace(strides=tuple(steps))


@dataclass(eq=False)
class NestLoops:
    """One contraction. With `pooled`, it is added to that sink, summed over the lanes."""

    node: Expr
    pooled: Sink | None = None

    def used(self) -> list[Expr]:
        return list(self.node.args)

    def write(self, env: Environment, call: Call, locate: Locate, stored: Container[Expr]) -> None:
        code, op = env.code, self.node.op
        assert isinstance(op, Contraction)
        if sink := self.pooled:
            assert sink.lanes
            for nest, factors in op.terms(self.node.args):
                arrays = [*map(locate, factors)]
                write_summed_over_lanes(code, nest, sink.array(call), arrays, sink.lanes.value)
            return
        result, replacing = locate(self.node), _replacing(op)
        if not replacing:
            code.clear(result, op.size)
        for at, (nest, factors) in enumerate(op.terms(self.node.args)):
            plan = plan_for(nest, [*map(is_common, factors)])
            pairs = zip(factors, nest.sources, strict=True)
            packed = [_packed(env, x, access, nest, plan) for x, access in pairs]
            operands = [Operand.of(code, locate(x), access) for x, access in packed]
            target = Operand.of(code, result, nest.target)
            write_nest(code, nest.shape, plan, target, operands, adds=at >= replacing)


def _replacing(op: Contraction) -> int:
    """How many of the first nests reach each entry once between them. 0 if none do."""
    is_reached = np.zeros(op.size, bool)
    for count, nest in enumerate(op.nests, 1):
        own = nest.target.along(nest.kept).view(is_reached, [nest.shape[d] for d in nest.kept])
        if nest.target.table or own.any():
            break
        own[...] = True
        if is_reached.all():
            return count
    return 0


def _packed(
    env: Environment, x: Expr, access: Access, nest: Nest, plan: Plan
) -> tuple[Expr, Access]:
    """A common matrix is laid out so that the innermost loop, or the lanes, run along it."""
    summed = [d for d in range(len(nest.shape)) if d not in nest.kept]
    inner = plan.interleaved
    if inner is None:
        inner = plan.tiled if env.code.width > 1 or not summed else summed[-1]
    if inner is None or not is_common(x) or access.table or access.strides[inner] in (0, 1):
        return x, access
    axes = [*(d for d, stride in enumerate(access.strides) if stride and d != inner), inner]
    whole = Access.whole(shape := tuple(nest.shape[d] for d in axes))
    strides = dict(zip(axes, whole.strides, strict=True))
    moved = tuple(strides.get(d, 0) for d in range(len(nest.shape)))
    return contract([(Nest(shape, whole, (access.along(axes),)), [x])]), whole._replace(
        strides=moved
    )


def is_outer_product(nest: Nest, factors: Sequence[Expr]) -> bool:
    """Of two arrays of each member's own, and larger than both."""
    reached = math.prod(nest.shape[d] for d in nest.kept)
    is_plain = len(factors) == 2 and not any(access.table for access in nest.accesses)
    return is_plain and all(1 < x.size < reached and not is_common(x) for x in factors)


Loop = EntryLoop | NestLoops


@dataclass
class Stage:
    """What needs nothing but earlier stages."""

    scalars: list[Expr] = field(default_factory=list)
    loops: list[Loop] = field(default_factory=list)

    def loop_of(self, size: int) -> EntryLoop:
        own = (loop for loop in self.loops if isinstance(loop, EntryLoop) and loop.size == size)
        if not (loop := next(own, None)):
            self.loops.append(loop := EntryLoop(size))
        return loop


def in_stages(
    writes: Sequence[tuple[Expr, Sink | None]], known: Mapping[Expr, object]
) -> tuple[list[Stage], dict[Expr, Loop]]:
    """With the loop that computes each node. The loops also make the writes of arrays."""
    stages, homes, depths = _staged(writes, known, {})
    waves = [node for node in homes if node.op == "sin" and apply("cos", *node.args) in homes]
    pairs = [(sine, apply("cos", *sine.args)) for sine in waves]
    if together := {x: max(depths[a], depths[b]) for a, b in pairs for x in (a, b)}:
        stages, homes, _ = _staged(writes, known, together)  # They share most of their work.
    for root, sink in writes:
        if sink and sink.size > 1 and not sink.is_pooled:
            home = homes.get(root)
            loop = home if isinstance(home, EntryLoop) else stages[0].loop_of(sink.size)
            loop.writes.append((root, sink))
    return stages[::-1], homes


def _staged(
    writes: Sequence[tuple[Expr, Sink | None]],
    known: Mapping[Expr, object],
    depths: dict[Expr, int],
) -> tuple[list[Stage], dict[Expr, Loop], dict[Expr, int]]:
    """From the last stage back. `depths` has the least number of stages after some nodes."""
    stages, homes = [Stage()], dict[Expr, Loop]()
    needed: list[Expr] = []
    for root, sink in writes:
        if sink and sink.is_pooled:
            stages[0].loops.append(NestLoops(root, sink))
            needed += root.args
            depths |= {arg: max(depths.get(arg, 0), 1) for arg in root.args}
            continue
        needed.append(root)
        is_apart = sink and (sink.size != root.size or is_own_loop(root))
        depths[root] = max(depths.get(root, 0), int(bool(is_apart)))
    for node in reversed([x for x in walk(needed, known) if x.args]):
        depth = depths[node]
        while True:
            stages += [Stage() for _ in range(depth + 1 - len(stages))]
            if is_own_loop(node):
                stages[depth].loops.append(homes.setdefault(node, NestLoops(node)))
            elif node.size == 1:
                stages[depth].scalars.insert(0, node)
            elif (loop := stages[depth].loop_of(node.size)).takes(node):
                homes[node] = loop
            else:
                depth += 1
                continue
            break
        for arg in node.args:
            is_direct = not isinstance(node.op, Contraction) and arg.size == node.size
            is_beside = is_direct and not is_own_loop(arg)
            depths[arg] = max(depths.get(arg, 0), depth + (not is_beside))
    return stages, homes, depths


def is_own_loop(node: Expr) -> bool:
    return isinstance(node.op, Contraction) and view_of(node) is None
