"""A job's stored chunks, read as one result."""

import math
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sensemble_solvers.array_labels import by_entry
from sensemble_solvers.errors import quote, suggest
from sensemble_solvers.formats.result_source import Source, is_shared
from sensemble_solvers.result import Result, from_facts

from ...faults import Fault
from ...store.arrays.array_file import DamagedFileError
from ...store.arrays.files import POOLED
from ...store.jobs import JobRow
from ...store.sql.schema import UNFINISHED
from ...store.store import Store
from ..schemas import InlineResult

_SMALL_BYTES = 65_536
_NUMBERS_AT_ONCE = 4_000_000
_MOST_BYTES_VERIFIED = 500_000_000
"""Of an array that is only sampled."""


def _require_result(row: JobRow) -> None:
    if row.state in UNFINISHED:
        raise Fault("not_finished", f"The job is {row.state}. Wait for it to end.")
    if row.error:
        raise Fault("no_result", f"The job has no result. {row.error['message']}")


def source_of(store: Store, row: JobRow, arrays: str | None, members: range) -> Source:
    _require_result(row)
    if not members:
        raise Fault("invalid_request", f"start: it must be below stop and below {row.members:,}.")
    stored = row.summary["layout"]
    layout = {}
    for name in map(str.strip, arrays.split(",")) if arrays else stored:
        if name not in stored:
            detail = f"arrays: the result has no {quote(name)}. {suggest(name, stored)}"
            raise Fault("invalid_request", detail)
        shape, dtype = stored[name]
        layout[name] = tuple(shape if is_shared(name, shape) else [len(members), *shape[1:]]), dtype
    facts = by_entry(row.summary["facts"])
    if "status" not in stored:
        if len(members) < row.members:
            detail = "this result speaks for all the members at once. Leave start and stop out."
            raise Fault("invalid_request", f"start: {detail}")
        pooled = _pooled(store, row, list(layout))
        return Source(facts, layout, members, lambda _: iter([pooled]))
    pooled = _pooled(store, row, [n for n in layout if n != "t" and is_shared(n, layout[n][0])])
    place = row.id, store.jobs.chunks(row.id), members

    def blocks(names: Sequence[str], verify: bool = True) -> Iterator[dict[str, Any]]:
        own = [name for name in names if name not in pooled]
        parts = store.files.blocks(*place, own, verify) if own else [{}]
        return (part | pooled for part in parts)

    if ids := facts["labels"].get("member"):
        facts = facts | {"labels": facts["labels"] | {"member": ids[members.start : members.stop]}}
    # Damage must show before the first byte is sent, while it can still change the status.
    if _is_small(row):
        held = list(blocks([*layout, "status"]))
        return Source(facts, layout, members, lambda _: iter(held))
    store.files.verify(*place, [name for name in layout if name not in pooled])
    return Source(facts, layout, members, partial(blocks, verify=False))


def _pooled(store: Store, row: JobRow, names: list[str]) -> dict[str, NDArray[Any]]:
    """Arrays that speak for all of the job's members, whichever of those are asked for."""
    if not names:
        return {}
    try:
        file = store.files.chunk(row.id, POOLED)
        return {name: file.read(name) for name in names}
    except DamagedFileError as error:
        raise Fault("lost", f"The result is lost: {error}. Run the job again.") from None


def _is_small(row: JobRow) -> bool:
    return sum(_bytes(*each) for each in row.summary["layout"].values()) <= _SMALL_BYTES


def _bytes(shape: list[int], dtype: str) -> int:
    return int(math.prod(shape) * np.dtype(dtype).itemsize)


def inline_result(store: Store, row: JobRow) -> InlineResult | None:
    """A small result, to spare its client a request. The result's own route reports any fault."""
    if row.state != "succeeded" or not _is_small(row):
        return None
    try:
        source = source_of(store, row, None, range(row.members))
    except Fault:
        return None
    raw = {n: b"".join(p.tobytes() for p in source.pieces(n, _SMALL_BYTES)) for n in source.layout}
    return InlineResult(
        facts=source.facts, arrays={n: b64encode(b).decode() for n, b in raw.items()}
    )


class _Rows:
    """An array of which only the members that are asked for are read."""

    def __init__(
        self, shape: tuple[int, ...], whole: Callable[[], Any], pick: Callable[[Any], Any]
    ) -> None:
        self.shape, self.ndim, self._whole, self._pick = shape, len(shape), whole, pick

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Any:
        return self._pick(np.asarray(rows))

    def __array__(self, *_: Any, **__: Any) -> Any:
        return self._whole()


def result_of(store: Store, row: JobRow) -> Result:
    """For a summary or a plot, which look at few of the members of a large array."""
    _require_result(row)
    members, spans = range(row.members), store.jobs.chunks(row.id)

    def whole(name: str) -> NDArray[Any]:
        source = source_of(store, row, name, members)
        return np.concatenate([*source.pieces(name, _NUMBERS_AT_ONCE)]).reshape(
            source.layout[name][0]
        )

    def pick(name: str, rows: NDArray[Any]) -> NDArray[Any]:
        shape, dtype = row.summary["layout"][name]
        found = np.empty((len(rows), *shape[1:]), dtype)
        verify = _bytes(shape, dtype) <= _MOST_BYTES_VERIFIED
        for start, stop in spans:
            if (is_here := (start <= rows) & (rows < stop)).any():
                own = rows[is_here] - start
                found[is_here] = store.files.pick(row.id, (start, stop), name, own, verify)
        return found

    arrays = {
        name: whole(name)
        if is_shared(name, shape) or _bytes(shape, dtype) <= _SMALL_BYTES
        else _Rows(tuple(shape), partial(whole, name), partial(pick, name))
        for name, (shape, dtype) in row.summary["layout"].items()
    }
    return from_facts(arrays, by_entry(row.summary["facts"]), members)
