"""Files to manifests, with errors that name the file, the line and the cause."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from orchestrator.errors import InvalidInput
from orchestrator.spec.base import API_VERSION, Manifest, suggestion
from orchestrator.spec.data import Json
from orchestrator.spec.documents import MAX_BYTES, Document, parse_documents
from orchestrator.spec.mcp import McpServer
from orchestrator.spec.model import Model
from orchestrator.spec.policy import Policy
from orchestrator.spec.run import Run
from orchestrator.spec.skill import ENTRY, Skill, read_folder

KINDS: dict[str, type[Manifest]] = {kind.__name__: kind for kind in (Run, Policy, Model, McpServer, Skill)}
M = TypeVar("M", bound=Manifest, covariant=True)
D = TypeVar("D", bound=BaseModel)


@dataclass(frozen=True)
class Sourced(Generic[M]):
    manifest: M
    source: str


def load(path: Path) -> list[Sourced[Manifest]]:
    """The manifests in a file, in the YAML files of a folder, or on standard input (`-`); or a skill's folder."""
    if (path / ENTRY).is_file():
        return [load_skill(path)]
    if path.is_dir():
        return [found for file in sorted(path.iterdir()) if file.suffix in (".yaml", ".yml") for found in load(file)]
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None
    documents = parse_documents(content, str(path))
    return [Sourced(validate(document, path.parent), document.position()) for document in documents]


def load_skill(folder: Path) -> Sourced[Skill]:
    spec = read_folder(folder)
    name = re.sub(r"[^a-z0-9.]+", "-", f"{spec['name']:.40}-{spec['version']:.22}".lower()).strip("-.")
    return from_options(Skill, name, spec, str(folder))


def from_options(kind: type[M], name: str, spec: Json, source: str) -> Sourced[M]:
    """A manifest that comes from options or the environment."""
    data = {"apiVersion": API_VERSION, "kind": kind.__name__, "metadata": {"name": name}, "spec": spec}
    return Sourced(checked(kind, data, source), source)


def checked(kind: type[D], data: Json, source: str) -> D:
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        raise InvalidInput(f"{source}: {explain(error.errors()[0])[1]}") from None


def validate(document: Document, folder: Path | None) -> Manifest:
    """Without a folder, the manifest is someone else's, and can name none of our files and variables."""
    data = document.data
    if not isinstance(data, dict) or not isinstance(kind := data.get("kind"), str):
        raise InvalidInput(
            f"{document.position()}: kind is missing; a manifest has apiVersion, kind, metadata and spec"
        )
    if kind not in KINDS:
        raise InvalidInput(f"{document.position(('kind',))}: unknown kind {kind!r}; {suggestion(kind, KINDS)}")
    data.pop("status", None)  # so that what `run --json` prints can be run again
    try:
        return KINDS[kind].model_validate(
            data, context={"folder": folder, "remote": not folder}, by_name=False, by_alias=True
        )
    except ValidationError as error:
        location, message = explain(error.errors()[0])
        raise InvalidInput(f"{document.position(location)}: {message}") from None


def explain(error: ErrorDetails) -> tuple[tuple[str | int, ...], str]:
    location = tuple(part for part in error["loc"] if part != "[key]")
    message = error["msg"].removeprefix("Value error, ").replace("Input should be", "must be")
    match error["type"]:
        case "unknown_field":
            location = (*location, error["ctx"]["field"])
        case "extra_forbidden":
            message = "unknown field; names are in camelCase"
        case "missing":
            message = "is required"
        case "model_type" | "dict_type":
            message = "must be a mapping of names to values"
        case "string_type" if isinstance(error["input"], dict | list):
            message = "must be text; put it in quotes if it holds ': ' or starts with [ or {"
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")
    return location, f"{path}: {message}"
