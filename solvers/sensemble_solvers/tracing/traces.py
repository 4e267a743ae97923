"""What every tracer ends with: its terms as a model's fields, and a check of those."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import JobError
from ..symbolic import shaped
from ..symbolic.contraction import Indices
from ..symbolic.derivatives import cotangents
from ..symbolic.functions import FUNCTIONS, Function
from ..symbolic.graph import Expr, evaluate, symbol
from ..symbolic.numeric import NUMPY_OPERATIONS
from ..symbolic.parser import parse_array
from . import array_terms
from .interpolants import value_of_table
from .terms import Term
from .writing import Writer

Values = Mapping[str, Any]
"""NumPy's arrays by name."""
Pullback = Callable[[float, Values, Any], tuple[Any, Values]]
"""From a time, a point and weights: the flat rates, and the gradient of their weighted sum."""
_TRIAL_TIMES = (0.0137, 0.613, 3.71, 47.3)
_OTHER_RATE = (
    "at a trial point the function gives {wanted:g} for {name}, and its trace {found:g}. Remove"
    " randomness, memory and tests of a type."
)
_OTHER_DERIVATIVE = (
    "at a trial point the function's derivative by {name} is {wanted:g}, and that of its arithmetic"
    " is {found:g}. Sensemble gives the latter, so remove stop_gradient, detach and any derivative"
    " rule that differs from it."
)


class Traced(NamedTuple):
    equations: dict[str, str]
    definitions: dict[str, str]
    tables: dict[str, dict[str, list[float]]]
    constants: dict[str, Any]


def stand_ins(values: Values) -> dict[str, Term]:
    return {name: Term(name, shape=value.shape) for name, value in values.items()}


def joined(operands: Collection[Any]) -> Any:
    """One array keeps its shape. Anything else is flattened and concatenated."""
    if len(operands) == 1 and (only := next(iter(operands))).shape:
        return only
    return array_terms.concatenate([array_terms.reshape(x, -1) for x in operands] or [np.zeros(0)])


def by_state(rates: Sequence[Any], states: Values) -> list[Any]:
    """The operands that a function returned, cut to the states' shapes."""
    sizes = [state.size for state in states.values()]
    if (own := [math.prod(x.shape) for x in rates]) != sizes:
        if sum(own) != sum(sizes):
            reason = f"the function returns {sum(own)} values. Return one for each state"
            raise JobError("model", f"{reason}: {sum(sizes)}.")
        flat, ends = array_terms.reshape(joined(rates), -1), np.cumsum(sizes).tolist()
        rates = [array_terms.cut(flat, 0, end - n, end) for n, end in zip(sizes, ends, strict=True)]
    return [array_terms.reshape(x, y.shape) for x, y in zip(rates, states.values(), strict=True)]


def written(rates: Sequence[Any], states: Values, taken: Collection[str]) -> Traced:
    """`taken` has the names that definitions, tables and constants must not get."""
    writer = Writer(taken)
    texts = writer.write([*map(array_terms.lifted, rates)])
    equations = dict(zip(states, texts, strict=True))
    return Traced(equations, writer.definitions, writer.tables, writer.constants)


def require_agreement(
    function: Callable[[float, Values], Any], traced: Traced, values: Values
) -> None:
    """Code can tell a term from a number in ways that no stand-in sees, so both are tried."""
    for time, point in _trial_points(values):
        with np.errstate(all="ignore"):
            try:
                wanted = function(time, {name: x.copy() for name, x in point.items()})
            except Exception:  # It takes its arguments by name, or is not defined there.
                continue
            _require_close(Trial(traced, time, point).rates(), wanted, 1e-6, 1e-3, _OTHER_RATE)


