"""A shot's requests are numbered, and it reports its warnings and whether it is pausing."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("shots", sa.Column("request_number", sa.Integer, nullable=False, server_default="0"))
    op.add_column("shots", sa.Column("pausing", sa.Boolean, nullable=False, server_default="0"))
    op.add_column("shots", sa.Column("warnings", sa.JSON, nullable=False, server_default="[]"))
    op.execute("UPDATE shots SET request_number = 1 WHERE request IS NOT NULL")
