"""Writes one Run's events."""

import asyncio
import contextlib
import json
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import TypeVar

from orchestrator.errors import Stop
from orchestrator.record.database import Unavailable
from orchestrator.record.events import SCHEMA_VERSION, Entry, Event, Noted, RunCreated, RunEnded, digest
from orchestrator.record.redact import Secrets
from orchestrator.record.status import Status
from orchestrator.record.store import Store
from orchestrator.spec.run import Run

T = TypeVar("T")
Listener = Callable[[Entry], None]
FLUSH_SECONDS, STATUS_SECONDS = 0.05, 0.5
OUTAGE_SECONDS = 240  # for which a Run waits for a shared database to come back
# ASCII JSON: no NUL for a database to choke on, and no control character for a terminal to obey.
as_line = json.JSONEncoder(separators=(",", ":"), default=datetime.isoformat).encode


async def patiently(use_store: Callable[[], T]) -> T:
    give_up = time.monotonic() + OUTAGE_SECONDS
    while True:
        try:
            return use_store()
        except Unavailable as error:
            if not error.may_pass or time.monotonic() > give_up:
                raise
        await asyncio.sleep(0.3)


class Recorder:
    """Redacts, chains and stores events. They are written in batches, and `commit` comes before every effect.

    Each write names the epoch in which this process took the Run, so one that has lost it can write, and do, no more.
    """

    def __init__(self, store: Store, run_id: str, secrets: Secrets, listeners: Iterable[Listener] = ()) -> None:
        self.store, self.secrets, self.listeners = store, secrets, list(listeners)
        self.status, self.epoch = Status.new(run_id), 1
        self.digests: list[str] = []
        self.damage = ""
        """What was found wrong with the chain when it was taken over."""
        self._unwritten: list[Entry] = []
        self._timer: asyncio.TimerHandle | None = None
        self._status_written = 0.0

    def create(self, run: Run, handle: str, slot: int | None = None) -> None:
        entry = self._chain(RunCreated(manifest=run.dump(exclude_unset=True)))
        self.store.create(run.metadata, self.status, entry, handle, slot)
        self._announce(entry)

    def take_over(self) -> list[Entry]:
        """Takes up the chain where an earlier process left it."""
        self.epoch = self.store.next_epoch(self.status.id)
        entries = self.store.entries(self.status.id)
        for entry in entries:
            if not self.damage and json.loads(entry.line).get("previous") != next(reversed(self.digests), None):
                self.damage = f"its record was altered: event {entry.seq} does not follow from the one before it"
            self.digests.append(digest(entry.line))
            self.status.apply(entry)
        return entries

    def emit(self, event: Event) -> None:
        self._unwritten.append(entry := self._chain(event))
        self._announce(entry)
        self._timer = self._timer or asyncio.get_running_loop().call_later(FLUSH_SECONDS, self._flush_later)

    async def history(self) -> list[Entry]:
        await self.commit()
        return await patiently(lambda: self.store.entries(self.status.id))

    def note(self, text: str) -> None:
        self.emit(Noted(text=text))

    async def commit(self, status: bool = False, **columns: str | None) -> None:
        await patiently(lambda: self.flush(status, **columns))

    def flush(self, status: bool = False, **columns: str | None) -> None:
        status = status or time.monotonic() - self._status_written > STATUS_SECONDS
        self.store.append(self.status.id, self.epoch, self._unwritten, self.status if status else None, columns)
        self._unwritten = []
        if status:
            self._status_written = time.monotonic()

    async def end(self, event: RunEnded, sign: Callable[[str, list[str]], str]) -> None:
        self.close()
        self._unwritten.append(entry := self._chain(event))
        await self.commit(True, seal=sign(self.status.id, self.digests), handle=None, slot=None)
        self._announce(entry)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _flush_later(self) -> None:
        self._timer = None
        with contextlib.suppress(Stop):  # The events stay unwritten, so the commit before the next effect raises.
            self.flush(status=True)

    def _announce(self, entry: Entry) -> None:
        for listener in self.listeners:
            listener(entry)

    def _chain(self, event: Event) -> Entry:
        now, seq = datetime.now(UTC), len(self.digests) + 1
        fields = {
            "schema": SCHEMA_VERSION,
            "run": self.status.id,
            "seq": seq,
            "time": now.isoformat(),
            "previous": self.digests[-1] if self.digests else None,
            "type": type(event).__name__,
            "data": (data := event.model_dump(exclude_none=True)),
        }
        if not self.secrets.is_clean(line := as_line(fields)) and (scrubbed := self.secrets.scrub(data)) != data:
            event, line = type(event).model_validate(scrubbed), as_line(fields | {"data": scrubbed})
        self.digests.append(digest(line))
        self.status.apply(entry := Entry(self.status.id, seq, now, event, line))
        return entry
