"""Each member's end, where that is an expression. It is needed on the host, to sort the saves."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..problem import Block
from ..symbolic.graph import Expr, evaluate, walk
from ..symbolic.numeric import NUMPY_OPERATIONS
from ..symbolic.unrolling import Unroller


def ends_of(
    end: Expr,
    size: int,
    defaults: NDArray[Any],
    varied: Sequence[int],
    members: Sequence[Block],
    common: Sequence[Any],
    to_host: Callable[[Any], NDArray[Any]],
) -> NDArray[Any]:
    """[member]. The numbers are as in a `Batch`, and only those that it needs are copied."""
    (end,), dtype, first = Unroller(math.inf)(end), defaults.dtype, 0
    inputs = {node.index: defaults[node.index] for node in walk([end]) if node.op == "input"}
    for array, row in members:
        places = varied[first : (first := first + math.prod(array.shape[1:]))]
        if not inputs.keys().isdisjoint(places):
            columns = to_host(array)[row : row + size].reshape(-1, len(places)).astype(dtype)
            inputs.update(zip(places, columns.T, strict=True))

    def leaf(node: Expr) -> Any:
        if node.op == "common":
            return to_host(common[node.index]).astype(dtype).ravel()
        return inputs[node.index] if node.number is None else dtype.type(node.number)

    with np.errstate(all="ignore"):
        (ends,) = evaluate([end], leaf, lambda node, args: NUMPY_OPERATIONS[node.op](*args))
    return np.broadcast_to(ends, size).astype(float)
