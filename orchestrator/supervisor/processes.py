"""The sandbox's processes, as /proc shows them."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
from collections.abc import Callable


class Process:
    __slots__ = ("alive", "parent", "pid", "session", "started", "threads")

    def __init__(self, pid: int) -> None:
        fields = read(f"{pid}/stat").rpartition(b")")[2].split()
        self.pid, self.parent, self.session = pid, int(fields[1]), int(fields[3])
        self.threads, self.started = int(fields[17]), int(fields[19])
        self.alive = fields[0] != b"Z" or self.threads > 1


@functools.cache
def proc() -> int:
    """Kept open, which spares each lookup the walk from a root that may be on FUSE."""
    return os.open("/proc", os.O_RDONLY)


def read(path: str, size: int = 8192) -> bytes:
    """A relative path is under /proc."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK, dir_fd=proc())
    try:
        return os.read(descriptor, size)
    finally:
        os.close(descriptor)


def pids() -> list[int]:
    return [int(name) for name in os.listdir(proc()) if name.isdigit()]


def table(ignored: set[int] | None = None) -> dict[int, Process]:
    found = {}
    for pid in set(pids()) - (ignored or set()):
        with contextlib.suppress(OSError, IndexError):
            found[pid] = Process(pid)
    return found


def ours() -> list[int]:
    """The supervisor and its relays: the only processes whose parent is outside the sandbox."""
    return [pid for pid, process in table().items() if process.parent == 0]


def started_since(earlier: dict[int, Process], worker: int) -> Callable[[Process, dict[int, Process]], bool]:
    """Tells a command's processes, daemons included, from those that earlier commands left running."""
    sessions = {process.session for process in earlier.values()}

    def is_new(process: Process, present: dict[int, Process]) -> bool:
        while process.parent in present and process.parent not in (1, worker):
            process = present[process.parent]
        return process.pid not in earlier and process.session not in sessions

    return is_new


def kill(doomed: Callable[[Process, dict[int, Process]], bool], worker: int) -> int:
    """Kills the task's processes that `doomed` picks, and says how many there were."""
    if os.getpid() != 1:
        raise RuntimeError("only PID 1 of a sandbox may signal every process")
    # One call stops them all, so none can fork out of reach while they are being listed.
    send(-1, signal.SIGSTOP)
    try:
        present = table()
        victims = [p.pid for p in present.values() if p.parent and p.alive and p.pid != worker and doomed(p, present)]
        for pid in victims:
            send(pid, signal.SIGKILL)
    finally:
        send(-1, signal.SIGCONT)
    return len(victims)


def send(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)
