"""The database's tables. A change here needs a migration, and a new REVISION."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, MetaData, String, Table, Text

REVISION = "0001"
metadata = MetaData()
Serial = BigInteger().with_variant(Integer, "sqlite")

# The events are the record. The other columns of a Run are what they add up to, kept for listing.
events = Table(
    "events",
    metadata,
    Column("cursor", Serial, primary_key=True),
    Column("run_id", String, nullable=False),
    Column("seq", Integer, nullable=False),
    Column("line", Text, nullable=False),
    Index("events_by_run", "run_id", "seq", unique=True),
    sqlite_autoincrement=True,
)
runs = Table(
    "runs",
    metadata,
    Column("number", Serial, primary_key=True),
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
    # An unfinished Run on a cluster holds one of its tenant's slots, whichever replica runs it.
    Index("runs_by_slot", "namespace", "slot", unique=True),
    Index("runs_by_age", "namespace", "created"),
)
# The result files of Runs on a cluster, in pieces.
results = Table(
    "results",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("name", String, primary_key=True),
    Column("piece", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)
labels = Table(
    "labels",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("key", String, primary_key=True),
    Column("value", String, nullable=False),
    Index("labels_by_value", "key", "value"),
)
# Archives that were sent to a server as inputs.
uploads = Table(
    "uploads",
    metadata,
    Column("id", String, primary_key=True),
    Column("namespace", String, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("used", Double, nullable=False),
)
upload_pieces = Table(
    "upload_pieces",
    metadata,
    Column("id", String, primary_key=True),
    Column("piece", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)
# Cancellations and answers to approvals, from other processes to the one that runs the Run.
inbox = Table(
    "inbox",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("run_id", String, nullable=False),
    Column("message", Text, nullable=False),
    Column("taken", Boolean, nullable=False, index=True),
)
# What people spent on a Run's result afterwards. It is kept apart because the Run's own record is sealed by then.
rework = Table(
    "rework",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("run_id", String, nullable=False),
    Column("entry", Text, nullable=False),
)
# How far each export of events has come.
cursors = Table(
    "cursors",
    metadata,
    Column("name", String, primary_key=True),
    Column("cursor", BigInteger, nullable=False),
)
