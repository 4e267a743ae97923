"""What the other columns of the records are to a job: covariates, data, or nothing."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...errors import nearest, quote
from ...formats.records import RECORD_COLUMNS, Study
from ...spec import Job
from .usage import names_read_between_saves, names_used

_CENSORING = ("CENS", "LIMIT")
_KINDS_THAT_CENSOR = ("population_fit", "vpc")


class Columns(NamedTuple):
    constants: dict[str, Any]
    """The covariates with a value for each subject."""
    curves: dict[str, Any]
    between_rows: dict[str, str]
    """Those that change, with a value for each row, and the rule of each."""
    data: dict[str, Any]
    """What the loss reads, for each row."""
    warnings: list[str]


def read_columns(
    job: Job, study: Study, settable: list[str], taken: set[str], kind: str
) -> Columns:
    """`settable` are the names to which a column may give a value, unlike those `taken`."""
    assert job.records
    used, in_model = names_used(job), names_used(job, with_loss=False)
    table = replace(study.table, columns={h: study.table.columns[h] for h in study.others})
    data = dict(study.data)
    if "CMT" in in_model - {*settable, *taken, *job.model.definitions}:
        table.columns["CMT"] = data.pop("CMT")
    data |= _observed(study, used - in_model - {*settable})
    censoring = table.match(_CENSORING) if kind in _KINDS_THAT_CENSOR else {}
    read = {*study.table.match(data).values()} | {*censoring.values()} - in_model
    table = replace(table, columns={h: c for h, c in table.columns.items() if h not in read})

    headers = table.match(dict.fromkeys(settable))
    headers |= {h: h for h in table.columns if h in used and h not in headers.values()}
    rule: str = job.records.covariates or "previous"
    constants, curves = {}, {}
    for name, header in headers.items():
        if name in taken:
            reason = f"the column {quote(header)} is also a state or an ensemble column. Keep one."
            raise table.error(reason)
        values = without_gaps(study, table.numbers(header, may_lack=True), header, rule)
        if _varies(study, values):
            curves[name] = values
        else:
            constants[name] = values[[rows[0] for rows in study.rows]]
    unused = (header for header in table.columns if header not in headers.values())
    warnings = [_not_used(header, [*RECORD_COLUMNS, *settable]) for header in unused]
    warnings += [
        f"records: the rows of ID {quote(label)} are not together, and are taken as one subject."
        for label, (rows,) in study.subjects.items()
        if rows[-1] - rows[0] >= len(rows)
    ][:1]
    moving = names_read_between_saves(job) | {*(settable if job.model.sbml_text else ())}
    if (changing := next((n for n in curves if n in moving), None)) and not job.records.covariates:
        warnings.append(
            f"records: {quote(changing)} changes within a subject. Between rows it holds its"
            " previous value, where NONMEM takes the next. Set records.covariates to previous,"
            " next or linear."
        )
    rules = {name: rule if name in moving else "previous" for name in curves}
    seen = {n: np.where(study.is_missing, np.nan, v) for n, v in data.items() if n in used}
    if "LIMIT" in seen:
        is_measured = study.events.observes & np.isfinite(study.column("DV"))
        if lost := np.count_nonzero(is_measured & np.isnan(seen["LIMIT"])):
            warnings.append(
                f"records: LIMIT is empty in {lost:,} of the rows with a DV, so the terms that"
                " name it drop out there. Fill it in to keep them."
            )
    return Columns(constants, curves, rules, seen, warnings)


def _observed(study: Study, names: set[str]) -> dict[str, Any]:
    """Columns that only the loss reads, and that differ within a subject, are data as DV is."""
    found = {h: study.table.numbers(h, may_lack=True) for h in study.others if h in names}
    found = {header: values for header, values in found.items() if _varies(study, values)}
    for name in study.table.match({*_CENSORING} & names):
        is_given = np.isfinite(values := study.column(name))
        if is_given[study.events.observes].any() or not is_given.any():  # Or it is a covariate.
            found[name] = values
    if "LIMIT" in found and not _varies(study, given := found["LIMIT"]):
        found["LIMIT"] = held = np.empty_like(given)
        for rows in study.rows:
            held[rows] = np.fmax.reduce(given[rows])
    return found | ({"CENS": np.nan_to_num(found["CENS"])} if "CENS" in found else {})


def _varies(study: Study, values: Any) -> bool:
    subjects = study.rows
    own, firsts = values[np.concatenate(subjects)], np.cumsum([0, *map(len, subjects[:-1])])
    return bool((np.fmax.reduceat(own, firsts) > np.fmin.reduceat(own, firsts)).any())


def _not_used(header: str, known: list[str]) -> str:
    hint = f" Did you mean {quote(meant)}?" if (meant := nearest(header, known)) else ""
    return f"records: the column {quote(header)} is not used.{hint}"


def without_gaps(study: Study, values: Any, header: str, rule: str) -> Any:
    """The first known value also holds before its row, and the last one after."""
    filled = values.copy()
    for label, (rows,) in () if np.isfinite(values).all() else study.subjects.items():
        if not (known := np.isfinite(own := values[rows])).any():
            raise study.table.error(f"ID {quote(label)} has no {header}. Give it one.", rows[0])
        if rule == "linear":
            times = study.times[rows]
            elapsed = np.cumsum(np.maximum(np.diff(times, prepend=times[0]), 0))
            filled[rows] = np.where(known, own, np.interp(elapsed, elapsed[known], own[known]))
        else:
            places = np.cumsum(known) - (1 if rule == "previous" else known)
            filled[rows] = own[known].take(places, mode="clip")
    return filled
