"""Jobs as their owners see them: added, found, ended and deleted."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from ..faults import Fault, not_found
from .accounts import charge, require_room
from .arrays.files import Files, Span
from .captions import BLANK, Search, add_marks, caption_of, columns_for, remove_marks
from .ids import is_id, key_reused, new_id
from .sql.database import Database
from .sql.schema import (
    IS_UNFINISHED,
    UNFINISHED,
    chunks,
    job_marks,
    job_specs,
    jobs,
    tensor_uses,
    tensors,
)
from .tensors import find_tensor

JobRow = sa.Row[Any]
_BY_ID = sa.select(jobs).where(jobs.c.id == sa.bindparam("id"))
_BY_KEY = sa.select(jobs).where(
    jobs.c.owner == sa.bindparam("owner"), jobs.c.idempotency_key == sa.bindparam("key")
)
_WAITING = sa.select(sa.func.count()).where(IS_UNFINISHED, jobs.c.owner == sa.bindparam("owner"))
_END = sa.update(jobs).where(jobs.c.id == sa.bindparam("job_id"), IS_UNFINISHED)
_END_HELD = _END.where(jobs.c.lease_holder == sa.bindparam("holder"))
_RELEASE = (
    sa.delete(tensor_uses)
    .where(tensor_uses.c.job_id == sa.bindparam("job_id"))
    .returning(tensor_uses.c.tensor_id)
)
_INSERT, _INSERT_SPEC = sa.insert(jobs).returning(jobs), sa.insert(job_specs)
_SPEC = sa.select(job_specs.c.body).where(job_specs.c.job_id == sa.bindparam("id"))
_SPEC_BYTES = sa.select(
    sa.func.length(job_specs.c.body) + sa.func.coalesce(sa.func.length(job_specs.c.as_sent), 0)
).where(job_specs.c.job_id == sa.bindparam("id"))
_CHUNKS = (
    sa.select(chunks.c.start, chunks.c.stop)
    .where(chunks.c.job_id == sa.bindparam("id"))
    .order_by(chunks.c.start)
)


@dataclass(frozen=True)
class NewJob:
    spec: bytes
    """JSON."""
    engine: str
    device: str
    members: int
    member_bytes: int
    reserved_bytes: int
    """For the result and the kept arrays, which count against the owner from the start."""
    timeout: float | None
    tensor_ids: Sequence[str]
    routing: dict[str, Any] | None = None
    """The `reasons` for its place, the `fallbacks` left to try, and the `failures` so far; and
    the `tensors` and `kind` of analysis, by which it is given to nodes."""
    caption: dict[str, Any] = field(default_factory=BLANK.copy)
    as_sent: bytes | None = None
    """Unless it came as JSON."""
    is_passing: bool = False
    """No list shows it, and it is deleted as soon as its caller has the answer."""


class Jobs:
    def __init__(self, database: Database, files: Files) -> None:
        self._database, self._files = database, files

    def replay(self, owner: str, key: str | None, digest: str) -> JobRow | None:
        """The job that this idempotency key already made."""
        with self._database.reading() as connection:
            return _replay(connection, owner, key, digest)

    def add(
        self, owner: str, key: str | None, digest: str, job: NewJob, queue: int, storage: int
    ) -> JobRow:
        """Commit a job within the owner's limits on the `queue` and on `storage`."""
        size = len(job.spec) + len(job.as_sent or b"") + job.reserved_bytes
        with self._database.writing() as connection:
            stored = charge(connection, owner, size) - size
            if earlier := _replay(connection, owner, key, digest):
                connection.rollback()
                return earlier
            require_room(stored, size, storage)
            if connection.execute(_WAITING, {"owner": owner}).scalar_one() >= queue:
                raise Fault(
                    "queue_full", f"You have {queue:,} unfinished jobs. Let some end first."
                )
            record = {
                "id": new_id(),
                "owner": owner,
                "idempotency_key": key,
                "digest": digest,
                "state": "queued",
                "phase": "queued",
                "engine": job.engine,
                "device": job.device,
                "routing": job.routing,
                "members": job.members,
                "members_done": 0,
                "member_bytes": job.member_bytes,
                "stored_bytes": size,
                "timeout": job.timeout,
                "run_seconds": 0,
                "crashes": 0,
                "created_at": time.time(),
                "is_passing": job.is_passing or None,
                **columns_for(job.caption),
            }
            row = connection.execute(_INSERT, record).one()
            texts = {"body": job.spec, "as_sent": job.as_sent}
            connection.execute(_INSERT_SPEC, texts | {"job_id": row.id})
            add_marks(connection, row.id, job.caption)
            for tensor_id in job.tensor_ids:
                find_tensor(connection, owner, tensor_id)
                connection.execute(
                    sa.insert(tensor_uses), {"job_id": row.id, "tensor_id": tensor_id}
                )
        return row

    def find(self, job_id: str) -> JobRow | None:
        with self._database.reading() as connection:
            return connection.execute(_BY_ID, {"id": job_id}).first() if is_id(job_id) else None

    def get(self, reader: str | None, job_id: str) -> JobRow:
        """A `reader` of None stands for the operator, who sees every job."""
        row = self.find(job_id)
        if row is None or reader not in (None, row.owner, *caption_of(row)["share"]):
            raise not_found("job", job_id)
        if row.expired_at:
            raise Fault("expired", f"Job {job_id} has expired. Run it again.")
        return row

    def _own(self, owner: str | None, job_id: str) -> JobRow:
        if owner not in (None, (row := self.get(owner, job_id)).owner):
            detail = f"{row.owner} has shared this job with you to read. Ask them to change it."
            raise Fault("forbidden", detail)
        return row

    def page(self, search: Search, before: int | None, limit: int) -> list[JobRow]:
        """The newest first, from the serial `before`."""
        query = sa.select(jobs).where(*search.conditions())
        query = query if before is None else query.where(jobs.c.serial < before)
        with self._database.reading() as connection:
            return list(connection.execute(query.order_by(jobs.c.serial.desc()).limit(limit)))

    def change_caption(self, owner: str, job_id: str, changes: dict[str, Any]) -> JobRow:
        self._own(owner, job_id)
        with self._database.writing() as connection:
            charge(connection, owner, 0)
            if (row := connection.execute(_BY_ID, {"id": job_id}).first()) is None:
                raise not_found("job", job_id)
            caption = caption_of(row) | changes
            remove_marks(connection, job_id)
            add_marks(connection, job_id, caption)
            change = sa.update(jobs).where(jobs.c.id == job_id).values(columns_for(caption))
            return connection.execute(change.returning(jobs)).one()

    def as_sent(self, job_id: str) -> bytes | None:
        """None if that was JSON."""
        query = sa.select(job_specs.c.as_sent).where(job_specs.c.job_id == job_id)
        with self._database.reading() as connection:
            text: bytes | None = connection.scalar(query)
            return text

    def spec(self, job_id: str) -> bytes | None:
        with self._database.reading() as connection:
            return connection.execute(_SPEC, {"id": job_id}).scalar()

    def chunks(self, job_id: str) -> list[Span]:
        with self._database.reading() as connection:
            return [(start, stop) for start, stop in connection.execute(_CHUNKS, {"id": job_id})]

    def count_unfinished(self) -> dict[str, int]:
        query = sa.select(jobs.c.state, sa.func.count()).where(IS_UNFINISHED)
        with self._database.reading() as connection:
            counts = connection.execute(query.group_by(jobs.c.state)).all()
        return dict.fromkeys(UNFINISHED, 0) | {row[0]: row[1] for row in counts}

    def abandon(self, row: JobRow, state: str, error: dict[str, str], holder: str = "") -> bool:
        """End a job without a result, unless it has ended or `holder` has lost its lease."""

        def change(connection: sa.Connection) -> bool:
            stored = connection.scalar(_SPEC_BYTES, {"id": row.id}) or 0
            ended = end_job(connection, row, holder, state=state, error=error, stored_bytes=stored)
            if ended:
                charge(connection, row.owner, stored - row.stored_bytes)
                connection.execute(sa.delete(chunks).where(chunks.c.job_id == row.id))
            return ended

        if ended := self._database.freeing(change):
            self._files.remove_result(row.id)
            self._database.keep_reserve()
        return ended

    def cancel(self, owner: str | None, job_id: str) -> bool:
        """Whether the job was still unfinished."""
        error = {"code": "cancelled", "message": "The job was cancelled."}
        return self.abandon(self._own(owner, job_id), "cancelled", error)

    def remove(self, owner: str | None, job_id: str, expire: bool = False) -> None:
        """Delete a job that has ended; or let it `expire`, which leaves a marker."""
        row = self._own(owner, job_id)
        if row.state in UNFINISHED:
            raise Fault("in_use", f"The job is {row.state}. Wait for it, or cancel it first.")
        this = (jobs.c.id == job_id) & jobs.c.expired_at.is_(None)
        marker = {"expired_at": time.time(), "idempotency_key": None, "summary": None}

        def change(connection: sa.Connection) -> None:
            charge(connection, row.owner, 0)
            end = sa.update(jobs).values(**marker, stored_bytes=0) if expire else sa.delete(jobs)
            if connection.execute(end.where(this)).rowcount:
                charge(connection, row.owner, -row.stored_bytes)
            for table in (job_specs, job_marks, chunks) if expire else ():
                connection.execute(sa.delete(table).where(table.c.job_id == job_id))

        self._database.freeing(change, lambda: self._files.remove_result(job_id))
        self._files.remove_result(job_id)
        self._database.keep_reserve()


def end_job(connection: sa.Connection, row: JobRow, holder: str, **values: Any) -> bool:
    """Set a final state, once, and release the job's tensors."""
    charge(connection, row.owner, 0)
    now = time.time()
    change, which = (_END_HELD, {"holder": holder}) if holder else (_END, {})
    values |= {"phase": None, "ended_at": now, "lease_holder": None, "lease_until": None}
    if not connection.execute(change, values | which | {"job_id": row.id}).rowcount:
        return False
    if used := connection.scalars(_RELEASE, {"job_id": row.id}).all():
        connection.execute(sa.update(tensors).where(tensors.c.id.in_(used)).values(used_at=now))
    return True


def _replay(connection: sa.Connection, owner: str, key: str | None, digest: str) -> JobRow | None:
    row = connection.execute(_BY_KEY, {"owner": owner, "key": key}).first() if key else None
    if row and row.digest != digest:
        raise key_reused()
    return row
