"""A job with dosing records, as one whose members each have their own part of the table."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import JobError
from ...formats.records import Study, read_study
from ...formats.sbml.names import names_of
from ...spec import Dose, Job, Model
from ...spec.model_parts import Input
from ..ensemble.members import Members
from ..schedule import ROUNDING
from .clocks import lay_out
from .covariates import Columns, read_columns
from .dosing import regimen_of, require_compartments
from .origin import Origin
from .subjects import Subjects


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
    study = read_study(job.records, list(states))
    rows = _observations(study)
    members = _row_for_row(job, members, list(study.subjects))
    columns = read_columns(job, study, settable, {*states, *members.names}, kind)
    job = _with_inner_compartments(job, states)
    warnings = study.warnings + columns.warnings + require_compartments(job, study, states)
    regimen = regimen_of(job, study, targets := list(states.values()))

    def padded(values: Any) -> Any:
        return np.where(rows < 0, np.nan, values[rows])

    start = job.time.start if "start" in job.time.model_fields_set else min(0.0, study.times.min())
    if study.times.min() < start:
        raise JobError("time.start", f"the records begin at {study.times.min():g}. Start no later.")
    end = job.time.end
    clocks = lay_out(study, _changes(study, columns), ROUNDING[dtype], start)
    saves = padded(clocks.at)
    if end is not None and not clocks.offset.any() and end >= np.nanmax(padded(study.times)):
        end = max(end, float(np.nanmax(saves)))
    dosed = {targets[int(at) - 1] for at in np.unique(study.events.compartment[study.events.doses])}
    parts = {
        "model": _with_stand_ins(job, set() if regimen else dosed, columns),
        "time": job.time.model_copy(update={"start": float(start), "save": saves, "end": end}),
    }
    analysis: dict[str, Any] = {}
    if job.analysis.kind == "gradient":
        data = {name: padded(values) for name, values in columns.data.items()}
        analysis["data"] = data | (job.analysis.data or {})
    if job.analysis.kind != "solve" and job.analysis.wrt is None:
        varied = [name for name in members.names if name in states]
        shared = job.analysis.shared or []
        wrt = [n for n in parameters if n not in {*columns.constants, *columns.curves, *shared}]
        analysis["wrt"] = wrt + varied if wrt or varied or shared else None
    parts["analysis"] = job.analysis.model_copy(update=analysis)
    curves = columns.curves, columns.between_rows
    subjects = Subjects(study, clocks, targets, regimen, padded(study.times), rows, *curves)
    origin = Origin(own=columns.constants, subjects=subjects, warnings=warnings)
    return job.model_copy(update=parts), members, origin


def _observations(study: Study) -> Any:
    """[member, time]: their rows, and -1 for padding."""
    seen = [rows[study.events.observes[rows]] for rows in study.rows]
    if not (counts := np.array([*map(len, seen)])).any():
        raise JobError("records", "no row is an observation. Add rows with EVID 0.")
    found = np.full((len(seen), counts.max()), -1)
    found[np.arange(counts.max()) < counts[:, None]] = np.concatenate(seen)
    return found


def _changes(study: Study, columns: Columns) -> Any:
    """The rows at which a covariate is not that of the row before."""
    order, differs = np.concatenate(study.rows), np.zeros(len(study.times), bool)
    for values in columns.curves.values():
        differs[order[1:]] |= np.diff(values[order]) != 0
    return differs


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


def _with_inner_compartments(job: Job, states: dict[str, str]) -> Job:
    """The records dose the amount of an SBML species, which its own name may stand for."""
    own, given = {dose.state for dose in job.model.doses}, job.model.compartments
    inner = {states.get(name, name): each for name, each in given.items()}
    inner |= {name: given[name] for name in given if name in own}
    return job.model_copy(update={"model": job.model.model_copy(update={"compartments": inner})})


def _with_stand_ins(job: Job, dosed: set[str], columns: Columns) -> Model:
    """For the doses and the curves, whose numbers are each subject's own."""
    model, zero, rules = job.model, np.zeros(1), columns.between_rows
    doses = [
        Dose.model_construct(state=y, amount=0.0, at=job.time.start, count=0.0, duration=0.0)
        for y in sorted(dosed)
    ]
    line = Input.model_construct(times=zero, values=zero)
    steps = line.model_copy(update={"interpolation": "previous"})
    parameters = {n: v for n, v in model.parameters.items() if n not in rules}
    return model.model_copy(
        update={
            "parameters": parameters | {n: 0.0 for n in columns.constants if n not in parameters},
            "inputs": model.inputs | {n: line if rules[n] == "linear" else steps for n in rules},
            "doses": [*model.doses, *doses],
        }
    )
