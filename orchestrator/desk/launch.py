"""Starts Runs, here or on a server. Whoever then watches them need not know which."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from orchestrator.controller.controller import Controller, LocalController
from orchestrator.controller.plan import Plan, Planner
from orchestrator.errors import InvalidInput, Stop
from orchestrator.locations import home
from orchestrator.record.otlp_settings import exporting
from orchestrator.record.recorder import Listener
from orchestrator.record.status import Status, StoredRun
from orchestrator.record.store import Store
from orchestrator.sandbox.backend import BackendName, Say
from orchestrator.spec.catalog import Catalog, ResolvedPolicy
from orchestrator.spec.data import Json
from orchestrator.spec.load import Sourced
from orchestrator.spec.run import Run

if TYPE_CHECKING:
    from orchestrator.desk.there import There


class Driver(Protocol):
    def stop_all(self, stop: Stop) -> None: ...

    def deliver(self, run_id: str, message: Json) -> None: ...


Underway = tuple[Driver, Sequence[Awaitable[StoredRun]]]
Launch = Callable[[list[Listener]], AbstractAsyncContextManager[Underway]]


class Launcher(Protocol):
    kept_out: list[str]
    """Further host paths that never become inputs."""

    def digests(self, runs: list[Sourced[Run]]) -> list[str]:
        """Of what each Run would be pinned to. Raises if one of them could not start."""

    def launch(self, runs: list[Sourced[Run]]) -> Launch: ...

    def resume(self, run: StoredRun) -> Launch: ...


@dataclass
class Here:
    planner: Planner
    out: Path
    say: Say
    backend: BackendName = "auto"
    parallel: int = 32
    owns_process: bool = True
    kept_out: list[str] = field(default_factory=list)
    narrowing: dict[str, ResolvedPolicy] = field(default_factory=dict)
    """By the Run's name."""

    def plans(self, runs: list[Sourced[Run]]) -> list[Plan]:
        plans = [self.planner.plan(entry, self.narrowing.get(entry.manifest.name)) for entry in runs]
        for plan in plans:
            plan.kept_out += self.kept_out
        return plans

    def digests(self, runs: list[Sourced[Run]]) -> list[str]:
        return [plan.digest() for plan in self.plans(runs)]

    def launch(self, runs: list[Sourced[Run]]) -> Launch:
        plans = self.plans(runs)
        return functools.partial(self.control, lambda c: [ended(plan, c.submit(plan, self.out)) for plan in plans])

    def resume(self, run: StoredRun, only_to_stop: Stop | None = None) -> Launch:
        def start(controller: Controller) -> list[Awaitable[StoredRun]]:
            running = controller.resume(run.status.id)
            if only_to_stop:
                controller.stop_all(only_to_stop)
            return [ended(controller.executions[run.status.id].plan, running)]

        return functools.partial(self.control, start)

    @contextlib.asynccontextmanager
    async def control(
        self, start: Callable[[Controller], list[Awaitable[StoredRun]]], listeners: list[Listener]
    ) -> AsyncIterator[Underway]:
        with exporting(self.say) as exporters, contextlib.closing(Store(home())) as store:
            controller = LocalController(store, self.backend, self.parallel, [*listeners, *exporters])
            controller.owns_process = self.owns_process
            async with controller:
                yield controller, start(controller)


async def ended(plan: Plan, running: Awaitable[Status]) -> StoredRun:
    return plan.stored(await running)


async def all_ends(ends: Sequence[Awaitable[StoredRun]]) -> list[StoredRun]:
    """Each Run is seen to its end, even if another fails."""
    found = await asyncio.gather(*ends, return_exceptions=True)
    if error := next((end for end in found if isinstance(end, BaseException)), None):
        raise error
    return [end for end in found if isinstance(end, StoredRun)]


def remote_launcher(
    server: str,
    catalog: Catalog,
    ceiling: Path | None,
    tenant: str | None,
    out: Path,
    say: Say,
    token: str | None = None,
) -> "There":
    from orchestrator.desk.parcel import Parcel
    from orchestrator.desk.remote import RemoteDesk
    from orchestrator.desk.there import There

    if ceiling or catalog.model_name:
        raise InvalidInput("a server has its own ceiling and default model; give neither --ceiling nor --model with it")
    return There(Parcel(RemoteDesk(server, token), catalog, tenant, out, say))


def launcher(
    server: str | None,
    catalog: Catalog,
    ceiling: Path | None,
    tenant: str | None,
    out: Path,
    say: Say,
    backend: BackendName = "auto",
    parallel: int = 32,
    token: str | None = None,
) -> Launcher:
    if server:
        return remote_launcher(server, catalog, ceiling, tenant, out, say, token)
    return Here(Planner(catalog, Catalog.of_operator(ceiling)), out, say, backend, parallel)
