"""The data of a predictive check: which observations count, their bins, and their limits."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ... import limits
from ...errors import JobError, quote, suggest
from ...lowering.importers.subjects import Subjects
from ...spec import Analysis
from ..observed import ENDPOINT_COLUMNS, cell_label, cells_of, censoring_of
from .bins import bin_of, edges_for


class Observations(NamedTuple):
    """Those with a DV, in the order of their bins. Bins are numbered through all the strata."""

    places: NDArray[Any]
    """In a flat [subject, time]."""
    times: NDArray[Any]
    values: NDArray[Any]
    censored: NDArray[Any]
    """1 below a limit, -1 above one, and else 0."""
    bins: NDArray[Any]
    edges: NDArray[Any]
    """[bin, 2]"""
    limits: NDArray[Any]
    """[bin, 2]: of quantification, and infinite where no observation of the stratum is beyond."""
    strata: NDArray[Any]
    """[bin], as indices into `names`."""
    names: list[str]
    warnings: list[str]

    @property
    def runs(self) -> list[slice]:
        """Of each bin."""
        ends = np.searchsorted(self.bins, np.arange(len(self.edges) + 1)).tolist()
        return [*map(slice, ends, ends[1:])]


def header_of(subjects: Subjects, name: str, field: str) -> str:
    table = subjects.study.table
    if (header := table.match([name]).get(name)) is None:
        reason = f"the records have no column {quote(name)}. {suggest(name, table.columns)}"
        raise JobError(f"analysis.{field}", reason)
    return header


def observations_of(subjects: Subjects, analysis: Analysis, is_usable: Any = True) -> Observations:
    """`is_usable` is [subject, time]."""
    times, values = subjects.times, subjects.observed("DV")
    if not np.isfinite(values).any():
        reason = "no observation has a DV, and kind vpc compares with those. Add the column."
        raise JobError("records", reason)
    if analysis.against:
        header_of(subjects, analysis.against, "against")
        times = subjects.observed(analysis.against)
        _require_filled(subjects, np.isfinite(values) & ~np.isfinite(times), analysis.against)
    places = np.flatnonzero(np.isfinite(values) & is_usable)
    censored = censoring_of(subjects)
    times, values, censored = (x.ravel()[places] for x in (times, values, censored))
    names, strata = _strata(subjects, analysis.stratify, places)
    bins, found, warnings = np.full(len(places), -1), list[tuple[Any, ...]](), list[str]()
    for stratum, name in enumerate(names):
        own = np.flatnonzero(strata == stratum)
        edges = edges_for(times[own], analysis.bins)
        where = bin_of(times[own], edges)
        used, numbers = np.unique(where[where >= 0], return_inverse=True)
        bins[own[where >= 0]] = len(found) + numbers
        pair = _limits(values[own], censored[own], name, warnings)
        found += [(edges[at : at + 2], pair, stratum) for at in used]
    for column in ENDPOINT_COLUMNS:
        warnings += _mixed(subjects, column, places, strata)
    if not found:
        reason = f"no observation lies within them. The times go from {times.min():g} to"
        raise JobError("analysis.bins", f"{reason} {times.max():g}: put the edges there.")
    if outside := np.count_nonzero(bins < 0):
        warnings.append(f"{outside:,} observations lie outside analysis.bins, and are left out.")
    order = np.argsort(bins, kind="stable")[outside:]
    edges, ends, strata = map(np.array, zip(*found, strict=True))
    places, times, values, censored, bins = (
        x[order] for x in (places, times, values, censored, bins)
    )
    return Observations(places, times, values, censored, bins, edges, ends, strata, names, warnings)


def _mixed(subjects: Subjects, column: str, places: Any, strata: Any) -> list[str]:
    """A warning if a stratum has measurements of unlike things."""
    table = subjects.study.table
    if (header := table.match([column]).get(column)) is None:
        return []
    cells, rows = cells_of(subjects, header), subjects.rows.ravel()[places].tolist()
    pairs = {(at, cells[row]) for at, row in zip(strata.tolist(), rows, strict=True)}
    if len(pairs) == len({at for at, _ in pairs}):
        return []
    return [f"Observations with different {column} share their bins. Add it to analysis.stratify."]


def _require_filled(subjects: Subjects, is_empty: Any, name: str) -> None:
    if is_empty.any():
        reason = f"{quote(name)} has no value, and the check needs it. Fill it in."
        raise subjects.study.table.error(reason, int(subjects.rows[is_empty][0]))


def _strata(subjects: Subjects, columns: list[str] | None, places: Any) -> tuple[list[str], Any]:
    """Their names, and that of each observation."""
    if not columns:
        return ["all"], np.zeros(len(places), int)
    study, rows, keys = subjects.study, subjects.rows.ravel()[places].tolist(), []
    for name in columns:
        cells = cells_of(subjects, header_of(subjects, name, "stratify"))
        if None in cells:
            reason = f"the subject has no {quote(name)}, and the check needs it. Fill it in."
            raise study.table.error(reason, cells.index(None))
        keys.append([(isinstance(cells[row], str), cells[row]) for row in rows])
    each = list(zip(*keys, strict=True))
    numbers = {key: at for at, key in enumerate(sorted(set(each)))}
    if len(numbers) > limits.STRATA:
        reason = f"it makes {len(numbers):,} strata and the limit is {limits.STRATA}."
        raise JobError("analysis.stratify", f"{reason} Add a column that groups the values.")
    names = [
        ", ".join(cell_label(name, cell) for name, (_, cell) in zip(columns, key, strict=True))
        for key in numbers
    ]
    return names, np.array([numbers[key] for key in each])


def _limits(values: Any, censored: Any, stratum: str, warnings: list[str]) -> tuple[float, float]:
    """A censored row's DV is its limit. Other rows name none, so the strictest serves for all."""
    below, above = values[censored > 0], values[censored < 0]
    low, high = below.max(initial=-np.inf), above.min(initial=np.inf)
    where = "" if stratum == "all" else f" with {stratum}"
    if low >= high:
        reason = f"rows{where} are censored below {low:g} and above {high:g}."
        raise JobError("analysis.stratify", f"{reason} Name the column that tells them apart.")
    for own, limit in ((below, low), (above, high)):
        if (own != limit).any():
            warnings.append(
                f"The censored rows{where} have several limits, and {limit:g} is taken for all,"
                " observed or simulated. To keep them apart, use analysis.stratify."
            )
    return low, high
