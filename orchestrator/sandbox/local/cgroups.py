"""A cgroup for one sandbox, where this user may make one."""

import asyncio
import contextlib
import os
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")
PERIOD = 100_000


def parents(root: Path = ROOT, membership: Path = Path("/proc/self/cgroup")) -> dict[str, Path]:
    """Where to make it: for each v1 controller, or under the key "" for v2."""
    own: dict[str, str] = {}
    for line in membership.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        own |= dict.fromkeys(controllers.split(","), path.lstrip("/"))
    if not (root / "cgroup.controllers").exists():
        found: dict[str, Path] = {name: root / name / own[name] for name in ("memory", "pids", "cpu") if name in own}
        return found if len(found) == 3 and all(os.access(path, os.W_OK) for path in found.values()) else {}
    # In v2 a group that holds processes cannot limit children, so ours goes beside our own.
    parent = root / os.path.dirname(own.get("", ""))
    usable = os.access(parent, os.W_OK) and {"memory", "pids"} <= set(
        (parent / "cgroup.subtree_control").read_text().split()
    )
    return {"": parent} if usable else {}


class Cgroup:
    def __init__(self, name: str, places: dict[str, Path]) -> None:
        self.folders = {controller: parent / name for controller, parent in places.items()}

    def create(self, memory: int, pids: int, cores: float) -> None:
        quota = round(cores * PERIOD)
        # Those marked False depend on how the kernel is built or how much the parent may use.
        settings: dict[str, list[tuple[str, object, bool]]] = {
            "": [
                ("memory.max", memory, True),
                ("pids.max", pids, True),
                ("memory.swap.max", 0, False),
                ("cpu.max", f"{quota} {PERIOD}", False),
            ],
            "memory": [("memory.limit_in_bytes", memory, True), ("memory.memsw.limit_in_bytes", memory, False)],
            "pids": [("pids.max", pids, True)],
            "cpu": [("cpu.cfs_quota_us", quota, False)],
        }
        for controller, folder in self.folders.items():
            folder.mkdir()
            for name, value, required in settings[controller]:
                with contextlib.suppress(*() if required else (OSError,)):
                    (folder / name).write_text(str(value))

    def add(self, pid: int) -> None:
        for folder in self.folders.values():
            (folder / "cgroup.procs").write_text(str(pid))

    async def remove(self) -> None:
        for folder in self.folders.values():
            for _ in range(200):  # It is busy until its last process has been reaped.
                with contextlib.suppress(OSError):
                    folder.rmdir()
                if not folder.exists():
                    break
                await asyncio.sleep(0.01)
