"""Tasks times variants times repeats, each as a Run whose labels say which it is."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from orchestrator.controller.plan import revealing_paths
from orchestrator.errors import InvalidInput, Phase
from orchestrator.evaluate.harbor import CONFIG, HarborTask
from orchestrator.record.status import StoredRun
from orchestrator.sandbox.backend import Say
from orchestrator.sandbox.inputs import InputReader
from orchestrator.sandbox.tree import Tree
from orchestrator.spec.base import Manifest, read_text
from orchestrator.spec.catalog import ResolvedPolicy
from orchestrator.spec.data import Json, sha256
from orchestrator.spec.documents import parse_documents
from orchestrator.spec.load import Sourced, from_options, load
from orchestrator.spec.run import Input, Run

VARIED = ("model", "judge", "routing", "skills", "policy", "limits", "review", "tools")
Digests = Callable[[list[Sourced[Run]]], list[str]]


@dataclass(frozen=True)
class Task:
    run: Sourced[Run]
    narrowing: ResolvedPolicy | None = None


@dataclass(frozen=True)
class Trial:
    variant: str
    run: Sourced[Run]

    @property
    def key(self) -> str:
        return self.run.manifest.metadata.labels["trial"]


def discover(paths: list[Path]) -> tuple[list[Sourced[Manifest]], list[HarborTask]]:
    """Manifests and Harbor tasks in the paths, and in the folders directly under them."""
    manifests, harbor = [], []
    for path in paths:
        is_suite = path.is_dir() and not (path / CONFIG).is_file()
        folders = (
            [child for child in sorted(path.iterdir()) if (child / CONFIG).is_file() or any(child.glob("run.y*ml"))]
            if is_suite
            else []
        )
        for found in (path, *folders):
            if (found / CONFIG).is_file():
                harbor.append(HarborTask.read(found))
            else:
                manifests += load(found)
    return manifests, harbor


async def harbor_task(task: HarborTask, say: Say) -> Task:
    from orchestrator.sandbox.docker import images
    from orchestrator.sandbox.docker.engine import Engine

    engine, name = await Engine.open(), task.table("environment").get("docker_image")
    if context := task.build_context:
        name = f"orchestrator-task:{inputs_digest([Input.model_validate({'from': str(context)})])[-24:]}"
        await images.build_task_image(engine, context, name, say)
    workdir = ((await images.obtain(engine, str(name), say))["Config"] or {}).get("WorkingDir", "")
    return Task(
        from_options(Run, task.name, task.spec(str(name), workdir), str(task.folder / CONFIG)), task.narrowing()
    )


def read_variants(path: Path | None) -> dict[str, Json]:
    if not path:
        return {"default": {}}
    documents = parse_documents(read_text(path).encode(), str(path))
    if len(documents) != 1 or not isinstance(variants := documents[0].data, dict) or not variants:
        raise InvalidInput(f"{path}: must be one mapping from each variant's name to the Run fields that it sets")
    for name, fields in variants.items():
        if not isinstance(fields or {}, dict) or set(fields or ()) - set(VARIED):
            raise InvalidInput(f"{documents[0].position((name,))}: a variant can set only {', '.join(VARIED)}")
    return {name: fields or {} for name, fields in variants.items()}


def inputs_digest(inputs: list[Input], kept_out: Collection[str] = ()) -> str:
    with Tree() as tree:
        InputReader(tree, lambda path: ".git" in path.split("/"), 2**60, kept_out.__contains__).read(
            [i for i in inputs if i.from_ or i.archive]
        )
        return tree.digest()


def varied(task: Task, name: str, fields: Json) -> Sourced[Run]:
    """Checks are hidden from the agent, unless they say `hidden: false`."""
    run = task.run.manifest
    spec = run.spec.dump(exclude_unset=True)
    for key, value in fields.items():
        spec[key] = (
            {**spec.get(key, {}), **value}
            if isinstance(value, dict) and key in ("limits", "review", "tools")
            else value
        )
    spec["checks"] = [{"hidden": True, **check} for check in spec.get("checks", ())]
    changed = from_options(Run, run.name, spec, f"{task.run.source} as the variant {name}")
    return Sourced(changed.manifest.changed(metadata=run.metadata), task.run.source)


def files_digest(entry: Sourced[Run], kept_out: list[str]) -> str:
    spec = entry.manifest.spec
    of_checks = [s.changed(to=f"{n}/{s.to}") for n, s in enumerate(spec.all_inputs[len(spec.inputs) :])]
    named = [source.dump(exclude={"from_", "archive"}) for source in spec.all_inputs]
    return json.dumps([inputs_digest(spec.inputs, kept_out + revealing_paths(entry)), inputs_digest(of_checks), named])


def trials(
    name: str, tasks: list[Task], variants: dict[str, Json], repeat: int, digests: Digests, kept_out: list[str]
) -> Iterator[Trial]:
    """A trial's key covers all that is pinned, so a result is reused only while nothing that decides it has changed."""
    names = Counter(task.run.manifest.name for task in tasks)
    if doubled := next((task for task in tasks if names[task.run.manifest.name] > 1), None):
        raise InvalidInput(f"{doubled.run.source}: two tasks are named {doubled.run.manifest.name}")
    for task in tasks:
        runs = [varied(task, variant, fields) for variant, fields in variants.items()]
        pinned, files = digests(runs), files_digest(runs[0], kept_out)
        for variant, entry, digest in zip(variants, runs, pinned, strict=True):
            for attempt in range(1, repeat + 1):
                key = sha256(json.dumps([entry.manifest.name, variant, attempt, digest, files]).encode())[-20:]
                labels = {"eval": name, "variant": variant, "attempt": str(attempt), "trial": key}
                yield Trial(variant, Sourced(entry.manifest.labelled(labels), entry.source))


def by_trial(runs: list[StoredRun]) -> dict[str, list[StoredRun]]:
    """Takes them newest first, and gives each trial's oldest first."""
    found: dict[str, list[StoredRun]] = {}
    for run in reversed(runs):
        found.setdefault(run.labels["trial"], []).append(run)
    return found


def is_settled(runs: list[StoredRun]) -> bool:
    """An error or an interruption says nothing about the task, so it is tried again."""
    return bool(runs) and runs[-1].status.phase in (Phase.Succeeded, Phase.Failed, Phase.Stopped)
