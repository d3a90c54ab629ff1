"""A set of files that is kept outside the host's own folders, where no name or link in it can do harm."""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Literal, Self

from orchestrator.spec.data import Json
from orchestrator.supervisor.protocol import CHUNK
from orchestrator.supervisor.workspace import BATCH_ENTRIES

MAX_ENTRIES, MAX_NAME_BYTES = 1_000_000, 256 * 2**20
Kind = Literal["file", "dir", "link", "deleted", "byproduct", "oversized", "other"]
KINDS = ("file", "dir", "link", "deleted", "byproduct", "oversized", "other")
Batch = tuple[list[Json], bytes]


@dataclass(slots=True)
class Node:
    kind: Kind
    mode: int = 0o644
    mtime: float = 0
    target: str = ""
    size: int = 0
    spool: IO[bytes] | None = None
    start: int = 0

    def chunks(self) -> Iterator[bytes]:
        for offset in range(0, self.size, CHUNK):
            assert self.spool
            yield os.pread(self.spool.fileno(), min(CHUNK, self.size - offset), self.start + offset)

    def read(self, limit: int) -> bytes:
        return os.pread(self.spool.fileno(), min(limit, self.size), self.start) if self.spool else b""


def is_plain(path: str) -> bool:
    return "\0" not in path and len(path) < 8192 and not {"", ".", ".."} & set(path.split("/"))


class Tree(dict[str, Node]):
    """Paths relative to the workspace. Contents lie in one temporary file."""

    spool: IO[bytes] | None = None
    size = entries_received = name_bytes_received = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self.spool:
            self.spool.close()

    def add_file(self, path: str, chunks: Iterable[bytes], mode: int, mtime: float) -> None:
        self.spool = self.spool or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self[path] = node = Node("file", mode, mtime, spool=self.spool, start=self.size)
        for chunk in chunks:
            self.extend(node, chunk)

    def extend(self, node: Node, chunk: bytes) -> None:
        assert self.spool
        rest = memoryview(chunk)
        while rest:
            rest = rest[self.spool.write(rest) :]
        node.size += len(chunk)
        self.size += len(chunk)

    def receive(self, entries: list[Json], data: bytes, room: int) -> None:
        """Takes a batch from a sandbox, and trusts nothing in it."""
        at = 0
        for entry in entries:
            path, kind, target = entry["path"], entry["kind"], entry.get("target", "")
            chunk, at = data[at : at + entry["length"]], at + entry["length"]
            if not isinstance(path, str) or not is_plain(path) or kind not in KINDS or "\0" in target:
                raise ValueError(f"an entry named {path!r:.100}")
            self.entries_received += 1
            self.name_bytes_received += len(os.fsencode(path + target))  # which fails for what no file can be named
            has_too_many = self.entries_received > MAX_ENTRIES or self.name_bytes_received > MAX_NAME_BYTES
            if has_too_many or self.size + len(chunk) > room:
                raise ValueError("more than the sandbox can hold")
            if kind != "file":
                self[path] = Node(kind, target=target[:4096])
            elif not entry["offset"]:
                self.add_file(path, [chunk], int(entry["mode"]) & 0o777, float(entry["mtime"]))
            elif self[path].kind == "file" and self[path].start + self[path].size == self.size:
                self.extend(self[path], chunk)
            else:
                raise ValueError("pieces of a file out of order")

    def batches(self) -> Iterator[Batch]:
        entries: list[Json] = []
        data = bytearray()
        for path, node in self.items():
            offset = 0
            for chunk in node.chunks() if node.size else [b""]:
                entry = {"path": path, "kind": node.kind, "offset": offset, "length": len(chunk)}
                if node.kind == "file":
                    entry |= {"mode": node.mode, "mtime": node.mtime, "size": node.size}
                elif node.kind == "link":
                    entry["target"] = node.target
                entries.append(entry)
                data += chunk
                offset += len(chunk)
                if len(data) >= CHUNK or len(entries) >= BATCH_ENTRIES:
                    yield entries, bytes(data)
                    entries, data = [], bytearray()
        if entries:
            yield entries, bytes(data)

    def digest(self) -> str:
        """Without git's own files, which differ between two fetches of one commit."""
        total = hashlib.sha256()
        for path, node in sorted(item for item in self.items() if "/.git/" not in f"/{item[0]}"):
            total.update(ascii((path, node.kind, node.mode & 0o100, node.target, node.size)).encode())
            for chunk in node.chunks():
                total.update(chunk)
        return "sha256:" + total.hexdigest()

    def overlaid(self, changes: "Tree") -> "Tree":
        """The files, folders and links that there are after the changes."""
        merged = self | changes
        return Tree({path: node for path, node in merged.items() if node.kind in ("file", "dir", "link")})

    def file(self, path: str) -> Node | None:
        """The file at a path, through links that stay inside the tree."""
        for _ in range(8):
            node = self.get(path)
            if not node or node.kind != "link":
                return node if node and node.kind == "file" else None
            path = os.path.normpath(os.path.join("/workspace", os.path.dirname(path), node.target))
            path = path.removeprefix("/workspace/")
        return None
