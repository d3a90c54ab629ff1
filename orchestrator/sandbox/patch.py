"""The difference between two trees, as `git apply` takes it. No file of either is written under its own name."""

import os
import tempfile
from collections.abc import Iterable
from typing import IO

from orchestrator.sandbox.git import git
from orchestrator.sandbox.tree import Node, Tree


def fits_a_patch(path: str) -> bool:
    """git refuses, in any spelling that some file system would take for it, a path through `.git`."""
    return not any(name.rstrip(". ") in (".git", "git~1") for name in path.lower().replace("\\", "/").split("/"))


def write_commit(stream: IO[bytes], branch: bytes, nodes: Iterable[tuple[str, Node | None]]) -> None:
    stream.write(b"commit refs/heads/%s\ncommitter - <-> 0 +0000\ndata 0\n" % branch)
    for path, node in nodes:
        if node and node.kind in ("file", "link"):
            name = b"".join(b"\\%03o" % byte for byte in os.fsencode(path))
            mode = b"120000" if node.kind == "link" else b"100755" if node.mode & 0o100 else b"100644"
            target = os.fsencode(node.target)
            stream.write(b'M %s inline "%s"\ndata %d\n%s' % (mode, name, node.size + len(target), target))
            stream.writelines(node.chunks())


def write_patch(before: Tree, after: Tree, paths: list[str], patch: IO[bytes]) -> None:
    if not paths:
        return
    with tempfile.TemporaryDirectory() as repository, tempfile.TemporaryFile() as stream:
        write_commit(stream, b"before", ((path, before.get(path)) for path in paths))
        write_commit(stream, b"after", ((path, after.get(path)) for path in paths))
        stream.seek(0)
        git(repository, "init", "--quiet", "--bare", "--template=")
        settings = ("-c", "core.compression=0", "-c", "core.ignoreCase=false", "-c", "fastimport.unpackLimit=0")
        git(repository, *settings, "fast-import", "--quiet", "--depth=0", stdin=stream)
        git(repository, "diff-tree", "--patch", "--binary", "--no-renames", "before", "after", stdout=patch)
