"""The Skill manifest, and the Agent Skills folders from which one is made."""

import base64
import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from orchestrator.errors import InvalidInput
from orchestrator.spec.base import Manifest, Spec, read_text, shaped
from orchestrator.spec.data import Json, sha256
from orchestrator.spec.documents import parse_documents

ENTRY = "SKILL.md"
UNVERSIONED = "0.0.0"
MAX_FILES, MAX_FOLDERS, MAX_DEPTH, MAX_BYTES = 500, 500, 40, 16 * 2**20
FRONT_MATTER = re.compile(r"\s*?(---[ \t]*\n.*?\n)---[ \t]*(?:\n|\Z)(.*)", re.DOTALL)
NAME = r"(?=[^@]{1,64}(@|\Z))[a-z0-9]+(-[a-z0-9]+)*"
VERSION = r"[\w][-\w.+]{0,62}"

SkillName = Annotated[str, shaped(NAME, "at most 64 lower-case letters and digits, with single hyphens between")]
SkillReference = Annotated[str, shaped(f"{NAME}(@{VERSION})?", "a skill's name and version, like fix-bug@1.0.0")]
SkillPath = Annotated[str, shaped(r"(?!(.*/)?\.{0,2}(/|\Z))[^\0\n]{1,1000}", "a relative path inside the skill")]


def split_entry(text: str, source: str) -> tuple[Json, str]:
    """The front matter and the instructions."""
    if not (match := FRONT_MATTER.fullmatch(text.replace("\r\n", "\n"))):
        raise InvalidInput(f"{source}: must start with YAML front matter between two lines of ---")
    documents = parse_documents(b"\n" * match.string.count("\n", 0, match.start(1)) + match[1].encode(), source)
    front: Any = documents[0].data if documents else None
    for name in ("name", "description"):
        if not isinstance(front, dict) or not isinstance(front.get(name), str) or not front[name].strip():
            raise InvalidInput(f"{source}: the front matter needs a {name}")
    if not isinstance(front.get("metadata") or {}, dict):
        raise InvalidInput(f"{source}: metadata must be a mapping of names to text")
    return front, match[2].strip()


class SkillSpec(Spec):
    name: SkillName
    version: Annotated[str, shaped(VERSION, "a version such as 1.0.0")]
    files: dict[SkillPath, str] = Field(description="Text files by path. SKILL.md is required.")
    binary_files: dict[SkillPath, str] = Field({}, description="Other files, in base64.")
    executable: list[SkillPath] = []

    @model_validator(mode="after")
    def _is_a_skill(self) -> Self:
        if ENTRY not in self.files:
            raise ValueError(f"files must hold {ENTRY}")
        if self.entry[0]["name"] != self.name:
            raise ValueError(f"{ENTRY} calls the skill {self.entry[0]['name']!r}, not {self.name!r}")
        if len(self.contents) > MAX_FILES:
            raise ValueError(f"a skill has at most {MAX_FILES} files")
        return self

    @cached_property
    def entry(self) -> tuple[Json, str]:
        return split_entry(self.files[ENTRY], f"{self.name}/{ENTRY}")

    @cached_property
    def contents(self) -> dict[str, tuple[bytes, bool]]:
        """Each file's bytes, and whether it is executable."""
        found = {path: text.encode() for path, text in self.files.items()}
        found |= {path: base64.b64decode(text) for path, text in self.binary_files.items()}
        return {path: (content, path in self.executable) for path, content in sorted(found.items())}

    @cached_property
    def digest(self) -> str:
        return sha256(
            ascii([(path, sha256(content), runs) for path, (content, runs) in self.contents.items()]).encode()
        )

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.version}"

    def requires(self, what: Literal["tools", "programs"]) -> list[str]:
        return re.findall(r"[^\s,'\[\]]+", str((self.entry[0].get("metadata") or {}).get(f"requires-{what}") or ""))


class Skill(Manifest):
    """Instructions and files for an agent, as `orchestrator skill pack` prints them."""

    kind: Literal["Skill"]
    spec: SkillSpec


def read_folder(folder: Path) -> Json:
    """A Skill's spec."""
    files = list(files_of(folder))  # first, so that nothing is read of one that is too large
    entry = read_text(folder / ENTRY)
    front, _ = split_entry(entry, str(folder / ENTRY))
    version = (front.get("metadata") or {}).get("version") or front.get("version") or UNVERSIONED
    spec: Json = {"name": str(front["name"]), "version": str(version), "files": {}, "binaryFiles": {}, "executable": []}
    for path in files:
        add_file(spec, path.relative_to(folder).as_posix(), path)
    spec["files"][ENTRY] = entry  # without a byte order mark or CRLF, so that the digest is the same on every system
    return spec


def files_of(folder: Path) -> Iterator[Path]:
    """Hidden files stay out, and with them .git and .env."""
    count = size = 0
    for visited, (parent, folders, names) in enumerate(os.walk(folder)):
        if visited > MAX_FOLDERS or len(Path(parent).relative_to(folder).parts) > MAX_DEPTH:
            raise InvalidInput(f"{folder}: a skill has at most {MAX_FOLDERS} folders, nested at most {MAX_DEPTH} deep")
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__pycache__")
        for path in (Path(parent, name) for name in sorted([*folders, *names]) if not name.startswith(".")):
            if re.search("[\udc80-\udcff]", path.name):
                raise InvalidInput(f"{path}: its name is not UTF-8; rename it")
            if path.is_symlink() and not (path.is_file() and path.resolve().is_relative_to(folder.resolve())):
                raise InvalidInput(f"{path}: a link in a skill must lead to one of the skill's own files")
            if path.is_file():
                count, size = count + 1, size + path.stat().st_size
                if size > MAX_BYTES or count > MAX_FILES:
                    raise InvalidInput(f"{folder}: a skill has at most {MAX_FILES} files and {MAX_BYTES >> 20} MiB")
                yield path


def add_file(spec: Json, name: str, path: Path) -> None:
    try:
        spec["files"][name] = (content := path.read_bytes()).decode()
    except UnicodeError:
        spec["binaryFiles"][name] = base64.b64encode(content).decode()
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None
    spec["executable"] += [name] * bool(path.stat().st_mode & 0o100)
