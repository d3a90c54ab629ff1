"""The record's database."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from orchestrator.errors import HandedOver, InvalidInput, Phase
from orchestrator.record.database import Database
from orchestrator.record.events import Entry
from orchestrator.record.status import Rework, Status
from orchestrator.record.tables import cursors, events, inbox, labels, results, rework, runs
from orchestrator.spec.base import Json, Metadata

UPDATE_RUN = runs.update().where(runs.c.id == sql.bindparam("run"), runs.c.epoch == sql.bindparam("held"))
PIECE = 2**20


class Taken(Exception):
    """The Run's id, or the slot that it was to have."""


@dataclass(frozen=True)
class StoredRun:
    name: str
    status: Status


def summary(status: Status) -> Json:
    usage = status.usage
    return {
        "phase": status.phase,
        "status": status.model_dump_json(),
        "tokens": usage.tokens,
        "cost": usage.cost_usd or 0,
    }


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder, self.database = folder, Database(folder)
        self.close, self._transaction = self.database.close, self.database.transaction
        self._insert_events = self.database.insert_new(events)

    def _rows(self, query: sql.Executable) -> Sequence[sql.Row[*tuple[Any, ...]]]:
        with self._transaction() as connection:
            return connection.execute(query).all()

    def create(self, metadata: Metadata, status: Status, first: Entry, handle: str, slot: int | None) -> None:
        row: Json = {"id": status.id, "name": metadata.name, "namespace": metadata.namespace or "", "slot": slot}
        row |= {**summary(status), "handle": handle, "epoch": 1, "created": first.time.timestamp()}
        try:
            with self._transaction(writes=True) as connection:
                connection.execute(runs.insert(), row)
                connection.execute(events.insert(), {"run_id": status.id, "seq": first.seq, "line": first.line})
                for key, value in metadata.labels.items():
                    connection.execute(labels.insert(), {"run_id": status.id, "key": key, "value": value})
        except sql.exc.IntegrityError:
            raise Taken from None

    def next_epoch(self, run_id: str) -> int:
        """From here on, whoever had the Run before can write no more."""
        with self._transaction(writes=True) as connection:
            connection.execute(runs.update().where(runs.c.id == run_id).values(epoch=runs.c.epoch + 1))
            return int(connection.execute(sql.select(runs.c.epoch).where(runs.c.id == run_id)).scalar_one())

    @contextmanager
    def _fenced(self, run_id: str, epoch: int, columns: Json, writes: bool = True) -> Iterator[sql.Connection]:
        with self._transaction(writes) as connection:
            if not connection.execute(UPDATE_RUN, {"run": run_id, "held": epoch, "epoch": epoch, **columns}).rowcount:
                raise HandedOver
            yield connection

    def append(self, run_id: str, epoch: int, entries: Sequence[Entry], status: Status | None, columns: Json) -> None:
        with self._fenced(run_id, epoch, {**(summary(status) if status else {}), **columns}) as connection:
            if entries:
                connection.execute(
                    self._insert_events, [{"run_id": run_id, "seq": e.seq, "line": e.line} for e in entries]
                )

    def put_results(self, run_id: str, epoch: int, files: dict[str, Path], keep: Collection[str]) -> None:
        with self._fenced(run_id, epoch, {}, writes=False) as connection:
            mine = results.c.run_id == run_id
            for (name,) in connection.execute(sql.select(results.c.name).where(mine, results.c.piece == 0)).all():
                if name in files or name not in keep:
                    connection.execute(results.delete().where(mine, results.c.name == name))
            for name, path in files.items():
                with path.open("rb") as file:
                    for piece in range(max(-(-path.stat().st_size // PIECE), 1)):
                        connection.execute(
                            results.insert(), {"run_id": run_id, "name": name, "piece": piece, "data": file.read(PIECE)}
                        )

    def get_results(self, run_id: str, folder: Path) -> None:
        mine = results.c.run_id == run_id
        for name, piece in self._rows(
            sql.select(results.c.name, results.c.piece).where(mine).order_by(results.c.piece)
        ):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("ab") as file:
                file.write(
                    self._rows(
                        sql.select(results.c.data).where(mine, results.c.name == name, results.c.piece == piece)
                    )[0].data
                )

    def handle(self, run_id: str) -> str | None:
        return next((row.handle for row in self._rows(sql.select(runs.c.handle).where(runs.c.id == run_id))), None)

    def status(self, run_id: str) -> Status | None:
        return next((run.status for run in self._runs([runs.c.id == run_id], 1)), None)

    def slots(self) -> dict[str, set[int]]:
        """Those in use, by tenant."""
        found: dict[str, set[int]] = defaultdict(set)
        for namespace, slot in self._rows(sql.select(runs.c.namespace, runs.c.slot).where(runs.c.slot.is_not(None))):
            found[namespace].add(slot)
        return found

    def spent(self, namespace: str, since: float) -> tuple[int, float]:
        """Tokens and dollars, of Runs that began since then or are still going."""
        recent = (runs.c.namespace == namespace) & ((runs.c.created >= since) | runs.c.slot.is_not(None))
        [(tokens, cost)] = self._rows(sql.select(sql.func.sum(runs.c.tokens), sql.func.sum(runs.c.cost)).where(recent))
        return int(tokens or 0), cost or 0

    def runs(self, selector: str = "", phases: Collection[Phase] = (), limit: int | None = None) -> list[StoredRun]:
        """Newest first."""
        conditions = [*label_conditions(selector), *([runs.c.phase.in_(phases)] if phases else [])]
        return self._runs(conditions, limit)

    def _runs(self, conditions: Sequence[sql.ColumnElement[bool]], limit: int | None) -> list[StoredRun]:
        query = sql.select(runs.c.name, runs.c.status).where(*conditions).order_by(runs.c.number.desc()).limit(limit)
        return [StoredRun(name, Status.model_validate_json(status)) for name, status in self._rows(query)]

    def find(self, reference: str, finished: bool = False) -> StoredRun:
        """By id, or the latest Run of that name, or by the start of an id."""
        namespace, slash, name = reference.rpartition("/")
        named = [
            runs.c.name == name,
            *[runs.c.namespace == namespace] * bool(slash),
            *[runs.c.seal.is_not(None)] * finished,
        ]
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
