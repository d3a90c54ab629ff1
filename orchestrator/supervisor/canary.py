"""In a pod, only a NetworkPolicy stands between the task and the network. This tests that it really does."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable

ANSWER_SECONDS = 0.5
MISSES = 2  # in a row, since one packet can be lost
GRACE_SECONDS = 10  # Some networks cut a new pod off only a moment after its start.
AGAIN_SECONDS = 2


class Canary:
    """A port of the controller's, which answers whoever can reach it."""

    def __init__(self, address: str, on_breach: Callable[[], object]) -> None:
        self.address, self.on_breach = address, on_breach
        self.reachable = False
        self.proving = asyncio.ensure_future(self.prove()) if address else None

    def aim(self, address: str) -> None:
        self.address = address

    async def answers(self) -> bool:
        host, _, port = self.address.rpartition(":")
        try:
            _, writer = await asyncio.wait_for(asyncio.open_connection(host.strip("[]"), int(port)), ANSWER_SECONDS)
        except (OSError, asyncio.TimeoutError):
            return False
        writer.close()
        return True

    async def prove(self) -> None:
        give_up, misses = time.monotonic() + GRACE_SECONDS, 0
        while misses < MISSES and not self.reachable:
            misses = 0 if await self.answers() else misses + 1
            self.reachable = not misses and time.monotonic() > give_up
            await asyncio.sleep(0 if misses else 0.1)
        self.watching = asyncio.ensure_future(self.watch())

    async def watch(self) -> None:
        """A second NetworkPolicy can open the way again at any time."""
        while not self.reachable:
            await asyncio.sleep(AGAIN_SECONDS)
            self.reachable = await self.answers()
        self.on_breach()

    async def is_reachable(self) -> bool:
        if self.reachable:  # It was, while this pod waited in a pool. Nothing has run in it, so it may try again.
            self.reachable, self.proving = False, asyncio.ensure_future(self.prove())
        if self.proving:
            await self.proving
        return self.reachable
