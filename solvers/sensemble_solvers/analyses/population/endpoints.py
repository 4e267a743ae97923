"""Which of several things each observation of a study measures."""

from typing import Any, NamedTuple

import numpy as np

from ...lowering import Task
from ...lowering.frame import Frame
from ...lowering.model.scope import Scope
from ...lowering.model.storage import Storage
from ...lowering.population import MEAN, SD
from ...symbolic.graph import number, substitute
from ...symbolic.shaped import flat
from ..fit.findings import some_of
from ..observed import ENDPOINT_COLUMNS, cell_label, cells_of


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
        cells = cells_of(subjects, headers[column])
        if len({cells[row] for row in subjects.rows[has_dv].tolist()}) < 2:
            continue
        own = [cells[row] for row in subjects.rows[is_row].tolist()]
        values = sorted({*own}, key=lambda cell: (cell is None, isinstance(cell, str), cell))
        numbers, codes = {cell: at for at, cell in enumerate(values)}, np.zeros_like(is_row, "i4")
        codes[is_row] = [numbers[cell] for cell in own]
        names = [cell_label(column, cell) for cell in values]
        warnings = [
            f"The model has one mean and sd for {some_of([names[at] for at in alike])}, so they are"
            " fitted as one quantity. If they are not one, write the observation with"
            f" where({column} == ..., ..., ...)."
            for alike in _alike(task, codes[has_dv], has_dv)
        ]
        return Endpoints(codes, names, warnings)
    return None


def _alike(task: Task, codes: Any, has_dv: Any) -> list[list[int]]:
    """Groups of endpoints whose observation is one expression, once their columns are put in."""
    subjects, outline = task.origin.subjects, task.outline
    assert subjects
    read = {name: values[subjects.rows[has_dv]] for name, values in subjects.curves.items()}
    read |= {name: values[has_dv.nonzero()[0]] for name, values in task.origin.own.items()}
    _, first, places = np.unique(codes, return_index=True, return_inverse=True)
    read = {n: x for n, x in read.items() if n == "CMT" or (x == x[first][places]).all()}
    storage = Storage(outline, False)
    scope = Scope(outline, Frame(len(storage.inputs), False, False), storage, None)
    mean, sd, *columns = (flat(scope.names[name]) for name in (MEAN, SD, *read))
    forms: dict[int, set[Any]] = {}
    for code, *values in np.unique(np.column_stack([codes, *read.values()]), axis=0).tolist():
        known = dict(zip(columns, map(number, values), strict=True))
        forms.setdefault(int(code), set()).add(tuple(substitute([mean, sd], known)))
    groups: dict[frozenset[Any], list[int]] = {}
    for code, own in forms.items():
        groups.setdefault(frozenset(own), []).append(code)
    return [group for group in groups.values() if len(group) > 1]
