"""Questions to the record's database."""

import copy
import itertools
import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Self, TypeVar

from orchestrator.errors import EXIT_CODES, NotFound, Phase
from orchestrator.record.database import Database, Row
from orchestrator.record.events import Entry, Event
from orchestrator.record.status import NAME_LABEL, Outcome, Rework, Status, StoredRun
from orchestrator.spec.data import Json
from orchestrator.spec.selectors import terms
from orchestrator.text import one_line

PIECE, PAGE = 2**20, 500
Condition = tuple[str, *tuple[object, ...]]
"""SQL about a row of `runs`, and the values of its question marks."""
E = TypeVar("E", bound=Event)


def among(column: str, values: Collection[object]) -> Condition:
    return (f"{column} IN ({', '.join('?' * len(values))})", *values) if values else ("1 = 0",)


def labelled(selector: str) -> Iterator[Condition]:
    for key, value, wanted in terms(selector):
        test = f"{'NOT ' * (not wanted)}EXISTS (SELECT 1 FROM labels WHERE run_id = runs.id AND key = ?"
        yield (f"{test})", key) if value is None else (f"{test} AND value = ?)", key, value)


def kind_of(line: str) -> str:
    """The line's own type comes before any of its data."""
    return line[:300].partition('"type":"')[2].partition('"')[0]


def in_parts(run_ids: Sequence[str]) -> Iterator[Sequence[str]]:
    """A statement takes only so many values."""
    return (run_ids[start : start + PAGE] for start in range(0, len(run_ids), PAGE))


