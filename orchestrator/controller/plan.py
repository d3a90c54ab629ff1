"""Resolves a Run against the manifests that it names, so that all that can be wrong is found before anything starts."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.request import getproxies_environment

from orchestrator.agent.guest import Guest
from orchestrator.controller.ceiling import Ceiling
from orchestrator.controller.skills import lacking
from orchestrator.errors import InvalidInput
from orchestrator.gate.rules import Policies
from orchestrator.llm.prices import pricing
from orchestrator.locations import version
from orchestrator.record.redact import Secrets
from orchestrator.record.status import Status, StoredRun
from orchestrator.sandbox.egress.destinations import Destinations, origin
from orchestrator.spec.base import SecretRef, read_text, without_credentials
from orchestrator.spec.catalog import Catalog, ResolvedPolicy
from orchestrator.spec.connection import tls_context
from orchestrator.spec.data import Json, sha256
from orchestrator.spec.load import Sourced
from orchestrator.spec.mcp import McpServer, McpServerSpec
from orchestrator.spec.model import Model
from orchestrator.spec.policy import Credential, Files
from orchestrator.spec.run import Input, Run, RunSpec
from orchestrator.spec.skill import SkillSpec

NO_MODEL = "set OPENAI_MODEL (or pass --model) with OPENAI_API_KEY or OPENAI_BASE_URL, or add a Model named default"


@dataclass
class Plan:
    run: Run
    spec: RunSpec
    """The Run's, under the caps of its policies."""
    policies: list[ResolvedPolicy]
    """The Run's own, then the ceiling."""
    rules: Policies
    ceiling: Ceiling
    models: dict[str, Sourced[Model]] = field(default_factory=dict)
    """By job: agent, light, max, commandJudge and resultJudge."""
    skills: list[SkillSpec] = field(default_factory=list)
    servers: dict[str, McpServerSpec] = field(default_factory=dict)
    secrets: Secrets = field(default_factory=Secrets)
    kept_out: list[str] = field(default_factory=list)
    """Host paths that stay out of the inputs, since they would give hidden checks away."""
    guest: Guest | None = None

    @property
    def files(self) -> list[Files]:
        return [policy.spec.files for policy in self.policies]

    @property
    def uploads(self) -> set[str]:
        sources = [*self.spec.all_inputs, *(source for server in self.servers.values() for source in server.inputs)]
        return {source.upload for source in sources if source.upload}

    def stored(self, status: Status) -> StoredRun:
        metadata, manifest = self.run.metadata, self.secrets.scrub(self.run.dump(exclude_unset=True))
        return StoredRun(
            name=metadata.name,
            tenant=metadata.namespace or "",
            labels=metadata.labels,
            status=status,
            manifest=manifest,
        )

    def digest(self) -> str:
        """Of all that decides how the Run goes, but for its inputs and its image."""
        replays = [entry.manifest.spec.replay for entry in self.models.values()]
        pins = [
            version(),
            self.spec.dump(exclude={"inputs": True, "checks": {"__all__": {"inputs"}}}),
            {job: {**pin, "source": None} for job, pin in self.model_pins().items()},
            [read_text(Path(replay.file)) for replay in replays if replay and replay.file],
            [policy.spec.digest for policy in self.policies],
            [skill.digest for skill in self.skills],
            {name: spec.dump() for name, spec in self.servers.items()},
        ]
        return sha256(json.dumps(pins).encode())

    def credentials(self) -> list[Credential]:
        networks = [*(policy.spec.network for policy in self.policies), *(s.network for s in self.servers.values())]
        return [credential for network in networks for credential in network.credentials]

    def secret_references(self) -> Iterator[SecretRef]:
        yield from (credential.secret for credential in self.credentials())
        for model in (entry.manifest.spec for entry in self.models.values()):
            yield from filter(None, (model.api_key, *model.secret_headers.values()))
        for server in self.servers.values():
            yield from (*server.secrets.values(), *server.secret_headers.values())

    def model_pins(self) -> dict[str, Json]:
        pins: dict[str, Json] = {}
        for role, entry in self.models.items():
            spec = entry.manifest.spec
            about = spec.dump(exclude={"headers", "proxy", "base_url"}, exclude_defaults=True)
            about |= {"baseUrl": without_credentials(spec.base_url)} if spec.model else {}
            pins[role] = {"name": entry.manifest.name, "source": entry.source, **about}
        return pins


