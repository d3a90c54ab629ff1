"""Writes one Run's events."""

import asyncio
import contextlib
import json
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from orchestrator.errors import Stop
from orchestrator.record.events import SCHEMA_VERSION, Entry, Event, Noted, RunCreated, RunEnded, digest
from orchestrator.record.redact import Secrets
from orchestrator.record.status import Status
from orchestrator.record.store import Store
from orchestrator.spec.run import Run

Listener = Callable[[Entry], None]
FLUSH_SECONDS = 0.05
STATUS_SECONDS = 0.5


class Recorder:
    """Redacts, chains and stores events. They are written in batches, and `flush` comes before every effect."""

    def __init__(self, store: Store, run_id: str, secrets: Secrets, listeners: Iterable[Listener] = ()) -> None:
        self.store, self.secrets, self.listeners = store, secrets, list(listeners)
        self.status = Status.new(run_id)
        self.digests: list[str] = []
        self._unwritten: list[Entry] = []
        self._timer: asyncio.TimerHandle | None = None
        self._status_written = 0.0

    def create(self, run: Run) -> None:
        entry = self._chain(RunCreated(manifest=run.dump(exclude_unset=True)))
        self.store.create(run.name, run.metadata.labels, self.status, entry)

    def reopen(self) -> list[Entry]:
        """Takes up the chain where an earlier process left it."""
        entries = self.store.entries(self.status.id)
        for entry in entries:
            self.digests.append(digest(entry.line))
            self.status.apply(entry)
        return entries

    def emit(self, event: Event) -> None:
        self._unwritten.append(self._chain(event))
        self._timer = self._timer or asyncio.get_running_loop().call_later(FLUSH_SECONDS, self._flush_later)

    def history(self) -> list[Entry]:
        self.flush()
        return self.store.entries(self.status.id)

    def note(self, text: str) -> None:
        self.emit(Noted(text=text))

    def flush(self, status: bool = False) -> None:
        status = status or time.monotonic() - self._status_written > STATUS_SECONDS
        if self._unwritten or status:
            self.store.append(self._unwritten, self.status if status else None)
            self._unwritten = []
        if status:
            self._status_written = time.monotonic()

    def end(self, event: RunEnded, sign: Callable[[str, list[str]], str]) -> None:
        if self._timer:
            self._timer.cancel()
        self._unwritten.append(self._chain(event))
        self.store.append(self._unwritten, self.status, sign(self.status.id, self.digests))

    def _flush_later(self) -> None:
        self._timer = None
        with contextlib.suppress(Stop):  # The events stay unwritten, so the flush before the next effect raises.
            self.flush(status=True)

    def _chain(self, event: Event) -> Entry:
        now, seq = datetime.now(UTC), len(self.digests) + 1
        data = event.model_dump(exclude_none=True)
        if (scrubbed := self.secrets.scrub(data)) != data:
            event = type(event).model_validate(scrubbed)
        fields = {
            "schema": SCHEMA_VERSION,
            "run": self.status.id,
            "seq": seq,
            "time": now.isoformat(),
            "previous": self.digests[-1] if self.digests else None,
            "type": type(event).__name__,
            "data": scrubbed,
        }
        # ASCII JSON: no NUL for a database to choke on, and no control character for a terminal to obey.
        entry = Entry(
            self.status.id, seq, now, event, json.dumps(fields, separators=(",", ":"), default=datetime.isoformat)
        )
        self.digests.append(digest(entry.line))
        self.status.apply(entry)
        for listener in self.listeners:
            listener(entry)
        return entry
