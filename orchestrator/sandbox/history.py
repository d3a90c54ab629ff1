"""Keeps `.git` folders from giving away what the policy withholds."""

import os
import posixpath
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from orchestrator.sandbox.git import git
from orchestrator.sandbox.tree import Tree

HISTORY_FILE = re.compile(r"index|HEAD|packed-refs|shallow|refs/.*|objects/(?!info/).*(?<!\.promisor)")
# CI systems leave their token in a checkout's settings, as a header or in the remote's URL.
CREDENTIAL = re.compile(rb"(?im)^[ \t]*extraheader\s*=.*$|(?:(?<=http://)|(?<=https://))[^/@\s]+@")


def clean_histories(tree: Tree, is_withheld: Callable[[str], bool], withheld: list[str]) -> list[str]:
    notes = []
    for history in [path for path, node in tree.items() if node.kind == "dir" and posixpath.basename(path) == ".git"]:
        root = history.removesuffix(".git")
        inside = [path for path in tree if path.startswith(f"{history}/")]
        try:
            tracked = [root + name for name in tracked_names(tree, history, inside)]
        except OSError:  # A history that cannot be read is taken to hold all that is withheld beside it.
            tracked = [path for path in withheld if path.startswith(root)]
        if leak := next(filter(is_withheld, tracked), None):
            notes.append(f"left out {history}, because its history holds the withheld file {leak}")
            for path in (history, *inside):
                tree.pop(path, None)
            continue
        for path in inside:
            if path.endswith(("/config", "/FETCH_HEAD")) and CREDENTIAL.search(content := tree[path].read(2**20)):
                tree.add_file(path, [CREDENTIAL.sub(b"", content)], tree[path].mode, tree[path].mtime)
                notes.append(f"removed credentials from the copy of {path}")
    return notes


def tracked_names(tree: Tree, history: str, inside: list[str]) -> list[str]:
    """Asks git about a copy of the objects alone, since an untrusted repository's own settings can run programs."""
    with tempfile.TemporaryDirectory() as folder:
        git(folder, "init", "--quiet", "--bare", "--template=")
        for path in inside:
            if tree[path].kind == "file" and HISTORY_FILE.fullmatch(name := path.removeprefix(f"{history}/")):
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                with Path(folder, name).open("wb") as file:
                    file.writelines(tree[path].chunks())
        # Commits that no branch reaches any more count too: that is where an amended-away secret lies.
        objects = git(folder, "cat-file", "--batch-all-objects", "--unordered", "--batch-check").splitlines()
        with tempfile.TemporaryFile() as commits:
            commits.writelines(line.split()[0] + b"\n" for line in objects if b" commit " in line)
            commits.seek(0)
            listing = ("--stdin", "--root", "-r", "-m", "--name-only", "--no-commit-id", "--no-renames", "-z")
            names = git(folder, "diff-tree", *listing, stdin=commits) + git(folder, "ls-files", "-z")
    return sorted({os.fsdecode(name) for name in names.split(b"\0") if name})
