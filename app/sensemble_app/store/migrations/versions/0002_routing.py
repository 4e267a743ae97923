"""Why a job is where it is, and where it may go next. Older jobs have null, and stay."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("routing", sa.JSON))
