"""A connection to the record's database: SQLite on one machine, PostgreSQL for several replicas."""

import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError, SQLAlchemyError

from orchestrator.errors import InvalidInput, Stop
from orchestrator.record.tables import REVISION

ONE_WRITER = sql.text("SELECT pg_advisory_xact_lock(7283946501)")
REST_SECONDS = 1  # after a failed connection, since each attempt holds up all Runs of the process


class Unavailable(Stop):
    def __init__(self, message: str, may_pass: bool) -> None:
        super().__init__("RecordUnavailable", message)
        self.may_pass = may_pass


class Database:
    connection: sql.Connection | None = None

    def __init__(self, folder: Path) -> None:
        self.lock, self.failed_at = threading.RLock(), -float("inf")
        shared = os.environ.get("ORCHESTRATOR_DATABASE_URL")
        self.is_shared = bool(shared)
        self.engine = postgres(shared) if shared else sqlite(folder / "record.db")
        self.location = self.engine.url.set(query={}).render_as_string() if shared else str(folder / "record.db")
        try:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            # Processes that start together would otherwise race to switch the journal and to migrate.
            with (folder / "record.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not shared and not os.path.exists(self.location):  # Closing an open database's file drops its locks.
                    Path(self.location).touch(0o600)
                self.migrate()
        except (OSError, Unavailable) as error:
            cause = f"cannot use {folder}: {error.strerror}" if isinstance(error, OSError) else error.message
            raise InvalidInput(
                f"{cause}; see {'ORCHESTRATOR_DATABASE_URL' if shared else 'ORCHESTRATOR_HOME'}"
            ) from None

    def migrate(self) -> None:
        with self.transaction(writes=True) as connection:
            has_version = sql.inspect(connection).has_table("alembic_version")
            if has_version and connection.scalar(sql.text("SELECT version_num FROM alembic_version")) == REVISION:
                return
            from alembic import command, config, util

            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", "orchestrator.record:migrations")
            if not self.is_shared:
                connection.exec_driver_sql("BEGIN IMMEDIATE")  # sqlite3 would commit each schema change by itself
            try:
                command.upgrade(settings, "head")
            except util.CommandError:
                raise InvalidInput(f"{self.location} was written by a newer version of orchestrator; upgrade") from None

    @contextmanager
    def transaction(self, writes: bool = False) -> Iterator[sql.Connection]:
        """Writers of events take turns, so that a reader who follows a cursor never misses a late commit."""
        with self.lock:
            if not self.connection and time.monotonic() - self.failed_at < REST_SECONDS:
                raise Unavailable(f"cannot reach the record {self.location}", self.is_shared)
            try:
                self.connection = self.connection or self.engine.connect()
                with self.connection.begin():
                    if writes and self.is_shared:
                        self.connection.execute(ONE_WRITER)
                    yield self.connection
            except IntegrityError:
                raise
            except DBAPIError as error:
                if self.is_shared:
                    self.failed_at = time.monotonic()
                    self.close()
                cause = " ".join(str(error.orig).split())
                raise Unavailable(f"cannot use the record {self.location}: {cause}", self.is_shared) from None

    def insert_new(self, table: sql.Table) -> Any:
        """Skips rows that are there already, as they are when a commit went through but its answer was lost."""
        if not self.is_shared:
            return table.insert()
        from sqlalchemy.dialects import postgresql

        return postgresql.insert(table).on_conflict_do_nothing()

    def close(self) -> None:
        with self.lock, suppress(SQLAlchemyError):
            connection, self.connection = self.connection, None
            if connection:
                connection.close()


def sqlite(path: Path) -> sql.Engine:
    url = sql.URL.create("sqlite", database=str(path))
    engine = sql.create_engine(url, connect_args={"timeout": 30, "check_same_thread": False}, poolclass=sql.NullPool)

    @sql.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # A commit outlives a crash of the process; a power cut can lose the last few, but corrupts nothing.
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA synchronous=NORMAL")

    return engine


def postgres(address: str) -> sql.Engine:
    try:
        url = sql.make_url(address.strip())
    except (ArgumentError, ValueError):
        url = None
    if not url or not url.drivername.startswith("postgres"):
        raise InvalidInput("ORCHESTRATOR_DATABASE_URL must look like postgresql://USER:PASSWORD@HOST/DATABASE")
    # A replica that freezes in the middle of a write must not keep the others from theirs.
    options = {
        "connect_timeout": 3,
        "tcp_user_timeout": 10_000,
        "options": "-c idle_in_transaction_session_timeout=10s",
    }
    return sql.create_engine(url.set(drivername="postgresql+psycopg"), connect_args=options, poolclass=sql.NullPool)
