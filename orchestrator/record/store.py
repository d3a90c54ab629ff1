"""The record's database."""

import copy
import itertools
import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

import sqlalchemy as sql

from orchestrator.errors import EXIT_CODES, HandedOver, NotFound, Phase
from orchestrator.record.database import Database
from orchestrator.record.events import Entry, Event
from orchestrator.record.status import NAME_LABEL, Outcome, Rework, Status, StoredRun
from orchestrator.record.tables import cursors, events, inbox, labels, results, rework, runs
from orchestrator.spec.base import Json, Metadata
from orchestrator.spec.selectors import terms
from orchestrator.text import one_line

UPDATE_RUN = runs.update().where(runs.c.id == sql.bindparam("run"), runs.c.epoch == sql.bindparam("held"))
PIECE, PAGE = 2**20, 500
Condition = sql.ColumnElement[bool]
E = TypeVar("E", bound=Event)


class Taken(Exception):
    """The Run's id, or the slot that it was to have."""


def summary(status: Status) -> Json:
    usage = status.usage
    return {
        "phase": status.phase,
        "status": status.model_dump_json(),
        "tokens": usage.tokens,
        "cost": usage.cost_usd or 0,
        "priced": not usage.unpriced_tokens,
        "solved": status.solved,
        "model": status.model or "",
    }


