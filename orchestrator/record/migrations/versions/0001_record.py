"""Create the record."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, String, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    serial = BigInteger().with_variant(Integer, "sqlite")
    op.create_table(
        "events",
        Column("cursor", serial, primary_key=True),
        Column("run_id", String, nullable=False),
        Column("seq", Integer, nullable=False),
        Column("line", Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("events_by_run", "events", ["run_id", "seq"], unique=True)
    op.create_table(
        "runs",
        Column("number", serial, primary_key=True),
        Column("id", String, nullable=False, unique=True),
        Column("name", String, nullable=False, index=True),
        Column("phase", String, nullable=False, index=True),
        Column("status", Text, nullable=False),
        Column("seal", Text),
        Column("handle", Text),
        Column("epoch", Integer, nullable=False),
        Column("namespace", String, nullable=False),
        Column("slot", Integer),
        Column("created", Double, nullable=False),
        Column("tokens", BigInteger, nullable=False),
        Column("cost", Double, nullable=False),
        Column("priced", Boolean, nullable=False),
        Column("solved", Boolean, nullable=False),
        Column("model", String, nullable=False),
    )
    op.create_index("runs_by_slot", "runs", ["namespace", "slot"], unique=True)
    op.create_index("runs_by_age", "runs", ["namespace", "created"])
    op.create_table(
        "results",
        Column("run_id", String, primary_key=True),
        Column("name", String, primary_key=True),
        Column("piece", Integer, primary_key=True),
        Column("data", LargeBinary, nullable=False),
    )
    op.create_table(
        "labels",
        Column("run_id", String, primary_key=True),
        Column("key", String, primary_key=True),
        Column("value", String, nullable=False),
    )
    op.create_index("labels_by_value", "labels", ["key", "value"])
    op.create_table(
        "uploads",
        Column("id", String, primary_key=True),
        Column("namespace", String, nullable=False),
        Column("size", BigInteger, nullable=False),
        Column("used", Double, nullable=False),
    )
    op.create_table(
        "upload_pieces",
        Column("id", String, primary_key=True),
        Column("piece", Integer, primary_key=True),
        Column("data", LargeBinary, nullable=False),
    )
    op.create_table(
        "inbox",
        Column("number", serial, primary_key=True),
        Column("run_id", String, nullable=False),
        Column("message", Text, nullable=False),
        Column("taken", Boolean, nullable=False, index=True),
    )
    op.create_table(
        "rework",
        Column("number", serial, primary_key=True),
        Column("run_id", String, nullable=False),
        Column("entry", Text, nullable=False),
    )
    op.create_table(
        "cursors",
        Column("name", String, primary_key=True),
        Column("cursor", BigInteger, nullable=False),
    )
