"""Wakes requests that wait for events. One query serves them all, whichever process wrote the events."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from fastapi.concurrency import run_in_threadpool

from orchestrator.errors import Stop
from orchestrator.record.store import Store

T = TypeVar("T")
POLL_SECONDS = 0.025


class Changes:
    polling: asyncio.Task[None] | None = None
    is_closed = False

    def __init__(self, store: Store) -> None:
        self.store = store
        self.waiting: dict[str | None, set[asyncio.Event]] = defaultdict(set)

    async def news(self, read: Callable[[], T], is_news: Callable[[T], object], run_id: str | None, wait: float) -> T:
        """Reads again whenever that Run, or any, has new events, for at most `wait` seconds."""
        if is_news(found := await run_in_threadpool(read)) or not wait:
            return found
        self.waiting[run_id].add(changed := asyncio.Event())
        changed.set()  # Something may have come since that first reading.
        try:
            if not self.polling or self.polling.done():
                self.polling = asyncio.create_task(self.poll(await run_in_threadpool(self.store.last_cursor)))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    while not is_news(found) and not self.is_closed and await changed.wait():
                        changed.clear()
                        found = await run_in_threadpool(read)
            return found
        finally:
            self.waiting[run_id].remove(changed)
            if not self.waiting[run_id]:
                del self.waiting[run_id]

    async def poll(self, cursor: int) -> None:
        while self.waiting:
            await asyncio.sleep(POLL_SECONDS)
            with contextlib.suppress(Stop):
                if changed := await run_in_threadpool(self.store.changed, cursor):
                    cursor = max(changed.values())
                    self.wake(None, *changed)

    def wake(self, *run_ids: str | None) -> None:
        for event in (event for run_id in run_ids for event in self.waiting.get(run_id, ())):
            event.set()

    def close(self) -> None:
        self.is_closed = True
        self.wake(*self.waiting)
