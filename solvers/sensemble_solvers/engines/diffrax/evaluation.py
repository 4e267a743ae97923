"""Expression graphs as JAX operations: one for each node or, in a large graph, for many at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...symbolic.contraction import Contraction
from ...symbolic.graph import Expr, evaluate, walk
from ...symbolic.numeric import ArrayOperations
from ...symbolic.special import ARGUMENT, EXPANDED, expansion
from .contractions import contract

_OPERATIONS = ArrayOperations(jnp, {"erf": jax.lax.erf})
_MOST_SCALAR_NODES = 150
"""XLA's time grows steeply with the number of operations."""

Sources = Mapping[str, Any]
"""A vector for each kind of symbol, `input` among them; a scalar `time`; the `table`; and
a list of the `common` arrays."""


def compute(roots: Sequence[Expr], sources: Sources) -> jax.Array:
    """The roots as a vector."""
    dtype = sources["input"].dtype
    has_arrays = any(root.has_arrays or "common" in root.kinds for root in roots)
    if not has_arrays and len(nodes := walk(roots)) + len(roots) > _MOST_SCALAR_NODES:
        return _compute_in_layers(roots, nodes, sources)

    def leaf(node: Expr) -> Any:
        if node.number is not None:
            return jnp.asarray(node.number, dtype)
        if node.op in ("time", "ramp"):
            return sources["time"] if node.op == "time" else jnp.arange(node.size, dtype=dtype)
        is_common = node.op == "common"
        vector, at = (
            (sources["common"][node.index], 0) if is_common else (sources[node.op], node.index)
        )
        return vector[at : at + node.size] if node.size > 1 else vector[at]

    blocks = evaluate(roots, leaf, lambda node, args: _apply(node, args, sources))
    return jnp.hstack(blocks) if has_arrays else jnp.stack(blocks)


def _compute_in_layers(roots: Sequence[Expr], nodes: Sequence[Expr], sources: Sources) -> jax.Array:
    """Nodes of one operation and one height in the graph are one operation on vectors."""
    dtype, numbers = sources["input"].dtype, [node for node in nodes if node.number is not None]
    vectors = {**sources, "number": jnp.asarray([node.number for node in numbers], dtype)}
    vectors["time"] = jnp.asarray([sources.get("time", 0)], dtype)
    places: dict[Expr, tuple[Any, int]] = {n: (n.op, n.index) for n in nodes if not n.args}
    places |= {node: ("number", at) for at, node in enumerate(numbers)}

    def gather(wanted: Sequence[Expr]) -> jax.Array:
        keys = list(dict.fromkeys(places[node][0] for node in wanted))
        ends = np.cumsum([len(vectors[key]) for key in keys])
        starts = dict(zip(keys, [0, *ends], strict=False))
        indices = np.array([starts[places[node][0]] + places[node][1] for node in wanted])
        joined = jnp.concatenate([vectors[key] for key in keys])
        if (np.diff(indices) == 1).all():
            return joined[indices[0] : indices[-1] + 1]
        return joined.at[indices].get(mode="promise_in_bounds")

    heights: dict[Expr, int] = {}
    layers: dict[Any, list[Expr]] = {}
    for node in nodes:
        if node.args:
            heights[node] = height = 1 + max(heights.get(arg, 0) for arg in node.args)
            variant = node.args[1].number if node.op == "polygamma" else _whole_exponent(node)
            layers.setdefault((height, node.op, variant), []).append(node)
    for key in sorted(layers):
        layer = layers[key]
        args = [gather(column) for column in zip(*(node.args for node in layer), strict=True)]
        vectors[key] = _apply(layer[0], args, sources)
        places |= {node: (key, at) for at, node in enumerate(layer)}
    return gather(roots)


def _whole_exponent(node: Expr) -> int:
    """0 unless the node is such a power."""
    exponent = node.args[-1].number if node.op == "pow" else None
    return int(exponent) if exponent and exponent.is_integer() and abs(exponent) < 2**16 else 0


def _apply(node: Expr, args: list[Any], sources: Sources) -> Any:
    if isinstance(node.op, Contraction):
        return contract(node.op, args)
    if exponent := _whole_exponent(node):
        return jax.lax.integer_pow(args[0], exponent)
    if node.op in EXPANDED:
        return evaluate(
            [expansion(node, args[0].dtype.name)],
            lambda constant: jnp.asarray(constant.number, args[0].dtype),
            lambda part, operands: _apply(part, operands, sources),
            {ARGUMENT: args[0]},
        )[0]
    if node.op == "entry":
        return _entry(sources["table"], *args)
    if node.op == "rank":
        return _rank(sources["table"], *args)
    return _OPERATIONS[node.op](*args)


def _entry(table: Any, index: Any) -> Any:
    return jnp.take(table, index.astype(jnp.int32), mode="clip")


def _rank(table: Any, x: Any, first: Any, count: Any) -> Any:
    def try_bit(turn: Any, known: Any) -> Any:
        more = known + ((1 << bits - 1) >> turn).astype(known.dtype)
        return jnp.where((more <= count) & (_entry(table, first + (more - 1)) <= x), more, known)

    bits = len(table).bit_length()
    return jax.lax.fori_loop(0, bits, try_bit, jnp.zeros_like(x))