class Planner:
    def __init__(
        self,
        catalog: Catalog,
        operator: Catalog | None = None,
        has_secrets: bool = True,
        ceiling: ResolvedPolicy | None = None,
    ) -> None:
        """`operator` holds the ceiling. Its judge is looked up there, where a Run's files cannot shadow it."""
        self.catalog, self.operator, self.has_secrets = catalog, operator, has_secrets
        self.ceiling = [ceiling or operator.main_policy("the ceiling")] if operator else []
        self.skills: dict[str, SkillSpec] = {}
        self.resolved: dict[str, tuple[list[ResolvedPolicy], Policies]] = {}

    def plan(self, entry: Sourced[Run], narrowing: ResolvedPolicy | None = None, guest: Guest | None = None) -> Plan:
        """`narrowing` is one more policy that must agree, such as a benchmark task's limit on the network."""
        try:
            plan = self.resolve(entry.manifest, narrowing, guest)
        except InvalidInput as error:
            raise InvalidInput(f"{entry.source}: {error}") from None
        plan.kept_out = revealing_paths(entry)
        return plan

    def resolve(self, run: Run, narrowing: ResolvedPolicy | None = None, guest: Guest | None = None) -> Plan:
        if run.spec.policy not in self.resolved:
            policies = [self.catalog.policy(run.spec.policy), *self.ceiling]
            self.resolved[run.spec.policy] = policies, Policies(policies)
        policies, rules = self.resolved[run.spec.policy]
        if narrowing:
            rules = Policies(policies := [*policies, narrowing])
        if run.spec.cancel:
            raise InvalidInput("spec.cancel is set, so the Run would end before it began")
        ceiling = Ceiling(policies)
        plan = Plan(run, ceiling.run(run.spec), policies, rules, ceiling, guest=guest)
        require_inputs(plan.spec.all_inputs)
        self.add_skills(plan)
        self.add_models(plan)
        self.add_servers(plan)
        if self.has_secrets:
            self.require_judges(plan)
            read_secrets(plan)
        return plan

    def add_skills(self, plan: Plan) -> None:
        for reference in plan.spec.skills:
            if reference not in self.skills:
                self.skills[reference] = self.catalog.skill(reference).manifest.spec
            if (skill := self.skills[reference]).name in (other.name for other in plan.skills):
                raise InvalidInput(f"skills names {skill.name} twice")
            lacking(skill, plan.spec.tools, plan.spec.tools.programs)
            plan.skills.append(skill)

    def add_models(self, plan: Plan) -> None:
        spec = plan.spec
        is_pinned = bool(self.operator and self.ceiling[0].spec.caps.judge)
        judges = self.operator if self.operator and is_pinned else self.catalog
        judge = spec.judge or spec.model
        may_need_judge = any(
            p.spec.default == "judge" or p.spec.unclear == "judge" or any(r.decision == "judge" for r in p.spec.rules)
            for p in plan.policies
        )
        acts = spec.task and not plan.guest
        wanted: dict[str, object] = {
            "agent": acts and self.catalog.model(spec.model),
            **{tier: acts and self.catalog.model(name) for tier, name in spec.routing.dump().items()},
            "commandJudge": may_need_judge and judges.model(judge),
            "resultJudge": spec.reviewed and judges.model(spec.review.model or judge),
        }
        plan.models = {role: model for role, model in wanted.items() if isinstance(model, Sourced)}
        if "cost_usd" in spec.limits.model_fields_set:
            for model in (entry.manifest for entry in plan.models.values()):
                if model.spec.model and not pricing(model.spec):
                    raise InvalidInput(
                        f"costUSD is limited, but {model.spec.model} has no known price; give its Model a `price`"
                    )

    def require_judges(self, plan: Plan) -> None:
        spec = plan.spec
        lacks_agent = spec.task and not plan.guest and "agent" not in plan.models
        if lacks_agent or (spec.reviewed and "resultJudge" not in plan.models):
            raise InvalidInput(f"no model is configured; {NO_MODEL}")
        for line in [*spec.setup, *(spec.script or ())] if "commandJudge" not in plan.models else ():
            if (verdict := plan.rules.decide_command(line)).decision == "judge":
                advice = f"Allow it in the policy, or {NO_MODEL}"
                raise InvalidInput(
                    f"the line {line!r:.100} needs a judge, and there is none: {verdict.explanation}. {advice}"
                )

    def add_servers(self, plan: Plan) -> None:
        for wanted in plan.spec.tools.mcp:
            spec = self.catalog.find(McpServer, wanted.server).manifest.spec
            if wanted.server in plan.servers:
                raise InvalidInput(f"tools.mcp lists the server {wanted.server} twice")
            if spec.command:
                require_inputs(spec.inputs)
                programs = plan.ceiling.programs(spec.programs)
                spec = spec.changed(programs=programs, sandbox=plan.ceiling.sandbox(spec.sandbox, programs))
            elif self.ceiling and not Destinations([self.ceiling[0].spec.network]).allows_host(*origin(spec.url or "")):
                raise InvalidInput(f"the MCP server {wanted.server} is not at a host in the ceiling's network.allow")
            plan.servers[wanted.server] = spec


def revealing_paths(entry: Sourced[Run]) -> list[str]:
    """Those that would give hidden checks away: their inputs, and the manifest itself."""
    hidden = [check for check in entry.manifest.spec.checks if check.hidden]
    paths = [entry.source.rpartition(":")[0], *(source.host_path for check in hidden for source in check.inputs)]
    return [os.path.realpath(path) for path in paths if path and hidden]


def require_inputs(inputs: list[Input]) -> None:
    for path in (path for source in inputs if (path := source.host_path)):
        if not os.path.exists(path):
            raise InvalidInput(f"the input {path} does not exist")


def read_secrets(plan: Plan) -> None:
    """All of them now, so that each is redacted from the first event on."""
    secrets, spec = plan.secrets, plan.spec
    secrets.add(os.environ.get("OPENAI_API_KEY", "").strip())
    for url in (*getproxies_environment().values(), *(source.git.url for source in spec.inputs if source.git)):
        secrets.add_url(url)
    for model in (entry.manifest.spec for entry in plan.models.values()):
        secrets.add_url(model.base_url)
        secrets.headers(model)
        if model.api_key:
            secrets.read_header(model.api_key)
        if model.tls.model_fields_set:
            tls_context(model.tls)
    for credential in plan.credentials():
        secrets.read_header(credential.secret)
        tls_context(credential.tls)
    for server in plan.servers.values():
        secrets.add_url(server.url)
        secrets.headers(server)
        for reference in server.secrets.values():
            secrets.read(reference)
