"""The confined process from which all of the task descends. It starts shells and runs the file tools.

Confining a thread of the supervisor instead would let the task signal the supervisor through that thread.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import resource
import signal
import socket
from collections.abc import Sequence

from . import files, kernel, landlock, loop, seccomp, selftest
from .protocol import HEADER, Refused, encode, read_frame
from .streams import Stream

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .protocol import Frame, Message


class WorkerLost(Refused):
    pass


class Worker:
    """The supervisor's handle. Requests are served one at a time."""

    def __init__(self, ruleset: int | None, shielded: list[int], rlimits: dict[str, int]) -> None:
        our_stream, their_stream = socket.socketpair()
        self.descriptors, their_descriptors = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.pid = os.fork()
        if not self.pid:
            try:
                confine(ruleset, shielded, rlimits, their_stream, their_descriptors)
                work(their_stream, their_descriptors)
            finally:
                os._exit(1)
        their_stream.close()
        their_descriptors.close()
        message, listeners, _, _ = socket.recv_fds(self.descriptors, 1, 1)
        if not message:
            raise WorkerLost("the task could not be confined")
        self.listener = listeners[0] if listeners else None
        self.stream, self.is_free = Stream.of(our_stream), loop.Event()
        self.is_free.set()

    @property
    def alive(self) -> bool:
        return not self.stream.has_ended

    async def ask(self, request: Message, data: bytes = b"", descriptors: Sequence[int] = ()) -> Frame:
        while not self.is_free.is_set:
            await self.is_free
        self.is_free.clear()
        try:
            if descriptors:
                socket.send_fds(self.descriptors, [b"."], descriptors)
            self.stream.write(encode(request, data))
            reply, data = await read_frame(self.stream)
        except (OSError, EOFError):
            self.stream.close()
            raise WorkerLost("the process that runs the tools was killed") from None
        finally:
            self.is_free.set()
        if "error" in reply:
            raise Refused(reply["error"])
        return reply, data


def confine(ruleset: int | None, shielded: list[int], rlimits: dict[str, int], *kept: socket.socket) -> None:
    os.setsid()
    os.chdir("/")
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for name, limit in {"RLIMIT_CORE": 0, **rlimits}.items():
        with contextlib.suppress(ValueError):  # a lower limit is in force already
            resource.setrlimit(getattr(resource, name), (limit, limit))
    inherited = {int(name) for name in os.listdir("/proc/self/fd")} - {0, 1, 2, *(stream.fileno() for stream in kept)}
    kernel.drop_tracing_capability()
    kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
    if ruleset is not None:
        landlock.restrict_self(ruleset)
    for descriptor in inherited:
        with contextlib.suppress(OSError):
            os.close(descriptor)
    listener = seccomp.install([*shielded, os.getpid()])
    socket.send_fds(kept[1], [b"."], [] if listener is None else [listener])
    if listener is not None:
        os.close(listener)


def work(stream: socket.socket, descriptors: socket.socket) -> None:
    operations = {
        "spawn": lambda request, _: spawn(request, socket.recv_fds(descriptors, 1, 8)[1]),
        "wait": lambda request, _: ({"exit": os.waitstatus_to_exitcode(os.waitpid(request["pid"], 0)[1])}, b""),
        "selftest": lambda *_: (selftest.protections(), b""),
        "resolve": files.resolve,
        "read": files.read,
        "write": files.write,
        "edit": files.edit,
    }
    incoming = stream.makefile("rb")
    while header := incoming.read(HEADER.size):
        text, data = map(incoming.read, HEADER.unpack(header))
        request = json.loads(text)
        try:
            reply = operations[request["op"]](request, data)
        except (OSError, ValueError, Refused) as error:
            reply = {"error": getattr(error, "strerror", None) or str(error)}, b""
        stream.sendall(encode(*reply))


def spawn(request: Message, descriptors: list[int]) -> Frame:
    """The descriptors become the child's 0, 1, 2 and so on."""
    # Out of the way first, so that one is not overwritten before its turn.
    moved = [fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 16) for descriptor in descriptors]
    for descriptor in descriptors:
        os.close(descriptor)
    try:
        pid = os.posix_spawn(
            request["argv"][0],
            request["argv"],
            request["env"],
            file_actions=[(os.POSIX_SPAWN_DUP2, source, target) for target, source in enumerate(moved)],
            setsid=True,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP),
        )
    finally:
        for descriptor in moved:
            os.close(descriptor)
    return {"pid": pid}, b""
