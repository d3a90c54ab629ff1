"""One Run's sandboxes as the host sees them, without the controller's help. All is found by the Run's id."""

import contextlib
import ctypes
import functools
import os
import signal
import socket
from pathlib import Path

import docker

from orchestrator.sandbox.local.cgroups import parents
from orchestrator.supervisor.protocol import RUNTIME
from tests.faults import work

PIDFD_GETFD = 438


@functools.cache
def daemon():
    return docker.from_env().api


class Sandboxes:
    def __init__(self, backend, run_id):
        self.backend, self.run_id, self.prefix = backend, run_id, f"orchestrator-{run_id}-"
        self.closed = set()  # containers whose stdin has been closed
        self.folders = {}
        """Each one's /tmp, by its supervisor's pid. Held open, it can still be read when the sandbox is gone."""

    def containers(self):
        label = {"label": f"dev.orchestrator.run={self.run_id}"}
        return [c["Id"] for c in daemon().containers(all=True, filters=label)] if self.backend == "docker" else []

    def processes(self):
        """The command line of each."""
        found, containers = {}, self.containers()
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline", errors="replace") as file:
                if RUNTIME in (command := file.read()) and (
                    f"\0{self.prefix}" in command
                    or any(c in Path(f"/proc/{pid}/cgroup").read_text() for c in containers)
                ):
                    found[int(pid)] = command.split("\0")
        return found

    def supervisors(self):
        """Oldest first. Their /tmp is held from now on."""
        found = []
        for pid, command in self.processes().items():
            with contextlib.suppress(OSError):
                if command[0].startswith(RUNTIME) and "\t1\nNSpgid" in Path(f"/proc/{pid}/status").read_text():
                    if pid not in self.folders:
                        self.folders[pid] = os.open(f"/proc/{pid}/root/tmp", os.O_DIRECTORY)
                    found.append(pid)
        return found

    def effects(self):
        """The marks that commands have left, in each sandbox."""
        found = []
        for folder in self.folders.values():
            with (
                contextlib.suppress(FileNotFoundError),
                open(os.open(work.EFFECTS, os.O_RDONLY, dir_fd=folder)) as file,
            ):
                found.append(file.read().split())
        return found

    def lift_barrier(self):
        for folder in self.folders.values():
            with contextlib.suppress(OSError):  # Nothing waits there.
                with open(os.open(work.BARRIER, os.O_WRONLY | os.O_NONBLOCK, dir_fd=folder), "w") as pipe:
                    pipe.write("\n")
                return True
        return False

    def kill_one(self, choice):
        return bool(found := self.supervisors()) and kill(found[int(choice * len(found))])

    def drop_streams(self, controller):
        if self.backend == "docker":
            relays = [kill(pid) for pid, command in self.processes().items() if "relay" in command]
            return any([*relays, *map(self.close_stdin, self.containers())])
        dropped = False
        for connection in sockets_of(controller):
            with connection, contextlib.suppress(OSError):
                if connection.family == socket.AF_UNIX and self.prefix in os.fsdecode(connection.getpeername()):
                    connection.shutdown(socket.SHUT_RDWR)
                    dropped = True
        return dropped

    def close_stdin(self, container):
        """Docker closes it when any attacher leaves, and with it the first stream."""
        with contextlib.suppress(docker.errors.APIError):
            if container not in self.closed and daemon().inspect_container(container)["State"]["Running"]:
                daemon().attach_socket(container, {"stdin": 1, "stream": 1})._response.close()
                self.closed.add(container)
                return True
        return False

    def cgroups(self):
        return [found for parent in parents().values() for found in parent.glob(f"{self.prefix}*")]

    def close(self):
        for folder in self.folders.values():
            os.close(folder)


def kill(pid):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
        return True
    return False


def sockets_of(child):
    """Copies of a child's sockets: shutting one down shuts the child's."""
    with contextlib.suppress(OSError), open(os.pidfd_open(child)) as process:
        for number in os.listdir(f"/proc/{child}/fd"):
            with contextlib.suppress(FileNotFoundError):
                is_socket = os.readlink(f"/proc/{child}/fd/{number}").startswith("socket:")
                if (
                    is_socket
                    and (copy := ctypes.CDLL(None).syscall(PIDFD_GETFD, process.fileno(), int(number), 0)) >= 0
                ):
                    yield socket.socket(fileno=copy)
