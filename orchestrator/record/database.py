"""A connection to the record's database: SQLite on one machine, PostgreSQL for several replicas.

Both take the same SQL, through their own drivers. A toolkit on top would take longer to load than a command to run.
"""

import fcntl
import os
import re
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from orchestrator.errors import InvalidInput, Stop
from orchestrator.record.schema import MIGRATIONS

REST_SECONDS = 1  # after a failed connection, since each attempt holds up all Runs of the process
OUR_OWN_FAULTS = ("42", "54")  # PostgreSQL's classes for a bad statement, and for a value past its limits
Row = tuple[Any, ...]


class Unavailable(Stop):
    def __init__(self, message: str, may_pass: bool) -> None:
        super().__init__("RecordUnavailable", message)
        self.may_pass = may_pass


class Taken(Exception):
    """Another row has that key."""


class Sqlite:
    driver: Any = sqlite3
    serial, placeholder = "INTEGER PRIMARY KEY AUTOINCREMENT", "?"
    begin = begin_alone = "BEGIN IMMEDIATE"
    has_migrations = "SELECT 1 FROM sqlite_master WHERE name = 'migrations'"

    def __init__(self, path: Path) -> None:
        self.location = str(path)

    def connect(self) -> Any:
        if not os.path.exists(self.location):  # Closing an open database's file would drop its locks.
            Path(self.location).touch(0o600)
        connection = sqlite3.connect(self.location, timeout=30, isolation_level=None, check_same_thread=False)
        # A commit outlives a crash of the process; a power cut can lose the last few, but corrupts nothing.
        connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL")
        return connection


class Postgres:
    serial, placeholder = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "%s"
    begin, begin_alone = "BEGIN", "BEGIN; SELECT pg_advisory_xact_lock(7283946501)"
    has_migrations = "SELECT to_regclass('migrations')"

    def __init__(self, url: str) -> None:
        import psycopg

        self.driver: Any = psycopg
        try:
            self.settings = psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:  # Its message would quote the password.
            self.settings = {}
        if not self.settings or not url.startswith("postgres") or "@" in str(self.settings.get("host")):
            form = "postgresql://USER:PASSWORD@HOST/DATABASE, with any @, / or % in the password as %40, %2F or %25"
            raise InvalidInput(f"ORCHESTRATOR_DATABASE_URL must look like {form}")
        self.location = f"postgresql://{self.settings.get('host', '')}/{self.settings.get('dbname', '')}"

    def connect(self) -> Any:
        # A replica that freezes in the middle of a write must not keep the others from theirs.
        options = f"-c idle_in_transaction_session_timeout=10s {self.settings.get('options', '')}"
        settings = {"connect_timeout": 3, "tcp_user_timeout": 10_000, **self.settings, "options": options}
        return self.driver.connect(autocommit=True, **settings)


class Database:
    connection: Any = None

    def __init__(self, folder: Path) -> None:
        self.lock, self.failed_at = threading.RLock(), -float("inf")
        shared = os.environ.get("ORCHESTRATOR_DATABASE_URL", "").strip()
        self.is_shared, self.kind = bool(shared), Postgres(shared) if shared else Sqlite(folder / "record.db")
        self.location = self.kind.location
        try:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            # Processes that start together would otherwise race to switch SQLite's journal.
            with (folder / "record.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                self.migrate()
        except (OSError, Unavailable) as error:
            cause = f"cannot use {folder}: {error.strerror}" if isinstance(error, OSError) else error.message
            setting = "ORCHESTRATOR_DATABASE_URL" if shared else "ORCHESTRATOR_HOME"
            raise InvalidInput(f"{cause}; see {setting}") from None

    def migrate(self) -> None:
        is_made = self.value(self.kind.has_migrations)
        if is_made and self.value("SELECT count(*) FROM migrations") == len(MIGRATIONS):
            return  # without waiting for the turn to write
        with self.transaction(alone=True):
            self.change("CREATE TABLE IF NOT EXISTS migrations (number INTEGER PRIMARY KEY)")
            if (done := self.value("SELECT count(*) FROM migrations")) > len(MIGRATIONS):
                raise InvalidInput(f"{self.location} was written by a newer version of orchestrator; upgrade")
            for number, step in enumerate(MIGRATIONS[done:], done + 1):
                for statement in re.sub(r"--.*", "", step).format(serial=self.kind.serial).split(";"):
                    self.change(statement)
                self.change("INSERT INTO migrations VALUES (?)", number)

    @contextmanager
    def cursor(self) -> Iterator[Any]:
        driver, place = self.kind.driver, self.location
        with self.lock:
            if not self.connection and time.monotonic() - self.failed_at < REST_SECONDS:
                raise Unavailable(f"cannot reach the record {place}", self.is_shared)
            try:
                self.connection = self.connection or self.kind.connect()
                yield self.connection.cursor()
            except driver.IntegrityError:
                raise Taken from None
            except driver.Error as error:
                if (
                    is_an_outage := self.is_shared
                    and not isinstance(error, driver.DataError)
                    and not (error.sqlstate or "").startswith(OUR_OWN_FAULTS)
                ):
                    self.failed_at = time.monotonic()
                    self.close()
                raise Unavailable(
                    f"cannot use the record {place}: {' '.join(str(error).split())}", is_an_outage
                ) from None

    @contextmanager
    def transaction(self, alone: bool = False) -> Iterator[None]:
        """Writers of events go `alone`, so that a reader who follows a cursor never misses a late commit."""
        with self.cursor() as cursor:
            try:
                cursor.execute(self.kind.begin_alone if alone else self.kind.begin)
                yield
                cursor.execute("COMMIT")
            except BaseException:
                with suppress(self.kind.driver.Error):
                    cursor.connection.rollback()
                raise

    def rows(self, query: str, *values: object) -> list[Row]:
        with self.cursor() as cursor:
            return list(cursor.execute(query.replace("?", self.kind.placeholder), values).fetchall())

    def value(self, query: str, *values: object) -> Any:
        """None if there is no row."""
        return next((row[0] for row in self.rows(query, *values)), None)

    def change(self, statement: str, *values: object) -> int:
        """How many rows it touched."""
        with self.cursor() as cursor:
            return int(cursor.execute(statement.replace("?", self.kind.placeholder), values).rowcount)

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        """Skips rows that are there already, as they are when a commit went through but its answer was lost."""
        with self.cursor() as cursor:
            if rows:
                marks = ", ".join([self.kind.placeholder] * len(rows[0]))
                cursor.executemany(f"INSERT INTO {table} VALUES ({marks}) ON CONFLICT DO NOTHING", rows)

    def close(self) -> None:
        with self.lock, suppress(self.kind.driver.Error):
            connection, self.connection = self.connection, None
            if connection:
                connection.close()
