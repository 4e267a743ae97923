"""Which of several things each observation of a study measures."""

from typing import Any, NamedTuple

import numpy as np

from ...lowering import Task
from ..observed import ENDPOINT_COLUMNS


class Endpoints(NamedTuple):
    codes: Any
    """[subject, time], as indices into `names`, and 0 for padding."""
    names: list[str]
    warnings: list[str]


def endpoints_of(task: Task) -> Endpoints | None:
    """None if the measurements are all of one thing."""
    subjects = task.origin.subjects
    assert subjects
    table, is_row = subjects.study.table, subjects.rows >= 0
    has_dv = np.isfinite(subjects.observed("DV"))
    headers = table.match(ENDPOINT_COLUMNS)
    for column in filter(headers.get, ENDPOINT_COLUMNS):
        cells = table.cells(headers[column])
        if len({cells[row] for row in subjects.rows[has_dv].tolist()} - {None, 0}) < 2:
            continue
        own = [cells[row] for row in subjects.rows[is_row].tolist()]
        values = sorted({*own}, key=lambda cell: (cell is None, isinstance(cell, str), cell))
        numbers, codes = {cell: at for at, cell in enumerate(values)}, np.zeros_like(is_row, "i4")
        codes[is_row] = [numbers[cell] for cell in own]
        note = (
            f"The observations differ in {column}, but the model reads no column that changes with"
            " it, so all are fitted as one quantity. If they are not one, write the observation"
            f" with where({column} == ..., ..., ...)."
        )
        is_told = headers[column] in subjects.curves or _is_told_apart(task, codes[has_dv], has_dv)
        return Endpoints(codes, [_name(column, cell) for cell in values], [note] * (not is_told))
    return None


def _name(column: str, cell: Any) -> str:
    if cell is None:
        return f"no {column}"
    return f"{column} = {cell if isinstance(cell, str) else format(cell, '.12g')}"


def _is_told_apart(task: Task, codes: Any, has_dv: Any) -> bool:
    """Whether the model reads a column that changes, and does so only with the endpoint."""
    subjects = task.origin.subjects
    assert subjects
    read = [values[subjects.rows] for values in subjects.curves.values()]
    read += [np.broadcast_to(np.c_[values], has_dv.shape) for values in task.origin.own.values()]
    _, first, places = np.unique(codes, return_index=True, return_inverse=True)
    return any(np.ptp(x) and (x == x[first][places]).all() for x in (a[has_dv] for a in read))
