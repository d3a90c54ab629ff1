"""Makes local manifests fit to be sent to a server: with their skills, and with their files uploaded."""

import contextlib
import itertools
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path

from orchestrator.controller.confinement import own_paths, withholding
from orchestrator.controller.plan import require_inputs, revealing_paths
from orchestrator.desk.remote import RemoteDesk
from orchestrator.desk.submission import Checked, Preview
from orchestrator.errors import InvalidInput, NotFound
from orchestrator.locations import bundled, home
from orchestrator.sandbox.backend import Say
from orchestrator.sandbox.inputs import InputReader
from orchestrator.sandbox.tree import Node, Tree
from orchestrator.spec.base import Manifest
from orchestrator.spec.catalog import Catalog
from orchestrator.spec.data import Json
from orchestrator.spec.load import Sourced
from orchestrator.spec.mcp import McpServer
from orchestrator.spec.policy import Files
from orchestrator.spec.run import Input, Run, is_web
from orchestrator.spec.units import format_size
from orchestrator.supervisor.protocol import CHUNK

RUNS_AT_ONCE = 200
NOT_YET = Input(upload="0" * 32)
Upload = Callable[[Input, bool], Input]
"""Takes a local input, and whether the policy's `withhold` applies to it."""


def is_local(source: Input) -> bool:
    return bool(source.from_ or source.archive or (source.git and not is_web(source.git.url)))


def with_uploads(manifest: Manifest, upload: Upload) -> Json:
    def replaced(inputs: list[Input], is_for_the_task: bool) -> list[Input]:
        return [upload(source, is_for_the_task) if is_local(source) else source for source in inputs]

    if isinstance(manifest, Run | McpServer) and manifest.spec.inputs:
        manifest = manifest.changed(spec=manifest.spec.changed(inputs=replaced(manifest.spec.inputs, True)))
    if isinstance(manifest, Run) and any(check.inputs for check in manifest.spec.checks):
        checks = [c.changed(inputs=replaced(c.inputs, False)) if c.inputs else c for c in manifest.spec.checks]
        manifest = manifest.changed(spec=manifest.spec.changed(checks=checks))
    return manifest.dump(exclude_unset=True)


def tar_header(path: str, node: Node) -> bytes:
    member = tarfile.TarInfo(path)
    member.type = {"dir": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}.get(node.kind, tarfile.REGTYPE)
    member.size, member.mode, member.linkname, member.mtime = node.size, node.mode, node.target, int(node.mtime)
    return member.tobuf()


def as_tar(tree: Tree) -> tuple[int, Iterator[bytes]]:
    """Its size and its pieces. TarFile could tell the size only after writing one more copy of it all."""
    members = [(tar_header(path, node), node, -node.size % tarfile.BLOCKSIZE) for path, node in tree.items()]
    end = bytes(2 * tarfile.BLOCKSIZE)

    def pieces() -> Iterator[bytes]:
        piece = bytearray()
        for header, node, padding in members:
            for part in itertools.chain([header], node.chunks(), [bytes(padding)]):
                piece += part
                if len(piece) >= CHUNK:
                    yield bytes(piece)
                    piece.clear()
        yield bytes(piece + end)

    return sum(len(header) + node.size + padding for header, node, padding in members) + len(end), pieces()


class Parcel:
    def __init__(self, desk: RemoteDesk, catalog: Catalog, tenant: str | None, out: Path, say: Say) -> None:
        self.desk, self.catalog, self.tenant, self.out, self.say = desk, catalog, tenant, out, say
        self.uploaded: dict[str, Input] = {}
        self.kept_out: list[str] = []
        self.cursor = self.max_upload = 0

    def companions(self, runs: list[Run]) -> list[Manifest]:
        """The other manifests that were given, and skills from this machine. The server has all that is bundled."""
        found = [entry.manifest for entry in self.catalog.given if not isinstance(entry.manifest, Run)]
        for reference in dict.fromkeys(reference for run in runs for reference in run.spec.skills):
            with contextlib.suppress(NotFound):
                if not Path((skill := self.catalog.skill(reference)).source).is_relative_to(bundled("skills")):
                    found.append(skill.manifest)
        return list({(manifest.kind, manifest.name): manifest for manifest in found}.values())

    def check(self, runs: list[Sourced[Run]]) -> list[Checked]:
        """The server plans each Run, so that all that is wrong is found before a byte is uploaded."""
        found = []
        for entry in runs:
            try:
                require_inputs(entry.manifest.spec.all_inputs)
            except InvalidInput as error:
                raise InvalidInput(f"{entry.source}: {error}") from None
        for start in range(0, len(runs), RUNS_AT_ONCE):
            some = [entry.manifest for entry in runs[start : start + RUNS_AT_ONCE]]
            body = [with_uploads(manifest, lambda *_: NOT_YET) for manifest in (*self.companions(some), *some)]
            preview = Preview.model_validate(self.desk.post("/checks", {"tenant": self.tenant}, json=body))
            self.cursor, self.max_upload = preview.cursor, preview.max_upload
            found += preview.items
        return found

    def bodies(self, runs: list[tuple[Sourced[Run], Checked]]) -> Iterator[list[Json]]:
        for start in range(0, len(runs), RUNS_AT_ONCE):
            some = runs[start : start + RUNS_AT_ONCE]
            companions = self.companions([entry.manifest for entry, _ in some])
            yield [
                *(with_uploads(manifest, self.uploader(*some[0])) for manifest in companions),
                *(with_uploads(entry.manifest, self.uploader(entry, checked)) for entry, checked in some),
            ]

    def uploader(self, entry: Sourced[Run], checked: Checked) -> Upload:
        def upload(source: Input, is_for_the_task: bool) -> Input:
            rules, hidden = (checked.files, revealing_paths(entry) + self.kept_out) if is_for_the_task else ([], [])
            if (key := repr((source, rules, hidden, checked.tenant))) not in self.uploaded:
                self.uploaded[key] = self.upload(source, rules, hidden, checked)
            return self.uploaded[key]

        return upload

    def upload(self, source: Input, rules: list[Files], hidden: list[str], checked: Checked) -> Input:
        with Tree() as tree:
            reader = InputReader(tree, withholding(rules), checked.disk, own_paths(home(), self.out, hidden))
            for note in reader.read([source])[bool(reader.withheld) :]:
                self.say(note)
            # What is withheld stays on this machine. Its name goes, so that the server can tell the patch from it.
            size, pieces = as_tar(Tree(tree | dict.fromkeys(reader.withheld, Node("file"))))
            if size > self.max_upload:
                name = source.from_ or source.archive or (source.git and source.git.url)
                raise InvalidInput(f"the input {name} is larger than the server takes ({format_size(self.max_upload)})")
            headers = {"Content-Length": str(size), "Content-Type": "application/x-tar"}
            stored = self.desk.post("/uploads", {"tenant": checked.tenant}, content=pieces, headers=headers)
        return Input(upload=stored["upload"])
