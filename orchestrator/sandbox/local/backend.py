"""Starts supervisors under bubblewrap. The task sees the host's system folders, read-only, and nothing else of it."""

import asyncio
import contextlib
import glob
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path

from orchestrator.errors import InvalidInput, Stop
from orchestrator.locations import TASK_HOME
from orchestrator.sandbox.backend import (
    DEFAULT_IMAGE,
    NAME_FILES,
    SHARED_MEMORY,
    SPARE_PIDS,
    Address,
    Blueprint,
    Image,
    Say,
    Streams,
    require_programs,
    supervisor_sources,
)
from orchestrator.sandbox.local import cgroups
from orchestrator.spec.data import Json, sha256
from orchestrator.spec.run import SandboxSpec
from orchestrator.supervisor import processes, toolbox
from orchestrator.supervisor.landlock import PROGRAMS
from orchestrator.supervisor.protocol import RUNTIME, SKILLS

DEFAULT_PROGRAMS = ["python3", "pip", "pytest", "git", "rg", "jq", "make", "gcc"]
SYSTEM_PYTHON = "/usr/bin/python3"
NOBODY = 65534
SHARED_SETTINGS = """alternatives ld.so.cache ld.so.conf ld.so.conf.d ssl/certs ssl/cert.pem ssl/openssl.cnf
pki/ca-trust pki/tls/certs crypto-policies ca-certificates python3* java* mime.types protocols services
os-release debian_version"""
NOT_SYSTEM = ["/usr/src", "/usr/local/src", "/usr/local/etc", "/usr/local/var"]


class LocalBackend:
    name, canary = "local", ""

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise Stop("SandboxUnavailable", "the local backend needs Linux")
        if not shutil.which("bwrap") or not os.path.exists(SYSTEM_PYTHON):
            raise Stop("SandboxUnavailable", f"the local backend needs bubblewrap and {SYSTEM_PYTHON}; install them")
        self.cgroup_parents = cgroups.parents()
        self.prepared: dict[str, Image] = {}

    async def prepare(self, spec: SandboxSpec, programs: list[str] | None, say: Say) -> Image:
        asked = {
            "image": spec.image not in (None, DEFAULT_IMAGE),
            "services": spec.services,
            "writableRoot": spec.writable_root,
            "runtimeClassName": spec.runtime_class_name,
        }
        if unsupported := next((name for name, given in asked.items() if given), None):
            raise InvalidInput(f"sandbox.{unsupported} needs containers, which the local backend lacks; use docker")
        if (key := repr(programs)) not in self.prepared:
            self.prepared[key] = stage(programs)
        return self.prepared[key]

    def instance(self, blueprint: Blueprint, address: Address | None = None) -> "Bubble":
        return Bubble(blueprint, self.cgroup_parents, address)

    async def sweep(self, run_ids: Collection[str], spare: Address | None = None) -> None:
        for run_id in run_ids:
            await kill_supervisors(f"orchestrator-{run_id}-", spare.name if spare else None)
        for parent in self.cgroup_parents.values():
            for folder in (found for run_id in run_ids for found in parent.glob(f"orchestrator-{run_id}-*")):
                with contextlib.suppress(OSError):
                    folder.rmdir()


