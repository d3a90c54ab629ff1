"""The Python API. `import orchestrator` offers all of it."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import cast, get_args

from orchestrator.controller.results import PATCH
from orchestrator.desk.desk import Desk
from orchestrator.desk.launch import Driver, Here, all_ends, launcher
from orchestrator.errors import InvalidInput, NotFound, Phase, Stop
from orchestrator.locations import home, whoami
from orchestrator.record.events import Entry
from orchestrator.record.status import Status, StoredRun
from orchestrator.sandbox.backend import BackendName
from orchestrator.spec.base import Manifest
from orchestrator.spec.catalog import Catalog
from orchestrator.spec.data import Json
from orchestrator.spec.documents import Document
from orchestrator.spec.load import Sourced, from_options, load, validate
from orchestrator.spec.run import Run, RunSpec

StrPath = str | os.PathLike[str]
Given = StrPath | Sourced[Manifest] | Manifest | RunSpec | Json
"""A file or folder of manifests, a manifest, or a Run's spec."""
log = logging.getLogger("orchestrator")


@dataclass(frozen=True)
class Result:
    name: str
    status: Status

    @property
    def succeeded(self) -> bool:
        return self.status.phase is Phase.Succeeded

    @property
    def report(self) -> str:
        return self.status.report

    @property
    def folder(self) -> Path:
        if not self.status.results:
            raise NotFound(f"the Run {self.status.id} has no results: {self.status.message}")
        return Path(self.status.results)

    @property
    def patch(self) -> Path:
        """For `git apply`."""
        return self.folder / PATCH

    def output(self, path: str) -> Path:
        if not (file := self.folder / "outputs" / path).is_file():
            raise NotFound(f"the Run {self.status.id} has no output {path}; it ended {self.status.phase}")
        return file


def manifests(given: Given, name: str) -> list[Sourced[Manifest]]:
    match given:
        case Sourced():
            return [given]
        case Manifest():
            return [Sourced(given, f"the {given.kind} {given.name}")]
        case RunSpec():
            return manifests(given.dump(exclude_unset=True), name)
        case dict() if "kind" in given:
            return [Sourced(validate(Document("manifest", dict(given), {(): 1}), Path()), "the manifest")]
        case dict():
            return [from_options(Run, name, given, "the spec")]
        case str() | os.PathLike() if os.path.exists(given):
            return load(Path(given))
    raise InvalidInput(f"{given!r:.100} is no file, manifest or spec; a task is given as {{'task': TEXT}}")


async def run_all(
    *given: Given,
    name: str = "task",
    out: StrPath = "results",
    backend: BackendName | None = None,
    parallel: int = 32,
    ceiling: StrPath | None = None,
    server: str | None = None,
    token: str | None = None,
    tenant: str | None = None,
    on_event: Callable[[Entry], None] | None = None,
) -> list[Result]:
    """Runs every Run that is given, and returns how each ended. If this is cancelled, they stop and keep their work.

    Raises InvalidInput if one cannot start. `name` is for a Run that is given as a spec.
    """
    catalog = Catalog(entry for one in given for entry in manifests(one, name))
    if not (runs := catalog.own(Run)):
        raise InvalidInput("there is no Run to run")
    if parallel < 1:
        raise InvalidInput("parallel must be at least 1")
    cap = ceiling or os.environ.get("ORCHESTRATOR_CEILING")
    if (chosen := backend or os.environ.get("ORCHESTRATOR_BACKEND") or "auto") not in get_args(BackendName):
        raise InvalidInput(f"there is no backend {chosen!r}; choose from {', '.join(get_args(BackendName))}")
    starter = launcher(
        server,
        catalog,
        Path(cap) if cap else None,
        tenant,
        Path(out),
        log.warning,
        cast(BackendName, chosen),
        parallel,
        token,
    )
    if isinstance(starter, Here):
        starter.owns_process = False
    drivers: asyncio.Future[Driver] = asyncio.Future()

    async def see_through() -> list[StoredRun]:
        launch = await asyncio.to_thread(starter.launch, runs)
        async with launch([harmless(on_event)] if on_event else []) as (driver, ends):
            drivers.set_result(driver)
            return await all_ends(ends)

    ending = asyncio.create_task(see_through())
    try:
        return [Result(end.name, end.status) for end in await asyncio.shield(ending)]
    except asyncio.CancelledError:
        stop = Stop("Cancelled", "cancelled by the program that started it")
        drivers.add_done_callback(lambda found: found.result().stop_all(stop))
        with contextlib.suppress(Stop):
            await ending
        raise


def harmless(listener: Callable[[Entry], None]) -> Callable[[Entry], None]:
    """A listener is called in the middle of recording, which no mistake of its own may upset."""

    def listen(entry: Entry) -> None:
        try:
            listener(entry)
        except Exception:
            log.exception("on_event failed")

    return listen


def run(
    *given: Given,
    name: str = "task",
    out: StrPath = "results",
    backend: BackendName | None = None,
    ceiling: StrPath | None = None,
    server: str | None = None,
    token: str | None = None,
    tenant: str | None = None,
    on_event: Callable[[Entry], None] | None = None,
) -> Result:
    """Runs one Run to its end. Inside an event loop, as in a notebook, await `run_all` instead."""
    with contextlib.suppress(RuntimeError):
        asyncio.get_running_loop()
        raise InvalidInput("inside an event loop, use `await orchestrator.run_all(...)`")
    entries = [entry for one in given for entry in manifests(one, name)]
    if (count := sum(isinstance(entry.manifest, Run) for entry in entries)) != 1:
        raise InvalidInput(f"run takes one Run, and was given {count}; see run_all")
    running = run_all(
        *entries,
        out=out,
        backend=backend,
        ceiling=ceiling,
        server=server,
        token=token,
        tenant=tenant,
        on_event=on_event,
    )
    return asyncio.run(running)[0]


def connect(server: str | None = None, token: str | None = None) -> Desk:
    """To list, follow, cancel and approve Runs: those of a server, or of this machine."""
    from orchestrator.desk.local import LocalDesk
    from orchestrator.desk.remote import RemoteDesk
    from orchestrator.record.store import Store

    return RemoteDesk(server, token) if server else LocalDesk(Store(home()), whoami())
