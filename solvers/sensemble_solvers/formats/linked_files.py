"""Reading the files that a job names into the job, so that it can run anywhere."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from ..errors import JobError, quote
from ..spec import Ensemble, Job, Model
from ..spec.model_parts import Input
from ..spec.sources import PetabFiles, Records
from ..spec.table_file import FromFile
from ..symbolic.parser import names_in
from .records import RECORD_COLUMNS
from .sbml.document import read_sbml
from .tables import Table, read_table
from .tables.table import ID_HEADERS, TIME_HEADERS
from .text import only_these_files


def read_linked_files(job: Job, folder: Path) -> Job:
    if isinstance(job.petab, str):
        from .petab.files import gather_files

        files = gather_files(folder / Path(job.petab).expanduser())
        job = job.model_copy(update={"petab": PetabFiles(files=files)})
    if not job.petab:
        job = job.model_copy(update={"model": _model(job.model, folder)})
    if job.ensemble and job.ensemble.file:
        job = _with_ensemble(job, job.ensemble, folder)
    if job.records and job.records.file:
        job = _with_records(job, job.records, folder)
    return _with_data(job, folder)


def with_records_from(job: Job, folder: Path, content: bytes) -> Job:
    """For a job that names only the file of its records, which has been read already."""
    assert job.records
    assert job.records.file
    path = PureWindowsPath(folder / Path(job.records.file.path).expanduser())
    with only_these_files({path.name: content}):
        return read_linked_files(job, folder)


def _with_parts(job: Job, parts: dict[str, Any], doubts: list[str]) -> Job:
    return job.model_copy(update=parts | ({"warnings": job.warnings + doubts} if doubts else {}))


def _with_records(job: Job, records: Records, folder: Path) -> Job:
    assert records.file
    table = read_table(records.file, folder, "records.file", RECORD_COLUMNS)
    ids = table.find(["id"], ())
    rows = {h: table.texts(h) if h == ids else table.cells(h) for h in table.columns if h}
    read = Records(rows=rows, covariates=records.covariates, row_numbers=list(table.lines))
    return _with_parts(job, {"records": read}, table.doubts(ids))


def _model(model: Model, folder: Path) -> Model:
    parts: dict[str, Any] = {}
    if model.sbml is not None:
        text = read_sbml(folder / Path(model.sbml).expanduser(), "model.sbml")
        parts = {"sbml": None, "sbml_text": text}
    for section in ("inputs", "tables"):
        curves = getattr(model, section)
        if any(curve.file for curve in curves.values()):
            parts[section] = {name: _curve(name, curves, section, folder) for name in curves}
    return model.model_copy(update=parts)


def _curve(name: str, curves: dict[str, Any], section: str, folder: Path) -> Any:
    """Several curves may share a file, each with a column of its name."""
    if (file := (curve := curves[name]).file) is None:
        return curve
    sharing = [other for other in curves if curves[other].file == file]
    axis, spellings = ("times", TIME_HEADERS) if isinstance(curve, Input) else ("x", ("x",))
    table = read_table(file, folder, f"model.{section}.{name}.file", [*sharing, *spellings])
    headers = table.match(sharing)
    along = table.find(spellings, headers.values())
    own = headers.get(name) or table.find(("value", "values"), ())
    if along is None or own is None:
        lacking = f"{name} or value" if along else spellings[-1].removesuffix("s")
        raise table.error(f"it has no column {lacking}. Add that header.")
    table.require_all_used({along, own, "", *headers.values()}, sharing)
    knots, values = table.numbers(along), table.numbers(own, may_lack=True)
    known = ~np.isnan(values)
    if not known.any():
        raise table.error(f"{quote(own)} has no value at all. Fill it in.")
    if (is_infinite := np.isinf(knots) | np.isinf(values)).any():
        raise table.error("a number is infinite. Correct it.", int(is_infinite.argmax()))
    if (falls := np.diff(knots) < 0).any():
        raise table.error(f"{quote(along)} must rise. Sort the rows.", int(falls.argmax()) + 1)
    return curve.model_copy(update={"file": None, axis: knots[known], "values": values[known]})


def _settable(job: Job) -> list[str]:
    if isinstance(job.petab, PetabFiles):
        from .petab.reading import read_problem

        return list(read_problem(job.petab).estimated)
    own = [*job.model.parameters, *job.model.states]
    if job.model.sbml_text is None:
        return own
    from .sbml.names import names_of

    return list(dict.fromkeys([*names_of(job.model.sbml_text).settable, *own]))


def _arrays(model: Model) -> list[str]:
    """The names that may be arrays. A state has the shape of its initial expression."""
    values = model.parameters | model.states
    given = {n for n, x in (values | model.constants).items() if not isinstance(x, float | str)}
    written = {name for name, x in model.states.items() if isinstance(x, str) and given}
    return [name for name in values if name in given or name in written]


def _with_ensemble(job: Job, ensemble: Ensemble, folder: Path) -> Job:
    assert ensemble.file
    known, listed = _settable(job), ensemble.columns or []
    table = read_table(ensemble.file, folder, "ensemble.file", known, listed)
    entries = table.entries(_arrays(job.model))
    taken = set(entries.values())
    rest = {h: cells for h, cells in table.columns.items() if h not in taken}
    headers = replace(table, columns=rest).match(known) | entries
    places = {header: at for at, header in enumerate(table.columns)}
    headers = (
        dict(sorted(headers.items(), key=lambda pair: places[pair[1]])) if entries else headers
    )
    ids = table.find(ID_HEADERS, headers.values())
    table.require_all_used({ids, "", *headers.values()}, known)
    if not headers or (listed and set(listed) != set(headers)):
        found = ", ".join(headers) or "no parameter or state"
        raise table.error(f"its columns are {found}. Head them with the names to vary.")
    parts: dict[str, Any] = {"values": {name: table.numbers(h) for name, h in headers.items()}}
    labels = ensemble.ids if ids is None else _unique(table, table.labels(ids))
    if ensemble.replicates > 1:
        parts["replicates"] = ensemble.replicates
    read = Ensemble.model_construct(**(parts | {"ids": labels} if labels else parts))
    return _with_parts(job, {"ensemble": read}, table.doubts(ids))


def _unique(table: Table, labels: list[Any]) -> list[Any]:
    seen = set()
    for row, label in enumerate(labels):
        if label in seen:
            raise table.error(f"the id {quote(label)} comes twice. Give each member its own.", row)
        seen.add(label)
    return labels


def _with_data(job: Job, folder: Path) -> Job:
    given = job.analysis.data or {}
    linked = {name: each.file for name, each in given.items() if isinstance(each, FromFile)}
    if not linked:
        return job
    file, *others = linked.values()
    if any(other != file for other in others):
        raise JobError("analysis.data", "it names two files. Put the data in one, by time.")
    own = [name for name in given if name not in linked]
    wanted = _data_names(job, own) if "file" in linked else list(linked)
    table = read_table(file, folder, "analysis.data", [*wanted, *TIME_HEADERS])
    headers = table.match(wanted)
    along, ids = (table.find(words, headers.values()) for words in (TIME_HEADERS, ID_HEADERS[:-1]))
    table.require_all_used({along, ids, "", *headers.values()}, wanted)
    if not headers or (lacking := linked.keys() - {"file", *headers}):
        raise table.error(
            f"it has no column for {', '.join(lacking if headers else wanted)}. Add it."
        )
    parts: dict[str, Any] = {}
    rows = _rows_by_member(job, table, ids, parts)

    def arranged(header: str) -> Any:
        return np.append(table.numbers(header, may_lack=header != along), np.nan)[rows]

    if along:
        if job.time.save is not None and not _are_same(job.time.save, arranged(along)):
            raise JobError("time.save", "the data file has other times. Leave time.save out.")
        parts["time"] = job.time.model_copy(update={"save": arranged(along)})
    elif job.time.save is None:
        raise table.error("it has no column time. Add one, or give the times as time.save.")
    data = {name: given[name] for name in own} | {name: arranged(h) for name, h in headers.items()}
    parts["analysis"] = job.analysis.model_copy(update={"data": data})
    return _with_parts(job, parts, table.doubts(ids))


def _are_same(save: Any, times: Any) -> bool:
    is_alike = isinstance(save, np.ndarray) and save.shape == times.shape
    return is_alike and np.allclose(save, times, 1e-12, 0, equal_nan=True)


def _data_names(job: Job, own: Collection[str]) -> list[str]:
    """The names in the loss that the model does not have."""
    terms = job.analysis.loss.sum if job.analysis.loss else None
    used = [
        n
        for term in np.atleast_1d(np.array(terms, object))
        for n in names_in(term, "analysis.loss")
    ]
    taken = {"t", "pi", *own, *_settable(job), *job.model.definitions, *job.model.inputs}
    return [name for name in dict.fromkeys(used) if name not in taken and name.isidentifier()]


def _rows_by_member(job: Job, table: Table, ids: str | None, parts: dict[str, Any]) -> Any:
    """[time] or [member, time], with -1 for padding. It may add an ensemble to `parts`."""
    if ids is None:
        return np.arange(len(table.lines))
    groups: dict[str, list[int]] = {}
    for row, label in enumerate(labels := table.labels(ids)):
        groups.setdefault(str(label), []).append(row)
    members = job.ensemble.ids if job.ensemble else None
    if members is None:
        members = list(dict.fromkeys(labels))
        ensemble = job.ensemble or Ensemble.model_construct()
        parts["ensemble"] = ensemble.model_copy(update={"ids": members})
    if stray := next((label for label in groups.keys() - map(str, members)), None):
        reason = f"the ensemble has no member {quote(stray)}. Add it, or remove its rows."
        raise table.error(reason, groups[stray][0])
    width = max(map(len, groups.values()))
    own = (groups.get(str(member), []) for member in members)
    return np.array([rows + [-1] * (width - len(rows)) for rows in own])
