"""Git histories on their way into and out of a sandbox. None may give away what the policy withholds."""

import contextlib
import os
import posixpath
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from orchestrator.sandbox.git import git
from orchestrator.sandbox.tree import Tree
from orchestrator.spec.run import GitSource

HISTORY_FILE = re.compile(r"index|HEAD|packed-refs|shallow|refs/.*|objects/(?!info/).*(?<!\.promisor)")
# CI systems leave their token in a checkout's settings, as a header or in the remote's URL.
CREDENTIAL = re.compile(rb"(?im)^[ \t]*extraheader\s*=.*$|(?:(?<=http://)|(?<=https://))[^/@\s]+@")


def is_history(tree: Tree, path: str) -> bool:
    """A `.git` folder, or a submodule's inside one."""
    return posixpath.basename(path) == ".git" or ("/.git/modules/" in f"/{path}" and f"{path}/objects" in tree)


def clean_histories(tree: Tree, is_withheld: Callable[[str], bool], withheld: list[str]) -> list[str]:
    notes = []
    for history in [path for path, node in tree.items() if node.kind == "dir" and is_history(tree, path)]:
        root = re.sub(r"\.git(/modules/|$)|(?<=/)modules/", "", history).rstrip("/") + "/"
        inside = [path for path in tree if path.startswith(f"{history}/")]
        try:
            tracked = [(root + name).lstrip("/") for name in tracked_names(tree, history)]
        except OSError:  # A history that cannot be read is taken to hold all that is withheld beside it.
            tracked = [path for path in withheld if path.startswith(root.lstrip("/"))]
        if leak := next(filter(is_withheld, tracked), None):
            notes.append(f"left out {history}, because its history holds the withheld file {leak}")
            for path in (history, *inside):
                tree.pop(path, None)
            continue
        for path in inside:
            if path.endswith(("/config", "/FETCH_HEAD")) and CREDENTIAL.search(content := tree[path].read(2**20)):
                tree.add_file(path, [CREDENTIAL.sub(b"", content)], tree[path].mode, tree[path].mtime)
                notes.append(f"removed credentials from the copy of {path}")
    if (pointer := tree.get(".git")) and pointer.kind == "file":
        del tree[".git"]
        notes.append("left out .git, which only points to a repository outside the inputs")
    return notes


@contextlib.contextmanager
def bare_copy(tree: Tree, history: str) -> Iterator[str]:
    """Objects and refs alone, since an untrusted repository's own settings can run programs."""
    with tempfile.TemporaryDirectory() as folder:
        git(folder, "init", "--quiet", "--bare", "--template=")
        for path, node in tree.items():
            if (
                node.kind == "file"
                and path.startswith(f"{history}/")
                and HISTORY_FILE.fullmatch(name := path[len(history) + 1 :])
            ):
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                with Path(folder, name).open("wb") as file:
                    file.writelines(node.chunks())
        yield folder


def tracked_names(tree: Tree, history: str) -> list[str]:
    with bare_copy(tree, history) as folder:
        # Commits that no branch reaches any more count too: that is where an amended-away secret lies.
        objects = git(folder, "cat-file", "--batch-all-objects", "--unordered", "--batch-check").splitlines()
        commits = b"".join(line.split()[0] + b"\n" for line in objects if b" commit " in line)
        listing = ("--stdin", "--root", "-r", "-m", "--name-only", "--no-commit-id", "--no-renames", "-z")
        names = git(folder, "diff-tree", *listing, stdin=None, input=commits) + git(folder, "ls-files", "-z")
    return sorted({os.fsdecode(name) for name in names.split(b"\0") if name})


def new_commits(before: Tree, after: Tree, history: str) -> bytes:
    """As a git bundle, and empty if there are none. Work on another branch or in a stash is in no patch."""
    with bare_copy(before, history) as folder:
        known = b"".join(b"^%s\n" % tip for tip in git(folder, "rev-list", "--no-walk", "--all").split())
    with bare_copy(after, history) as folder:
        is_new = git(folder, "rev-list", "-1", "--ignore-missing", "--all", "--stdin", stdin=None, input=known)
        return is_new and git(
            folder, "bundle", "create", "-", "--ignore-missing", "--all", "--stdin", stdin=None, input=known
        )


def fetch_commit(source: GitSource, folder: str) -> None:
    """That commit alone: a later one may hold the answer to the task. Raises LookupError if there is none such."""
    fetch = ("fetch", "--quiet", "--no-tags")
    git(folder, "init", "--quiet", "--template=")
    with contextlib.suppress(OSError):
        git(folder, *fetch, "--depth=1", "--", source.url, source.commit, as_user=True)
        return
    with tempfile.TemporaryDirectory() as whole:  # Some servers hand out only what a branch or tag names.
        git(whole, "init", "--quiet", "--bare", "--template=")
        git(whole, *fetch, "--", source.url, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", as_user=True)
        try:
            git(whole, "update-ref", "refs/wanted", source.commit)
        except OSError:
            raise LookupError from None
        git(folder, *fetch, "--depth=1", whole, "refs/wanted")
