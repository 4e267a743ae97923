"""Reverse derivatives as subroutines, and the gradient that they add up to.

A routine's chain rule stops at each constant c(p) of the member, and sums that constant's cotangent
over the whole sweep. The rest, (∂c/∂p)ᵀ, is applied once at the end.
"""

from collections.abc import Callable, Mapping, Sequence

from ....memo import cached_property
from ....symbolic.contraction import Contraction
from ....symbolic.derivatives import pull_back
from ....symbolic.graph import UNIFORM, ZERO, Expr, contract, size_of, symbols_like, walk
from ..ir.accumulator import all_finite
from ..ir.code import Array
from ..ir.values import Lanes, Type
from .common import is_common
from .environment import Environment
from .loops import is_outer_product
from .program import Program
from .steady import CONSTANT
from .system import System
from .writes import Call, Sink, Write, stores


class Pullback:
    def __init__(self, env: Environment) -> None:
        self.system, self._env, self._code = System(env), env, env.code
        self._totals: dict[Expr, Array] = {}
        """Each member's own, for each constant."""
        self._lanes, self.counted = env.code.cell(env.code.mask), env.code.cell(env.code.mask)
        """The members that the sweep is for."""

    def start(self) -> None:
        def body() -> None:
            for node, total in self._totals.items():
                self._code.clear(total, node.size)
            with self._code.for_all_members():
                for node, total in self._env.common.sums.items():
                    self._code.clear(total, node.size)

        self._code.subroutine("clear_gradient", body, last=True)

    def only(self, lanes: Lanes) -> None:
        """From now on, routines add to the gradient in these lanes."""
        self._lanes.value = lanes & self.counted.value

    def routine(self, name: str, roots: Sequence[Expr], hot: bool = False) -> "Reverse":
        return Reverse(self, f"pull_{name}", roots, hot)

    @cached_property
    def rates(self) -> "Reverse":
        activations = self._env.activations
        read = activations.read if activations.are_kept else list
        return Reverse(self, "pull_rates", self.system.problem.rates, True, read)

    def additions(self, pulled: Mapping[Expr, Expr], stops: frozenset[str]) -> list[Write]:
        """Of the cotangents of those nodes that the gradient moves, and that have only `stops`."""
        problem, writes = self._env.problem, list[Write]()
        moved = {*problem.directions.leaves, *problem.shared_leaves}
        for node in walk(node for node in pulled if node.kinds <= stops):
            if not moved.isdisjoint(node.args):
                moved.add(node)
        for node in (node for node in pulled if node in moved and node.kinds <= stops):
            own, pooled = _apart(pulled[node]) if is_common(node) else (pulled[node], ZERO)
            if own is not ZERO:
                if node not in self._totals:
                    self._totals[node] = self._code.array(node.size)
                writes.append((own, Sink(_fixed(self._totals[node]), node.size, self._lanes)))
            if pooled is not ZERO:
                total = _fixed(self._env.common.sum_for(node))
                writes.append((pooled, Sink(total, node.size, self._lanes, is_pooled=True)))
        return writes

    def gradient(self) -> Array:
        """Once every routine has been made. It also completes the common values' cotangents."""
        env, code = self._env, self._code
        constants = [node for node in self._totals if not is_common(node)]
        weights, gradient = code.array(size_of(constants)), code.array(len(env.problem.wrt))
        symbols = symbols_like("cotangent", constants)
        for node, leaf in zip(constants, symbols, strict=True):
            code.copy_array(weights.at(leaf.index), self._totals[node], node.size)
        pulled = pull_back(constants, symbols, False, is_common)
        own = env.problem.directions.gradient(pulled)
        writes = [*stores(own, own), *self.additions(pulled, UNIFORM)]
        program = Program(env, _rewritten(writes, lambda own: env.steady.read(own, False)))
        given, into = weights.address(), gradient.address()
        program.run(
            "gradient", program.once, Call(code.number(0), given, given, given, into, code.index(0))
        )
        for node in filter(is_common, self._totals):
            total = env.common.sum_for(node)
            for i in code.count(0, node.size):
                value = self._totals[node][i].lane_sum()
                with code.for_all_members():
                    total[i] += value
        return gradient

    def shared_is_finite(self) -> Lanes:
        """For the lanes together."""
        is_finite = self._code.constant(Type("i1"), True)
        with self._code.for_all_members():
            for node, total in self._env.common.sums.items():
                is_finite &= all_finite(self._code, total, node.size).any()
        return is_finite

    def add_shared(self, row: Lanes) -> None:
        code, common = self._code, self._env.common
        rows = Array(self._env.arguments.address("shared_sums"), 0, code.single)
        into = rows.at(row * size_of(common.sums))
        with code.for_all_members():
            for node, total in common.sums.items():
                for i in code.entries(node.size):
                    into[i] += total[i]
                into = into.at(node.size)


def _fixed(array: Array) -> Callable[[Call], Array]:
    return lambda _: array


def _apart(cotangent: Expr) -> tuple[Expr, Expr]:
    """What each lane sums for itself, and the outer products, which would be too large for that."""
    rest, products, pending = ZERO, [], [cotangent]
    while pending:
        if (term := pending.pop()).op == "add":
            pending += term.args
        elif isinstance(term.op, Contraction):
            terms = list(term.op.terms(term.args))
            products += [each for each in terms if is_outer_product(*each)]
            rest += contract(each for each in terms if not is_outer_product(*each))
        else:
            rest += term
    return (rest, contract(products)) if products else (cotangent, ZERO)


def _rewritten(writes: Sequence[Write], rewrite: Callable[[list[Expr]], list[Expr]]) -> list[Write]:
    roots = rewrite([root for root, _ in writes])
    return [(root, sink) for root, (_, sink) in zip(roots, writes, strict=True)]


class Reverse:
    """From cotangents of the roots, those of the states. Those of the constants are summed."""

    def __init__(
        self,
        pullback: Pullback,
        name: str,
        roots: Sequence[Expr],
        hot: bool,
        rewrite: Callable[[Sequence[Expr]], list[Expr]] = list,
    ) -> None:
        env = pullback.system.env
        self._code, self._name, states = env.code, env.code.unique(name), env.problem.states
        weights = symbols_like("cotangent", roots)
        pulled = pull_back(roots, weights, hot, lambda node: node.kinds <= CONSTANT)
        writes = stores([pulled.get(node, ZERO) for node in states], states)
        writes += pullback.additions(pulled, CONSTANT)
        writes = _rewritten(writes, lambda own: env.steady.read(rewrite(own), hot))
        self._program = Program(env, writes, hot=hot)

    def __call__(self, clock: Lanes, y: Array, weights: Array, into: Array) -> None:
        addresses = (array.address() for array in (y, weights, into))
        self._code.subroutine(self._name, self._body, clock, *addresses)

    def _body(self, clock: Lanes, y: Lanes, weights: Lanes, into: Lanes) -> None:
        call = Call(clock, y, weights, y, into, self._code.index(0))
        self._program.run(self._name, self._program.once, call)