class Store:
    scope: Sequence[Condition] = ()

    def __init__(self, folder: Path) -> None:
        self.folder, self.database = folder, Database(folder)
        self.close, self._transaction = self.database.close, self.database.transaction
        self._insert_events = self.database.insert_new(events)

    def within(self, tenants: Collection[str]) -> Self:
        """The same store, in which only these tenants' Runs can be found, listed and followed."""
        (narrowed := copy.copy(self)).scope = [*self.scope, runs.c.namespace.in_(tenants)]
        return narrowed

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

    def result(self, run_id: str, name: str) -> Iterator[bytes]:
        query = sql.select(results.c.data).where(results.c.run_id == run_id, results.c.name == name)
        for piece in itertools.count():
            found = self._rows(query.where(results.c.piece == piece))
            yield from (row.data for row in found)
            if not found or len(found[0].data) < PIECE:
                return

    def handle(self, run_id: str) -> str | None:
        return next((row.handle for row in self._rows(sql.select(runs.c.handle).where(runs.c.id == run_id))), None)

    def status(self, run_id: str) -> Status | None:
        found = self._rows(sql.select(runs.c.status).where(runs.c.id == run_id))
        return Status.model_validate_json(found[0].status) if found else None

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

    def runs(
        self, selector: str = "", phases: Collection[Phase] = (), limit: int | None = None, before: int | None = None
    ) -> list[StoredRun]:
        """Newest first. `before` is the number of the last Run on the page before."""
        conditions = [*label_conditions(selector), *([runs.c.phase.in_(phases)] if phases else [])]
        return self._runs([*conditions, *([runs.c.number < before] if before else [])], limit)

    def _runs(self, conditions: Sequence[Condition], limit: int | None) -> list[StoredRun]:
        page = sql.select(runs.c.id).where(*self.scope, *conditions).order_by(runs.c.number.desc()).limit(limit)
        found = {
            run_id: StoredRun(name=name, tenant=tenant, number=number, status=Status.model_validate_json(status))
            for run_id, name, tenant, number, status in self._rows(
                page.add_columns(runs.c.name, runs.c.namespace, runs.c.number, runs.c.status)
            )
        }
        chosen = list(found) if len(found) <= PAGE else page  # A statement takes only so many values.
        for run_id, key, value in self._rows(labels.select().where(labels.c.run_id.in_(chosen))) if found else ():
            if run_id in found:
                found[run_id].labels[key] = value
        for run_id, entries in self.rework(rework.c.run_id.in_(chosen)).items() if found else ():
            if run_id in found:
                found[run_id].rework = entries
        return list(found.values())

    def find(self, reference: str, finished: bool = False) -> StoredRun:
        """By id, or the latest Run of that name, or by the start of an id."""
        namespace, slash, name = one_line(reference).rpartition("/")
        renamed = sql.select(labels.c.run_id).where(labels.c.key == NAME_LABEL, labels.c.value == name)
        there = [runs.c.namespace == namespace] * bool(slash)
        named = [(runs.c.name == name) | runs.c.id.in_(renamed), *[runs.c.seal.is_not(None)] * finished]
        if found := self._runs([*there, runs.c.id == name], 1) or self._runs([*there, *named], 1):
            return found[0]
        found = self._runs([*there, runs.c.id.startswith(name, autoescape=True)], 2) if len(name) >= 4 else []
        if len(found) != 1:
            raise NotFound(f"{'several Runs match' if found else 'no Run is named'} {reference!r:.200}; see `list`")
        return found[0]

    def known(self, run_ids: Sequence[str]) -> set[str]:
        parts = (run_ids[start : start + PAGE] for start in range(0, len(run_ids), PAGE))
        return {row.id for part in parts for row in self._rows(sql.select(runs.c.id).where(runs.c.id.in_(part)))}

    def count(self, phase: Phase) -> int:
        return int(self._rows(sql.select(sql.func.count()).where(runs.c.phase == phase, *self.scope))[0][0])

    def counts(self, selector: str = "") -> list[tuple[str, Phase, int]]:
        """By tenant and phase."""
        groups = runs.c.namespace, runs.c.phase
        query = sql.select(*groups, sql.func.count()).where(*self.scope, *label_conditions(selector)).group_by(*groups)
        return [(tenant, Phase(phase), count) for tenant, phase, count in self._rows(query)]

    def outcomes(self, selector: str, since: float) -> list[Outcome]:
        """Of finished Runs, without the cost of reading each one's status."""
        query = sql.select(*(runs.c[name] for name in Outcome._fields)).where(
            runs.c.phase.in_(EXIT_CODES), runs.c.created >= since, *self.scope, *label_conditions(selector)
        )
        return list(map(Outcome._make, self._rows(query)))

    def lines(self, run_id: str, after: int = 0) -> list[str]:
        query = sql.select(events.c.line).where(events.c.run_id == run_id, events.c.seq > after).order_by(events.c.seq)
        return [line for (line,) in self._rows(query)]

    def entries(self, run_id: str, after: int = 0) -> list[Entry]:
        return [Entry.parse(line) for line in self.lines(run_id, after)]

    def latest(self, run_id: str, kind: type[E]) -> E | None:
        likely = events.c.line.contains(f',"type":"{kind.__name__}","data":')
        query = sql.select(events.c.seq, events.c.line).where(events.c.run_id == run_id, likely)
        before = sql.true()
        while found := self._rows(query.where(before).order_by(events.c.seq.desc()).limit(1)):
            if isinstance(event := Entry.parse(found[0].line).event, kind):  # A call's arguments can look the same.
                return event
            before = events.c.seq < found[0].seq
        return None

    def manifest(self, run_id: str) -> Json:
        [(line,)] = self._rows(sql.select(events.c.line).where(events.c.run_id == run_id, events.c.seq == 1))
        manifest: Json = json.loads(line)["data"]["manifest"]
        return manifest

    def seal(self, run_id: str) -> str | None:
        return next((row.seal for row in self._rows(sql.select(runs.c.seal).where(runs.c.id == run_id))), None)

    def feed(self, after: int, run_id: str | None = None, selector: str = "") -> tuple[list[str], int]:
        """The next events of all Runs, each with its cursor, and the cursor to go on from."""
        last = self.last_cursor()
        query = sql.select(events.c.cursor, events.c.line).where(events.c.cursor > after, events.c.cursor <= last)
        if run_id:
            query = query.where(events.c.run_id == run_id)
        if conditions := [*self.scope, *label_conditions(selector)]:
            query = query.where(sql.exists().where(runs.c.id == events.c.run_id, *conditions))
        rows = self._rows(query.order_by(events.c.cursor).limit(PAGE))
        lines = [f'{{"cursor":{cursor},{line[1:]}' for cursor, line in rows]
        return lines, rows[-1].cursor if len(rows) == PAGE else max(last, after)

    def last_cursor(self) -> int:
        return int(self._rows(sql.select(sql.func.max(events.c.cursor)))[0][0] or 0)

    def changed(self, after: int) -> dict[str, int]:
        """The Runs that have newer events, each with the cursor of its last."""
        query = sql.select(events.c.run_id, events.c.cursor).where(events.c.cursor > after).order_by(events.c.cursor)
        return {row.run_id: row.cursor for row in self._rows(query)}

    def cursor(self, name: str) -> int:
        """How far an export has come."""
        return max((row.cursor for row in self._rows(cursors.select().where(cursors.c.name == name))), default=0)

    def advance(self, name: str, cursor: int) -> None:
        with self._transaction() as connection:
            connection.execute(cursors.delete().where(cursors.c.name == name))
            connection.execute(cursors.insert(), {"name": name, "cursor": cursor})

    def add_rework(self, run_id: str, entry: Rework) -> None:
        with self._transaction() as connection:
            connection.execute(rework.insert(), {"run_id": run_id, "entry": entry.model_dump_json()})

    def rework(self, *conditions: Condition) -> dict[str, list[Rework]]:
        found: dict[str, list[Rework]] = defaultdict(list)
        for row in self._rows(rework.select().where(*conditions).order_by(rework.c.number)):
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


def label_conditions(selector: str) -> list[Condition]:
    conditions: list[Condition] = []
    for term in terms(selector):
        labelled = sql.exists().where(labels.c.run_id == runs.c.id, labels.c.key == term.key)
        if term.value is not None:
            labelled = labelled.where(labels.c.value == term.value)
        conditions.append(labelled if term.wanted else ~labelled)
    return conditions
