"""Owners, jobs and their chunks, and tensors."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _job_id() -> sa.Column[str]:
    return sa.Column(
        "job_id", sa.String, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True
    )


def upgrade() -> None:
    op.create_table(
        "owners",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("stored_bytes", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "jobs",
        sa.Column("serial", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("id", sa.String, nullable=False),
        sa.Column("owner", sa.String, nullable=False),
        sa.Column("idempotency_key", sa.String),
        sa.Column("digest", sa.String, nullable=False),
        sa.Column("state", sa.String, nullable=False),
        sa.Column("phase", sa.String),
        sa.Column("engine", sa.String, nullable=False),
        sa.Column("device", sa.String, nullable=False),
        sa.Column("members", sa.BigInteger, nullable=False),
        sa.Column("members_done", sa.BigInteger, nullable=False),
        sa.Column("member_bytes", sa.BigInteger, nullable=False),
        sa.Column("stored_bytes", sa.BigInteger, nullable=False),
        sa.Column("timeout", sa.Double),
        sa.Column("run_seconds", sa.Double, nullable=False),
        sa.Column("crashes", sa.Integer, nullable=False),
        sa.Column("route", sa.JSON),
        sa.Column("build", sa.String),
        sa.Column("summary", sa.JSON),
        sa.Column("error", sa.JSON),
        sa.Column("lease_holder", sa.String),
        sa.Column("lease_until", sa.Double),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("started_at", sa.Double),
        sa.Column("ended_at", sa.Double),
        sa.Column("expired_at", sa.Double),
        sa.UniqueConstraint("id", name="jobs_id"),
        sa.UniqueConstraint("owner", "idempotency_key", name="jobs_idempotency"),
        sa.Index("jobs_by_owner", "owner", "serial"),
        sa.Index("jobs_by_state", "state", "owner", "serial"),
    )
    op.create_table("job_specs", _job_id(), sa.Column("body", sa.LargeBinary, nullable=False))
    op.create_table(
        "chunks",
        _job_id(),
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("stop", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "tensors",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("owner", sa.String, nullable=False),
        sa.Column("idempotency_key", sa.String),
        sa.Column("digest", sa.String),
        sa.Column("shape", sa.JSON, nullable=False),
        sa.Column("dtype", sa.String, nullable=False),
        sa.Column("device", sa.String, nullable=False),
        sa.Column("stored_bytes", sa.BigInteger, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("used_at", sa.Double, nullable=False),
        sa.Column("idle_limit", sa.Double),
        sa.Column("expired_at", sa.Double),
        sa.UniqueConstraint("owner", "idempotency_key", name="tensors_idempotency"),
    )
    op.create_table(
        "tensor_uses",
        _job_id(),
        sa.Column("tensor_id", sa.String, sa.ForeignKey("tensors.id"), primary_key=True),
        sa.Index("tensor_uses_by_tensor", "tensor_id"),
    )
