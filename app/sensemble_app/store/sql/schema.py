"""The tables as they stand after the last migration. Times are seconds since 1970."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    UniqueConstraint,
)

UNFINISHED = ("queued", "running")

metadata = MetaData()
_Serial = BigInteger().with_variant(Integer, "sqlite")
_Document = JSON(none_as_null=True)

owners = Table(
    "owners",
    metadata,
    Column("name", String, primary_key=True),
    Column("stored_bytes", BigInteger, nullable=False),
)
jobs = Table(
    "jobs",
    metadata,
    Column("serial", _Serial, primary_key=True),
    Column("id", String, nullable=False),
    Column("owner", String, nullable=False),
    Column("idempotency_key", String),
    Column("digest", String, nullable=False),
    Column("state", String, nullable=False),
    Column("phase", String),
    Column("engine", String, nullable=False),
    Column("device", String, nullable=False),
    Column("members", BigInteger, nullable=False),
    Column("members_done", BigInteger, nullable=False),
    Column("member_bytes", BigInteger, nullable=False),
    Column("stored_bytes", BigInteger, nullable=False),
    Column("timeout", Double),
    Column("run_seconds", Double, nullable=False),
    Column("crashes", Integer, nullable=False),
    Column("route", _Document),
    Column("build", String),
    Column("summary", _Document),
    Column("error", _Document),
    Column("lease_holder", String),
    Column("lease_until", Double),
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("ended_at", Double),
    Column("expired_at", Double),
    Column("routing", _Document),
    Column("waiting_since", Double),
    Column("caption", _Document),
    Column("folded_name", String),
    Column("is_passing", Boolean),
    UniqueConstraint("id", name="jobs_id"),
    UniqueConstraint("owner", "idempotency_key", name="jobs_idempotency"),
    Index("jobs_by_owner", "owner", "serial"),
    Index("jobs_by_state", "state", "owner", "serial"),
)
# Not `in_`, which SQLAlchemy renders again at each execution.
IS_UNFINISHED = (jobs.c.state == UNFINISHED[0]) | (jobs.c.state == UNFINISHED[1])


def _job_id() -> Column[str]:
    return Column("job_id", String, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)


job_specs = Table(
    "job_specs",
    metadata,
    _job_id(),
    Column("body", LargeBinary, nullable=False),
    Column("as_sent", LargeBinary),
)
"""`body` is JSON. `as_sent` is null where that is how the job came."""
job_marks = Table(
    "job_marks",
    metadata,
    _job_id(),
    Column("field", String, primary_key=True),
    Column("value", String, primary_key=True),
    Index("job_marks_by_value", "field", "value"),
)
"""Each entry of a caption's `tags` and `share` again, to search by."""
chunks = Table(
    "chunks",
    metadata,
    _job_id(),
    Column("start", BigInteger, primary_key=True),
    Column("stop", BigInteger, nullable=False),
)
tensors = Table(
    "tensors",
    metadata,
    Column("id", String, primary_key=True),
    Column("owner", String, nullable=False),
    Column("idempotency_key", String),
    Column("digest", String),
    Column("shape", _Document, nullable=False),
    Column("dtype", String, nullable=False),
    Column("device", String, nullable=False),
    Column("stored_bytes", BigInteger, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("used_at", Double, nullable=False),
    Column("idle_limit", Double),
    Column("expired_at", Double),
    UniqueConstraint("owner", "idempotency_key", name="tensors_idempotency"),
)
tensor_uses = Table(
    "tensor_uses",
    metadata,
    _job_id(),
    Column("tensor_id", String, ForeignKey("tensors.id"), primary_key=True),
    Index("tensor_uses_by_tensor", "tensor_id"),
)
workers = Table(
    "workers",
    metadata,
    Column("name", String, primary_key=True),
    Column("alive_until", Double, nullable=False),
    Column("is_ready", Boolean, nullable=False),
    Column("report", _Document, nullable=False),
)
pairing = Table("pairing", metadata, Column("id", String, primary_key=True))
