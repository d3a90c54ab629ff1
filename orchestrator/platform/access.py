"""The server on a cluster. Kubernetes says who a caller is and what they may do, and each write is made as them."""

import asyncio
import contextlib
import secrets
import time
from datetime import datetime
from typing import Any

from orchestrator.controller.plan import Plan
from orchestrator.errors import Conflict, InvalidInput, Stop, refused_with
from orchestrator.platform.crds import GROUP, collection
from orchestrator.platform.reconciler import Reconciler, has_ended
from orchestrator.platform.statuses import run_id_of
from orchestrator.platform.tenancy import manifest_of
from orchestrator.record.status import NAME_LABEL, Status, StoredRun
from orchestrator.sandbox.kubernetes.api import ApiError, key_of
from orchestrator.server.host import Caller, Right
from orchestrator.spec.base import Manifest
from orchestrator.spec.data import Json, sha256
from orchestrator.spec.load import Sourced
from orchestrator.spec.run import Run

TRUST_SECONDS = 10  # for which a token and the tenants that it may see are not asked after again
MARK = f"{GROUP}/request"
RIGHTS: dict[Right, Json] = {
    "submit": {"verb": "create"},
    "approve": {"verb": "create", "subresource": "approval"},
    "rework": {"verb": "update"},
}


def unrecorded_run(item: Json) -> StoredRun:
    metadata = item["metadata"]
    status = Status.model_validate(
        item.get("status", {}) | Status.new(run_id_of(item)).dump(include={"id", "trace_id"})
    )
    status.created_at = datetime.fromisoformat(metadata["creationTimestamp"])
    shown = {name: metadata[name] for name in ("name", "namespace", "labels") if name in metadata}
    manifest = {"apiVersion": item["apiVersion"], "kind": "Run", "metadata": shown, "spec": item["spec"]}
    labels = metadata.get("labels", {})
    return StoredRun(
        name=metadata["name"], tenant=metadata["namespace"], labels=labels, status=status, manifest=manifest
    )


def as_object(manifest: Manifest, tenant: str) -> Json:
    item = manifest.dump(exclude_unset=True)
    return item | {"metadata": item["metadata"] | {"namespace": tenant}}


def uploads_in(value: Any) -> set[str]:
    if isinstance(value, dict):
        return {value["upload"]} if isinstance(value.get("upload"), str) else uploads_in(list(value.values()))
    return set().union(*map(uploads_in, value)) if isinstance(value, list) else set()


