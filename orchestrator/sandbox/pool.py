"""Sandboxes that are started before a Run asks for one. Each is used once."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from orchestrator.errors import Stop
from orchestrator.sandbox.backend import Blueprint, Streams
from orchestrator.supervisor.protocol import UNCLAIMED_SECONDS

REFILL_SECONDS, RETRY_SECONDS = 1, 10
Wanted = list[tuple[Blueprint, int]]
log = logging.getLogger(__name__)


class Warm(ABC):
    blueprint: Blueprint
    opened: Streams | None = None
    """A connection that nobody has used yet."""
    warm_since = 0.0

    @property
    def is_usable(self) -> bool:
        is_fresh = time.monotonic() - self.warm_since < UNCLAIMED_SECONDS - 60
        return bool(is_fresh and self.opened and not self.opened[0].at_eof())

    @abstractmethod
    async def warm_up(self) -> None:
        """Starts it, and opens that connection."""

    @abstractmethod
    async def remove(self) -> None: ...


W = TypeVar("W", bound=Warm)


class Pool(Generic[W]):
    def __init__(self, shape: Callable[[Blueprint], str], new: Callable[[Blueprint], W]) -> None:
        """A shape covers all of a sandbox, so that a warm one is never used for a Run that asks for anything else."""
        self.shape, self.new = shape, new
        self.warm: dict[str, list[W]] = defaultdict(list)

    def __len__(self) -> int:
        return sum(map(len, self.warm.values()))

    def take(self, blueprint: Blueprint) -> W | None:
        warm = self.warm.get(self.shape(blueprint), []) if self.warm else []
        if ready := next((sandbox for sandbox in warm if sandbox.is_usable), None):
            warm.remove(ready)
            ready.blueprint = blueprint
        return ready

    async def keep_filled(self, wanted: Callable[[], Awaitable[Wanted]]) -> None:
        last_problem = None
        while True:
            try:
                await self.fill(await wanted())
                last_problem = None
            except Stop as problem:
                if last_problem != (last_problem := problem.message):
                    log.warning("the pool cannot be filled: %s", problem)
                await asyncio.sleep(RETRY_SECONDS)
            await asyncio.sleep(REFILL_SECONDS)

    async def fill(self, wanted: Wanted) -> None:
        by_shape = {self.shape(blueprint): (blueprint, size) for blueprint, size in wanted}
        for shape, sandbox in [(shape, sandbox) for shape, warm in self.warm.items() for sandbox in warm]:
            if sandbox in self.warm[shape] and not (shape in by_shape and sandbox.is_usable):
                self.warm[shape].remove(sandbox)
                await sandbox.remove()
        adding = [
            self.add(shape, self.new(blueprint))
            for shape, (blueprint, size) in by_shape.items()
            for _ in range(size - len(self.warm[shape]))
        ]
        for outcome in await asyncio.gather(*adding, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome if isinstance(outcome, Stop) else Stop("SandboxUnavailable", type(outcome).__name__)

    async def add(self, shape: str, sandbox: W) -> None:
        try:
            await sandbox.warm_up()
        except BaseException:
            await sandbox.remove()
            raise
        sandbox.warm_since = time.monotonic()
        self.warm[shape].append(sandbox)
