"""What a Run has made of its inputs."""

import io
import re
import tempfile
from collections.abc import Collection
from typing import IO

from orchestrator.record.events import Change, ChangesUndone
from orchestrator.record.recorder import Recorder
from orchestrator.sandbox.patch import fits_a_patch, write_patch
from orchestrator.sandbox.sandbox import Sandbox
from orchestrator.sandbox.tree import Node, Tree
from orchestrator.spec.globs import PathGlobs
from orchestrator.spec.run import RunSpec

MAX_PATCHED_FILE = 20 * 2**20
CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"}


class Work:
    is_collected = False

    def __init__(self, spec: RunSpec, protect: list[str]) -> None:
        self.inputs, self.changes, self.files = Tree(), Tree(), Tree()
        self.protected, self.output_globs = PathGlobs(protect), spec.outputs
        self.withheld: list[str] = []
        """The patch must not create these, since the user has them already."""
        self.undone: set[str] = set()
        self.check_inputs = {index: Tree() for index, check in enumerate(spec.checks) if check.inputs}
        named = [*spec.outputs, *protect, *(path for check in spec.checks if (path := check.path))]
        self.wanted = sorted({name for path in named for name in path.split("/")})

    def close(self) -> None:
        for tree in (self.inputs, self.changes, *self.check_inputs.values()):
            tree.close()

    async def collect(self, sandbox: Sandbox, recorder: Recorder, restore: bool = True) -> list[str]:
        """Fetches the changes and undoes those to protected paths, which it returns."""
        changes = await sandbox.changes(self.wanted)
        self.changes.close()
        self.is_collected = True
        if undone := self.take(changes):
            self.undone.update(undone)
            recorder.emit(ChangesUndone(paths=undone[:1000]))
            if restore:
                await sandbox.put(Tree({path: self.inputs.get(path, Node("deleted")) for path in undone}))
        return undone

    def take(self, changes: Tree) -> list[str]:
        """Returns the protected paths among the changes, which it leaves out."""
        self.changes = changes
        undone = self.protected_changes()
        for path in undone:
            del changes[path]
        self.files = self.inputs.overlaid(changes)
        return [path for path in undone if not set(path.split("/")) & CACHES]

    def protected_changes(self) -> list[str]:
        found = {path for path in self.changes if path in self.protected}
        # A folder above a protected file may have been swapped for a link or a file.
        for path in [path for path in found if path in self.inputs]:
            while path := path.rpartition("/")[0]:
                found |= {path} & self.changes.keys()
        return sorted(found)

    def changed(self) -> dict[str, Change]:
        """Files and links: whether each was added, modified or deleted."""
        states: dict[tuple[bool, bool], Change] = {
            (False, True): "added",
            (True, True): "modified",
            (True, False): "deleted",
        }
        found = {}
        for path, node in self.changes.items():
            before = path in self.inputs and self.inputs[path].kind != "dir"
            if (
                node.kind != "oversized"
                and "/.git/" not in f"/{path}"
                and (state := states.get((before, node.kind in ("file", "link"))))
            ):
                found[path] = state
        return found

    def byproducts(self) -> list[str]:
        """The topmost of those that someone might miss."""
        found = {path for path, node in self.changes.items() if node.kind == "byproduct"}
        return sorted(p for p in found if p.rpartition("/")[0] not in found and not set(p.split("/")) & CACHES)

    def changed_histories(self) -> set[str]:
        return {
            match[1] for path in self.changes if (match := re.match(r"((?:.*?/)?\.git)/(refs/|packed-refs|HEAD)", path))
        }

    def too_large_to_patch(self) -> list[str]:
        return [path for path, node in self.changes.items() if node.size > MAX_PATCHED_FILE and fits_a_patch(path)]

    def in_withheld_places(self) -> list[str]:
        """Changes that would collide with the user's own files, which the task never saw."""
        places, folders = set(self.withheld), tuple(f"{path}/" for path in self.withheld)
        return [path for path in self.changed() if path in places or path.startswith(folders)] if places else []

    def write_patch(self, file: IO[bytes], without: Collection[str] = ()) -> None:
        left_out = {*self.too_large_to_patch(), *self.in_withheld_places(), *without}
        write_patch(
            self.inputs, self.changes, [p for p in self.changed() if p not in left_out and fits_a_patch(p)], file
        )

    def patch_start(self, size: int, without: Collection[str]) -> str:
        with tempfile.TemporaryFile() as file:
            self.write_patch(file, without)
            total = file.seek(0, io.SEEK_END)
            file.seek(0)
            text = re.sub(
                r"(?m)^index .*\n|^GIT binary patch\n(?:(?!diff --git).*\n)*",
                "",
                file.read(16 * size).decode(errors="replace"),
            )
        return text + f"\n[the patch goes on; it has {total:,} bytes]" * (total > 16 * size)

    def matching(self, globs: list[str]) -> dict[str, Node]:
        """A link counts as the file that it leads to, if that is in the workspace."""
        patterns = PathGlobs(globs)
        found = {
            path: self.files.file(path) for path in self.files if globs and path in patterns and fits_a_patch(path)
        }
        return {path: node for path, node in sorted(found.items()) if node}

    def outputs(self) -> dict[str, Node]:
        return self.matching(self.output_globs)