class Reader:
    scope: Sequence[Condition] = ()

    def __init__(self, folder: Path) -> None:
        self.folder, self.database = folder, Database(folder)
        self.close = self.database.close

    def within(self, tenants: Collection[str]) -> Self:
        """The same record, in which only these tenants' Runs can be found, listed and followed."""
        (narrowed := copy.copy(self)).scope = [*self.scope, among("runs.namespace", tenants)]
        return narrowed

    def _select(self, query: str, *conditions: Condition) -> list[Row]:
        """The query has `{where}` for the conditions."""
        conditions = (*self.scope, *conditions)
        where = " AND ".join(f"({condition[0]})" for condition in conditions) or "1 = 1"
        return self.database.rows(query.format(where=where), *(v for condition in conditions for v in condition[1:]))

    def runs(
        self, selector: str = "", phases: Collection[Phase] = (), limit: int | None = None, before: int | None = None
    ) -> list[StoredRun]:
        """Newest first. `before` is the number of the last Run on the page before."""
        in_phase, older = (
            [among("phase", list(map(str, phases)))] * bool(phases),
            [("number < ?", before)] * bool(before),
        )
        return self._runs(limit, *labelled(selector), *in_phase, *older)

    def _runs(self, limit: int | None, *conditions: Condition) -> list[StoredRun]:
        query = "SELECT id, name, namespace, number, status FROM runs WHERE {where} ORDER BY number DESC"
        found = {
            run_id: StoredRun(name=name, tenant=tenant, number=number, status=Status.model_validate_json(status))
            for run_id, name, tenant, number, status in self._select(
                query + f" LIMIT {min(limit, 2**62):d}" if limit else query, *conditions
            )
        }
        for theirs, *ids in (among("run_id", part) for part in in_parts(list(found))):
            for run_id, key, value in self.database.rows(f"SELECT run_id, key, value FROM labels WHERE {theirs}", *ids):
                found[run_id].labels[key] = value
            for run_id, entries in self.rework((theirs, *ids)).items():
                found[run_id].rework = entries
        return list(found.values())

    def find(self, reference: str, finished: bool = False) -> StoredRun:
        """By id, or the latest Run of that name, or by the start of an id."""
        namespace, slash, name = one_line(reference).rpartition("/")
        there, sealed = [("namespace = ?", namespace)] * bool(slash), [("seal IS NOT NULL",)] * finished
        named = ("name = ? OR id IN (SELECT run_id FROM labels WHERE key = ? AND value = ?)", name, NAME_LABEL, name)
        if found := self._runs(1, *there, ("id = ?", name)) or self._runs(1, *there, named, *sealed):
            return found[0]
        found = self._runs(2, *there, (f"substr(id, 1, {len(name)}) = ?", name)) if len(name) >= 4 else []
        if len(found) != 1:
            raise NotFound(f"{'several Runs match' if found else 'no Run is named'} {reference!r:.200}; see `list`")
        return found[0]

    def known(self, run_ids: Sequence[str]) -> set[str]:
        query = "SELECT id FROM runs WHERE {where}"
        return {run_id for part in in_parts(run_ids) for (run_id,) in self._select(query, among("id", part))}

    def count(self, phase: Phase) -> int:
        return int(self._select("SELECT count(*) FROM runs WHERE {where}", ("phase = ?", str(phase)))[0][0])

    def counts(self, selector: str = "") -> list[tuple[str, Phase, int]]:
        """By tenant and phase."""
        query = "SELECT namespace, phase, count(*) FROM runs WHERE {where} GROUP BY phase, namespace"
        return [(tenant, Phase(phase), count) for tenant, phase, count in self._select(query, *labelled(selector))]

    def outcomes(self, selector: str, since: float) -> list[Outcome]:
        """Of finished Runs, without the cost of reading each one's status."""
        query, ended = f"SELECT {', '.join(Outcome._fields)} FROM runs WHERE {{where}}", list(map(str, EXIT_CODES))
        rows = self._select(query, among("phase", ended), ("created >= ?", since), *labelled(selector))
        return list(map(Outcome._make, rows))

    def rework(self, *conditions: Condition) -> dict[str, list[Rework]]:
        found: dict[str, list[Rework]] = defaultdict(list)
        query = "SELECT run_id, entry FROM rework JOIN runs ON runs.id = run_id WHERE {where} ORDER BY rework.number"
        for run_id, entry in self._select(query, *conditions):
            found[run_id].append(Rework.model_validate_json(entry))
        return found

    def status(self, run_id: str) -> Status | None:
        text = self.database.value("SELECT status FROM runs WHERE id = ?", run_id)
        return Status.model_validate_json(text) if text else None

    def seal(self, run_id: str) -> str | None:
        seal: str | None = self.database.value("SELECT seal FROM runs WHERE id = ?", run_id)
        return seal

    def lines(self, run_id: str, after: int = 0, most: int = 2**31 - 1) -> list[str]:
        query = "SELECT line FROM events WHERE run_id = ? AND seq > ? ORDER BY seq LIMIT ?"
        return [line for (line,) in self.database.rows(query, run_id, after, most)]

    def entries(self, run_id: str, without: Collection[type[Event]] = ()) -> list[Entry]:
        skipped = {kind.__name__ for kind in without}
        return [Entry.parse(line) for line in self.lines(run_id) if kind_of(line) not in skipped]

    def latest(self, run_id: str, kind: type[E]) -> E | None:
        query = "SELECT seq, line FROM events WHERE run_id = ? AND seq < ? AND line LIKE ? ORDER BY seq DESC LIMIT 1"
        seq = 2**31 - 1
        while found := self.database.rows(query, run_id, seq, f'%,"type":"{kind.__name__}","data":%'):
            [(seq, line)] = found
            if isinstance(event := Entry.parse(line).event, kind):  # A call's arguments can look the same.
                return event
        return None

    def manifest(self, run_id: str) -> Json:
        line = self.database.value("SELECT line FROM events WHERE run_id = ? AND seq = 1", run_id)
        return dict(json.loads(line)["data"]["manifest"])

    def result(self, run_id: str, digest: str) -> Iterator[bytes]:
        query = "SELECT data FROM results WHERE run_id = ? AND digest = ? AND piece = ?"
        for piece in itertools.count():
            yield (data := self.database.value(query, run_id, digest, piece) or b"")
            if len(data) < PIECE:
                return

    def feed(self, after: int, run_id: str | None = None, selector: str = "") -> tuple[list[str], int]:
        """The next events of all Runs, each with its cursor, and the cursor to go on from."""
        # CROSS JOIN keeps SQLite from starting at the Runs, and reading all their events to sort them.
        query = f"SELECT cursor, line FROM events CROSS JOIN runs WHERE {{where}} ORDER BY cursor LIMIT {PAGE}"
        span = ("runs.id = events.run_id AND cursor > ? AND cursor <= ?", after, last := self.last_cursor())
        rows = self._select(query, span, *[("events.run_id = ?", run_id)] * bool(run_id), *labelled(selector))
        lines = [f'{{"cursor":{cursor},{line[1:]}' for cursor, line in rows]
        return lines, rows[-1][0] if len(rows) == PAGE else max(last, after)

    def last_cursor(self) -> int:
        return int(self.database.value("SELECT max(cursor) FROM events") or 0)

    def changed(self, after: int) -> dict[str, int]:
        """The Runs that have newer events, each with the cursor of its last."""
        return dict(self.database.rows("SELECT run_id, cursor FROM events WHERE cursor > ? ORDER BY cursor", after))
