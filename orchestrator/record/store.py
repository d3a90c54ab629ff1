"""Writes to the record's database, and what controllers share through it."""

import functools
import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.errors import HandedOver
from orchestrator.record.database import Row
from orchestrator.record.events import Entry
from orchestrator.record.reader import PIECE, Reader
from orchestrator.record.status import Rework, Status
from orchestrator.spec.data import Json
from orchestrator.text import inert

if TYPE_CHECKING:
    from orchestrator.spec.base import Metadata

MAX_LABEL = 317  # Kubernetes' longest key. PostgreSQL's indexes take little more.


def in_batches(run_id: str, files: dict[str, Path]) -> Iterator[list[Row]]:
    """Rows for `put_pieces`, from files by their digests, in amounts that hold up nothing else for long."""
    batch, size = list[Row](), 0
    for digest, path in files.items():
        with path.open("rb") as file:
            for piece, data in enumerate(iter(functools.partial(file.read, PIECE), b"")):
                batch.append((run_id, digest, piece, data))
                if (size := size + len(data) + 4096) >= PIECE:
                    yield batch
                    batch, size = [], 0
    yield batch


def summary(status: Status) -> Json:
    usage = status.usage
    return {
        "phase": str(status.phase),
        "status": status.model_dump_json(),
        "tokens": usage.tokens,
        "cost": usage.cost_usd or 0.0,
        "priced": not usage.unpriced_tokens,
        "solved": status.solved,
        "model": inert(status.model or ""),
    }


class Store(Reader):
    def create(self, metadata: "Metadata", status: Status, first: Entry, handle: str, slot: int | None) -> None:
        """Raises Taken if another Run has its id or its slot."""
        row: Json = {"id": status.id, "name": metadata.name, "namespace": metadata.namespace or "", "slot": slot}
        row |= {**summary(status), "handle": handle, "epoch": 1, "created": first.time.timestamp()}
        with self.database.transaction(alone=True):
            self.database.change(
                f"INSERT INTO runs ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", *row.values()
            )
            self.database.insert(
                "labels", [(status.id, inert(k)[:MAX_LABEL], inert(v)[:MAX_LABEL]) for k, v in metadata.labels.items()]
            )
            self._insert([first])

    def _insert(self, entries: Sequence[Entry]) -> None:
        self.database.insert("events (run_id, seq, line)", [(entry.run_id, entry.seq, entry.line) for entry in entries])

    def next_epoch(self, run_id: str) -> int:
        """From here on, whoever had the Run before can write no more."""
        with self.database.transaction(alone=True):
            self.database.change("UPDATE runs SET epoch = epoch + 1 WHERE id = ?", run_id)
            return int(self.database.value("SELECT epoch FROM runs WHERE id = ?", run_id))

    @contextmanager
    def _fenced(self, run_id: str, epoch: int, columns: Json, alone: bool) -> Iterator[None]:
        statement = (
            f"UPDATE runs SET {''.join(f'{name} = ?, ' for name in columns)}epoch = epoch WHERE id = ? AND epoch = ?"
        )
        with self.database.transaction(alone):
            if not self.database.change(statement, *columns.values(), run_id, epoch):
                raise HandedOver
            yield

    def append(self, run_id: str, epoch: int, entries: Sequence[Entry], status: Status | None, columns: Json) -> None:
        with self._fenced(run_id, epoch, {**(summary(status) if status else {}), **columns}, alone=True):
            self._insert(entries)
            if "seal" in columns:
                self.database.change("DELETE FROM inbox WHERE run_id = ?", run_id)

    def put_pieces(self, pieces: Sequence[Row]) -> None:
        """Result files are kept by their digests, so whoever writes one, and however often, spoils no other."""
        with self.database.transaction():
            self.database.insert("results", pieces)

    def drop_results(self, run_id: str, epoch: int, digests: Collection[str]) -> None:
        with self._fenced(run_id, epoch, {}, alone=False):
            for digest in digests:
                self.database.change("DELETE FROM results WHERE run_id = ? AND digest = ?", run_id, digest)

    def remove(self, run_id: str) -> None:
        """A finished Run. Its result files can be large, so they go before the turn to write is taken."""
        self.database.change("DELETE FROM results WHERE run_id = ?", run_id)
        with self.database.transaction(alone=True):
            for table in ("events", "labels", "rework", "inbox"):
                self.database.change(f"DELETE FROM {table} WHERE run_id = ?", run_id)
            self.database.change("DELETE FROM runs WHERE id = ?", run_id)

    def handle(self, run_id: str) -> str | None:
        handle: str | None = self.database.value("SELECT handle FROM runs WHERE id = ?", run_id)
        return handle

    def slots(self) -> dict[str, set[int]]:
        """Those in use, by tenant."""
        found: dict[str, set[int]] = defaultdict(set)
        for namespace, slot in self.database.rows("SELECT namespace, slot FROM runs WHERE slot >= 0"):
            found[namespace].add(slot)
        return found

    def spent(self, namespace: str, since: float) -> tuple[int, float]:
        """Tokens and dollars, of Runs that began since then or are still going."""
        query = "SELECT sum(tokens), sum(cost) FROM runs WHERE namespace = ? AND (created >= ? OR slot >= 0)"
        [(tokens, cost)] = self.database.rows(query, namespace, since)
        return int(tokens or 0), cost or 0

    def cursor(self, name: str) -> int:
        """How far an export has come."""
        return int(self.database.value("SELECT cursor FROM cursors WHERE name = ?", name) or 0)

    def advance(self, name: str, cursor: int) -> None:
        statement = "INSERT INTO cursors VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET cursor = excluded.cursor"
        self.database.change(statement, name, cursor)

    def add_rework(self, run_id: str, entry: Rework) -> None:
        self.database.insert("rework (run_id, entry)", [(run_id, entry.model_dump_json())])

    def send(self, run_id: str, message: Json) -> None:
        self.database.insert("inbox (run_id, message)", [(run_id, json.dumps(message))])

    def receive(self, run_ids: Collection[str]) -> list[tuple[str, Json]]:
        waiting = self.database.rows("SELECT number, run_id, message FROM inbox ORDER BY number")
        if mine := [row for row in waiting if row[1] in run_ids]:
            with self.database.transaction():
                for number, _, _ in mine:
                    self.database.change("DELETE FROM inbox WHERE number = ?", number)
        return [(run_id, json.loads(message)) for _, run_id, message in mine]
