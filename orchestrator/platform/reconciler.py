"""Makes the cluster's Run objects happen. Every replica runs this, and the Leases keep them out of each other's way."""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict, deque
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.controller.controller import Controller
from orchestrator.controller.orphans import end_orphan
from orchestrator.controller.plan import Plan
from orchestrator.errors import HandedOver, InvalidInput, NotFound, Phase, Stop
from orchestrator.platform.crds import collection
from orchestrator.platform.leases import Leases
from orchestrator.platform.settings import Settings
from orchestrator.platform.statuses import publish, run_id_of, unstarted
from orchestrator.platform.tenancy import Tenancy
from orchestrator.record.database import Taken
from orchestrator.record.recorder import Recorder, patiently
from orchestrator.record.redact import Secrets
from orchestrator.record.status import Status
from orchestrator.sandbox.kubernetes.api import Api, Mirror, key_of
from orchestrator.sandbox.kubernetes.backend import KubernetesBackend
from orchestrator.sandbox.kubernetes.pods import REPLICA_LABEL, RUN_LABEL
from orchestrator.spec.data import Json
from orchestrator.spec.units import format_duration, parse_duration

TICK_SECONDS, STATUS_SECONDS, RETRY_SECONDS, SWEEP_SECONDS = 1, 1, 2, 20
QUEUED_WRITES = 20  # in a pass, so that a flood of Runs from one tenant does not hold up the others
log = logging.getLogger(__name__)


def has_ended(item: Json) -> bool:
    return Phase(item.get("status", {}).get("phase", "Pending")).finished


def seconds_since(moment: str) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds()


