"""What the analyses of a population's measurements have in common."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import JobError
from ..lowering import Task
from ..lowering.importers.subjects import Subjects
from ..lowering.population import MEAN, SD

ENDPOINT_COLUMNS = "DVID", "CMT"
"""Those that say what a row measures."""
_SMALL = 1e-2
"""The usual `atol` suits values down to this."""
_LEAST_FACTOR = 1e-20


def require_one_measurement(task: Task) -> None:
    if task.output_labels[-2:] != [MEAN, SD]:
        reason = "its mean or its sd is an array. Give one number, such as an entry or a sum."
        raise JobError("population.observation", reason)


def censoring_of(subjects: Subjects) -> Any:
    """[subject, time]: 1 where the true value lies below DV, -1 where above, and else 0."""
    codes = np.where(np.isnan(subjects.observed("DV")), 0, np.nan_to_num(subjects.observed("CENS")))
    if (is_odd := ~np.isin(codes, (-1, 0, 1))).any():
        reason = f"CENS is {codes[is_odd][0]:g}. Give 1 for a value below DV, -1 above it, or 0."
        raise subjects.study.table.error(reason, int(subjects.rows[is_odd][0]))
    return codes


def cells_of(subjects: Subjects, header: str) -> list[Any]:
    """A column's number or text at each row. A value holds for its subject's empty cells.

    An endpoint is what the model would read. So a CMT is its place, or the name that rows give it.
    """
    study, table = subjects.study, subjects.study.table
    cells, headers = table.cells(header), table.match(ENDPOINT_COLUMNS)
    if header == headers.get("CMT"):
        places, rows = study.data["CMT"].tolist(), np.flatnonzero(study.events.observes).tolist()
        names = {places[row]: cells[row] for row in rows if isinstance(cells[row], str)}
        return [names.get(place, place) for place in places]
    if header == headers.get("DVID"):
        read = {own: name for name, own in table.match(subjects.curves).items()}
        if header in read:
            return [*subjects.curves[read[header]].tolist()]
    for rows in study.rows:
        held = next((cells[row] for row in rows if cells[row] is not None), None)
        for row in rows:
            held = cells[row] = held if cells[row] is None else cells[row]
    return cells


def cell_label(column: str, cell: Any) -> str:
    if cell is None:
        return f"no {column}"
    return f"{column} = {cell if isinstance(cell, str) else format(cell, '.12g')}"


def saving_only(task: Task, has_dv: Any) -> Task:
    """So that a prediction such as log(0) does no harm where nothing was measured."""
    save = np.where(has_dv, task.schedule.save, np.nan)
    return replace(task, schedule=replace(task.schedule, save=save))


def smallness(task: Task) -> float:
    """1, or less for records whose usual dose or measurement is small, as one in moles is."""
    if not (subjects := task.origin.subjects):
        return 1
    events = subjects.study.events
    columns = abs(subjects.study.column("DV")), abs(events.amount[events.doses])
    size = min([_SMALL, *(float(np.median(x[x > 0])) for x in columns if (x > 0).any())])
    return max(size / _SMALL, _LEAST_FACTOR)


def in_units_of_records(task: Task) -> Task:
    """Only the default `atol` follows them."""
    if task.given.solver.atol is not None or (factor := smallness(task)) == 1:
        return task
    return replace(task, atol=[factor * x for x in task.atol])
