"""A job's name, description, tags and readers: how they are stored, and searched by."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from .sql.schema import job_marks, jobs

BLANK: dict[str, Any] = {"name": None, "description": None, "tags": [], "share": []}


def caption_of(row: sa.Row[Any]) -> dict[str, Any]:
    return BLANK | (row.caption or {})


def columns_for(caption: dict[str, Any]) -> dict[str, Any]:
    """The databases fold case in different ways, so Python does it for both."""
    return {"caption": caption, "folded_name": (caption["name"] or "").casefold()}


def add_marks(connection: sa.Connection, job_id: str, caption: dict[str, Any]) -> None:
    pairs = ((field, value) for field in ("tags", "share") for value in caption[field])
    if marks := [{"job_id": job_id, "field": field, "value": value} for field, value in pairs]:
        connection.execute(sa.insert(job_marks), marks)


def remove_marks(connection: sa.Connection, job_id: str) -> None:
    connection.execute(sa.delete(job_marks).where(job_marks.c.job_id == job_id))


@dataclass(frozen=True)
class Search:
    """A job must meet every part that is given."""

    reader: str | None = None
    """Their own jobs, and those shared with them."""
    owner: str | None = None
    state: str | None = None
    tags: Sequence[str] = ()
    name: str | None = None
    """Any part of it, in any case."""
    since: float | None = None

    def conditions(self) -> list[sa.ColumnElement[bool]]:
        found: list[sa.ColumnElement[bool]] = [
            jobs.c.expired_at.is_(None),
            jobs.c.is_passing.is_(None),
        ]
        found += [_marked("tags", tag) for tag in self.tags]
        for column, value in ((jobs.c.owner, self.owner), (jobs.c.state, self.state)):
            found += [] if value is None else [column == value]
        if self.reader is not None:
            found.append((jobs.c.owner == self.reader) | _marked("share", self.reader))
        if self.name:
            found.append(jobs.c.folded_name.contains(self.name.casefold(), autoescape=True))
        if self.since is not None:
            found.append(jobs.c.created_at >= self.since)
        return found


def _marked(field: str, value: str) -> sa.ColumnElement[bool]:
    marks = (job_marks.c.field == field) & (job_marks.c.value == value)
    return jobs.c.id.in_(sa.select(job_marks.c.job_id).where(marks))
