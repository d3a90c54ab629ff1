"""Reads a Run's inputs once, so that what is pinned, what is copied in and what the patch applies to are the same."""

import base64
import io
import lzma
import os
import posixpath
import stat
import tarfile
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Self

from orchestrator.errors import InvalidInput
from orchestrator.sandbox.git import git
from orchestrator.sandbox.history import clean_histories, fetch_commit
from orchestrator.sandbox.tree import MAX_ENTRIES, Node, Tree, is_plain
from orchestrator.spec.run import GitSource, Input
from orchestrator.spec.units import format_size
from orchestrator.supervisor.protocol import CHUNK
from orchestrator.text import listing

PathTest = Callable[[str], bool]
BAD_ARCHIVE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, KeyError)


class WholeMember(tarfile.TarInfo):
    """tarfile takes a header that is cut off or damaged for the archive's end, and the rest would be lost unnoticed."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            raise error if type(error).__name__ == "EOFHeaderError" else tarfile.ReadError(error) from None


class InputReader:
    def __init__(
        self,
        tree: Tree,
        is_withheld: PathTest,
        room: int,
        is_ours: PathTest = lambda _: False,
        fetch_upload: Callable[[str], AbstractContextManager[str]] | None = None,
    ) -> None:
        """`is_ours` knows the host folders that hold the record and earlier results."""
        self.tree, self.is_withheld, self.room, self.is_ours = tree, is_withheld, room, is_ours
        self.fetch_upload = fetch_upload
        self.withheld: list[str] = []
        self.notes: list[str] = []

    def read(self, inputs: list[Input]) -> list[str]:
        """Returns what the user should know about what was left out."""
        for source in inputs:
            name = source.from_ or source.archive or source.upload or (source.git and source.git.url)
            to = source.to.rstrip("/")
            # Under another name, or as the workspace itself, it would still be the secret.
            if source.from_ and any(
                self.is_withheld("/".join(path.split("/")[-2:]))
                for path in (source.from_, os.path.realpath(source.from_))
            ):
                raise InvalidInput(f"the policy withholds the input {source.from_}; see files.withhold and files.admit")
            try:
                if source.config_map:
                    raise InvalidInput("a configMap input needs Kubernetes; on one machine, use from")
                if source.content is not None or source.base64 is not None:
                    content = (source.content or "").encode() + base64.b64decode(source.base64 or "")
                    if self.admit(to):
                        self.put_file(to, io.BytesIO(content), len(content), 0o644, time.time())
                elif source.archive:
                    self.read_archive(source.archive, to)
                elif source.upload and self.fetch_upload:
                    with self.fetch_upload(source.upload) as archive:
                        self.read_archive(archive, to)
                elif source.git:
                    self.read_git(source.git, to)
                elif source.from_ and os.path.isdir(source.from_):
                    self.read_folder(source.from_, to)
                elif source.from_:
                    path = join(to, os.path.basename(source.from_)) if source.into_folder else to
                    self.read_path(os.path.realpath(source.from_), path)
            except OSError as error:
                raise InvalidInput(f"the input {error.filename or name}: {error.strerror or error}") from None
            except BAD_ARCHIVE as error:
                raise InvalidInput(f"the input {name} is not a readable tar or zip file: {error!s:.100}") from None
        self.notes += clean_histories(self.tree, self.is_withheld, self.withheld)
        if self.withheld:
            self.notes.insert(0, f"withheld by the policy: {listing(self.withheld)}")
        return self.notes

    def admit(self, path: str) -> bool:
        if path == ".":
            return True
        if self.is_withheld(path):
            self.withheld.append(path)
            return False
        if len(self.tree) >= MAX_ENTRIES:
            raise InvalidInput(f"the inputs hold more than {MAX_ENTRIES:,} files")
        parent = path
        while (parent := posixpath.dirname(parent)) and parent not in self.tree:
            self.tree[parent] = Node("dir")
        if parent and self.tree[parent].kind != "dir":
            raise InvalidInput(f"the input {path} lies under {parent}, which is not a folder")
        return True

    def put(self, path: str, node: Node) -> None:
        was = "dir" if path == "." else self.tree.get(path, node).kind
        if (was == "dir") != (node.kind == "dir"):
            raise InvalidInput(f"the inputs have both a file and a folder at {path}")
        if path != ".":
            self.tree[path] = node

    def put_file(self, path: str, file: IO[bytes], size: int, mode: int, mtime: float) -> None:
        if self.tree.size + size > self.room:
            raise InvalidInput(f"the inputs are larger than sandbox.disk ({format_size(self.room)}), at {path}")
        self.put(path, Node("file"))
        # A task's files are never read-only, set-id or open to others.
        self.tree.add_file(path, at_most(size, file), 0o755 if mode & 0o100 else 0o644, mtime)

    def read_folder(self, folder: str, to: str) -> None:
        pending = [(os.path.realpath(folder), to)]
        while pending:
            source, path = pending.pop()
            if (path == to or not self.is_ours(source)) and self.read_path(source, path):
                pending += [(f"{source}/{name}", join(path, name)) for name in sorted(os.listdir(source), reverse=True)]

    def read_path(self, source: str, path: str) -> bool:
        """Links are copied as links, never followed. Returns whether there is a folder to go into."""
        details = os.lstat(source)
        if not self.admit(path):
            return False
        if stat.S_ISDIR(details.st_mode):
            self.put(path, Node("dir"))
        elif stat.S_ISLNK(details.st_mode):
            self.put(path, Node("link", target=os.readlink(source)))
        elif stat.S_ISREG(details.st_mode):
            with open(source, "rb", buffering=0) as file:
                self.put_file(path, file, details.st_size, details.st_mode, details.st_mtime)
        else:
            self.notes.append(f"left out {path}, which is not a file, folder or link")
        return stat.S_ISDIR(details.st_mode)

    def member(self, archive: str, to: str, name: str) -> str | None:
        path = posixpath.normpath(name)
        if path != "." and not is_plain(path):
            raise InvalidInput(f"the input {archive} holds {name!r}, which points outside it")
        return join(to, path) if self.admit(join(to, path)) else None

    def read_archive(self, archive: str, to: str) -> None:
        if not tarfile.is_tarfile(archive):
            return self.read_zip(archive, to)
        with tarfile.open(archive, tarinfo=WholeMember) as tar:
            for entry in tar:
                if not (path := self.member(archive, to, entry.name)):
                    continue
                if entry.isdir() or entry.issym():
                    self.put(path, Node("dir") if entry.isdir() else Node("link", target=entry.linkname))
                elif entry.islnk():
                    if original := self.tree.get(join(to, entry.linkname)):
                        self.put(path, original if original.kind != "dir" else Node("dir"))
                elif file := tar.extractfile(entry):
                    self.put_file(path, file, entry.size, entry.mode, entry.mtime)
        return None

    def read_zip(self, archive: str, to: str) -> None:
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                name, mode = entry.filename.replace("\\", "/"), entry.external_attr >> 16
                if name.startswith("__MACOSX/") or not (path := self.member(archive, to, name)):
                    continue
                with zipped.open(entry) as file:
                    if name.endswith("/"):
                        self.put(path, Node("dir"))
                    elif stat.S_ISLNK(mode):
                        self.put(path, Node("link", target=os.fsdecode(file.read(4096))))
                    else:
                        self.put_file(path, file, entry.file_size, mode, time.mktime((*entry.date_time, 0, 0, -1)))

    def read_git(self, source: GitSource, to: str) -> None:
        """No hooks, filters or submodules run, and neither the URL nor a credential in it is left in the copy."""
        with tempfile.TemporaryDirectory() as folder:
            try:
                fetch_commit(source, folder)
                listed = git(folder, "ls-tree", "-rlz", f"{source.commit}^{{commit}}").split(b"\0")
            except LookupError:
                raise InvalidInput(f"the input {source.url} has no commit {source.commit}") from None
            if sum(int(size) for line in listed[:-1] if (size := line.split()[3]).isdigit()) > self.room:
                raise InvalidInput(f"the input {source.url} is larger than sandbox.disk ({format_size(self.room)})")
            git(folder, "-c", "core.logAllRefUpdates=false", "checkout", "--quiet", "-B", "main", source.commit)
            Path(folder, ".git/FETCH_HEAD").unlink()
            self.read_folder(folder, to)


def at_most(size: int, file: IO[bytes]) -> Iterator[bytes]:
    while size > 0 and (chunk := file.read(min(size, CHUNK))):
        size -= len(chunk)
        yield chunk


def join(folder: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(folder, name))
