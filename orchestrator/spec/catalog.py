"""Finds manifests by name: in the files given, then in the user's shared folder, then among the bundled ones."""

import functools
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self, cast

from orchestrator.errors import InvalidInput, NotFound
from orchestrator.locations import bundled, home
from orchestrator.spec.base import Manifest, suggestion
from orchestrator.spec.data import Json
from orchestrator.spec.load import M, Sourced, from_options, load, load_skill
from orchestrator.spec.model import Model
from orchestrator.spec.policy import Policy, PolicySpec, inherit
from orchestrator.spec.run import Run
from orchestrator.spec.skill import ENTRY, Skill

MAX_CHAIN = 20


@dataclass(frozen=True)
class ResolvedPolicy:
    """A policy with all that it extends merged in."""

    name: str
    spec: PolicySpec
    chain: list[Sourced[Policy]]
    source: str = ""
    restricts_execs: bool = False
    """By rules of the user's own. The bundled ones only repeat what the walls hold."""

    @functools.cached_property
    def pin(self) -> Json:
        """For the record. The Runs of a batch share it."""
        spec = self.spec
        return {
            "name": self.name,
            "source": self.source,
            "digest": spec.digest,
            "spec": spec.dump(exclude_defaults=True),
        }


@functools.cache
def bundled_policies() -> list[Sourced[Manifest]]:
    return load(bundled("policies"))


def named(entries: list[Sourced[M]], kind: type[M], name: str) -> Sourced[M]:
    for entry in entries:
        if entry.manifest.name == name:
            return entry
    raise NotFound(f"no {kind.__name__} is named {name!r}; {suggestion(name, (e.manifest.name for e in entries))}")


class Catalog:
    def __init__(self, given: Iterable[Sourced[Manifest]] = (), model_name: str | None = None) -> None:
        self.given = list(given)
        self.model_name = model_name
        seen: dict[tuple[str, str], Sourced[Manifest]] = {}
        for entry in self.given:
            first = seen.setdefault((entry.manifest.kind, entry.manifest.name), entry)
            if first.manifest != entry.manifest and not isinstance(entry.manifest, Run):
                kind, name = entry.manifest.kind, entry.manifest.name
                raise InvalidInput(f"{entry.source}: the {kind} {name!r} is defined differently at {first.source}")
        self.beside = dict.fromkeys(Path(entry.source.rpartition(":")[0]).parent / "skills" for entry in self.given)
        shared = home() / "manifests"
        self.layers = [self.given, load(shared) if shared.is_dir() else [], bundled_policies()]

    @classmethod
    def of_files(cls, paths: Iterable[Path], model_name: str | None = None) -> Self:
        return cls((entry for path in paths for entry in load(path)), model_name)

    @classmethod
    def of_operator(cls, path: Path | None) -> Self | None:
        """Without the user's shared folder, which could otherwise replace what a ceiling extends or names."""
        if not path:
            return None
        (catalog := cls.of_files([path])).layers[1] = []
        return catalog

    def under(self, submitted: Iterable[Sourced[Manifest]]) -> "Catalog":
        """With someone else's manifests in front of these."""
        catalog = Catalog(submitted, self.model_name)
        catalog.layers[1] = [*self.given, *catalog.layers[1]]
        catalog.beside = self.beside
        return catalog

    def own(self, kind: type[M]) -> list[Sourced[M]]:
        return [cast(Sourced[M], entry) for entry in self.given if isinstance(entry.manifest, kind)]

    def visible(self, kind: type[M], start: int = 0) -> list[Sourced[M]]:
        return [cast(Sourced[M], e) for layer in self.layers[start:] for e in layer if isinstance(e.manifest, kind)]

    def find(self, kind: type[M], name: str) -> Sourced[M]:
        return named(self.visible(kind), kind, name)

    def model(self, name: str) -> Sourced[Model] | None:
        """None only when `default` is asked for and nothing configures it."""
        defined = any(entry.manifest.name == name for entry in self.visible(Model))
        if name != "default":
            return self.find(Model, name)
        if defined:
            found = self.find(Model, name)
            if self.model_name and found.manifest.spec.model:
                spec = found.manifest.spec.changed(model=self.model_name, price=None, context_window=None)
                return Sourced(found.manifest.changed(spec=spec), f"{found.source} and --model")
            return found
        if not (model := self.model_name or os.environ.get("OPENAI_MODEL")):
            return None
        options: Json = {"model": model, "baseUrl": os.environ.get("OPENAI_BASE_URL") or None}
        if os.environ.get("OPENAI_API_KEY") or not options["baseUrl"]:
            options["apiKey"] = {"env": "OPENAI_API_KEY"}
        return from_options(Model, name, options, "the OPENAI_* variables")

    def skill_folders(self) -> list[Path]:
        """Beside the files given, then the user's, then the bundled ones."""
        return [
            entry.parent
            for root in (*self.beside, home() / "skills", bundled("skills"))
            for entry in sorted(root.glob(f"*/{ENTRY}"))
        ]

    def skill(self, reference: str) -> Sourced[Skill]:
        """Only folders of that name are read, so a broken skill harms no other."""
        name, _, version = reference.partition("@")
        folders = self.skill_folders()
        found = [entry for entry in self.visible(Skill) if entry.manifest.spec.name == name]
        found += [load_skill(folder) for folder in folders if folder.name == name]
        versions = {entry.manifest.spec.version: entry for entry in reversed(found)}
        if not versions:
            known = {*(folder.name for folder in folders), *(entry.manifest.spec.name for entry in self.visible(Skill))}
            raise NotFound(f"no skill is named {name!r}; {suggestion(name, sorted(known))}")
        if version in versions or (not version and len(versions) == 1):
            return versions[version or next(iter(versions))]
        raise NotFound(
            f"the skill {reference} is not one version that is here: {', '.join(f'{name}@{v}' for v in versions)}"
        )

    def policy(self, name: str) -> ResolvedPolicy:
        chain = [self.find(Policy, name)]
        while parent := chain[-1].manifest.spec.extends:
            if len(chain) == MAX_CHAIN:
                raise InvalidInput(f"{chain[0].source}: extends leads through more than {MAX_CHAIN} policies")
            # A policy sees its own layer and those after it, so a user's file cannot change what a bundled one means.
            layer = next(index for index, entries in enumerate(self.layers) if chain[-1] in entries)
            used = [entry.manifest for entry in chain]
            candidates = [entry for entry in self.visible(Policy, layer) if entry.manifest not in used]
            if parent in {policy.name for policy in used} - {entry.manifest.name for entry in candidates}:
                raise InvalidInput(f"{chain[-1].source}: the Policy {parent!r} extends itself")
            chain.append(named(candidates, Policy, parent))
        spec = chain[-1].manifest.spec
        for child in reversed(chain[:-1]):
            spec = inherit(spec, child.manifest.spec)
        own = [rule for entry in chain if entry not in self.layers[-1] for rule in entry.manifest.spec.rules]
        restricts_execs = any(rule.nested and rule.decision != "allow" and not rule.tool for rule in own)
        return ResolvedPolicy(name, spec.changed(extends=None), chain, chain[0].source, restricts_execs)

    def main_policy(self, origin: str) -> ResolvedPolicy:
        """The one given policy that no other given one extends."""
        policies = [entry.manifest for entry in self.own(Policy)]
        names = {p.name for p in policies} - {p.spec.extends for p in policies if p.spec.extends != p.name}
        if len(names) != 1:
            raise InvalidInput(f"{origin}: expected one Policy, found {', '.join(sorted(names)) or 'none'}")
        return self.policy(names.pop())