class Reconciler:
    def __init__(self, api: Api, settings: Settings, controller: Controller, backend: KubernetesBackend) -> None:
        self.api, self.settings, self.controller, self.backend, self.store = (
            api,
            settings,
            controller,
            backend,
            controller.store,
        )
        self.changed = asyncio.Event()
        self.runs = Mirror(api, collection("Run"), lambda _: self.changed.set())
        self.others = {kind: Mirror(api, collection(kind)) for kind in ("Policy", "Model", "McpServer", "Skill")}
        self.leases = Leases(api, settings.namespace, backend.replica, settings.lease_duration, self.changed.set)
        self.tenancy = Tenancy(api, settings, self.others)
        self.active: dict[str, asyncio.Task[None]] = {}
        self.not_before: dict[str, float] = {}
        self.queued: dict[str, int] = {}
        self.swept = self.passed = time.monotonic()

    async def keep_reconciling(self) -> None:
        while True:
            self.changed.clear()
            try:
                await self.reconcile()
            except Stop as problem:  # The API server or the database is away.
                log.warning("%s", problem)
            self.passed = time.monotonic()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.changed.wait(), TICK_SECONDS)

    async def reconcile(self) -> None:
        items, leases = {run_id_of(item): item for item in self.runs.items.values()}, self.leases.of_runs()
        self.not_before = {run_id: at for run_id, at in self.not_before.items() if at > time.monotonic()}
        queues: dict[str, deque[Json]] = defaultdict(deque)
        for run_id in [*leases.keys() - items.keys(), *items]:
            item, lease = items.get(run_id), leases.get(run_id)
            holder = lease["spec"]["holderIdentity"] if lease else self.backend.replica
            if run_id in self.active:
                await self.pass_on_wishes(run_id, item)
            elif run_id in self.not_before or (holder != self.backend.replica and self.leases.is_alive(holder)):
                continue
            elif lease or (item and not has_ended(item) and item.get("status", {}).get("epoch")):
                if lease := await self.leases.acquire(run_id, lease):
                    self.drive(run_id, item, lease, None)
            elif item and has_ended(item):
                await self.expire(item)
            elif item:
                queues[item["metadata"]["namespace"]].append(item)
        await self.admit(queues)
        if time.monotonic() - self.swept > SWEEP_SECONDS:
            await self.sweep(set(leases))

    async def pass_on_wishes(self, run_id: str, item: Json | None) -> None:
        if item and item["spec"].get("cancel"):
            self.controller.deliver(run_id, {"cancel": "cancelled through spec.cancel"})
        elif not item and (execution := self.controller.executions.get(run_id)):
            # Another replica may have seen a new object before our own watch brings it.
            metadata = execution.plan.run.metadata
            found = await self.api.attempt("GET", f"{collection('Run', metadata.namespace)}/{metadata.name}")
            if not found or run_id_of(found) != run_id:
                execution.stop(Stop("Cancelled", "its Run object was deleted"))

    async def expire(self, item: Json) -> None:
        metadata, ttl, ended = item["metadata"], item["spec"].get("ttlAfterFinished"), item["status"].get("finishedAt")
        with contextlib.suppress(ValueError):
            if ttl and ended and seconds_since(ended) > parse_duration(str(ttl)):
                path = f"{collection('Run', metadata['namespace'])}/{metadata['name']}"
                await self.api.attempt("DELETE", path, {"preconditions": {"uid": metadata["uid"]}})

    def overspent(self, namespace: str) -> str | None:
        budget = self.settings.tenants[namespace].budget
        if not (budget.tokens or budget.cost_usd):
            return None
        tokens, cost = self.store.spent(namespace, time.time() - budget.period)
        passed = f"{budget.tokens:,} tokens" if budget.tokens and tokens >= budget.tokens else None
        passed = passed or (f"${budget.cost_usd:g}" if budget.cost_usd and cost >= budget.cost_usd else None)
        return passed and f"the tenant has used its {passed} for {format_duration(budget.period)}"

    async def admit(self, queues: dict[str, deque[Json]]) -> None:
        """The tenant with the fewest Runs going is served first, and each tenant's Runs in their order of arrival."""
        tenants = self.settings.tenants
        for item in [item for queue in queues.values() for item in queue]:
            if (namespace := item["metadata"]["namespace"]) not in tenants:
                await self.tell(item, "NotATenant", f"the namespace {namespace} is not a tenant of this platform")
            if item["spec"].get("cancel"):
                queues[namespace].remove(item)
                await self.end_unstarted(item, Stop("Cancelled", "cancelled through spec.cancel"))
        waiting = {
            name: deque(sorted(queue, key=arrival)) for name, queue in queues.items() if name in tenants and queue
        }
        running = defaultdict(list)
        for execution in self.controller.executions.values():
            running[execution.plan.run.metadata.namespace or ""].append(execution)
        spent = {
            name: message
            for name in (waiting.keys() | running.keys()) & tenants.keys()
            if (message := self.overspent(name))
        }
        for name, message in spent.items():
            for execution in running[name]:
                execution.stop(Stop("BudgetLimit", message))
        slots = self.store.slots() if waiting else {}
        while len(self.active) < self.settings.runs_per_replica and (
            ready := [
                name
                for name, queue in waiting.items()
                if queue and name not in spent and len(slots[name]) < tenants[name].concurrency
            ]
        ):
            name = min(ready, key=lambda name: (len(slots[name]), arrival(waiting[name][0])))
            await self.begin(waiting[name].popleft())
            slots = self.store.slots()
        self.queued = {name: len(waiting.get(name, ())) for name in tenants}
        for name, queue in waiting.items():
            reason, message = ("BudgetExhausted", spent[name]) if name in spent else ("Queued", "it waits for its turn")
            for item in [item for item in queue if item.get("status", {}).get("reason") != reason][:QUEUED_WRITES]:
                await self.tell(item, reason, message)

    async def tell(self, item: Json, reason: str, message: str) -> None:
        await publish(self.api, item, unstarted(item, Phase.Pending, reason, message), 0, self.backend.replica)

    async def end_unstarted(self, item: Json, stop: Stop) -> None:
        if lease := await self.leases.acquire(run_id := run_id_of(item), None):
            if not self.store.status(run_id):
                await publish(
                    self.api, item, unstarted(item, stop.phase, stop.reason, stop.message), 0, self.backend.replica
                )
            await self.leases.release(lease)

    async def begin(self, item: Json) -> None:
        run_id = run_id_of(item)
        self.not_before[run_id] = time.monotonic() + RETRY_SECONDS
        try:
            plan = await self.tenancy.plan(item)
        except NotFound as missing:
            return await self.tell(item, "Waiting", missing.message)
        except InvalidInput as error:
            return await self.end_unstarted(item, error)
        except Stop as problem:
            return await self.tell(item, "Waiting", problem.message)
        except Exception as error:  # One tenant's object must never take the controller down.
            log.exception("cannot plan %s", key_of(item))
            return await self.end_unstarted(item, Stop("InternalError", type(error).__name__))
        if lease := await self.leases.acquire(run_id, None):
            self.drive(run_id, item, lease, self.submit(run_id, plan))
        return None

    def submit(self, run_id: str, plan: Plan) -> asyncio.Task[Status] | None:
        """The database hands out the tenant's slots, so its limit holds across replicas."""
        namespace = plan.run.metadata.namespace or ""
        used = self.store.slots()[namespace]
        for slot in [
            slot for slot in range(min(self.settings.tenants[namespace].concurrency, len(used) + 3)) if slot not in used
        ]:
            with contextlib.suppress(Taken):
                return self.controller.submit(plan, Path(), run_id, slot)
        return None

    def drive(self, run_id: str, item: Json | None, lease: Json, running: asyncio.Task[Status] | None) -> None:
        def on_done(task: asyncio.Task[None]) -> None:
            del self.active[run_id]
            self.not_before[run_id] = time.monotonic() + RETRY_SECONDS
            self.changed.set()
            if not task.cancelled() and (error := task.exception()) and not isinstance(error, HandedOver):
                log.error("the Run %s will be taken up again", run_id, exc_info=error)

        self.active[run_id] = asyncio.create_task(self.see_through(run_id, item, lease, running))
        self.active[run_id].add_done_callback(on_done)

    async def see_through(
        self, run_id: str, item: Json | None, lease: Json, running: asyncio.Task[Status] | None
    ) -> None:
        async def show(status: Status, epoch: int) -> None:
            current = self.runs.items.get(key_of(item)) if item else None
            if current and run_id_of(current) == run_id:
                await publish(self.api, current, status, epoch, self.backend.replica)

        running = running or await self.take_up(run_id)
        if running and (execution := self.controller.executions.get(run_id)):
            while not (await asyncio.wait([running], timeout=STATUS_SECONDS))[0]:
                with contextlib.suppress(Stop):
                    if not execution.recorder.status.phase.finished:  # The end is shown once it is in the record.
                        await show(execution.recorder.status, execution.recorder.epoch)
        if running:
            await running
        if status := await patiently(lambda: self.store.status(run_id)):
            await self.backend.sweep([run_id])
            await show(status, await patiently(lambda: self.store.next_epoch(run_id)))
        elif item and (epoch := item.get("status", {}).get("epoch")):
            await show(unstarted(item, Phase.Error, "ControllerLost", "its record is gone from the database"), epoch)
        await self.leases.release(lease)

    async def take_up(self, run_id: str) -> asyncio.Task[Status] | None:
        status = await patiently(lambda: self.store.status(run_id))
        if not status or status.phase.finished:
            return None
        log.info("taking over the Run %s", run_id)
        try:
            return await patiently(lambda: self.controller.resume(run_id))
        except (InvalidInput, ValueError) as error:
            await end_orphan(Recorder(self.store, run_id, Secrets()), f"no replica can go on with it: {error!s:.300}")
        return None

    async def sweep(self, leased: set[str]) -> None:
        """Removes pods of Runs that nobody has, and the warm pods of replicas that are gone."""
        self.swept = time.monotonic()
        for metadata in [pod["metadata"] for pod in self.backend.mirror.items.values()]:
            run_id = metadata["labels"].get(RUN_LABEL)
            if (
                run_id in leased
                or run_id in self.active
                or seconds_since(metadata["creationTimestamp"]) < SWEEP_SECONDS
            ):
                continue
            if not self.store.handle(run_id) if run_id else not self.leases.is_alive(metadata["labels"][REPLICA_LABEL]):
                await self.backend.delete(metadata["name"])


def arrival(item: Json) -> tuple[str, str]:
    return item["metadata"]["creationTimestamp"], item["metadata"]["name"]
