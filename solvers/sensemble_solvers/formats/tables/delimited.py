"""Tables in text, whose delimiter is the one that shows the most names that the job knows."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import Any

from ...errors import JobError
from ..text import text_of
from .numbers import marks_for
from .rows import HEADER_WITHIN, Rows, filled, find_header, of_rows
from .table import Table

_DELIMITERS = ",\t;| "
_WORD = re.compile(
    r'"((?:[^"\\]|\\.|"")*+)"(?!\S)'
    r'|((?:\w+\[[-0-9, ]{1,100}\](?!\S)|\S+)(?:\s+[(\[][^()\[\]"]{0,40}[)\]](?!\S))?)'
)
"""Text in quotes, or else a word with any unit that follows it."""
_OPEN_INDEX = re.compile(r"[#\s]*\w+\s*\[[-0-9,\s]{1,100}")
_REST_OF_INDEX = re.compile(r"\s*-?[0-9]+\s*(\]|$)")
_ESCAPE = re.compile(r'["\\](["\\])')


def of_text(field: str, content: bytes, encoding: str | None, words: set[str]) -> Table:
    try:
        return _of_text(field, text_of(content, encoding), words)
    except UnicodeDecodeError as error:
        if encoding:
            row = len(f"{text_of(content[: error.start], encoding, 'replace')}.".splitlines())
            reason = f"row {row}: it is not in the encoding {encoding}. Name the right one."
            raise JobError(field, reason) from None
    table = _of_text(field, text_of(content, "cp1252", "replace"), words)
    table.is_encoding_assumed = True
    return table


def _of_text(field: str, text: str, words: set[str]) -> Table:
    lines = list(io.StringIO(text, newline=""))

    def fit(delimiter: str) -> tuple[int, bool, int]:
        if not (head := list(itertools.islice(_split(lines, delimiter), 2 * HEADER_WITHIN))):
            return 0, False, 0
        matches, at = find_header(head := _with_row_names(head, lines, delimiter, words), words)
        width, widest = len(head[at][1]), max((len(row[1]) for row in head[at + 1 :]), default=0)
        return matches, widest <= width, width if matches else min(width, widest)

    delimiter = max(_DELIMITERS, key=fit)
    rows = _with_row_names(list(_split(lines, delimiter)), lines, delimiter, words)
    table = of_rows(field, rows, words)
    table.usual_decimal = "," if delimiter == ";" and len(table.columns) > 1 else "."
    return table


def _split(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[Any]]]:
    if delimiter != " ":
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = ((reader.line_num, cells) for cells in reader)
        return filled((n, _whole_indices(x) if "[" in lines[n - 1] else x) for n, x in rows)
    plain = itertools.chain([line.removeprefix("# ") for line in lines[:1]], lines[1:])
    return filled(
        (number, [word or _ESCAPE.sub(r"\1", quoted) for quoted, word in _WORD.findall(line)])
        for number, line in enumerate(plain, 1)
    )


def _whole_indices(cells: list[str]) -> list[str]:
    """A header such as `W[0, 1]` is one cell, even if it was typed without quotes."""
    joined: list[str] = []
    for cell in cells:
        if joined and _OPEN_INDEX.fullmatch(joined[-1]) and _REST_OF_INDEX.match(cell):
            joined[-1] += f",{cell}"
        else:
            joined.append(cell)
    return joined


def _with_row_names(rows: Rows, lines: list[str], delimiter: str, words: set[str]) -> Rows:
    """R's `write.table` names each row, and leaves the names' column out of the header.

    A decimal comma or a forgotten header also makes rows longer. So the names must be in quotes,
    be no numbers, or count from 1 without being the start of a number.
    """
    if not rows:
        return rows
    at = find_header(rows, words)[1]
    (number, headers), body = rows[at], rows[at + 1 :]
    if max((len(cells) for _, cells in body), default=0) != len(headers) + 1 or not headers[0]:
        return rows
    if all(lines[n - 1].lstrip().startswith('"') for n, _ in body):
        is_named = not any(set(cells[0]) & {",", "."} and marks_for(cells[0]) for _, cells in body)
    elif all(cells[0] == str(place) for place, (_, cells) in enumerate(body, 1)):
        is_named = delimiter != "," and not all(marks_for(lines[n - 1].strip()) for n, _ in body)
    else:
        is_named = not any(marks_for(cells[0]) for _, cells in body)
    is_alike = all(len(c) > len(headers) or delimiter in lines[n - 1][-3:] for n, c in body)
    return [*rows[:at], (number, ["", *headers]), *body] if is_named and is_alike else rows
