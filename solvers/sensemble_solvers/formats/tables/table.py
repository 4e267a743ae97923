"""Columns under their headers, and how they are matched to the names that a job knows."""

import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import JobError, quote, suggest
from .numbers import evidence, parse_number

ID_HEADERS = ("id", "member", "member_id", "subject", "subject_id", "name", "label", "")
TIME_HEADERS = ("t", "time", "times")
_SUMMARIES = ("total", "totals", "sum", "mean", "average")
_WHOLE = re.compile(r"(0|[1-9][0-9]{0,14})([.,]0)?")


def folded(header: str) -> str:
    return header.casefold().replace(" ", "_")


@dataclass
class Table:
    field: str
    columns: dict[str, Sequence[Any] | NDArray[Any]]
    """Cells are numbers, None, or text without spaces around it."""
    lines: Sequence[int]
    """Where each row stands in the file."""
    decimal: str | None = None
    usual_decimal: str | None = "."
    """What the file's form suggests, where its numbers would do with either mark."""

    def error(self, reason: str, row: int | None = None) -> JobError:
        return JobError(self.field, reason if row is None else f"row {self.lines[row]}: {reason}")

    def match(self, names: Collection[str]) -> dict[str, str]:
        """The header of each name that has one. Case counts only where names differ by it alone."""
        alike: dict[str, list[str]] = {}
        for name in names:
            alike.setdefault(folded(name), []).append(name)
        found: dict[str, str] = {}
        for header in self.columns:
            meant = [header] if header in names else alike.get(folded(header), [])
            if header not in names and len(meant) > 1:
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
        free = {folded(header): header for header in self.columns if header not in taken}
        return next((free[word] for word in spellings if word in free), None)

    def require_all_used(self, used: Collection[str | None], known: Collection[str]) -> None:
        if (header := next((h for h in self.columns if h not in used), None)) is not None:
            raise self.error(
                f"unknown column {quote(header)}. {suggest(header, known)} To leave it out, write"
                f" file: {{path: ..., ignore: [{header[:60]}]}}."
            )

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
        found = [self._parsed(cell) for cell in self.columns[header]]
        return [
            str(cell) if value is None else None if value != value else value
            for cell, value in zip(self.columns[header], found, strict=True)
        ]

    def texts(self, header: str) -> list[str]:
        return [_label(cell) for cell in self.columns[header]]

    def labels(self, header: str) -> list[Any]:
        """Whole numbers if all are written as such, and else text."""
        texts = self.texts(header)
        if "" in texts:
            raise self.error(f"{quote(header or 'the id')} is empty. Fill it in.", texts.index(""))
        if len(texts) > 1 and texts[-1].casefold() in _SUMMARIES and texts[0] != texts[-1]:
            raise self.error(f"{quote(texts[-1])} looks like a summary. Remove or rename it.", -1)
        wholes = [_WHOLE.fullmatch(text) for text in texts]
        return [int(whole[1]) for whole in wholes if whole] if all(wholes) else texts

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
