"""Files in and out, in batches of entries and their bytes."""

from __future__ import annotations

import contextlib
import itertools
import os
import stat
from collections.abc import Iterator

from .protocol import CHUNK, WORKSPACE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .protocol import Frame, Message

BATCH_ENTRIES = 2000
# New files in these are no part of the task's work.
BYPRODUCTS = {
    ".git",
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".hypothesis",
    ".tox",
    "node_modules",
}
VENV_PARTS = {"bin", "lib", "lib64", "include", "share", "pyvenv.cfg"}
VENV_MARKS = {".gitignore", "CACHEDIR.TAG"}  # At the top of the workspace they may be the task's own.
HISTORY = ("objects/", "refs/", "packed-refs", "HEAD")


def full(path: str) -> str:
    """The supervisor stands in the workspace. Each walk from the root would cost a request where that is on FUSE."""
    return f"./{path}"


def unlock(path: str, mode: int, needed: int) -> None:
    """The task's files are the supervisor's too, but the task may have taken their permissions away."""
    if mode & needed != needed:
        os.chmod(path, stat.S_IMODE(mode) | needed)


def remove(path: str) -> None:
    pending = [path]
    while pending:
        try:
            mode = os.lstat(pending[-1]).st_mode
        except (FileNotFoundError, NotADirectoryError):
            return
        if not stat.S_ISDIR(mode):
            os.unlink(pending.pop())
            continue
        unlock(pending[-1], mode, 0o700)
        if names := os.listdir(pending[-1]):
            pending += [f"{pending[-1]}/{name}" for name in names]
        else:
            os.rmdir(pending.pop())


def chunks(path: str) -> Iterator[bytes]:
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
        while chunk := file.read(CHUNK):
            yield chunk


def fold(fingerprint: int, chunk: bytes) -> int:
    """Times cannot show a change, since a write through mmap leaves them alone. Python's hash has a secret key."""
    return hash((fingerprint, chunk))


class Workspace:
    def __init__(self) -> None:
        self.baseline: dict[str, tuple[object, ...]] = {}
        self.exporting: Iterator[Frame] = iter(())

    def put(self, entries: list[Message], data: bytes, is_input: bool) -> None:
        made = {""}
        at = 0
        for entry in entries:
            chunk, at = data[at : at + entry["length"]], at + entry["length"]
            self.make_folder(entry["path"] if entry["kind"] == "dir" else os.path.dirname(entry["path"]), made)
            if entry["kind"] != "dir" and not entry["offset"]:
                remove(full(entry["path"]))
                if entry["path"] in made:
                    made = {""}
            if entry["kind"] == "link":
                os.symlink(entry["target"], full(entry["path"]))
            elif entry["kind"] == "file":
                write(entry, chunk)
            if is_input:
                self.remember(entry, chunk)

    def make_folder(self, folder: str, made: set[str]) -> None:
        """Whatever else is in the way goes, so nothing is ever written through a link."""
        missing = []
        while folder not in made:
            missing.append(folder)
            folder = os.path.dirname(folder)
        for folder in reversed(missing):
            path = full(folder)
            if os.path.islink(path) or not os.path.isdir(path):
                remove(path)
                os.mkdir(path)
            unlock(path, os.stat(path).st_mode, 0o700)
            made.add(folder)

    def remember(self, entry: Message, chunk: bytes) -> None:
        path = entry["path"]
        if entry["kind"] == "file":
            so_far: int = self.baseline[path][-1] if entry["offset"] else 0  # type: ignore[assignment]
            self.baseline[path] = ("file", entry["mode"] & 0o100, entry["size"], fold(so_far, chunk) if chunk else 0)
        else:
            self.baseline[path] = (entry["kind"], entry.get("target"))

    def clear(self, kept: list[str]) -> None:
        """Folders that file rules are bound to stay."""
        for entry in list(walk()):
            if entry["kind"] != "dir" or not any(
                f"{path}/".startswith(f"{WORKSPACE}/{entry['path']}/") for path in kept
            ):
                remove(full(entry["path"]))

    def unchanged(self, entry: Message) -> bool:
        before = self.baseline.get(entry["path"], ())
        if entry["kind"] != "file":
            return before == (entry["kind"], entry.get("target"))
        if before[:3] != ("file", entry["mode"] & 0o100, entry["size"]):
            return False
        fingerprint = 0
        for chunk in chunks(full(entry["path"])):
            fingerprint = fold(fingerprint, chunk)
        return fingerprint == before[3]

    def changes(self, wanted: list[str], live: bool) -> Iterator[Message]:
        """What differs from the inputs. `wanted` names by-products that the Run asks for all the same.

        Of other by-products only the names go, so that they cannot be used to hide a protected path.
        """
        gone = set(self.baseline)
        skipping = "\0"
        for entry in walk(live):
            path, is_new = entry["path"], entry["path"] not in gone
            gone.discard(path)
            if not path.startswith(skipping) and self.is_byproduct(path, wanted):
                skipping = path + "/"
            if not f"{path}/".startswith(skipping):
                is_sent = True
            elif skipping.endswith(".git/"):  # Of a repository that came in, the new commits are work.
                is_sent = skipping[:-1] in self.baseline and path[len(skipping) :].startswith(HISTORY)
            else:
                is_sent = not is_new
            if is_sent and not self.unchanged(entry):
                yield entry
            elif is_new and not is_sent and "/.git/" not in f"/{path}":
                yield {"path": path, "kind": "byproduct"}
        for path in sorted(gone):
            yield {"path": path, "kind": "deleted"}

    def is_byproduct(self, path: str, wanted: list[str]) -> bool:
        folder, name = os.path.split(path)
        may_be_of_a_venv = name in VENV_PARTS or (folder and name in VENV_MARKS)
        if may_be_of_a_venv and path not in self.baseline and os.path.exists(full(f"{folder}/pyvenv.cfg")):
            return os.path.basename(folder) not in wanted
        return name in BYPRODUCTS and name not in wanted

    def export(self, request: Message) -> None:
        # Stale or planted bytecode must not stand in for the source that a check is meant to run.
        everything = (entry for entry in walk() if "__pycache__" not in entry["path"].split("/"))
        self.exporting = batches(
            self.changes(request["wanted"], request["live"]) if request["changes"] else everything, request["room"]
        )

    def next_batch(self) -> Frame:
        return next(self.exporting, ({"entries": []}, b""))


