"""A server on one machine, for whoever has its token."""

import asyncio
import contextlib
import fcntl
import hmac
import logging
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from fastapi.concurrency import run_in_threadpool

from orchestrator.controller.controller import LocalController
from orchestrator.controller.models import load_clients
from orchestrator.controller.owners import sweep
from orchestrator.controller.plan import Plan, Planner
from orchestrator.desk.remote import SERVING
from orchestrator.errors import InvalidInput, Phase, Stop, TooMuch
from orchestrator.record.status import StoredRun
from orchestrator.server.host import Caller, Right, UploadLimits
from orchestrator.spec.base import Manifest, read_text
from orchestrator.spec.catalog import Catalog
from orchestrator.spec.load import Sourced
from orchestrator.spec.run import Run

MAX_UNFINISHED, SWEEP_SECONDS, MIN_TOKEN = 10_000, 2, 16
log = logging.getLogger(__name__)


def kept_token(path: Path, variable: str) -> str:
    """Made once and kept, so that clients outlive a restart."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    path.touch(0o600)
    token = os.environ.get(variable, "").strip() or read_text(path).strip() or secrets.token_urlsafe(32)
    if not (len(token) >= MIN_TOKEN and token.isascii() and token.isprintable()):
        raise InvalidInput(f"the token in {variable} or {path} must be one line of at least {MIN_TOKEN} characters")
    path.write_text(token)
    return token


@contextlib.contextmanager
def announcing(home: Path, port: int) -> Iterator[None]:
    """While this is locked, the user's own commands know that the port is ours, and send it the token."""
    with (home / f"{SERVING}{port}").open("w") as mark:
        fcntl.flock(mark, fcntl.LOCK_EX)
        try:
            yield
        finally:
            os.unlink(mark.name)


class Keyholder:
    def __init__(self, token: str, name: str) -> None:
        self.token, self.name = token, name

    async def identify(self, token: str) -> Caller | None:
        return Caller(self.name, token) if hmac.compare_digest(token.encode(), self.token.encode()) else None


class Machine(Keyholder):
    uploads = UploadLimits()
    sign_in_hint = (
        "`orchestrator serve` printed a link that signs you in. The token is in server-token, in its state folder."
    )

    def __init__(
        self, controller: LocalController, token: str, who: str, own: Catalog, operator: Catalog | None
    ) -> None:
        """`own` holds the manifests that the server was started with."""
        super().__init__(token, who)
        self.controller, self.own, self.operator = controller, own, operator
        self.out = controller.store.folder / "results"

    async def may(self, caller: Caller, right: Right, tenant: str) -> bool:
        return True

    def tenant_for(self, caller: Caller, named: str | None) -> str:
        return named or ""

    async def plan(self, caller: Caller, tenant: str, manifests: list[Sourced[Manifest]]) -> list[Plan]:
        def plan_all() -> list[Plan]:
            planner = Planner(catalog := self.own.under(manifests), self.operator)
            return [planner.plan(Sourced(placed(entry.manifest), entry.source)) for entry in catalog.own(Run)]

        def placed(run: Run) -> Run:
            return run.changed(metadata=run.metadata.changed(namespace=tenant)) if tenant else run

        return await run_in_threadpool(plan_all)

    async def start(
        self, caller: Caller, tenant: str, manifests: list[Sourced[Manifest]], plans: list[Plan]
    ) -> list[StoredRun]:
        if len(self.controller.executions) + len(plans) > MAX_UNFINISHED:
            raise TooMuch(f"the server holds at most {MAX_UNFINISHED:,} unfinished Runs")
        started: list[StoredRun] = []
        try:
            for plan in plans:
                self.controller.submit(plan, self.out, run_id := secrets.token_hex(6))
                started.append(plan.stored(self.controller.executions[run_id].recorder.status))
        except Stop:
            for run in started:
                self.controller.deliver(run.status.id, {"cancel": "the rest of its submission could not be stored"})
            raise
        return started

    async def cancel(self, caller: Caller, run: StoredRun) -> None:
        run_id, message = run.status.id, {"cancel": f"cancelled by {caller.name}"}
        if run.status.reason == "Interrupted":
            self.controller.resume(run_id)
        if run_id in self.controller.executions:
            self.controller.deliver(run_id, message)
        else:
            self.controller.store.send(run_id, message)

    def unrecorded(self) -> list[StoredRun]:
        return []

    def needed_uploads(self) -> set[str]:
        return {upload for execution in self.controller.executions.values() for upload in execution.plan.uploads}

    def resume_own(self) -> None:
        """The Runs that an earlier server had when it was killed."""
        for run in reversed(self.controller.store.runs(phases=[Phase.Pending])):
            with contextlib.suppress(Stop):
                if self.controller.stored_handle(run.status.id).out == str(self.out):
                    self.controller.resume(run.status.id)

    async def keep_warm(self, size: int) -> None:
        from orchestrator.sandbox.docker.backend import DockerBackend

        await asyncio.to_thread(load_clients)
        try:
            backend = await self.controller.backend()
        except Stop as problem:
            return log.warning("no Run can start for now: %s", problem)
        return await backend.keep_warm(size) if size and isinstance(backend, DockerBackend) else None

    async def keep_sweeping(self) -> None:
        """Other processes of this user may be killed at any time, and their Runs must not be shown as running."""
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            with contextlib.suppress(Stop):
                await asyncio.to_thread(sweep, self.controller.store)
