"""File rules that the kernel holds for every process of the task."""

from __future__ import annotations

import os
import stat
import struct

from .kernel import syscall
from .processes import proc
from .protocol import HOME, OUTPUTS, RUNTIME, SKILLS, WORKSPACE, Refused

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
EXECUTE, WRITE_FILE, READ_FILE, READ_DIR = 1, 2, 4, 8
REMOVE_AND_MAKE = 0b1_1111_1111_0000
REFER, TRUNCATE = 1 << 13, 1 << 14
READ = READ_FILE | READ_DIR
WRITE = READ | WRITE_FILE | REMOVE_AND_MAKE | REFER | TRUNCATE
FILE_RIGHTS = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE
SCOPE_SOCKETS_AND_SIGNALS = 0b11

PROGRAMS = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"]
ALWAYS_READ = [*PROGRAMS, "/etc", "/proc", "/sys", "/dev", OUTPUTS, SKILLS]
DEVICES = [f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm")]
CWD_FILE = f"{OUTPUTS}/cwd"
ALWAYS_WRITE = ["/tmp", HOME, CWD_FILE, *DEVICES]


def abi() -> int:
    try:
        return syscall(CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def grant(ruleset: int, rights: int, path: str, excluded: list[str]) -> None:
    """Landlock grants whole trees, so a folder that holds something excluded is granted child by child."""
    prefix = path.rstrip("/") + "/"
    if any(inner.startswith(prefix) for inner in excluded):
        for name in os.listdir(path):
            grant(ruleset, rights, prefix + name, excluded)
        return
    try:
        target = os.open(path, os.O_PATH)  # The one walk of the path, which is slow where the root is on FUSE.
    except OSError:
        return
    real = os.readlink(f"self/fd/{target}", dir_fd=proc())
    if not any(f"{real}/".startswith(f"{outer}/") for outer in excluded):
        allowed = rights if stat.S_ISDIR(os.fstat(target).st_mode) else rights & FILE_RIGHTS
        syscall(ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, target), 0)
    os.close(target)


def build_ruleset(version: int, read: list[str] | None, write: list[str], execute: list[str] | None) -> int:
    handled = EXECUTE | WRITE & ~(REFER * (version < 2) | TRUNCATE * (version < 3))
    attributes = struct.pack("QQQ", handled, 0, SCOPE_SOCKETS_AND_SIGNALS * (version >= 6))
    ruleset = syscall(CREATE_RULESET, attributes, len(attributes), 0)
    for path in (*(read or []), *write, *(execute or [])):
        if path.startswith(WORKSPACE + "/"):
            if os.path.realpath(path) != path:
                raise Refused(f"the policy's folder {path} is a symbolic link in the inputs")
            if not os.path.exists(path) and path not in (read or []):
                os.makedirs(path)
    grants = [
        (READ_DIR, ["/"] if read is None else [], []),
        (READ, ["/"] if read is None else [*ALWAYS_READ, *read], [RUNTIME]),
        (WRITE, ALWAYS_WRITE, []),
        # A writable root must take new folders at its top, so nothing can be carved out of it.
        (WRITE, write, [] if "/" in write else [RUNTIME, OUTPUTS]),
        (EXECUTE | READ_FILE, [*PROGRAMS, *(execute or [])], [RUNTIME]),
        (EXECUTE, ["/"] if execute is None else [], []),
    ]
    for rights, paths, excluded in grants:
        for path in paths:
            grant(ruleset, rights & handled, path, excluded)
    return ruleset


def restrict_self(ruleset: int) -> None:
    syscall(RESTRICT_SELF, ruleset, 0)
