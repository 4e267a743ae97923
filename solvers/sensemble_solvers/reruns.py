"""A small job that comes again with other numbers, as it does from an optimiser or a sampler.

Checking, lowering and routing cost more than solving it. So from its second time on they are kept,
under everything in the job but its members' values and its parameters' defaults. Dosing records
count by their content, which is read at every call.
"""

import copy
import math
import os
import pickle
import sys
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .analyses import lower
from .lowering import Task
from .memo import Memo
from .result import Route
from .routing import DEFAULT_PLACE
from .spec import Job
from .spec.base import Spec
from .spec.sources import PetabFiles, index_columns
from .spec.table_file import TableFile

_KINDS = ("solve", "jacobian", "gradient", "vjp")
_MOST_BYTES = 1 << 18
"""Of a job's own description, apart from its members and a PEtab problem's files."""
_MOST_BYTES_WITH_RECORDS = 1 << 20
_MOST_ROWS = 256
"""No accelerator would win so few."""
_MOST_NUMBERS = 1 << 20
_REALS = frozenset({float, int, np.float64})


class Request(NamedTuple):
    """A job as the caller gave it, taken apart."""

    key: Hashable
    parts: list[Any]
    """The members' values."""
    parameters: list[float] | None
    records_file: bytes | None = None
    """The content that is in the key. The job must be read from this, as the file may change."""


@dataclass
class _Kept:
    runs: int = 0
    task: Task | None = None
    route: Route | None = None
    places: list[int | None] | None = None
    """Of the job's parameters among the task's defaults, where records have moved them."""


_kept: Memo[_Kept] = Memo(capacity=64)


def take_apart(job: Any, folder: Path | None = None) -> Request | None:
    """None unless the job is small, and made only of values that cannot hide a change.

    No file is read without the `folder` that the job's paths start from.
    """
    if not isinstance(job, Job) and type(job) is not dict:
        return None
    rest, parts, parameters = _fields(job), list[Any](), None

    def column(given: Any) -> Any:
        if type(given) is list and 0 < len(given) <= _MOST_ROWS:
            rows = given if type(given[0]) is list else [given]
            if all(type(row) is list and _REALS.issuperset(map(type, row)) for row in rows):
                given = np.array(given, float)
        if type(given) is not np.ndarray or given.dtype.kind not in "fiu":
            raise TypeError
        parts.append(given)
        return given.shape, given.dtype.str

    try:
        if rest.get("ensemble") is not None:
            rest["ensemble"] = ensemble = _fields(rest["ensemble"])
            if ensemble.get("tensor") is not None:
                ensemble["tensor"] = column(ensemble["tensor"])
            if ensemble.get("values") is not None:
                ensemble["values"] = {n: column(v) for n, v in _fields(ensemble["values"]).items()}
        if "model" in rest:
            rest["model"] = model = _fields(rest["model"])
            given = _fields(model.get("parameters", {})) if model.get("sbml_text") is None else {}
            if given and all(type(x) in _REALS and math.isfinite(x) for x in given.values()):
                model["parameters"], parameters = (None, *given), [*map(float, given.values())]
        if rest.get("records") is None:
            return Request(_Key(_MOST_BYTES).of(rest), parts, parameters)
        rest["records"], content = _records(_fields(rest["records"]), folder)
        return Request(_Key(_MOST_BYTES_WITH_RECORDS).of(rest), parts, parameters, content)
    except (TypeError, OverflowError, RuntimeError, ValueError, OSError, pickle.PicklingError):
        return None