def write(entry: Message, chunk: bytes) -> None:
    descriptor = os.open(full(entry["path"]), os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_APPEND, 0o600)
    with open(descriptor, "wb", buffering=0) as file:
        written = 0
        while written < len(chunk):
            written += file.write(chunk[written:])
        if entry["offset"] + len(chunk) >= entry["size"]:
            os.chmod(descriptor, entry["mode"] | 0o600)
            os.utime(descriptor, (entry["mtime"], entry["mtime"]))


def walk(live: bool = False) -> Iterator[Message]:
    """Depth first, each folder before what it holds. While the task runs, its permissions are left alone."""
    open_up = (lambda *_: None) if live else unlock
    open_up(WORKSPACE, os.stat(WORKSPACE).st_mode, 0o700)
    pending = sorted(os.listdir(WORKSPACE), reverse=True)
    while pending:
        entry: Message = {"path": (path := pending.pop()), "kind": "other"}
        with contextlib.suppress(OSError):  # gone, or too deep to name
            details = os.lstat(full(path))
            if stat.S_ISDIR(details.st_mode):
                open_up(full(path), details.st_mode, 0o500)
                pending += [f"{path}/{name}" for name in sorted(os.listdir(full(path)), reverse=True)]
                entry["kind"] = "dir"
            elif stat.S_ISLNK(details.st_mode):
                entry.update(target=os.readlink(full(path)), kind="link")
            elif stat.S_ISREG(details.st_mode):
                open_up(full(path), details.st_mode, 0o400)
                entry.update(kind="file", mode=details.st_mode & 0o777, size=details.st_size, mtime=details.st_mtime)
        yield entry


def batches(entries: Iterator[Message], room: int) -> Iterator[Frame]:
    """`room` bounds the total, which sparse files and hard links could make endless."""
    batch: list[Message] = []
    data = bytearray()
    for entry in entries:
        if entry.get("size", 0) > room:
            entry = {"path": entry["path"], "kind": "oversized"}
        room -= entry.get("size", 0)
        offset = 0
        for chunk in (
            itertools.islice(chunks(full(entry["path"])), -(-entry["size"] // CHUNK)) if entry.get("size") else [b""]
        ):
            batch.append({**entry, "offset": offset, "length": len(chunk)})
            data += chunk
            offset += len(chunk)
            if len(data) >= CHUNK or len(batch) >= BATCH_ENTRIES:
                yield {"entries": batch}, bytes(data)
                batch, data = [], bytearray()
    if batch:
        yield {"entries": batch}, bytes(data)