def supervisors(prefix: str) -> dict[int, str]:
    """Our processes by the name that ends their command line: bubblewrap's, and the supervisor under it."""
    found, user = {}, os.getuid() or NOBODY
    for pid in processes.pids():
        with contextlib.suppress(OSError):
            *command, name, _ = ["", *os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")]
            if (
                name.startswith(prefix)
                and f"{RUNTIME}/python" in command
                and f"\nUid:\t{user}\t" in Path(f"/proc/{pid}/status").read_text()
            ):
                found[pid] = name
    return found


async def kill_supervisors(prefix: str, spared: str | None = None) -> None:
    while doomed := [pid for pid, name in supervisors(prefix).items() if name != spared]:
        for pid in doomed:
            processes.send(pid, signal.SIGKILL)
        await asyncio.sleep(0.01)


def stage(programs: list[str] | None) -> Image:
    mounts = []
    for folder in filter(os.path.exists, PROGRAMS):
        mounts += (
            ["--symlink", os.readlink(folder), folder] if os.path.islink(folder) else ["--ro-bind", folder, folder]
        )
    for path in (path for pattern in SHARED_SETTINGS.split() for path in sorted(glob.glob(f"/etc/{pattern}"))):
        mounts += ["--ro-bind", path, path]
    plan: Json = {"folders": {}, "masks": [], "missing": []}
    if "*" not in (programs or ()):
        plan = toolbox.plan(DEFAULT_PROGRAMS if programs is None else programs, "")
    if programs is None:
        programs = [name for name in DEFAULT_PROGRAMS if name not in plan["missing"]]
    else:
        require_programs(list(plan["missing"]), "this machine's /usr")
    folders: dict[str, dict[str, str | None]] = dict(plan["folders"])
    hidden = [path for path in NOT_SYSTEM if os.path.isdir(path) and not os.path.islink(path)]
    for folder in (*plan["masks"], *hidden, *folders):
        mounts += ["--tmpfs", folder]
        for name, target in folders.get(folder, {}).items():
            mounts += ["--symlink", target] if target else ["--ro-bind", f"{folder}/{name}"]
            mounts.append(f"{folder}/{name}")
        mounts += ["--remount-ro", folder]
    # There is no image to pin; the next best is which program files there are, and when they were installed.
    files = [(path, os.stat(path).st_size, os.stat(path).st_mtime) for path in mounts if os.path.isfile(path)]
    return Image("host", sha256(repr(files).encode()), programs, layout=mounts)


class Bubble:
    process: subprocess.Popen[bytes] | None = None
    supervisor: int | None = None

    def __init__(self, blueprint: Blueprint, cgroup_parents: dict[str, Path], address: Address | None) -> None:
        self.blueprint = blueprint
        self.address, self.is_adopted = address or Address.new(blueprint.run_id), bool(address)
        self.name = self.address.name
        self.cgroup = cgroups.Cgroup(self.name, cgroup_parents)
        self.rlimits: dict[str, int] = {}

    async def start(self) -> None:
        spec = self.blueprint.spec
        try:
            self.cgroup.create(self.blueprint.memory_ceiling, spec.pids + SPARE_PIDS, spec.cpu)
        except OSError:
            await self.cgroup.remove()
            self.cgroup = cgroups.Cgroup(self.name, {})
        if not self.cgroup.folders:
            self.rlimits = {"RLIMIT_DATA": self.blueprint.memory_ceiling, "RLIMIT_NPROC": spec.pids + SPARE_PIDS}
        info, their_info = socket.socketpair()
        with info:
            with their_info:
                self.launch(their_info.fileno())
            info.setblocking(False)
            text = b""
            while not text.rstrip().endswith(b"}") and (more := await asyncio.get_running_loop().sock_recv(info, 4096)):
                text += more
        with contextlib.suppress(ValueError, ProcessLookupError):  # It failed to start, which `connect` will find.
            self.supervisor = os.pidfd_open(pid := json.loads(text)["child-pid"])
            # The supervisor starts nothing until it is told to, so it is not too late for this.
            await asyncio.to_thread(self.cgroup.add, pid)

    def launch(self, info: int) -> None:
        user = self.blueprint.spec.user
        files = {
            **{f"{RUNTIME}/{name}": source for name, source in supervisor_sources().items()},
            "/etc/passwd": f"agent:x:{user}:{user}::{TASK_HOME}:/bin/bash\n".encode(),
            "/etc/group": f"agent:x:{user}:\n".encode(),
            **{f"/etc/{name}": text for name, text in NAME_FILES.items()},
        }
        skills = {f"{SKILLS}/{path}": file for path, file in self.blueprint.skills.items()}
        with socket.socket(socket.AF_UNIX) as listener, contextlib.ExitStack() as stack:
            listener.bind(f"\0{self.name}")
            listener.listen()
            passed, mounts = [info, listener.fileno()], list(self.blueprint.image.layout)
            for path, (content, runs) in ({path: (text, False) for path, text in files.items()} | skills).items():
                passed.append(os.memfd_create("file"))
                stack.callback(os.close, passed[-1])
                os.pwrite(passed[-1], content, 0)
                mounts += ["--perms", "0555" if runs else "0444", "--file", str(passed[-1]), path]
            for folder, size in {**self.blueprint.scratch_sizes, "/dev/shm": SHARED_MEMORY}.items():
                mounts += ["--size", str(size), "--tmpfs", folder]
            for controller, group in self.cgroup.folders.items():
                mounts += ["--ro-bind", str(group), f"/sys/fs/cgroup/{controller}"]
            command = [
                shutil.which("bwrap") or "bwrap",
                *("--unshare-all", "--unshare-user", "--disable-userns", "--uid", str(user), "--gid", str(user)),
                *("--cap-drop", "ALL", "--as-pid-1", "--new-session", "--hostname", "localhost"),
                *("--info-fd", str(info), "--proc", "/proc", "--dev", "/dev", *mounts),
                *("--ro-bind", os.path.realpath(SYSTEM_PYTHON), f"{RUNTIME}/python"),
                *("--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/"),
                *("--setenv", "PYTHONPATH", RUNTIME, "--setenv", "PYTHONUTF8", "1"),
                *(
                    f"{RUNTIME}/python",
                    "-SBm",
                    "supervisor",
                    "serve",
                    self.address.digest,
                    str(listener.fileno()),
                    "",
                    self.name,
                ),
            ]
            # Started by root, bubblewrap would make the task the host's root.
            identity = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.getuid() == 0 else {}
            self.process = subprocess.Popen(  # type: ignore[call-overload]
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env={},
                cwd="/",
                pass_fds=passed,
                start_new_session=True,
                **identity,
            )

    async def connect(self) -> Streams:
        is_alive = self.process.poll() is None if self.process else supervisors(self.name)
        if not is_alive:  # Its socket's name is then free for anyone to take.
            raise ConnectionError
        return await asyncio.open_unix_connection(f"\0{self.name}", limit=2**20)

    async def watch(self) -> Stop:
        return await asyncio.Future[Stop]()

    async def diagnose(self, service: str | None = None) -> str:
        await self.end()
        if not (self.process and self.process.stderr):
            return "its supervisor has ended"
        os.set_blocking(self.process.stderr.fileno(), False)
        errors = (self.process.stderr.read(2000) or b"").decode(errors="replace").strip()
        if "bwrap" in errors:
            return f"{errors} (the local backend needs bubblewrap 0.8 or later, and unprivileged user namespaces)"
        return errors or "its supervisor was killed"

    async def end(self) -> None:
        """When PID 1 dies the kernel kills the rest of its namespace, and then bubblewrap exits."""
        if self.is_adopted:
            await kill_supervisors(self.name)
        elif self.process:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(self.supervisor, signal.SIGKILL) if self.supervisor else self.process.kill()
            while self.process.poll() is None:
                await asyncio.sleep(0.002)

    async def remove(self) -> None:
        await self.end()
        if self.process and self.process.stderr:
            self.process.stderr.close()
        if self.supervisor:
            os.close(self.supervisor)
        await self.cgroup.remove()
