"""In a pod, only a NetworkPolicy stands between the task and the network. This tests that it really does."""

from __future__ import annotations

import contextlib
import select
import socket
import time
from collections.abc import Callable

from . import loop

ANSWER_SECONDS = 0.5
MISSES = 2  # in a row, since one packet can be lost
GRACE_SECONDS = 10  # Some networks cut a new pod off only a moment after its start.
AGAIN_SECONDS = 2


class Canary:
    """A port of the controller's, which answers whoever can reach it."""

    def __init__(self, address: str, on_breach: Callable[[], object]) -> None:
        self.address, self.on_breach = address, on_breach
        self.reachable = False
        self.proving = loop.Task(self.prove()) if address else None

    def aim(self, address: str) -> None:
        self.address = address

    async def answers(self) -> bool:
        host, _, port = self.address.rpartition(":")
        with contextlib.suppress(OSError), socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.setblocking(False)
            probe.connect_ex((host.strip("[]"), int(port)))
            settled = loop.sleep(ANSWER_SECONDS)
            loop.watch(probe.fileno(), settled.set, select.POLLOUT)
            await settled
            loop.forget(probe.fileno())
            return bool(probe.getpeername())
        return False

    async def prove(self) -> None:
        give_up, misses = time.monotonic() + GRACE_SECONDS, 0
        while misses < MISSES and not self.reachable:
            misses = 0 if await self.answers() else misses + 1
            self.reachable = not misses and time.monotonic() > give_up
            await loop.sleep(0 if misses else 0.1)
        loop.Task(self.watch())

    async def watch(self) -> None:
        """A second NetworkPolicy can open the way again at any time."""
        while not self.reachable:
            await loop.sleep(AGAIN_SECONDS)
            self.reachable = await self.answers()
        self.on_breach()

    async def is_reachable(self) -> bool:
        if self.reachable:  # It was, while this pod waited in a pool. Nothing has run in it, so it may try again.
            self.reachable, self.proving = False, loop.Task(self.prove())
        if self.proving:
            await self.proving
        return self.reachable