class Cluster:
    sign_in_hint = "Use a Kubernetes token: your OIDC id token, or what `kubectl create token SERVICE_ACCOUNT` prints."

    def __init__(self, reconciler: Reconciler) -> None:
        self.reconciler, self.api, self.settings = reconciler, reconciler.api, reconciler.settings
        self.uploads = self.settings.uploads
        self.known: dict[str, tuple[float, Caller, Json]] = {}
        self.described: dict[str, StoredRun] = {}

    async def review(self, token: str) -> tuple[Caller, Json] | None:
        self.known = {key: found for key, found in self.known.items() if found[0] > time.monotonic()}
        if found := self.known.get(key := sha256(token.encode())):
            return found[1:]
        path = "/apis/authentication.k8s.io/v1/tokenreviews"
        if not (status := (await self.api.call("POST", path, {"spec": {"token": token}}))["status"]).get(
            "authenticated"
        ):
            return None
        user, tenants = status["user"], list(self.settings.tenants)
        seen = None
        if not await self.allows(user, {"verb": "list"}):
            answers = await asyncio.gather(
                *(self.allows(user, {"verb": "list", "namespace": name}) for name in tenants)
            )
            seen = frozenset(name for name, is_allowed in zip(tenants, answers, strict=True) if is_allowed)
        self.known[key] = time.monotonic() + TRUST_SECONDS, (caller := Caller(user["username"], token, seen)), user
        return caller, user

    async def allows(self, user: Json, attributes: Json) -> bool:
        spec: Json = {name: user[name] for name in ("uid", "groups", "extra") if name in user}
        spec |= {"user": user["username"], "resourceAttributes": {"group": GROUP, "resource": "runs", **attributes}}
        review = await self.api.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
        return review["status"]["allowed"] is True

    async def identify(self, token: str) -> Caller | None:
        return found[0] if (found := await self.review(token)) else None

    async def may(self, caller: Caller, right: Right, tenant: str) -> bool:
        found = await self.review(caller.token)
        return bool(
            found and caller.sees(tenant) and await self.allows(found[1], {**RIGHTS[right], "namespace": tenant})
        )

    def tenant_for(self, caller: Caller, named: str | None) -> str:
        choices = [name for name in self.settings.tenants if caller.sees(name)]
        if named and caller.sees(named) and named not in choices:
            raise InvalidInput(f"the namespace {named} is not a tenant of this platform")
        if not named and len(choices) != 1:
            raise InvalidInput(f"name the tenant (--namespace, or metadata.namespace): {', '.join(choices)}")
        return named or choices[0]

    async def write(self, caller: Caller, method: str, path: str, body: Json, **query: str) -> Json:
        try:
            return await self.api.acting_as(caller.token).call(method, path, body, **query)
        except ApiError as error:
            raise error if error.status >= 429 else refused_with(error.status, error.message) from None

    async def apply(self, caller: Caller, item: Json, **query: str) -> Json:
        """Without force, so that what kubectl or GitOps has put there is never changed from here."""
        path = f"{collection(item['kind'], item['metadata']['namespace'])}/{item['metadata']['name']}"
        try:
            return await self.write(caller, "PATCH", path, item, fieldManager="orchestrator", **query)
        except Conflict:
            name = f"{item['kind']} {item['metadata']['name']}"
            raise Conflict(f"the cluster has a different {name}; rename yours, or change it with kubectl") from None

    async def plan(self, caller: Caller, tenant: str, manifests: list[Sourced[Manifest]]) -> list[Plan]:
        items = [as_object(entry.manifest, tenant) for entry in manifests]
        # First the caller's right to each, or a Model could be used to learn which Secrets there are.
        given = [await self.apply(caller, item, dryRun="All") for item in items if item["kind"] != "Run"]
        self.spare_waiting_runs(tenant, given)
        plans, coming = [], [manifest_of(item["kind"], item, is_trusted=False) for item in given]
        for item in (item for item in items if item["kind"] == "Run"):
            await asyncio.sleep(0)
            try:
                plans.append(await self.reconciler.tenancy.plan(item, coming))
            except InvalidInput as error:
                raise InvalidInput(f"the submitted Run {item['metadata']['name']}: {error}") from None
        return plans

    def spare_waiting_runs(self, tenant: str, given: list[Json]) -> None:
        """A Run is pinned only when it starts, and must not find that a later submission has changed its policy."""
        if any(run.tenant == tenant and not run.status.phase.finished for run in self.unrecorded()):
            for item in given:
                if self.reconciler.others[item["kind"]].items.get(key_of(item), item)["spec"] != item["spec"]:
                    name = f"{item['kind']} {item['metadata']['name']}"
                    raise Conflict(f"Runs that wait may need the cluster's {name} as it is; rename yours, or wait")

    async def start(
        self, caller: Caller, tenant: str, manifests: list[Sourced[Manifest]], plans: list[Plan]
    ) -> list[StoredRun]:
        for entry in (entry for entry in manifests if not isinstance(entry.manifest, Run)):
            await self.reconciler.others[entry.manifest.kind].catch_up(
                await self.apply(caller, as_object(entry.manifest, tenant))
            )
        created: list[Json] = []
        try:
            for run in (entry.manifest for entry in manifests if isinstance(entry.manifest, Run)):
                created.append(await self.create(caller, as_object(run, tenant)))
        except Stop:
            for item in created:
                await self.api.attempt("DELETE", f"{collection('Run', tenant)}/{item['metadata']['name']}")
            raise
        await self.reconciler.runs.catch_up(created[-1])
        return list(map(unrecorded_run, created))

    async def create(self, caller: Caller, item: Json) -> Json:
        """The same file can be run again and again, as it can on one machine."""
        metadata, path, mark = item["metadata"], collection("Run", item["metadata"]["namespace"]), secrets.token_hex(8)
        metadata["annotations"] = {**metadata.get("annotations", {}), MARK: mark}
        renamed = {
            "name": f"{metadata['name'][:56].rstrip('-.')}-{mark[:6]}",
            "labels": {**metadata.get("labels", {}), NAME_LABEL: metadata["name"]},
        }
        for attempt in (metadata, metadata | renamed):
            with contextlib.suppress(Conflict):
                return await self.write(caller, "POST", path, item | {"metadata": attempt})
            # What has the name may be this very Run, from a request that went through and was sent again.
            found = await self.api.attempt("GET", f"{path}/{attempt['name']}")
            if found and found["metadata"].get("annotations", {}).get(MARK) == mark:
                return found
        raise Conflict(f"the name {renamed['name']} is taken; try again")

    async def cancel(self, caller: Caller, run: StoredRun) -> None:
        item = self.reconciler.runs.items.get(run.reference)
        if not item or run_id_of(item) != run.status.id:
            raise Conflict(f"the object of the Run {run.status.id} was deleted, which cancels it")
        change = {"metadata": {"uid": item["metadata"]["uid"]}, "spec": {"cancel": True}}
        await self.write(caller, "PATCH", f"{collection('Run', run.tenant)}/{run.name}", change)

    def unrecorded(self) -> list[StoredRun]:
        known, fresh = self.described, {}
        for item in list(self.reconciler.runs.items.values()):
            if not item.get("status", {}).get("epoch"):
                key = f"{key_of(item)} {item['metadata']['resourceVersion']}"
                fresh[key] = known.get(key) or unrecorded_run(item)
        self.described = fresh
        return sorted(fresh.values(), key=lambda run: (run.status.created_at, run.name), reverse=True)

    def needed_uploads(self) -> set[str]:
        unfinished = [item for item in self.reconciler.runs.items.values() if not has_ended(item)]
        return uploads_in([item["spec"] for item in (*unfinished, *self.reconciler.others["McpServer"].items.values())])