def _records(records: dict[str, Any], folder: Path | None) -> tuple[dict[str, Any], bytes | None]:
    """As plain values, and the content of their file."""
    rows: Any = records.get("rows")
    pandas = sys.modules.get("pandas")
    if pandas and type(rows) is pandas.DataFrame:
        if rows.size * 8 > _MOST_BYTES_WITH_RECORDS:
            raise OverflowError
        cells = rows.to_numpy(object).T.tolist()
        records["rows"] = [*rows.columns], cells, index_columns(rows), pandas.DataFrame
    if (file := records.get("file")) is None:
        return records, None
    options = _fields(file) if isinstance(file, dict | TableFile) else {"path": file}
    if folder is None:
        raise TypeError
    path = folder / Path(name := os.fspath(options.get("path", ""))).expanduser()
    # A pipe can be read only once.
    if not path.is_file() or path.stat().st_size > _MOST_BYTES_WITH_RECORDS:
        raise TypeError
    content = path.read_bytes()
    return records | {"file": (options | {"path": name}, content, Path)}, content


def recall(request: Request) -> tuple[Task, Route] | None:
    kept = _kept.get(request.key, _Kept)
    if not (kept.task and kept.route):
        return None
    fields: dict[str, Any] = vars(kept.route) | {"reasons": [*kept.route.reasons]}
    route = Route(**fields)
    parameters = request.parameters
    if parameters and kept.places:
        given, parameters = parameters, [*kept.task.defaults]
        for place, value in zip(kept.places, given, strict=True):
            if place is not None:
                parameters[place] = value
    return kept.task.with_numbers(request.parts, parameters), route


def remember(request: Request, job: Job, task: Task, route: Route) -> None:
    """After an ordinary run of `job`, whose every file is in the key, by `route`."""
    rows = task.members.size * task.layout.count
    is_small = rows <= _MOST_ROWS and rows * task.solved_numbers <= _MOST_NUMBERS
    is_plain = task.kind in _KINDS and not (job.population or job.solver.verify)
    is_plain &= not (task.outline.shapes or task.held or task.equations.end or task.problem.noise)
    is_plain &= not (job.ensemble and job.ensemble.replicates > 1)
    is_listed = not task.members.generated and not task.operands.resident
    if is_small and is_plain and is_listed and (route.engine, route.device) == DEFAULT_PLACE:
        kept = _kept.get(request.key, _Kept)
        kept.runs += 1
        if kept.runs > 1:  # A copy, since the caller may change its arrays in place.
            own = lower(copy.deepcopy(job))
            if job.records:  # A covariate that changes in time is no longer a parameter.
                kept.places = [own.equations.inputs.get(name) for name in job.model.parameters]
            kept.task, kept.route = own, copy.deepcopy(route)


def forget(request: Request) -> None:
    _kept.get(request.key, _Kept).task = None


def _fields(part: Any) -> dict[str, Any]:
    if type(part) is not dict and not isinstance(part, Spec):
        raise TypeError
    return dict(part if type(part) is dict else vars(part))


class _Key(pickle.Pickler):
    """Equal keys mean equal jobs. They are never read back."""

    def __init__(self, most_bytes: int) -> None:
        self._chunks: list[Hashable] = []
        self._room = most_bytes
        super().__init__(self, protocol=5)
        self.fast = True  # Whether two equal values are one object must not matter.

    def of(self, value: Any) -> Hashable:
        self.dump(value)
        return tuple(self._chunks)

    def write(self, chunk: Any) -> None:
        self._room -= memoryview(chunk).nbytes
        if self._room < 0:
            raise OverflowError
        self._chunks.append(bytes(chunk))

    def reducer_override(self, value: Any) -> Any:
        """Called for all but plain numbers, texts and containers."""
        if isinstance(value, type):
            return NotImplemented
        if type(value) is PetabFiles:  # A text knows its own hash, so long ones cost nothing.
            self._chunks.append(tuple(value.files.items()))
            return PetabFiles, ()
        if isinstance(value, Spec):  # Records tell a start of 0 from one that is left out.
            return type(value), (vars(value), "start" in value.model_fields_set)
        is_array = type(value) is np.ndarray or isinstance(value, np.generic)
        if is_array and value.dtype.kind in "fiuUO" and value.nbytes <= self._room:
            content = value.tolist() if value.dtype.kind == "O" else value.tobytes()
            return type(value), (value.shape, value.dtype.str, content)
        raise TypeError
