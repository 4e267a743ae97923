"""What can stand for parts of a job: dosing records, and a PEtab problem."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PlainValidator, WithJsonSchema, model_validator

from ..errors import quote
from .base import Spec, chosen_by, refusal
from .table_file import File


def index_columns(frame: Any) -> dict[str, list[Any]]:
    """The ID or the TIME that a DataFrame has only in its index."""
    names = getattr(getattr(frame, "index", None), "names", ())
    wanted = {"ID", "TIME"} - {str(name).upper() for name in getattr(frame, "columns", ())}
    return {n: frame.index.get_level_values(n).tolist() for n in names if str(n).upper() in wanted}


def _as_columns(rows: Any) -> dict[str, list[Any]]:
    if hasattr(rows, "to_dict"):
        rows = rows.to_dict("list") | index_columns(rows)
    if isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows):
        names = {name: None for row in rows for name in row}
        rows = {name: [row.get(name) for row in rows] for name in names}
    is_table = isinstance(rows, Mapping) and all(
        isinstance(name, str) and isinstance(cells, list | tuple | np.ndarray)
        for name, cells in rows.items()
    )
    if not is_table or len({len(cells) for cells in rows.values()} - {0}) != 1:
        raise refusal(
            "expected a list of rows, each from column to value, or columns of one length."
        )
    return {name: _cells(cells) for name, cells in rows.items()}


def _cells(cells: Any) -> list[Any]:
    """Most are plain already, and the test for that is quick."""
    plain = cells.tolist() if isinstance(cells, np.ndarray) else cells
    return [x if type(x) in (float, int) and -1e308 < x < 1e308 else _cell(x) for x in plain]


def _cell(cell: Any) -> Any:
    if cell is None:
        return None
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if isinstance(cell, bool) or not isinstance(cell, str | int | float | None):
        raise refusal(f"a cell is {quote(cell)}. Give a number, text or null.")
    if isinstance(cell, int | float) and not abs(cell) < 1e308:
        return None if cell != cell else str(cell)[:20]
    return cell


_ROWS = {"anyOf": [{"type": "array", "items": {"type": "object"}}, {"type": "object"}]}


class Records(Spec):
    """NONMEM's rows. Each subject is a member, with its own doses, times, data and covariates."""

    file: File | None = Field(default=None, description="For the SDK or the command line to read.")
    rows: Annotated[Any, PlainValidator(_as_columns), WithJsonSchema(_ROWS)] | None = Field(
        default=None,
        description="A list of rows, or a mapping of columns.",
        examples=[[{"ID": 1, "TIME": 0, "AMT": 100}, {"ID": 1, "TIME": 2, "DV": 1.4}]],
    )
    covariates: Literal["previous", "next", "linear"] | None = Field(
        default=None,
        description="A covariate's value between rows. NONMEM's is next. Default: previous.",
    )
    row_numbers: list[int] | None = Field(
        default=None, description="What messages call the rows. The SDK gives those of the file."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.require_one_of("file", "rows")
        count = max(map(len, self.rows.values())) if self.rows else 0
        if self.row_numbers is not None and len(self.row_numbers) != count:
            raise refusal("give one for each entry of rows, or leave it out.", "row_numbers")
        return self


class PetabFiles(Spec):
    files: dict[str, str] = Field(
        description="The text of the problem's YAML file, and of each file that it names."
    )


def _petab(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    return PetabFiles.model_validate(value)


Petab = Annotated[PetabFiles | str | None, chosen_by(_petab)]
