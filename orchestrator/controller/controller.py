"""Runs many Runs in one process."""

import asyncio
import contextlib
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Self, cast

from orchestrator.controller.execution import Execution
from orchestrator.controller.handle import Handle
from orchestrator.controller.models import Models
from orchestrator.controller.owners import Owner, sweep
from orchestrator.controller.plan import Plan, read_secrets
from orchestrator.errors import InvalidInput, Stop
from orchestrator.record.audit import Signer
from orchestrator.record.events import ApprovalAnswered
from orchestrator.record.past import Past
from orchestrator.record.recorder import Listener, Recorder
from orchestrator.record.status import Status
from orchestrator.record.store import Store
from orchestrator.sandbox.backend import Backend, BackendName
from orchestrator.sandbox.choose import choose_backend
from orchestrator.sandbox.git import require_git
from orchestrator.spec.data import Json

INBOX_SECONDS = 0.1


class Controller:
    def __init__(
        self, store: Store, backend: BackendName | Backend, parallel: int, listeners: Iterable[Listener] = ()
    ) -> None:
        self.store, self.chosen, self.listeners = store, backend, list(listeners)
        self.keeps_results_in_store = not isinstance(backend, str)  # A replica's own disk goes with it.
        self.models, self.signer = Models(store), Signer(store.folder)
        self.slots = asyncio.Semaphore(parallel)
        self.executions: dict[str, Execution] = {}
        self.backends: dict[str, asyncio.Task[Backend]] = {}

    async def __aenter__(self) -> Self:
        require_git()
        self.reading = asyncio.create_task(self.read_inbox())
        return self

    async def __aexit__(self, *_: object) -> None:
        self.reading.cancel()
        await self.models.close()

    async def backend(self, name: str | None = None) -> Backend:
        """A Run that is resumed names the one that has its sandbox."""
        if not isinstance(self.chosen, str):
            return self.chosen
        choosing = self.backends.get(name := name or self.chosen)
        if not choosing or (choosing.done() and choosing.exception()):  # A server outlives an absent daemon.
            choosing = self.backends[name] = asyncio.create_task(choose_backend(cast(BackendName, name)))
        return await asyncio.shield(choosing)

    def submit(self, plan: Plan, out: Path, run_id: str | None = None, slot: int | None = None) -> asyncio.Task[Status]:
        recorder = Recorder(self.store, run_id or secrets.token_hex(6), plan.secrets, self.listeners)
        handle = Handle.of(plan, str(out.absolute()))
        handle.backend = self.chosen if isinstance(self.chosen, str) else None  # for a resume before it has started
        recorder.create(plan.run, self.signer.encrypt(handle.packed()), slot)
        return self.start(Execution(plan, handle, recorder, self, Past()))

    def stored_handle(self, run_id: str) -> Handle:
        if not (stored := self.store.handle(run_id)):
            raise InvalidInput(f"the Run {run_id} has already ended")
        return Handle.model_validate_json(self.signer.decrypt(stored))

    def resume(self, run_id: str) -> asyncio.Task[Status]:
        plan = self.stored_handle(run_id).plan()
        read_secrets(plan)  # A Run that cannot go on here must stay free for others.
        self.adopt(run_id)
        recorder = Recorder(self.store, run_id, plan.secrets, self.listeners)
        past = Past(recorder.take_over())
        handle = self.stored_handle(run_id)  # Only now can the last controller no longer change it.
        return self.start(Execution(plan, handle, recorder, self, past))

    def adopt(self, run_id: str) -> None:
        """Raises if another process may still have the Run. A replica has asked the Leases already."""

    def start(self, execution: Execution) -> asyncio.Task[Status]:
        self.executions[run_id := execution.recorder.status.id] = execution
        (running := asyncio.create_task(execution.run())).add_done_callback(lambda _: self.executions.pop(run_id))
        return running

    def stop_all(self, stop: Stop) -> None:
        for execution in self.executions.values():
            execution.stop(stop)

    async def wind_down(self, stop: Stop) -> None:
        """Returns once every Run has saved its work, those that come meanwhile too."""
        while self.executions:
            self.stop_all(stop)
            await asyncio.sleep(0.01)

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
                for run_id, message in self.store.receive(self.executions) if self.executions else ():
                    self.deliver(run_id, message)


class LocalController(Controller):
    """Holds its Runs by a file lock, as a replica on Kubernetes holds them by Leases."""

    owns_process = True
    """False where it runs inside someone else's program."""

    async def __aenter__(self) -> Self:
        await asyncio.to_thread(sweep, self.store)
        self.owner, self.unswept = Owner(self.store.folder, self.owns_process), set[str]()
        return await super().__aenter__()

    async def __aexit__(self, *_: object) -> None:
        await super().__aexit__()
        self.owner.close(is_clean=not self.unswept and not self.executions)

    def submit(self, plan: Plan, out: Path, run_id: str | None = None, slot: int | None = None) -> asyncio.Task[Status]:
        self.owner.claim(run_id := run_id or secrets.token_hex(6))
        return super().submit(plan, out, run_id, slot)

    def adopt(self, run_id: str) -> None:
        self.owner.adopt(run_id)
        self.unswept.add(run_id)  # The next sweep makes sure that no sandbox is left, however far this comes.

    def start(self, execution: Execution) -> asyncio.Task[Status]:
        def note_leftovers(task: asyncio.Task[Status]) -> None:
            # If the daemon or the record went away, something is left for a sweep.
            if task.cancelled() or task.exception() or task.result().reason == "SandboxLost":
                self.unswept.add(execution.recorder.status.id)
            self.owner.keep_only(self.unswept | self.executions.keys())

        (running := super().start(execution)).add_done_callback(note_leftovers)
        return running
