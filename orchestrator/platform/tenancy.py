"""Turns a tenant's Run object into a plan. Nothing that a tenant writes is trusted."""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pydantic import ValidationError

from orchestrator.controller.plan import Plan, Planner, read_secrets
from orchestrator.errors import InvalidInput, NotFound
from orchestrator.llm.prices import pricing
from orchestrator.platform.settings import AllowedEndpoint, Settings, Tenant
from orchestrator.sandbox.kubernetes.api import Api, Mirror
from orchestrator.spec.base import API_VERSION, Manifest
from orchestrator.spec.catalog import Catalog, named
from orchestrator.spec.data import Json
from orchestrator.spec.globs import word_glob
from orchestrator.spec.load import KINDS, M, Sourced, explain, load
from orchestrator.spec.mcp import McpServerSpec
from orchestrator.spec.model import Model, ModelSpec
from orchestrator.spec.run import Input, Run

OBJECT_NAME = re.compile(r"[a-z0-9][-.a-z0-9]*").fullmatch


def qualified(value: Any, namespace: str) -> Any:
    """Binds each secretKeyRef to the namespace of the manifest that holds it, before anything is merged."""
    if isinstance(value, list):
        return [qualified(item, namespace) for item in value]
    if not isinstance(value, dict):
        return value
    bound = {name: qualified(item, namespace) for name, item in value.items()}
    if isinstance(reference := bound.get("secretKeyRef"), dict) and "name" in reference:
        bound["secretKeyRef"] = {**reference, "name": f"{namespace}/{reference['name']}"}
    return bound


def manifest_of(kind: str, item: Json, is_trusted: bool) -> Sourced[Manifest]:
    metadata = {name: item["metadata"][name] for name in ("name", "namespace", "labels") if name in item["metadata"]}
    source = f"the {kind} {metadata['namespace']}/{metadata['name']}"
    spec = item["spec"] if kind == "Run" else qualified(item["spec"], metadata["namespace"])
    data = {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}
    try:
        return Sourced(
            KINDS[kind].model_validate(data, context={"remote": not is_trusted}, by_name=False, by_alias=True), source
        )
    except ValidationError as error:
        raise InvalidInput(f"{source}: {explain(error.errors()[0])[1]}") from None


def allowed_endpoint(tenant: Tenant, url: str, what: str) -> AllowedEndpoint:
    is_plain = not re.search(r"\.\.|[\\#\s]", unquote(unquote(url)))
    for endpoint in tenant.endpoints if is_plain else ():
        if f"{url.partition('?')[0]}/".startswith(endpoint.url.rstrip("/") + "/"):
            return endpoint
    raise InvalidInput(f"{what} is not at one of the endpoints that the platform allows this tenant")


def require_direct(spec: ModelSpec | McpServerSpec, what: str) -> None:
    """Either could take the request past the endpoint that is allowed."""
    if spec.proxy or "host" in map(str.lower, (*spec.headers, *spec.secret_headers)):
        raise InvalidInput(f"{what}: a tenant's endpoint cannot have a proxy or a Host header")


class ClusterCatalog(Catalog):
    """The tenant's own objects, then the platform's, then the bundled ones."""

    def __init__(
        self,
        own: list[Sourced[Manifest]],
        platform: list[Sourced[Manifest]],
        broken: Mapping[tuple[str, str], str],
        tenant: Tenant | None,
    ):
        super().__init__()
        self.layers, self.broken, self.tenant = [own, platform, self.layers[-1]], broken, tenant

    def find(self, kind: type[M], name: str) -> Sourced[M]:
        # Falling through to the platform's object of that name would be a silent change of rules.
        if problem := self.broken.get((kind.__name__, name)):
            raise NotFound(problem)
        return named(self.visible(kind), kind, name)

    def model(self, name: str) -> Sourced[Model] | None:
        if not self.tenant and name == "default" and not any(e.manifest.name == name for e in self.visible(Model)):
            return None
        entry = self.find(Model, name)
        spec = entry.manifest.spec
        if self.tenant and entry in self.layers[0]:
            if spec.replay:
                raise InvalidInput(f"{entry.source}: a tenant's Model cannot be a replay")
            require_direct(spec, entry.source)
            price = allowed_endpoint(self.tenant, spec.base_url, entry.source).price
            return Sourced(entry.manifest.changed(spec=spec.changed(price=price)), entry.source)
        if self.tenant and not word_glob(*self.tenant.models)(name):
            raise InvalidInput(
                f"the Model {name} is not among this tenant's: {', '.join(self.tenant.models) or 'none'}"
            )
        return entry


