"""What both the summary and the plots ask of a result. They copy little from a device."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..devices import as_numpy
from ..result_data import ResultData

MEASURES = {
    "first_order": "first-order index",
    "total_order": "total index",
    "mu_star": "mean absolute effect",
    "sigma": "spread of the effects",
    "total_order_bound": "bound on the total index",
}
"""The arrays that rank the columns."""
_ALIKE_MEMBERS_COMPARED = 64
_NUMBERS_AT_ONCE = 8_000_000


def rows_of(result: ResultData, name: str, rows: Any) -> Any:
    array = result[name]
    if name == "t" and array.ndim == 1:
        return np.broadcast_to(as_numpy(array), (len(rows), len(array)))
    return as_numpy(
        array if len(rows) == len(array) and (rows == np.arange(len(rows))).all() else array[rows]
    )


def outputs_of(result: ResultData, name: str, rows: Any, outputs: Sequence[int]) -> Any:
    """These members and outputs of an array [member, time, output, ...], read a few at a time."""
    step = max(1, _NUMBERS_AT_ONCE // math.prod(result[name].shape[1:]))
    runs = (rows[first : first + step] for first in range(0, len(rows), step))
    return np.concatenate([rows_of(result, name, run)[:, :, list(outputs)] for run in runs])


def spread_rows(size: int, most: int) -> Any:
    """Drawn at random, since a stride could miss whole rows of a grid."""
    if size <= most:
        return np.arange(size)
    return np.sort(np.random.default_rng(0).choice(size, most, replace=False))


def fixed_columns(result: ResultData) -> list[str] | None:
    """The ensemble's columns that a fit left alone, if its members have the same data."""
    if result.labels.shared:
        return None
    rows = spread_rows(len(result["loss"]), _ALIKE_MEMBERS_COMPARED)
    own = [rows_of(result, name, rows) for name in ("t", "observed") if name in result]
    if not all(np.array_equal(a, a[[0] * len(a)], equal_nan=True) for a in own):
        return None
    return [name for name in result.labels.column if name not in result.labels.wrt]


def are_starts(result: ResultData) -> bool:
    """Whether a fit's members differ only in where they start, and so compete."""
    return fixed_columns(result) == []


def near_the_best(result: ResultData, loss: Any) -> Any:
    """Exact fits differ by rounding, which is as small as the data are."""
    best, slack = np.fmin.reduce(loss), 1e-9
    if "observed" in result:
        observed = rows_of(result, "observed", np.array([0])).astype(float)
        slack *= min(np.nansum(observed**2), 1)
    return loss <= best + 1e-4 * abs(best) + slack
