"""Which replica has which Run.

Each Run has a Lease that names its replica, and each replica renews one Lease of its own. A Run's Lease holds for as
long as its replica's does, so the API server sees one write a replica every few seconds, and not one a Run.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime

from orchestrator.sandbox.kubernetes.api import Api, ApiError, Mirror
from orchestrator.spec.data import Json

LABEL = "orchestrator.dev/lease"
log = logging.getLogger(__name__)


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Leases:
    def __init__(self, api: Api, namespace: str, replica: str, duration: float, on_change: Callable[[], None]) -> None:
        self.api, self.namespace, self.replica, self.duration, self.wake = api, namespace, replica, duration, on_change
        self.path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self.mirror = Mirror(api, self.path, self.on_change, LABEL)
        self.heard: dict[str, tuple[str, float]] = {}

    def on_change(self, lease: Json) -> None:
        # Age is measured on our own clock, from when a renewal was seen, since clocks differ between machines.
        if lease["metadata"]["labels"][LABEL] == "replica":
            name, renewed = lease["spec"]["holderIdentity"], lease["spec"]["renewTime"]
            if self.heard.get(name, ("", 0))[0] != renewed:
                self.heard[name] = renewed, time.monotonic()
        self.wake()

    def is_alive(self, replica: str) -> bool:
        is_there = f"{self.namespace}/replica-{replica}" in self.mirror.items
        return replica == self.replica or (is_there and time.monotonic() - self.heard[replica][1] < self.duration)

    def of_runs(self) -> dict[str, Json]:
        leases = (lease for lease in self.mirror.items.values() if lease["metadata"]["labels"][LABEL] == "run")
        return {lease["metadata"]["name"].removeprefix("run-"): lease for lease in leases}

    async def create(self, kind: str, name: str, spec: Json) -> Json | None:
        metadata = {"name": f"{kind}-{name}", "labels": {LABEL: kind}}
        return await self.api.attempt(
            "POST", self.path, {"metadata": metadata, "spec": {"holderIdentity": self.replica, **spec}}
        )

    async def renew(self) -> None:
        spec = {"renewTime": now(), "leaseDurationSeconds": round(self.duration)}
        if not await self.api.attempt("PATCH", f"{self.path}/replica-{self.replica}", {"spec": spec}):
            await self.create("replica", self.replica, spec)

    async def keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(self.duration / 4)
            try:
                await self.renew()
                for dead in [replica for replica in self.heard if not self.is_alive(replica)]:
                    await self.resign(dead)
            except ApiError as error:
                log.warning("this replica's Lease could not be renewed: %s", error)

    async def resign(self, replica: str) -> None:
        await self.api.attempt("DELETE", f"{self.path}/replica-{replica}")

    async def acquire(self, run_id: str, held: Json | None) -> Json | None:
        """Of replicas that try at once, one gets it."""
        if not held:
            return await self.create("run", run_id, {"acquireTime": now()})
        spec = {
            "holderIdentity": self.replica,
            "acquireTime": now(),
            "leaseTransitions": held["spec"].get("leaseTransitions", 0) + 1,
        }
        unchanged = {"resourceVersion": held["metadata"]["resourceVersion"]}
        return await self.api.attempt("PATCH", f"{self.path}/run-{run_id}", {"metadata": unchanged, "spec": spec})

    async def release(self, lease: Json) -> None:
        unchanged = {"preconditions": {"resourceVersion": lease["metadata"]["resourceVersion"]}}
        await self.api.attempt("DELETE", f"{self.path}/{lease['metadata']['name']}", unchanged)
