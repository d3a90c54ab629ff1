"""Notices that the task has passed a limit, so that the Run can say which and keep its work.

The kernel's own limits stand a little further out, and hold whatever this misses.
"""

from __future__ import annotations

import contextlib
import os
import re

from .processes import Process, read
from .protocol import DISK_FOLDERS

PAGE = os.sysconf("SC_PAGE_SIZE")
CGROUP = "/sys/fs/cgroup"
# The kernel's counts of what it has killed or refused, in cgroup v2 and v1.
COUNTERS = [
    ("MemoryLimit", f"{CGROUP}/memory.events", rb"(?m)^oom_kill [1-9]"),
    ("MemoryLimit", f"{CGROUP}/memory/memory.oom_control", rb"(?m)^oom_kill [1-9]"),
    ("ProcessLimit", f"{CGROUP}/pids.events", rb"(?m)^max [1-9]"),
    ("ProcessLimit", f"{CGROUP}/pids/pids.events", rb"(?m)^max [1-9]"),
]
MEMORY_CAPS = [f"{CGROUP}/memory.max", f"{CGROUP}/memory/memory.limit_in_bytes"]


class Resources:
    def __init__(self, memory: int, disk: int, pids: int, ceiling: int) -> None:
        self.memory, self.disk, self.pids, self.ceiling = memory, disk, pids, ceiling
        devices = {os.stat(folder).st_dev: folder for folder in DISK_FOLDERS}  # They may be one.
        self.disks = [os.open(folder, os.O_RDONLY) for folder in devices.values()]
        self.counters = [
            (why, os.open(path, os.O_RDONLY), sign) for why, path, sign in COUNTERS if os.path.exists(path)
        ]

    def held_by_cgroup(self) -> bool:
        caps = [read(path).strip() for path in MEMORY_CAPS if os.path.exists(path)]
        return any(cap.isdigit() and int(cap) <= self.ceiling for cap in caps)

    def exceeded(self, task: dict[int, Process]) -> str | None:
        if sum(map(disk_used, self.disks)) >= self.disk:
            return "DiskLimit"
        if sum(process.threads for process in task.values()) > self.pids:
            return "ProcessLimit"
        # The quick sum counts pages that forks share once for each, so the exact one has the last word.
        if sum(map(resident, task)) > self.memory and sum(map(proportional, task)) > self.memory:
            return "MemoryLimit"
        return next((why for why, file, sign in self.counters if re.search(sign, os.pread(file, 4096, 0))), None)


def disk_used(folder: int) -> int:
    usage = os.statvfs(folder)
    return (usage.f_blocks - usage.f_bfree) * usage.f_frsize + (usage.f_files - usage.f_ffree) * 1024


def resident(pid: int) -> int:
    with contextlib.suppress(OSError, IndexError):
        return int(read(f"{pid}/statm").split()[1]) * PAGE
    return 0


def proportional(pid: int) -> int:
    with contextlib.suppress(OSError):
        if sizes := re.findall(rb"Pss_(?:Anon|Shmem): +(\d+)", read(f"{pid}/smaps_rollup")):
            return sum(map(int, sizes)) * 1024
    return resident(pid)
