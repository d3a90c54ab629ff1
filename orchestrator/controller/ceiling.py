"""Holds a Run to what its policies permit and cap."""

from collections.abc import Sequence
from typing import TypeVar

from orchestrator.errors import InvalidInput
from orchestrator.spec.base import Spec
from orchestrator.spec.catalog import ResolvedPolicy
from orchestrator.spec.globs import word_glob
from orchestrator.spec.run import RunSpec, SandboxSpec

S = TypeVar("S", bound=Spec)


class Ceiling:
    """Amounts are lowered and lists are shortened, each with a note. What cannot be had in part is an error."""

    def __init__(self, policies: Sequence[ResolvedPolicy]) -> None:
        self.policies = policies
        self.notes: list[str] = []

    def take_notes(self) -> list[str]:
        notes, self.notes = self.notes, []
        return notes

    def run(self, spec: RunSpec) -> RunSpec:
        programs = self.programs(spec.tools.programs)
        builtin = self.kept("tools", spec.tools.builtin)
        spec = spec.changed(
            sandbox=self.sandbox(spec.sandbox, programs), tools=spec.tools.changed(builtin=builtin, programs=programs)
        )
        for policy in self.policies:
            caps = policy.spec.caps
            spec = spec.changed(limits=self.lowered(spec.limits, caps.limits, policy.name))
            if "command_time" in caps.limits.model_fields_set:
                most = caps.limits.command_time
                spec = spec.changed(checks=[c.changed(timeout=c.timeout and min(c.timeout, most)) for c in spec.checks])
            if caps.judge:
                spec = spec.changed(judge=caps.judge, review=spec.review.changed(model=None))
            if caps.review:
                spec = spec.changed(review=spec.review.changed(judge=True))
        if (spec.script or spec.setup or any(c.command for c in spec.checks)) and not self.kept(
            "tools", ["shell"], quiet=True
        ):
            raise InvalidInput("the Run has commands, but caps.tools does not permit shell")
        return spec

    def sandbox(self, spec: SandboxSpec, programs: list[str] | None) -> SandboxSpec:
        asked = {"root": spec.user == 0, "writableRoot": spec.writable_root, "allPrograms": "*" in (programs or ())}
        for policy in self.policies:
            permitted, caps = policy.spec.permit.dump(), policy.spec.caps
            if denied := next((name for name, wanted in asked.items() if wanted and not permitted[name]), None):
                raise InvalidInput(
                    f"the policy {policy.name} does not permit this; it would need `permit: {{{denied}: true}}`"
                )
            for image in (*filter(None, [spec.image]), *(service.image for service in spec.services)):
                if caps.images is not None and not word_glob(*caps.images)(image):
                    raise InvalidInput(f"the image {image} is not in caps.images of the policy {policy.name}")
            spec = self.lowered(spec, caps.sandbox, policy.name)
            services = [service.changed(memory=min(service.memory, caps.sandbox.memory)) for service in spec.services]
            if "memory" in caps.sandbox.model_fields_set:
                spec = spec.changed(services=services)
            spec = spec.changed(runtime_class_name=caps.runtime_class_name or spec.runtime_class_name)
        return spec

    def programs(self, programs: list[str] | None) -> list[str] | None:
        if programs and "*" in programs and any(policy.spec.caps.programs is not None for policy in self.policies):
            raise InvalidInput('tools.programs: the policy caps programs, so name them in place of "*"')
        return programs and self.kept("programs", programs)

    def kept(self, kind: str, names: Sequence[str], quiet: bool = False) -> list[str]:
        for policy in self.policies:
            if (globs := getattr(policy.spec.caps, kind)) is not None:
                if not quiet and (dropped := [name for name in names if not word_glob(*globs)(name)]):
                    self.notes.append(f"left out {', '.join(dropped)}: not in caps.{kind} of the policy {policy.name}")
                names = list(filter(word_glob(*globs), names))
        return list(names)

    def lowered(self, asked: S, caps: Spec, policy: str) -> S:
        for name in sorted(caps.model_fields_set):
            if name in asked.model_fields_set and getattr(asked, name) > getattr(caps, name):
                [(label, value)] = caps.dump(include={name}).items()
                self.notes.append(f"lowered {label} to {value}, the cap of the policy {policy}")
            asked = asked.changed(**{name: min(getattr(asked, name), getattr(caps, name))})
        return asked
