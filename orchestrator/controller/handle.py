"""All that another process needs to go on with a Run. It holds secrets, so it is encrypted, and goes at the end."""

from orchestrator.controller.ceiling import Ceiling
from orchestrator.controller.plan import Plan
from orchestrator.gate.rules import Policies
from orchestrator.record.redact import Secrets
from orchestrator.sandbox.backend import Address, Image
from orchestrator.spec.catalog import ResolvedPolicy
from orchestrator.spec.data import Data
from orchestrator.spec.load import Sourced
from orchestrator.spec.mcp import McpServerSpec
from orchestrator.spec.model import Model
from orchestrator.spec.policy import PolicySpec
from orchestrator.spec.run import Run, RunSpec
from orchestrator.spec.skill import SkillSpec


class Handle(Data):
    run: Run
    spec: RunSpec
    policies: list[tuple[str, PolicySpec, str, bool]]
    models: dict[str, tuple[Model, str]]
    skills: list[SkillSpec]
    servers: dict[str, McpServerSpec]
    fetched_secrets: dict[str, str]
    kept_out: list[str]
    out: str
    results: str | None = None
    backend: str | None = None
    image: Image | None = None
    sandbox: Address | None = None
    proxy_token: str | None = None
    ending: tuple[str, str] | None = None
    """The reason and message for which the Run is being stopped."""

    @classmethod
    def of(cls, plan: Plan, out: str) -> "Handle":
        return cls.model_construct(
            run=plan.run,
            spec=plan.spec,
            policies=[(p.name, p.spec, p.source, p.restricts_execs) for p in plan.policies],
            models={job: (entry.manifest, entry.source) for job, entry in plan.models.items()},
            skills=plan.skills,
            servers=plan.servers,
            fetched_secrets=plan.secrets.fetched,
            kept_out=plan.kept_out,
            out=out,
        )

    def packed(self) -> bytes:
        return self.model_dump_json(exclude_unset=True).encode()

    def plan(self) -> Plan:
        policies = [
            ResolvedPolicy(name, spec, [], source, restricts) for name, spec, source, restricts in self.policies
        ]
        models = {job: Sourced(*entry) for job, entry in self.models.items()}
        secrets = Secrets(self.fetched_secrets)
        return Plan(
            self.run,
            self.spec,
            policies,
            Policies(policies),
            Ceiling(policies),
            models,
            self.skills,
            self.servers,
            secrets,
            self.kept_out,
        )
