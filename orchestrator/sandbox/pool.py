"""Sandboxes that are started before a Run asks for one. Each is used once."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Generic, Protocol, TypeVar

from orchestrator.errors import Stop
from orchestrator.sandbox.backend import Blueprint

REFILL_SECONDS, RETRY_SECONDS = 1, 10
Wanted = list[tuple[Blueprint, int]]
log = logging.getLogger(__name__)


class Warm(Protocol):
    blueprint: Blueprint

    @property
    def is_usable(self) -> bool: ...

    async def warm_up(self) -> None: ...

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
        self.warm[shape].append(sandbox)
