"""Correlations between named random numbers."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from ..errors import quote, suggest
from .base import Number, Reference, chosen_by, refusal

_Pairs = dict[Reference, dict[Reference, Number]]
_PAIRS: TypeAdapter[Any] = TypeAdapter(_Pairs)
_MATRIX: TypeAdapter[Any] = TypeAdapter(list[list[Number]])
_ROUNDING = 1e-9


def _pairs_or_matrix(value: Any) -> Any:
    if isinstance(value, Mapping):
        return _PAIRS.validate_python(value)
    return _MATRIX.validate_python(value.tolist() if hasattr(value, "tolist") else value)


Correlation = Annotated[_Pairs | list[list[Number]] | None, chosen_by(_pairs_or_matrix)]


def correlation_matrix(given: Any, names: Sequence[str]) -> NDArray[Any]:
    """In the order of `names`. A validator calls it first, so that later calls refuse nothing."""
    size = len(names)
    if not isinstance(given, list):
        matrix = _from_pairs(given or {}, names)
    elif [len(row) for row in given] != [size] * size:
        reason = f"a matrix has a row and a column for each of the {size} names, in their order."
        raise refusal(f"{reason} Or give pairs, as in {{a: {{b: 0.5}}}}.", "correlation")
    else:
        matrix = np.array(given, float)
    if abs(matrix.diagonal() - 1).max() > _ROUNDING or abs(matrix).max() > 1 + _ROUNDING:
        reason = "correlations lie from -1 to 1, and that of a name with itself is 1."
        raise refusal(f"{reason} Divide a covariance by both standard deviations.", "correlation")
    if abs(matrix - matrix.T).max() > _ROUNDING:
        raise refusal("the matrix is not symmetric. Give both of its triangles.", "correlation")
    if given and np.linalg.eigvalsh(matrix)[0] <= 0:
        reason = "together these are not possible, or leave a name no variance of its own."
        raise refusal(f"{reason} Move them toward 0.", "correlation")
    return matrix


def _from_pairs(pairs: Mapping[str, Mapping[str, float]], names: Sequence[str]) -> NDArray[Any]:
    places, matrix = {name: at for at, name in enumerate(names)}, np.eye(len(names))
    for a, others in pairs.items():
        for b, value in others.items():
            if unknown := next((name for name in (a, b) if name not in places), None):
                reason = f"{quote(unknown)} is not drawn here. {suggest(unknown, names)}"
                raise refusal(reason, "correlation")
            if pairs.get(b, {}).get(a, value) != value:
                raise refusal(f"{a} and {b} have two correlations. Keep one.", "correlation")
            matrix[places[a], places[b]] = matrix[places[b], places[a]] = value
    return matrix
