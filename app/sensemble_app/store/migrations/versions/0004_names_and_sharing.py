"""Names, tags and readers of jobs; a job's text as it was sent; and jobs that leave no record."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("caption", sa.JSON))
    op.add_column("jobs", sa.Column("folded_name", sa.String))
    op.add_column("jobs", sa.Column("is_passing", sa.Boolean))
    op.add_column("job_specs", sa.Column("as_sent", sa.LargeBinary))
    op.create_table(
        "job_marks",
        sa.Column(
            "job_id", sa.String, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("field", sa.String, primary_key=True),
        sa.Column("value", sa.String, primary_key=True),
    )
    op.create_index("job_marks_by_value", "job_marks", ["field", "value"])
