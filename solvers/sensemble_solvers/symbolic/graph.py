"""The expression graph. Equal expressions are one object, so subexpressions are shared.

A graph holds no user text: a symbol is a kind and an index. Truth values are the numbers 0 and 1.
A node has `size` entries. Operations act entry by entry, and a scalar stands for equal entries of
any number. Only a `Contraction` moves entries. A symbol with several is a run of its kind, from
`index` on, except that each `common` array has an index of its own. A `ramp` counts from 0.

Five operations cannot be written in a job:

- `stop_gradient(x)` is x, with no derivative.
- `saltation(x, moment, shift)` is x, whose derivative gains `shift` times that of `moment`.
- `guarded(has_zero, product)` is 0 if a factor is, even beside infinity, and else the product.
  Unlike a `where`, it has the product's derivative on both sides.
- `entry(i)` reads the problem's table.
- `rank(x, first, count)` counts the entries that are at most x, in a sorted stretch of the table.

Four more read the solution's own history. See `past`.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import math
import operator
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np

from ..memo import free_after_fork
from .contraction import Access, Contraction, Nest
from .numeric import NUMPY_OPERATIONS

Kind = Literal[
    "time",
    "state",
    "input",
    "common",
    "ramp",
    "data",
    "discrete",
    "slope",
    "slip",
    "span",
    "length",
    "state_before",
    "slope_before",
    "remainder",
    "error",
    "state_seed",
    "input_seed",
    "cotangent",
    "activation",
    "stored",
    "stored_seed",
    "history",
    "history_seed",
    "increment",
]
UNIFORM = frozenset({"common", "ramp"})
Value = TypeVar("Value")


class Expr:
    """A node. Make one with `number`, `symbol`, `apply` or an operator."""

    __slots__ = ("__weakref__", "args", "has_arrays", "index", "kinds", "number", "op", "size")
    op: str
    """An operation's name, `number`, or a symbol's kind."""
    args: tuple[Expr, ...]
    number: float | None
    index: int
    size: int
    has_arrays: bool
    """Whether it is an array, or is computed from one."""
    kinds: frozenset[str]
    """The kinds of symbol that this expression depends on."""

    def __add__(self, other: Expr | float) -> Expr:
        return apply("add", self, other)

    def __radd__(self, other: float) -> Expr:
        return apply("add", other, self)

    def __sub__(self, other: Expr | float) -> Expr:
        return apply("subtract", self, other)

    def __rsub__(self, other: float) -> Expr:
        return apply("subtract", other, self)

    def __mul__(self, other: Expr | float) -> Expr:
        return apply("multiply", self, other)

    def __rmul__(self, other: float) -> Expr:
        return apply("multiply", other, self)

    def __truediv__(self, other: Expr | float) -> Expr:
        return apply("divide", self, other)

    def __rtruediv__(self, other: float) -> Expr:
        return apply("divide", other, self)

    def __pow__(self, other: Expr | float) -> Expr:
        return apply("pow", self, other)

    def __neg__(self) -> Expr:
        return apply("negative", self)

    def __lt__(self, other: Expr | float) -> Expr:
        return apply("less", self, other)

    def __le__(self, other: Expr | float) -> Expr:
        return apply("less_equal", self, other)

    def __gt__(self, other: Expr | float) -> Expr:
        return apply("greater", self, other)

    def __ge__(self, other: Expr | float) -> Expr:
        return apply("greater_equal", self, other)

    # These three are for values that are 0 or 1.

    def __and__(self, other: Expr) -> Expr:
        if ZERO in (self, other):
            return ZERO
        return other if self is ONE else self if other is ONE else apply("logical_and", self, other)

    def __or__(self, other: Expr) -> Expr:
        if ZERO in (self, other):
            return other if self is ZERO else self
        return apply("logical_or", self, other)

    def __invert__(self) -> Expr:
        return apply("logical_not", self)


_nodes: dict[tuple[Any, ...], weakref.KeyedRef[tuple[Any, ...], Expr]] = {}
_nodes_lock = free_after_fork(threading.RLock())
_unions: dict[tuple[frozenset[str], frozenset[str]], frozenset[str]] = {}
_NO_KINDS = frozenset[str]()


def intern(
    op: str, args: tuple[Expr, ...], value: float | None = None, index: int = 0, size: int = 1
) -> Expr:
    """The one node with these parts, as they are."""
    # A live node keeps its arguments alive, so their ids cannot be reused under it.
    key = (op, *map(id, args)) if args else (op, repr(value), index, size)
    if (known := _nodes.get(key)) and (node := known()):
        return node
    new = Expr()
    new.op, new.args, new.number, new.index = op, args, value, index
    kinds = args[0].kinds if args else _NO_KINDS if op == "number" else frozenset([op])
    for arg in args[1:]:
        if arg.kinds is not kinds:
            pair = kinds, arg.kinds
            kinds = _unions.get(pair) or _unions.setdefault(pair, kinds | arg.kinds)
    new.kinds, new.size, new.has_arrays = kinds, size, size > 1
    if isinstance(op, Contraction):
        new.size, new.has_arrays = op.size, True
    else:
        for arg in args:
            if arg.has_arrays:
                assert 1 in (arg.size, new.size) or arg.size == new.size
                new.size, new.has_arrays = max(new.size, arg.size), True
    with _nodes_lock:
        if (known := _nodes.get(key)) and (node := known()):
            return node
        _nodes[key] = weakref.KeyedRef(new, _forget, key)
    return new


def _forget(dead: weakref.KeyedRef[tuple[Any, ...], Expr]) -> None:
    with _nodes_lock:
        if _nodes.get(dead.key) is dead:
            del _nodes[dead.key]


def number(value: float) -> Expr:
    return intern("number", (), float(value) + 0.0)


def as_expr(value: Expr | float) -> Expr:
    return value if isinstance(value, Expr) else number(value)


def symbol(kind: Kind, index: int = 0, size: int = 1) -> Expr:
    return intern(kind, (), index=index, size=size)


def symbols(kind: Kind, count: int) -> list[Expr]:
    return [symbol(kind, index) for index in range(count)]


def symbols_like(kind: Kind, roots: Sequence[Expr], first: int = 0) -> list[Expr]:
    """One after another, with the sizes of the roots."""
    starts = itertools.accumulate((root.size for root in roots), initial=first)
    return [symbol(kind, start, root.size) for root, start in zip(roots, starts, strict=False)]


def twin(kind: Kind, leaf: Expr) -> Expr:
    """The same entries of another kind."""
    return symbol(kind, leaf.index, leaf.size)


def size_of(roots: Iterable[Expr]) -> int:
    return sum(root.size for root in roots)


ZERO, ONE, NAN, TIME = number(0), number(1), number(float("nan")), symbol("time")


def apply(op: str, *operands: Expr | float) -> Expr:
    args = tuple([x if isinstance(x, Expr) else number(x) for x in operands])
    if isinstance(op, Contraction):
        return contract(op.terms(args))
    for arg in args:
        if arg.number is None:
            return _simplified(op, args) or intern(op, args)
    with np.errstate(all="ignore"):
        return number(NUMPY_OPERATIONS[op](*(np.float64(arg.number) for arg in args)))


Term = tuple[Nest, Sequence[Expr]]


def contract(terms: Iterable[Term]) -> Expr:
    """The sum of these nests, each over its factors."""
    nests, args = list[Nest](), list[Expr]()
    for nest, factors in terms:
        if ZERO not in factors:
            scalar = Access.scalar(len(nest.shape))
            pairs = zip(nest.sources, factors, strict=True)
            sources = tuple(scalar if x.size == 1 else access for access, x in pairs)
            target = scalar if nest.target.size == 1 else nest.target
            nests.append(Nest(nest.shape, target, sources).simplified())
            args += factors
    if len(nests) != 1:
        return intern(Contraction(nests), tuple(args)) if nests else ZERO
    shape, target, sources = nests[0]
    if target.size == 1 and size_of(args) == len(args):
        return math.prod(args, start=number(math.prod(shape)))
    if nests[0].is_view and (sources[0] == target or args[0].size == 1):
        return args[0]
    return intern(Contraction(nests), tuple(args))


def summed(x: Expr, size: int) -> Expr:
    """Over its `size` entries."""
    return contract([(Nest((size,), Access.scalar(1), (Access.whole([size]),)), [x])])


def anywhere(truths: Expr) -> Expr:
    return truths if truths.size == 1 else summed(truths, truths.size) > 0


def run_of(x: Expr, start: int, count: int) -> Expr:
    """Some neighbouring entries."""
    nest = Nest((count,), Access.whole([count]), (Access(x.size, start, (1,)),))
    return contract([(nest, [x])])


def filled(roots: Sequence[Expr], like: Sequence[Expr]) -> tuple[Expr, ...]:
    """The roots with the sizes of `like`, where scalars stood in. Any rewriting undoes it."""

    def fill(root: Expr, size: int) -> Expr:
        nest = Nest((size,), Access.whole([size]), (Access.scalar(1),))
        return root if root.size == size else intern(Contraction([nest]), (root,))

    return tuple(fill(root, other.size) for root, other in zip(roots, like, strict=True))


def where(condition: Expr, then: Expr | float, otherwise: Expr | float) -> Expr:
    return apply("where", condition, then, otherwise)


def is_zero(value: Expr) -> Expr:
    return apply("equal", value, ZERO)


def is_number(value: Expr) -> Expr:
    """False for NaN only."""
    return apply("equal", value, value)


def is_finite(value: Expr) -> Expr:
    return apply("abs", value) < float("inf")


def finite_or_zero(value: Expr) -> Expr:
    return where(is_finite(value), value, 0)


def stop_gradient(value: Expr) -> Expr:
    return apply("stop_gradient", value)


def largest(values: Iterable[Expr]) -> Expr:
    return functools.reduce(functools.partial(apply, "maximum"), values)


def moves(value: Expr) -> bool:
    """Whether it changes between jumps."""
    return "state" in value.kinds or "time" in value.kinds


def is_uniform(value: Expr) -> bool:
    """Whether it is the same for all members."""
    return value.kinds <= UNIFORM


def any_of(truths: Iterable[Expr]) -> Expr:
    return functools.reduce(operator.or_, map(anywhere, truths), ZERO)


def all_of(truths: Iterable[Expr]) -> Expr:
    return functools.reduce(operator.and_, truths, ONE)


_PLAIN = frozenset({"add", "subtract", "multiply", "divide"})


def _simplified(op: str, args: tuple[Expr, ...]) -> Expr | None:
    """Identities that keep derivatives small and sparse."""
    first, last = args[0], args[-1]
    if first.number is None and last.number is None and op in _PLAIN and last.op != "negative":
        return None
    match op, first.number, last.number:
        case ("add", _, 0) | ("subtract", _, 0) | ("multiply" | "divide" | "pow", _, 1):
            return first
        case ("add", 0, _) | ("multiply", 1, _):
            return last
        case ("multiply", 0, _) | ("multiply", _, 0):
            return ZERO
        case ("subtract", 0, _) | ("multiply", -1, _):
            return -last
        case ("multiply", _, -1):
            return -first
        case ("pow", _, 0):
            return ONE
        case ("add", _, _) if last.op == "negative":
            return first - last.args[0]
        case ("negative", _, _) if first.op == "negative":
            return first.args[0]
        case ("where", float(condition), _):
            return args[1] if condition else last
        case ("where", _, _) if args[1] is last:
            return last
        case ("guarded", float(has_zero), _):
            return ZERO if has_zero else last
        case ("guarded", _, 0):
            return ZERO
        case ("saltation", _, _) if ZERO in args[1:]:
            return first
    return None


def walk(roots: Iterable[Expr], known: Mapping[Expr, Any] | None = None) -> list[Expr]:
    """Every node once, after its arguments, stopping at `known` nodes. Any depth is safe."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    skipped = known or ()
    stack: list[Any] = list(roots)[::-1]
    while stack:
        if (node := stack.pop()) is None:  # All the arguments of the node below are done.
            order.append(stack.pop())
        elif node not in seen and node not in skipped:
            seen.add(node)
            if node.args:
                stack += (node, None, *node.args[::-1])
            else:
                order.append(node)
    return order


