"""Runs many Runs in one process."""

import asyncio
import contextlib
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from orchestrator.controller.execution import Execution
from orchestrator.controller.models import Models
from orchestrator.controller.owners import Owner, sweep
from orchestrator.controller.plan import Plan
from orchestrator.errors import Stop
from orchestrator.record.audit import Signer
from orchestrator.record.events import ApprovalAnswered
from orchestrator.record.recorder import Listener, Recorder
from orchestrator.record.status import Status
from orchestrator.record.store import Store
from orchestrator.sandbox.backend import Backend, BackendName
from orchestrator.sandbox.choose import choose_backend
from orchestrator.sandbox.git import require_git
from orchestrator.spec.base import Json

INBOX_SECONDS = 0.1


class Controller:
    choosing: asyncio.Task[Backend] | None = None

    def __init__(self, store: Store, backend: BackendName, parallel: int, listeners: Iterable[Listener] = ()) -> None:
        self.store, self.backend_name, self.listeners = store, backend, list(listeners)
        self.models, self.signer = Models(store), Signer(store.folder)
        self.slots = asyncio.Semaphore(parallel)
        self.executions: dict[str, Execution] = {}
        self.is_clean = True

    async def __aenter__(self) -> Self:
        require_git()
        await sweep(self.store)
        self.owner = Owner(self.store.folder)
        self.reading = asyncio.create_task(self.read_inbox())
        return self

    async def __aexit__(self, *_: object) -> None:
        self.reading.cancel()
        await self.models.close()
        self.owner.close(self.is_clean and not self.executions)

    async def backend(self) -> Backend:
        self.choosing = self.choosing or asyncio.create_task(choose_backend(self.backend_name))
        return await asyncio.shield(self.choosing)

    def submit(self, plan: Plan, out: Path) -> asyncio.Task[Status]:
        self.owner.claim(run_id := secrets.token_hex(6))
        recorder = Recorder(self.store, run_id, plan.secrets, self.listeners)
        recorder.create(plan.run)
        self.executions[run_id] = Execution(plan, recorder, self, out)
        return asyncio.create_task(self.see_through(run_id))

    async def see_through(self, run_id: str) -> Status:
        status = await self.executions[run_id].run()
        del self.executions[run_id]
        self.is_clean &= status.reason != "SandboxLost"  # If the daemon went away, its containers wait for a sweep.
        return status

    def cancel_all(self, message: str) -> None:
        for execution in self.executions.values():
            execution.stop(Stop("Cancelled", message))

    def deliver(self, run_id: str, message: Json) -> None:
        if not (execution := self.executions.get(run_id)):
            return
        if "cancel" in message:
            execution.stop(Stop("Cancelled", message["cancel"]))
        else:
            execution.approvals.answer(ApprovalAnswered.model_validate(message))

    async def read_inbox(self) -> None:
        while True:
            await asyncio.sleep(INBOX_SECONDS)
            with contextlib.suppress(Stop):  # The Runs meet a broken record themselves, and say so.
                for run_id, message in self.store.receive(self.executions):
                    self.deliver(run_id, message)
