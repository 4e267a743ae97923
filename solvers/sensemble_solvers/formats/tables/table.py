"""Columns under their headers, and how they are matched to the names that a job knows."""

import functools
import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import JobError, quote, suggest
from ...memo import cached_property
from .numbers import evidence, parse_number

ID_HEADERS = ("id", "member", "member_id", "subject", "subject_id", "name", "label", "")
TIME_HEADERS = ("t", "time", "times")
_SUMMARIES = ("total", "totals", "sum", "mean", "average")
_WHOLE = re.compile(r"(0|[1-9][0-9]{0,14})([.,]0)?")
_WITH_UNIT = re.compile(r"(\w[^(\[]*)(\(.*\)|\[.*\](?:\s*\(.*\))?)")
_ENTRY = re.compile(r"(\w+)\s*\[((?:\s*-?[0-9]{1,9}\s*,)*\s*-?[0-9]{1,9}\s*)\]\s*(\(.*\)|\[.*\])?")


def folded(header: str) -> str:
    return header.casefold().replace(" ", "_")


def without_unit(header: str) -> str:
    """`k (1/h)` and `k [1/h]` are `k`."""
    return found[1].strip() if (found := _WITH_UNIT.fullmatch(header)) else header


@dataclass(frozen=True)
class Uncomputed:
    """A workbook's formula that has no stored value."""

    place: str


