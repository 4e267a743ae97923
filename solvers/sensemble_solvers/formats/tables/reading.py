"""From a file to a table. Its kind is told by its content, and its header by the names in it."""

import csv
import io
import itertools
import zipfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import JobError, quote, suggest
from ...spec.table_file import TableFile
from ..text import decode, read_bytes
from .numbers import marks_for
from .table import Table, folded

_HEADER_WITHIN = 60
_DELIMITERS = ",\t;| "
_Rows = list[tuple[int, list[Any]]]
"""Those that are not blank, each with its number."""


def read_table(
    given: TableFile, folder: Path, field: str, known: Collection[str], names: Sequence[str] = ()
) -> Table:
    """`known` helps to find the header. `names` are those of the columns of a plain npy array."""
    content, words = (
        read_bytes(folder / Path(given.path).expanduser(), field),
        {*map(folded, known)},
    )
    try:
        table = _by_kind(content, field, given, words, names)
    except (OSError, ValueError, KeyError, EOFError, csv.Error, zipfile.BadZipFile) as error:
        cause = str(error).partition("\n")[0][:200].rstrip(".")
        raise JobError(field, f"cannot read it as a table: {cause}. Save it again.") from None
    if not table.lines:
        raise table.error("it has no rows under its header. Add some.")
    left_out = {folded(name.strip()) for name in given.ignore}
    table.columns = {h: cells for h, cells in table.columns.items() if folded(h) not in left_out}
    table.decimal = given.decimal
    return table


def _by_kind(
    content: bytes, field: str, given: TableFile, words: set[str], names: Sequence[str]
) -> Table:
    file = io.BytesIO(content)
    if content.startswith(b"PAR1"):
        from pyarrow import parquet

        stored = parquet.read_table(file)
        headers = [name.replace("__index_level_0__", "id") for name in stored.column_names]
        return _of_arrays(field, headers, [column.to_numpy() for column in stored.columns])
    if content.startswith(b"\x93NUMPY"):
        return _of_npy(field, np.load(file), names)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise JobError(field, "this is an old or protected Excel file. Save it as plain xlsx.")
    if not content.startswith(b"PK\x03\x04"):
        return _of_text(field, decode(content, field, legacy="cp1252"), words)
    if all(name.endswith(".npy") for name in zipfile.ZipFile(file).namelist()):
        with np.load(io.BytesIO(content)) as arrays:
            return _of_arrays(field, list(arrays), list(arrays.values()))
    return _of_workbook(field, file, given.sheet, words)


def _of_npy(field: str, array: Any, names: Sequence[str]) -> Table:
    if array.dtype.names:
        return _of_arrays(field, array.dtype.names, [array[name] for name in array.dtype.names])
    columns = list(array.reshape(len(array), -1).T) if array.ndim in (1, 2) else []
    if len(names) != len(columns) or not columns:
        raise JobError(
            field,
            f"it is an array of shape {list(array.shape)}, without names. For an ensemble, list a"
            " name for each of its columns under columns; or save named arrays as npz.",
        )
    return _of_arrays(field, names, columns)


def _of_arrays(field: str, headers: Sequence[str], arrays: Sequence[Any]) -> Table:
    size = max((array.size for array in arrays), default=0)
    if odd := next((h for h, a in zip(headers, arrays, strict=True) if a.shape != (size,)), None):
        raise JobError(field, f"{quote(odd)} is not a flat column of {size:,} values. Make it one.")
    columns = [a if a.dtype.kind in "fiu" else [*map(_tidy, a.tolist())] for a in arrays]
    return Table(field, _named(field, [*map(_header, headers)], columns), range(1, size + 1))


def _of_workbook(field: str, file: io.BytesIO, sheet: str | None, words: set[str]) -> Table:
    import openpyxl

    sheets = {}
    for page in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
        page.reset_dimensions()
        sheets[page.title] = list(_filled(enumerate(page.iter_rows(values_only=True), 1)))
    if sheet is not None and sheet not in sheets:
        raise JobError(field, f"it has no sheet {quote(sheet)}. {suggest(sheet, sheets)}")
    likely = [name for name, rows in sheets.items() if rows and _find_header(rows, words)[0]]
    if sheet is None and len(likely) > 1:
        reason = f"the sheets {quote(likely[0])} and {quote(likely[1])} both fit."
        raise JobError(field, f"{reason} Name one: file: {{path: ..., sheet: ...}}.")
    return _of_rows(field, sheets[sheet or (likely or [*sheets])[0]], words)