class Tenancy:
    def __init__(self, api: Api, settings: Settings, mirrors: Mapping[str, Mirror]) -> None:
        self.api, self.settings, self.mirrors = api, settings, mirrors
        self.parsed: dict[tuple[str, int], Sourced[Manifest]] = {}
        from_chart = [entry.manifest for entry in load(Path(settings.manifests))] if settings.manifests else []
        items = [
            (m.kind, m.dump(exclude_unset=True) | {"metadata": {"name": m.name, "namespace": settings.namespace}})
            for m in from_chart
        ]
        self.from_chart = [manifest_of(kind, item, is_trusted=True) for kind, item in items]

    def objects_in(self, namespace: str, broken: dict[tuple[str, str], str]) -> Iterator[Sourced[Manifest]]:
        for kind, mirror in self.mirrors.items():
            for item in (item for item in mirror.items.values() if item["metadata"]["namespace"] == namespace):
                try:
                    if (key := (item["metadata"]["uid"], item["metadata"]["generation"])) not in self.parsed:
                        self.parsed[key] = manifest_of(kind, item, is_trusted=namespace == self.settings.namespace)
                    yield self.parsed[key]
                except InvalidInput as error:
                    broken[kind, item["spec"].get("name") or item["metadata"]["name"]] = error.message

    async def plan(self, item: Json, coming: Iterable[Sourced[Manifest]] = ()) -> Plan:
        """Raises NotFound while something that the Run names is missing. `coming` are objects about to be applied."""
        namespace = item["metadata"]["namespace"]
        tenant, ours, theirs = (
            self.settings.tenants[namespace],
            dict[tuple[str, str], str](),
            dict[tuple[str, str], str](),
        )
        platform = [*self.from_chart, *self.objects_in(self.settings.namespace, ours)]
        operator = ClusterCatalog([], platform, ours, None)
        own = {(entry.manifest.kind, entry.manifest.name): entry for entry in self.objects_in(namespace, theirs)}
        for other in coming:
            own[key := (other.manifest.kind, other.manifest.name)] = other
            theirs.pop(key, None)
        catalog = ClusterCatalog(list(own.values()), platform, ours | theirs, tenant)
        ceiling = operator.policy(tenant.ceiling)
        # Whatever the ceiling says, the judge is a Model of the platform's.
        caps = ceiling.spec.caps.changed(judge=ceiling.spec.caps.judge or "default")
        planner = Planner(
            catalog, operator, has_secrets=False, ceiling=replace(ceiling, spec=ceiling.spec.changed(caps=caps))
        )

        run = manifest_of("Run", item, is_trusted=False).manifest
        assert isinstance(run, Run)
        checks = [
            check.changed(inputs=await self.inputs(check.inputs, namespace, tenant)) if check.inputs else check
            for check in run.spec.checks
        ]
        spec = run.spec.changed(inputs=await self.inputs(run.spec.inputs, namespace, tenant), checks=checks)
        plan = planner.resolve(run.changed(spec=spec))
        plan.run = run
        for name, server in plan.servers.items():
            is_own = ("McpServer", name) in own
            if is_own and server.url:
                require_direct(server, f"the McpServer {name}")
                allowed_endpoint(tenant, server.url, f"the McpServer {name}")
            if server.inputs:
                place = (namespace, tenant) if is_own else (self.settings.namespace, None)
                plan.servers[name] = server.changed(inputs=await self.inputs(server.inputs, *place))
        if plan.spec.reviewed and "resultJudge" not in plan.models:
            raise NotFound("the platform has no Model named default to be the judge")
        planner.require_judges(plan)
        for model in (entry.manifest.spec for entry in plan.models.values()):
            if tenant.budget.cost_usd and model.model and not pricing(model):
                raise InvalidInput(
                    f"this tenant's budget is in dollars, and the platform has no price for {model.model}"
                )
        await self.fetch_secrets(plan)
        return plan

    async def read(self, kind: str, namespace: str, name: str) -> Json:
        found = OBJECT_NAME(name) and await self.api.attempt(
            "GET", f"/api/v1/namespaces/{namespace}/{kind.lower()}s/{name}"
        )
        if not found:
            raise NotFound(f"there is no {kind} {name} in {namespace}")
        return found

    async def inputs(self, inputs: Iterable[Input], namespace: str, tenant: Tenant | None) -> list[Input]:
        """With the contents of ConfigMaps written in, so that they are pinned."""
        resolved = []
        for source in inputs:
            if source.git and tenant:
                allowed_endpoint(tenant, source.git.url, "the git input")
            if not source.config_map:
                resolved.append(source)
                continue
            found = await self.read("ConfigMap", namespace, source.config_map)
            files = {name: base64.b64encode(text.encode()).decode() for name, text in found.get("data", {}).items()}
            resolved += [
                Input(base64=data, to=f"{source.to}/{name}")
                for name, data in (files | found.get("binaryData", {})).items()
            ]
        return resolved

    async def fetch_secrets(self, plan: Plan) -> None:
        for reference in plan.secret_references():
            if key := reference.secret_key_ref:
                namespace, _, name = key.name.partition("/")
                if not (value := (await self.read("Secret", namespace, name)).get("data", {}).get(key.key)):
                    raise NotFound(f"the Secret {name} in {namespace} has no key {key.key}")
                plan.secrets.fetched[f"{key.name}/{key.key}"] = base64.b64decode(value).decode(errors="replace").strip()
        read_secrets(plan)