def require_same_derivatives(pullback: Pullback, traced: Traced, values: Values) -> None:
    """And the same rates. The function may work in float32."""
    size = sum(values[name].size for name in traced.equations)
    weights = np.random.default_rng(1).normal(size=size)
    for time, point in _trial_points(values):
        with np.errstate(all="ignore"):
            try:
                rates, gradient = pullback(time, point, weights)
            except Exception as error:
                text = str(error).partition("\n")[0].rstrip(".")[:200]
                reason = f"differentiating the function raised {type(error).__name__}: {text}."
                raise JobError("model", f"{reason} Write that part in another way.") from error
            trial = Trial(traced, time, point)
            _require_close(trial.rates(), rates, 1e-3, 0.1, _OTHER_RATE)
            wanted = np.concatenate([np.ravel(gradient[name]) for name in point])
            _require_close(trial.gradient(weights), wanted, 1e-2, 0.1, _OTHER_DERIVATIVE)


def _require_close(by_name: Values, wanted: Any, tolerance: float, floor: float, text: str) -> None:
    """`floor` is a share of the largest entry, below which errors count as absolute."""
    found = np.concatenate([*by_name.values()])
    scale = abs(wanted) + floor * np.max(abs(wanted), where=np.isfinite(wanted), initial=0)
    if (differs := abs(found - wanted) > tolerance * scale).any():
        at, ends = differs.argmax(), np.cumsum([*map(len, by_name.values())])
        name = [*by_name][np.searchsorted(ends, at, "right")]
        raise JobError("model", text.format(name=name, wanted=wanted[at], found=found[at]))


def _trial_points(values: Values) -> list[tuple[float, Values]]:
    generator = np.random.default_rng(0)

    def near(x: Any) -> Any:
        return np.asarray(np.where(x == 0, 1, x) * generator.uniform(0.3, 1.7, x.shape))

    return [(time, {name: near(x) for name, x in values.items()}) for time in _TRIAL_TIMES]


class Trial:
    """The written expressions at one point."""

    def __init__(self, traced: Traced, time: float, point: Values) -> None:
        self._point, self._known = point, dict[Expr, Any]()
        given = {"t": np.array(time), **point, **traced.constants}
        self._names = names = {name: self._held(x) for name, x in given.items()}
        functions = FUNCTIONS | {name: self._curve(table) for name, table in traced.tables.items()}
        for name, text in traced.definitions.items():
            names[name] = parse_array(text, "model", names, functions)
        self._rates = {
            name: shaped.flat(parse_array(text, "model", names, functions))
            for name, text in traced.equations.items()
        }

    def rates(self) -> Values:
        """Flat, by state."""
        return self._flat(self._rates)

    def gradient(self, weights: Any) -> Values:
        """Of the weighted sum of the rates. Flat, by state and by parameter."""
        ends = np.cumsum([self._point[name].size for name in self._rates])
        seeds = [self._leaf(part) for part in np.split(weights, ends[:-1])]
        leaves = [shaped.flat(self._names[name]) for name in self._point]
        found = cotangents([*self._rates.values()], seeds, leaves)
        return self._flat(dict(zip(self._point, found, strict=True)))

    def _flat(self, roots: Mapping[str, Expr]) -> Values:
        pairs = zip(roots, self._numbers(*roots.values()), strict=True)
        return {name: np.broadcast_to(x, self._point[name].size) for name, x in pairs}

    def _numbers(self, *roots: Expr) -> list[Any]:
        return evaluate(
            roots,
            lambda leaf: np.float64(leaf.number),
            lambda node, args: NUMPY_OPERATIONS[node.op](*args),
            self._known,
        )

    def _leaf(self, array: Any) -> Expr:
        leaf = symbol("common", len(self._known), array.size)
        self._known[leaf] = np.asarray(array, float).ravel() if array.size > 1 else array.flat[0]
        return leaf

    def _held(self, x: Any) -> shaped.Value:
        if array_terms.is_sparse(x):
            return shaped.Sparse(self._leaf(x.data), x.shape, Indices(x.row), Indices(x.col))
        return shaped.shaped(self._leaf(x), x.shape)

    def _curve(self, table: Mapping[str, Any]) -> Function:
        curve = np.vectorize(lambda x: value_of_table(table, x), otypes=[float])
        return Function(lambda at: self._leaf(curve(*self._numbers(at))))