def _of_text(field: str, text: str, words: set[str]) -> Table:
    def rows(delimiter: str) -> Iterator[tuple[int, list[Any]]]:
        lines = io.StringIO(text, newline="")
        if delimiter == " ":
            return _filled(
                enumerate(
                    (
                        line.removeprefix("# ").split() if at == 0 else line.split()
                        for at, line in enumerate(lines)
                    ),
                    1,
                )
            )
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        return _filled((reader.line_num, cells) for cells in reader)

    def fit(delimiter: str) -> tuple[int, bool, int]:
        if not (head := list(itertools.islice(rows(delimiter), 2 * _HEADER_WITHIN))):
            return 0, False, 0
        matches, at = _find_header(head, words)
        width = len(head[at][1])
        return matches, all(len(cells) <= width for _, cells in head[at:]), width

    delimiter = max(_DELIMITERS, key=fit)
    table = _of_rows(field, list(rows(delimiter)), words)
    table.usual_decimal = "," if delimiter == ";" and len(table.columns) > 1 else "."
    return table


def _tidy(cell: Any) -> Any:
    return (
        cell.decode(errors="replace")
        if isinstance(cell, bytes)
        else cell.strip()
        if isinstance(cell, str)
        else cell
    )


def _header(cell: Any) -> str:
    return "" if cell is None else str(cell).lstrip("#\ufeff").strip()


def _filled(rows: Any) -> Iterator[tuple[int, list[Any]]]:
    for number, row in rows:
        cells = [_tidy(cell) for cell in row]
        while cells and cells[-1] in ("", None):
            cells.pop()
        if cells:
            yield number, cells


def _find_header(rows: _Rows, words: set[str]) -> tuple[int, int]:
    """How many known names the best row has, and its place. Titles come before it."""

    def worth(at: int) -> tuple[int, int, int]:
        headers = [_header(cell) for cell in rows[at][1]]
        texts = [header for header in headers if header and not marks_for(header)]
        return len(words & {*map(folded, texts)}), len(texts), -at

    matches, _, back = max(map(worth, range(min(len(rows), _HEADER_WITHIN))))
    return matches, -back


def _of_rows(field: str, rows: _Rows, words: set[str]) -> Table:
    if not rows:
        raise JobError(field, "it is empty. Give a header row, and rows of numbers.")
    at = _find_header(rows, words)[1]
    headers = [_header(cell) for cell in rows[at][1]]
    body = [row for row in rows[at + 1 :] if not _is_remark(row[1]) and row[1] != rows[at][1]]
    if long := next((number for number, cells in body if len(cells) > len(headers)), None):
        raise JobError(
            field,
            f"row {long} has more cells than the {len(headers)} headers in row {rows[at][0]}. If"
            " its decimals have commas, separate the cells with semicolons.",
        )
    columns = [
        [cells[n] if n < len(cells) else None for _, cells in body] for n in range(len(headers))
    ]
    return Table(field, _named(field, headers, columns), [number for number, _ in body])


def _is_remark(cells: list[Any]) -> bool:
    """A row of numbers whose id starts with # is not one."""
    has_numbers = any(not isinstance(cell, str) or marks_for(cell) for cell in cells[1:])
    return str(cells[0]).startswith("#") and (cells[0] == "#" or not has_numbers)


def _named(field: str, headers: Sequence[str], columns: Sequence[Any]) -> dict[str, Any]:
    """Only the first column may go without a header, as an index does."""
    named: dict[str, Any] = {}
    for header, cells in zip(headers, columns, strict=True):
        if not header and all(cell in ("", None) for cell in cells):
            continue
        if header in named or (named and not header):
            cause = (
                f"two columns are headed {quote(header)}" if header else "a column has no header"
            )
            raise JobError(field, f"{cause}. Give each a name of its own.")
        named[header] = cells
    return named
