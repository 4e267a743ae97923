"""A job with dosing records, as one whose members each have their own part of the table."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import JobError, nearest, quote
from ...formats.records import RECORD_COLUMNS, Study, read_study
from ...formats.sbml.names import names_of
from ...spec import Dose, Job
from ...spec.model_parts import Input
from ..ensemble.members import Members
from ..schedule import ROUNDING
from .origin import Origin
from .subjects import Subjects
from .usage import names_read_between_saves, names_used

_CENSORING = ("CENS", "LIMIT")
_KINDS_THAT_CENSOR = ("population_fit", "vpc")


def expand_records(
    job: Job, members: Members, dtype: str, kind: str
) -> tuple[Job, Members, Origin]:
    assert job.records
    states = {name: name for name in job.model.states}
    parameters = settable = list(job.model.parameters)
    if job.model.sbml_text is not None:
        names = names_of(job.model.sbml_text)
        states = {name: names.amounts.get(name, name) for name in names.states}
        parameters = list(dict.fromkeys([*names.parameters, *parameters]))
        settable = [*parameters, *(name for name in names.settable if name not in states)]
    if job.time.save is not None:
        raise JobError("time.save", "the records give each subject its times. Leave it out.")
    used, in_model = names_used(job), names_used(job, with_loss=False)
    reads_cmt = "CMT" in in_model - {*settable, *states, *job.model.definitions}
    study = read_study(job.records, states, ROUNDING[dtype], job.time.start, reads_cmt)
    subjects = list(study.subjects.values())
    if not any(subject.samples for subject in subjects):
        raise JobError("records", "no row is an observation. Add rows with EVID 0.")
    members = _row_for_row(job, members, list(study.subjects))
    width = max(len(subject.samples) for subject in subjects)

    def padded(values_of: Any) -> Any:
        rows = [np.array(values_of(s), float)[s.samples] for s in subjects]
        return np.array(
            [np.pad(row, (0, width - len(row)), constant_values=np.nan) for row in rows]
        )

    columns = {n: values for n, values in study.data.items() if n not in study.others}
    columns |= _observed(study, used - in_model - {*settable})
    censoring = {*study.table.match(_CENSORING if kind in _KINDS_THAT_CENSOR else ()).values()}
    others = {h: h for h in study.others if h not in {*columns, *censoring - used}}
    taken = {*states, *members.names}
    rule: str = job.records.covariates or "previous"
    covariates, warnings = _covariates(study._replace(others=others), settable, used, taken, rule)
    warnings += [
        f"records: the rows of ID {quote(label)} are not together, and are taken as one subject."
        for label, subject in study.subjects.items()
        if subject.rows[-1] - subject.rows[0] >= len(subject.rows)
    ][:1]
    curves = {n: own for n, own in covariates.items() if any(np.ptp(values) for values in own)}
    moving = names_read_between_saves(job) | {*(settable if job.model.sbml_text else ())}
    rules = {name: rule if name in moving else "previous" for name in curves}
    if (changing := next((n for n in curves if n in moving), None)) and not job.records.covariates:
        warnings.append(
            f"records: {quote(changing)} changes within a subject. Between rows it holds"
            " its previous value, where NONMEM takes the next. Set records.covariates to previous,"
            " next or linear."
        )
    constants = {
        n: np.array([v[0] for v in own]) for n, own in covariates.items() if n not in curves
    }
    seen = {n: np.where(study.is_missing, np.nan, v) for n, v in columns.items() if n in used}
    data = {name: padded(lambda s, v=values: v[s.rows]) for name, values in seen.items()}
    start = job.time.start if "start" in job.time.model_fields_set else min(0.0, study.times.min())
    if study.times.min() < start:
        raise JobError("time.start", f"the records begin at {study.times.min():g}. Start no later.")
    saves = padded(lambda subject: subject.clock)
    end = job.time.end
    if end is not None and end >= np.nanmax(padded(lambda s: study.times[s.rows])):
        end = max(end, float(np.nanmax(saves)))
    parts = {
        "model": _with_covariates(job, study, constants, rules),
        "time": job.time.model_copy(update={"start": float(start), "save": saves, "end": end}),
    }
    analysis: dict[str, Any] = {}
    if job.analysis.kind == "gradient":
        analysis["data"] = data | (job.analysis.data or {})
    if job.analysis.kind != "solve" and job.analysis.wrt is None:
        varied = [name for name in members.names if name in states]
        shared = job.analysis.shared or []
        wrt = [name for name in parameters if name not in covariates and name not in shared]
        analysis["wrt"] = wrt + varied if wrt or varied or shared else None
    parts["analysis"] = job.analysis.model_copy(update=analysis)
    times = padded(lambda subject: study.times[subject.rows])
    rows = np.nan_to_num(padded(lambda subject: subject.rows), nan=-1).astype(int)
    own = Subjects(study, times, curves, rules, rows)
    origin = Origin(own=constants, subjects=own, warnings=warnings)
    return job.model_copy(update=parts), members, origin


def _row_for_row(job: Job, members: Members, ids: list[Any]) -> Members:
    if job.ensemble and job.ensemble.replicates > 1:
        reason = "the records make one member of each subject. Repeat its rows under other IDs."
        raise JobError("ensemble.replicates", reason)
    if job.ensemble and members.size != len(ids):
        raise JobError(
            "ensemble",
            f"it has {members.size:,} members and the records have {len(ids):,} subjects. Give a"
            " row for each subject, in order of first appearance.",
        )
    if members.ids is not None and [*map(str, members.ids)] != [*map(str, ids)]:
        raise JobError("ensemble", "its ids are not the records' IDs in their order. Sort it so.")
    return replace(members, size=len(ids), ids=ids)


def _observed(study: Study, names: set[str]) -> dict[str, Any]:
    """Columns that only the loss reads, and that differ within a subject, are data as DV is."""
    found = {h: study.table.numbers(h, may_lack=True) for h in study.others if h in names}
    return {
        header: values
        for header, values in found.items()
        if any(
            len({*values[s.rows][np.isfinite(values[s.rows])]}) > 1 for s in study.subjects.values()
        )
    }


def _covariates(
    study: Study, parameters: list[str], used: set[str], taken: set[str], rule: str
) -> tuple[dict[str, list[Any]], list[str]]:
    table = replace(study.table, columns={h: study.table.columns[h] for h in study.others})
    found: dict[str, list[Any]] = {}
    headers = table.match(dict.fromkeys(parameters))
    headers |= {h: h for h in table.columns if h in used and h not in headers.values()}
    for name, header in headers.items():
        if name in taken:
            reason = f"the column {quote(header)} is also a state or an ensemble column. Keep one."
            raise table.error(reason)
        values, found[name] = table.numbers(header, may_lack=True), []
        for label, subject in study.subjects.items():
            own = values[subject.rows]
            if not np.isfinite(own).any():
                raise table.error(
                    f"ID {quote(label)} has no {header}. Give it one.", subject.rows[0]
                )
            found[name].append(_without_gaps(own, np.array(subject.clock), rule))
    unused = (header for header in table.columns if header not in headers.values())
    return found, [_not_used(header, [*RECORD_COLUMNS, *parameters]) for header in unused]


def _not_used(header: str, known: list[str]) -> str:
    hint = f" Did you mean {quote(meant)}?" if (meant := nearest(header, known)) else ""
    return f"records: the column {quote(header)} is not used.{hint}"


def _without_gaps(values: Any, clock: Any, rule: str) -> Any:
    """The first known value also holds before its row, and the last one after."""
    known = np.isfinite(values)
    if rule == "linear":
        return np.where(known, values, np.interp(clock, clock[known], values[known]))
    places = np.cumsum(known) - (1 if rule == "previous" else known)
    return values[known].take(places, mode="clip")


def _with_covariates(
    job: Job, study: Study, constants: dict[str, Any], curves: dict[str, str]
) -> Any:
    """With stand-ins for the doses and the curves, whose numbers are each subject's own."""
    model, zero = job.model, np.zeros(1)
    dosed = {dose.state for subject in study.subjects.values() for dose in subject.doses}
    doses = [
        Dose.model_construct(state=y, amount=0.0, at=job.time.start, count=0.0)
        for y in sorted(dosed)
    ]
    line = Input.model_construct(times=zero, values=zero)
    steps = line.model_copy(update={"interpolation": "previous"})
    parameters = {n: v for n, v in model.parameters.items() if n not in curves}
    return model.model_copy(
        update={
            "parameters": parameters | {n: 0.0 for n in constants if n not in parameters},
            "inputs": model.inputs | {n: line if curves[n] == "linear" else steps for n in curves},
            "doses": [*model.doses, *doses],
        }
    )