def reachable(first: Iterable[Value], following: Callable[[Value], Iterable[Value]]) -> set[Value]:
    """Those, and all that follow from them in any number of steps. There may be circles."""
    pending = list(found := set(first))
    while pending:
        more = set(following(pending.pop())) - found
        found |= more
        pending += more
    return found


def evaluate(
    roots: Sequence[Expr],
    leaf: Callable[[Expr], Value],
    operation: Callable[[Expr, list[Value]], Value],
    values: dict[Expr, Value] | None = None,
) -> list[Value]:
    """Compute `roots` in any arithmetic. `values` holds nodes already computed, and grows."""
    values = {} if values is None else values
    for node in walk(roots, values):
        args = [values[arg] for arg in node.args]
        values[node] = operation(node, args) if args else leaf(node)
    return [values[root] for root in roots]


def rebuilt(node: Expr, args: Sequence[Expr]) -> Expr:
    """The node's operation on these arguments."""
    return node if tuple(args) == node.args else apply(node.op, *args)


class Substitution:
    """Rewrites expressions, sharing the work between calls."""

    def __init__(self, replacements: Mapping[Expr, Expr]) -> None:
        self._known = dict(replacements)

    def __call__(self, roots: Sequence[Expr]) -> list[Expr]:
        return evaluate(roots, lambda node: node, rebuilt, self._known)

    def replace(self, node: Expr, value: Expr) -> None:
        """Nothing that uses `node` may have been rewritten yet."""
        self._known[node] = value


def substitute(roots: Sequence[Expr], replacements: Mapping[Expr, Expr]) -> list[Expr]:
    return Substitution(replacements)(roots)


def fingerprint(roots: Sequence[Expr]) -> str:
    """A digest of the expressions that is the same in every process."""
    position = {node: at for at, node in enumerate(walk(roots))}
    nodes = [(n.op, n.number, n.index, n.size, [position[x] for x in n.args]) for n in position]
    return hashlib.sha256(repr((nodes, [position[root] for root in roots])).encode()).hexdigest()
