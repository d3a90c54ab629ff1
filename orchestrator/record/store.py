"""The record's database."""

import fcntl
import json
import re
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy.exc import DBAPIError

from orchestrator.errors import InvalidInput, Phase, Stop
from orchestrator.record.events import Entry
from orchestrator.record.status import Rework, Status
from orchestrator.record.tables import REVISION, cursors, events, inbox, labels, rework, runs
from orchestrator.spec.base import Json

INSERT_EVENTS = events.insert()
UPDATE_RUN = runs.update().where(runs.c.id == sql.bindparam("run"))


@dataclass(frozen=True)
class StoredRun:
    name: str
    status: Status


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "record.db"
        try:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            if not self.path.exists():  # closing a descriptor of an open database would drop its locks
                self.path.touch(0o600)
            # Processes that start together would otherwise race to switch the journal and to migrate.
            with (folder / "record.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                self._open()
        except (OSError, DBAPIError) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error.strerror
            raise InvalidInput(f"cannot open the record {self.path}: {cause}; see ORCHESTRATOR_HOME") from None

    def _open(self) -> None:
        url = sql.URL.create("sqlite", database=str(self.path))
        self._connection = sql.create_engine(url, connect_args={"timeout": 30}).connect()
        self._lock = threading.RLock()
        with self._connection.begin():
            # A commit outlives a crash of the process; a power cut can lose the last few, but corrupts nothing.
            self._connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            self._connection.exec_driver_sql("PRAGMA synchronous=NORMAL")
            migrated = sql.inspect(self._connection).has_table("alembic_version")
            if not migrated or self._connection.scalar(sql.text("SELECT version_num FROM alembic_version")) != REVISION:
                self._migrate()

    def _migrate(self) -> None:
        from alembic import command, config, util

        settings = config.Config(attributes={"connection": self._connection})
        settings.set_main_option("script_location", "orchestrator.record:migrations")
        self._connection.exec_driver_sql("BEGIN IMMEDIATE")  # sqlite3 would commit each schema change by itself
        try:
            command.upgrade(settings, "head")
        except util.CommandError:
            raise InvalidInput(f"{self.path} was written by a newer version of orchestrator; upgrade") from None

    def close(self) -> None:
        with self._lock:
            self._connection.close()
            self._connection.engine.dispose()

    @contextmanager
    def _transaction(self) -> Iterator[sql.Connection]:
        try:
            with self._lock, self._connection.begin():
                yield self._connection
        except DBAPIError as error:
            raise Stop("RecordUnavailable", f"cannot use the record {self.path}: {error.orig}") from None

    def _rows(self, query: sql.Executable) -> Sequence[sql.Row[*tuple[Any, ...]]]:
        with self._transaction() as connection:
            return connection.execute(query).all()

    def create(self, name: str, run_labels: dict[str, str], status: Status, first: Entry) -> None:
        with self._transaction() as connection:
            row = {"id": status.id, "name": name, "phase": status.phase, "status": status.model_dump_json()}
            connection.execute(runs.insert(), row)
            connection.execute(INSERT_EVENTS, {"run_id": status.id, "seq": first.seq, "line": first.line})
            for key, value in run_labels.items():
                connection.execute(labels.insert(), {"run_id": status.id, "key": key, "value": value})

    def append(self, entries: Sequence[Entry], status: Status | None, seal: str | None = None) -> None:
        with self._transaction() as connection:
            if entries:
                connection.execute(INSERT_EVENTS, [{"run_id": e.run_id, "seq": e.seq, "line": e.line} for e in entries])
            if status:
                row = {"run": status.id, "phase": status.phase, "status": status.model_dump_json(), "seal": seal}
                connection.execute(UPDATE_RUN, row)

    def runs(self, selector: str = "", phases: Collection[Phase] = (), limit: int | None = None) -> list[StoredRun]:
        """Newest first."""
        conditions = [*label_conditions(selector), *([runs.c.phase.in_(phases)] if phases else [])]
        return self._runs(conditions, limit)

    def _runs(self, conditions: Sequence[sql.ColumnElement[bool]], limit: int | None) -> list[StoredRun]:
        query = sql.select(runs.c.name, runs.c.status).where(*conditions).order_by(runs.c.number.desc()).limit(limit)
        return [StoredRun(name, Status.model_validate_json(status)) for name, status in self._rows(query)]

    def find(self, reference: str, finished: bool = False) -> StoredRun:
        """By id, or the latest Run of that name, or by the start of an id."""
        named = [runs.c.name == reference, *[runs.c.seal.is_not(None)] * finished]
        if found := self._runs([runs.c.id == reference], 1) or self._runs(named, 1):
            return found[0]
        found = self._runs([runs.c.id.startswith(reference, autoescape=True)], 2) if len(reference) >= 4 else []
        if len(found) != 1:
            raise InvalidInput(f"{'several Runs match' if found else 'no Run is named'} {reference!r}; see `list`")
        return found[0]

    def lines(self, run_id: str, after: int = 0) -> list[str]:
        query = sql.select(events.c.line).where(events.c.run_id == run_id, events.c.seq > after).order_by(events.c.seq)
        return [line for (line,) in self._rows(query)]

    def entries(self, run_id: str, after: int = 0) -> list[Entry]:
        return [Entry.parse(line) for line in self.lines(run_id, after)]

    def manifest(self, run_id: str) -> Json:
        [(line,)] = self._rows(sql.select(events.c.line).where(events.c.run_id == run_id, events.c.seq == 1))
        manifest: Json = json.loads(line)["data"]["manifest"]
        return manifest

    def seal(self, run_id: str) -> str | None:
        seal: str | None = self._rows(sql.select(runs.c.seal).where(runs.c.id == run_id))[0].seal
        return seal

    def feed(self, after: int, run_id: str | None = None, selector: str = "") -> list[tuple[int, str]]:
        """The next events of all Runs, each with its cursor."""
        query = sql.select(events.c.cursor, events.c.line).where(events.c.cursor > after)
        if run_id:
            query = query.where(events.c.run_id == run_id)
        if conditions := label_conditions(selector):
            query = query.where(events.c.run_id.in_(sql.select(runs.c.id).where(*conditions)))
        return [(cursor, line) for cursor, line in self._rows(query.order_by(events.c.cursor).limit(500))]

    def cursor(self, name: str) -> int:
        """How far an export has come."""
        return max((row.cursor for row in self._rows(cursors.select().where(cursors.c.name == name))), default=0)

    def advance(self, name: str, cursor: int) -> None:
        with self._transaction() as connection:
            connection.execute(cursors.delete().where(cursors.c.name == name))
            connection.execute(cursors.insert(), {"name": name, "cursor": cursor})

    def labels(self) -> dict[str, dict[str, str]]:
        found: dict[str, dict[str, str]] = defaultdict(dict)
        for row in self._rows(labels.select()):
            found[row.run_id][row.key] = row.value
        return found

    def add_rework(self, run_id: str, entry: Rework) -> None:
        with self._transaction() as connection:
            connection.execute(rework.insert(), {"run_id": run_id, "entry": entry.model_dump_json()})

    def rework(self) -> dict[str, list[Rework]]:
        found: dict[str, list[Rework]] = defaultdict(list)
        for row in self._rows(rework.select().order_by(rework.c.number)):
            found[row.run_id].append(Rework.model_validate_json(row.entry))
        return found

    def send(self, run_id: str, message: Json) -> None:
        with self._transaction() as connection:
            connection.execute(inbox.insert(), {"run_id": run_id, "message": json.dumps(message), "taken": False})

    def receive(self, run_ids: Collection[str]) -> list[tuple[str, Json]]:
        with self._transaction() as connection:
            waiting = connection.execute(inbox.select().where(~inbox.c.taken).order_by(inbox.c.number))
            if mine := [row for row in waiting if row.run_id in run_ids]:
                connection.execute(inbox.update().where(inbox.c.number.in_(r.number for r in mine)).values(taken=True))
        return [(row.run_id, json.loads(row.message)) for row in mine]


def label_conditions(selector: str) -> list[sql.ColumnElement[bool]]:
    """Kubernetes' equality selectors: `a=b`, `a!=b`, `a` and `!a`, joined by commas."""
    conditions: list[sql.ColumnElement[bool]] = []
    for term in filter(None, map(str.strip, selector.split(","))):
        match = re.fullmatch(r"(!?)([^!=\s]+)(?:\s*(!=|==?)\s*([^!=]*))?", term)
        if not match or (match[1] and match[3]):
            raise InvalidInput(f"{term!r} is not a selector; write key=value, key!=value, key or !key")
        labelled = sql.exists().where(labels.c.run_id == runs.c.id, labels.c.key == match[2])
        if match[3]:
            labelled = labelled.where(labels.c.value == match[4])
        conditions.append(~labelled if match[1] or match[3] == "!=" else labelled)
    return conditions