@dataclass
class Table:
    field: str
    columns: dict[str, Sequence[Any] | NDArray[Any]]
    """Cells are numbers, None, or text without spaces around it."""
    lines: Sequence[int]
    """Each row's number, as an editor or a spreadsheet shows it."""
    decimal: str | None = None
    usual_decimal: str | None = "."
    """What the file's form suggests, where its numbers would do with either mark."""
    is_encoding_assumed: bool = False

    def error(self, reason: str, row: int | None = None) -> JobError:
        return JobError(self.field, reason if row is None else f"row {self.lines[row]}: {reason}")

    def match(self, names: Collection[str]) -> dict[str, str]:
        """The header of each name that has one. Case counts only where names differ by it alone."""
        found = self._match(names, {header: header for header in self.columns})
        bare = {h: without_unit(h) for h in self.columns if h not in found.values()}
        return found | self._match({name: None for name in names if name not in found}, bare)

    def entries(self, arrays: Collection[str]) -> dict[str, str]:
        """The header of each entry of these arrays that has one, such as `W[0, 1]`."""
        found: dict[str, str] = {}
        for header in self.columns if arrays else ():
            if entry := _ENTRY.fullmatch(header):
                for name in self._match(arrays, {header: entry[1]}):
                    label = f"{name}[{', '.join(str(int(n)) for n in entry[2].split(','))}]"
                    found |= self._match([label], {found.get(label, header): label, header: label})
        return found

    def _match(self, names: Collection[str], spellings: dict[str, str]) -> dict[str, str]:
        alike: dict[str, list[str]] = {}
        for name in names:
            alike.setdefault(folded(name), []).append(name)
        found: dict[str, str] = {}
        for header, spelling in spellings.items():
            meant = [spelling] if spelling in names else alike.get(folded(spelling), [])
            if len(meant) > 1:
                raise self.error(
                    f"the column {quote(header)} may be {' or '.join(meant)}. Say which."
                )
            if meant and found.setdefault(meant[0], header) != header:
                first = quote(found[meant[0]])
                raise self.error(
                    f"{first} and {quote(header)} both stand for {meant[0]}. Keep one."
                )
        return found

    def find(self, spellings: Sequence[str], taken: Collection[str]) -> str | None:
        """The header that has the first of these spellings."""
        headers = [header for header in self.columns if header not in taken]
        free = {folded(without_unit(h)): h for h in headers} | {folded(h): h for h in headers}
        return next((free[word] for word in spellings if word in free), None)

    def require_all_used(self, used: Collection[str | None], known: Collection[str]) -> None:
        if (header := next((h for h in self.columns if h not in used), None)) is not None:
            raise self.error(
                f"unknown column {quote(header)}. {suggest(header, known)} To leave it out, write"
                f" file: {{path: ..., ignore: [{header[:60]}]}}."
            )

    def require_computed(self) -> None:
        for cells in self.columns.values():
            for row, cell in enumerate(() if isinstance(cells, np.ndarray) else cells):
                if isinstance(cell, Uncomputed):
                    reason = f"the formula in {cell.place} has no stored value."
                    remedy = "Open the file in a spreadsheet, recalculate it and save it."
                    raise self.error(f"{reason} {remedy}", row)

    def doubts(self, header: str | None) -> list[str]:
        """Warnings of what the file does not show. `header` is that of the ids."""
        return self._doubts_of_encoding(header) + self._doubts_of_row_names()

    def _doubts_of_row_names(self) -> list[str]:
        """R writes one column without quotes as `1 250`, `2 310`, and so on."""
        cells, *others = [*self.columns.values()] or [()]
        counts = all(str(cell).startswith(f"{at} ") for at, cell in enumerate(cells, 1))
        if others or not (counts and len(cells)):
            return []
        return [
            f"{self.field}: row {self.lines[0]} has {quote(cells[0])}, which is read as one number"
            " whose thousands are set apart. If the rows begin with their names, as R writes them,"
            " save the file with row.names = FALSE. Otherwise, remove the spaces."
        ]

    def _doubts_of_encoding(self, header: str | None) -> list[str]:
        texts = self.texts(header) if self.is_encoding_assumed and header is not None else []
        return [
            f"{self.field}: the file is not UTF-8, so its encoding is ambiguous. As Windows-1252,"
            f" row {self.lines[row]} has {quote(text)}. Name the encoding, as in"
            " file: {path: ..., encoding: cp1250} or cp1252, or save the file as UTF-8."
            for row, text in enumerate(texts)
            if not text.isascii()
        ][:1]

    def numbers(self, header: str, may_lack: bool = False) -> NDArray[Any]:
        cells = self.columns[header]
        if isinstance(cells, np.ndarray) and cells.dtype.kind in "fiu":
            values = cells if cells.dtype.name == "float32" else cells.astype(float)
        else:
            values = np.array([self._number(header, *each) for each in enumerate(cells)], float)
        if not may_lack and np.isnan(values).any():
            reason = f"{quote(header)} has no value. Fill it in, or remove the row."
            raise self.error(reason, int(np.isnan(values).argmax()))
        return values

    def cells(self, header: str) -> list[Any]:
        """Numbers where they are numbers, None where they are missing, and else text."""
        if isinstance(own := self.columns[header], np.ndarray) and own.dtype.kind == "f":
            return [None if value != value else value for value in own.tolist()]
        found = [self._parsed(cell) for cell in self.columns[header]]
        return [
            str(cell) if value is None else None if value != value else value
            for cell, value in zip(self.columns[header], found, strict=True)
        ]

    def texts(self, header: str) -> list[str]:
        if isinstance(cells := self.columns[header], np.ndarray) and cells.dtype == float:
            return [*map(functools.cache(_label), cells.tolist())]
        return [_label(cell) for cell in cells]

    def labels(self, header: str) -> list[Any]:
        """Whole numbers if all are written as such, and else text."""
        texts = self.texts(header)
        if "" in texts:
            raise self.error(f"{quote(header or 'the id')} is empty. Fill it in.", texts.index(""))
        if len(texts) > 1 and texts[-1].casefold() in _SUMMARIES and texts[0] != texts[-1]:
            raise self.error(f"{quote(texts[-1])} looks like a summary. Remove or rename it.", -1)
        wholes = {text: _WHOLE.fullmatch(text) for text in set(texts)}
        numbers = {text: int(whole[1]) for text, whole in wholes.items() if whole}
        return [numbers[text] for text in texts] if len(numbers) == len(wholes) else texts

    def _number(self, header: str, row: int, cell: Any) -> float:
        if (value := self._parsed(cell)) is None:
            reason = (
                f"{quote(header)} is {quote(str(cell))}, which is no number. Give just a number."
            )
            raise self.error(reason, row)
        return value

    def _parsed(self, cell: Any) -> float | None:
        if isinstance(cell, str):
            return parse_number(cell, self._mark)
        is_number = isinstance(cell, int | float | np.number) and not isinstance(cell, bool)
        return np.nan if cell is None else float(cell) if is_number else None

    @cached_property
    def _mark(self) -> str:
        if self.decimal:
            return self.decimal
        texts = (c for h, c in self.columns.items() if folded(h) not in ID_HEADERS)
        seen = evidence(c for c in itertools.chain(*texts) if isinstance(c, str))
        marks = {kind[0] for kind in seen}
        if len(sure := marks & {*seen}) == 1 and f"{min(sure)}!" in seen:
            return min(sure)
        if len(marks) < 2 and (not marks or marks & {*seen, self.usual_decimal}):
            return marks.pop() if marks else "."
        examples = [*{kind[0]: quote(cell) for kind, cell in seen.items()}.values()]
        cause = f"in {examples[0]} the mark may group thousands"
        if len(marks) > 1:
            cause = f"{' and '.join(examples)} use different marks"
        remedy = "Say which is the decimal mark: file: {path: ..., decimal: ','} or '.'."
        raise self.error(f"{cause}. {remedy}")


def _label(cell: Any) -> str:
    if isinstance(cell, float | np.floating):
        return "" if cell != cell else f"{cell:.15g}"
    return "" if cell is None else str(cell)
