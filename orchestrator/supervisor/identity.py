"""Which programs an exec really starts, whatever name it goes by."""

from __future__ import annotations

import contextlib
import filecmp
import os
import re

from .processes import read

LOADER = re.compile(r"ld(-[\w.-]+)?\.so(\.\d+)*")
LOADER_OPTIONS_WITH_VALUE = ("--library-path", "--preload", "--audit", "--argv0", "--inhibit-rpath")
MULTI_CALL = ("busybox", "toybox", "coreutils")


class Identities:
    def __init__(self, folders: list[str]) -> None:
        self.folders = sorted({os.path.realpath(folder) for folder in folders if os.path.isdir(folder)})
        self.by_size: dict[int, set[str]] = {}

    def index(self) -> None:
        for path in (entry.path for folder in self.folders for entry in os.scandir(folder) if entry.is_file()):
            real = os.path.realpath(path) if os.path.islink(path) else path
            self.by_size.setdefault(os.path.getsize(real), set()).add(real)

    def originals(self, file: str, real: str) -> list[str]:
        """The installed programs that this file is, or is a copy of."""
        if os.path.dirname(real) in self.folders:
            return [real]
        if not self.by_size:
            self.index()
        candidates = sorted(self.by_size.get(os.path.getsize(file), ()))
        filecmp.clear_cache()
        return [path for path in candidates if filecmp.cmp(path, file, shallow=False)]

    def views(self, path: str, file: str, argv: list[str], cwd: str, depth: int = 0) -> list[tuple[str, list[str]]]:
        """Each file that runs, with every command line by which a rule could know it."""
        called = [os.path.basename(path), os.path.basename(argv[0]).lstrip("-")]
        real = os.path.realpath(file)
        names = [os.path.basename(real)]
        with contextlib.suppress(OSError):
            names += map(os.path.basename, self.originals(file, real))
        views = [(real, [name, *argv[1:]]) for name in dict.fromkeys(called + names)]
        # git runs `git push` when it is called git-push.
        views += [(real, [n, c[len(n) + 1 :], *argv[1:]]) for n in names for c in called if c.startswith(n + "-")]
        if depth < 5 and (inner := started_by(names, path, file, argv)):
            target = os.path.join(cwd, inner[0])
            views += self.views(inner[0], target, inner, cwd, depth + 1)
        if set(names) & set(MULTI_CALL) and called[1].startswith(MULTI_CALL) and argv[1:]:
            views.append((real, [os.path.basename(argv[1]), *argv[2:]]))
        return views


def started_by(names: list[str], path: str, file: str, argv: list[str]) -> list[str]:
    """A script's interpreter and a loader's program start without an exec of their own."""
    if any(map(LOADER.fullmatch, names)):
        rest = argv[1:]
        while rest and rest[0].startswith("--"):
            rest = rest[2 if rest[0] in LOADER_OPTIONS_WITH_VALUE else 1 :]
        return rest
    interpreter = shebang(file)
    return [*interpreter, path, *argv[1:]] if interpreter else []


def shebang(file: str) -> list[str]:
    with contextlib.suppress(OSError):
        if (head := read(file, 256)).startswith(b"#!"):
            return os.fsdecode(re.split(b"[\n\0]", head[2:])[0]).strip().split(None, 1)
    return []
