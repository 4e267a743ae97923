"""Bins of time for a predictive check, and quantiles within them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_AUTOMATIC, _FEWEST_IN_AUTOMATIC = 12, 10
_MOST_PLANNED_TIMES, _FEWEST_AT_A_PLANNED_TIME = 25, 5
_REACH = 0.4
"""How far an edge may move to find a gap, as a share of a bin's observations."""


def edges_for(times: NDArray[Any], bins: str | int | Sequence[float] | None) -> NDArray[Any]:
    """About equal counts, with each edge in the widest gap nearby. Equal times stay together."""
    if isinstance(bins, list | tuple):
        return np.array(bins, float)
    values, counts = np.unique(times, return_counts=True)
    if not isinstance(bins, int):
        is_planned = (
            len(values) <= _MOST_PLANNED_TIMES and counts.min() >= _FEWEST_AT_A_PLANNED_TIME
        )
        usual = min(max(len(times) // _FEWEST_IN_AUTOMATIC, 1), round(len(times) ** 0.5))
        bins = len(values) if is_planned else min(usual, _MOST_AUTOMATIC)
    gaps, before, each = np.diff(values), np.cumsum(counts)[:-1], len(times) / bins
    cuts = np.arange(len(gaps))
    if bins < len(values):
        away = np.abs(before - each * np.arange(1, bins)[:, None])
        is_near = away <= np.maximum(_REACH * each, away.min(axis=1, keepdims=True))
        cuts = np.unique(np.argmax(is_near * gaps / (1 + away / each), axis=1))
    inner = np.maximum(values[cuts] + gaps[cuts] / 2, np.nextafter(values[cuts], np.inf))
    return np.concatenate([values[:1], inner, values[-1:]])


def bin_of(times: NDArray[Any], edges: NDArray[Any]) -> NDArray[Any]:
    """A bin has its lower edge, and the last also its upper one. Outside them all it is -1."""
    places = np.searchsorted(edges[:-1], times, side="right") - 1
    return np.where(times <= edges[-1], places, -1)


def quantiles(values: NDArray[Any], levels: NDArray[Any]) -> NDArray[Any]:
    """[row, level]: NumPy's `nanquantile` of each row, which itself takes one row at a time."""
    ordered, last = np.sort(values, axis=1), np.maximum((values == values).sum(axis=1) - 1, 0)
    rank = last[:, None] * levels
    low, high = (np.take_along_axis(ordered, f(rank).astype(int), 1) for f in (np.floor, np.ceil))
    found: NDArray[Any] = low + (high - low) * (rank % 1)
    return found
