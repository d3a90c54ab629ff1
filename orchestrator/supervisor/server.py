"""PID 1 of the sandbox. It prints nothing, has no signal handlers, and answers the controller."""

from __future__ import annotations

import contextlib
import errno
import os
import signal
import socket
from _blake2 import blake2b
from collections.abc import Awaitable, Callable, Coroutine

from . import files, kernel, loop
from .canary import Canary
from .channels import Channels
from .notices import Notices
from .protocol import (
    ALONE_SECONDS,
    DISK_FOLDERS,
    HOME,
    SKILLS,
    STDIO,
    UNCLAIMED_SECONDS,
    WORKSPACE,
    Refused,
    encode,
    read_frame,
)
from .relay import ADDRESS
from .streams import StandardStreams, Stream, accept_on
from .task import Task
from .workspace import Workspace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .protocol import Frame, Message

HELLO_SECONDS = 10
COLLECTION_SECONDS = 600  # after the deadline
GIT_SETTINGS = """\
[user]
name = Agent
email = agent@sandbox.invalid
[init]
defaultBranch = main
[gc]
autoDetach = false
"""


def leave() -> None:
    os._exit(0)


class Supervisor:
    task: Task

    def __init__(self, secret_digest: str, canary: str) -> None:
        self.secret_digest = secret_digest
        self.notices = Notices()
        self.workspace, self.channels = Workspace(), Channels(self.notices)
        self.epoch = 0
        self.controller: Stream | None = None
        self.replies: dict[int, bytes] = {}  # empty while it is being worked on
        self.unheard: dict[int, list[Message]] = {}  # the notices in replies that are not acknowledged yet
        self.last_effect: tuple[str, loop.Task] | None = None
        self.canary = Canary(canary, self.on_breach)
        self.abandoned = loop.Timer(UNCLAIMED_SECONDS, leave)
        self.deadline: list[loop.Timer] = []

    def on_breach(self) -> None:
        if hasattr(self, "task"):
            self.task.stop("ProtectionMissing")

    async def on_connection(self, stream: Stream, patience: float) -> None:
        with contextlib.closing(stream), contextlib.suppress(EOFError, ValueError):
            greeting = loop.Timer(patience, stream.close)
            try:
                hello, secret = await read_frame(stream, limit=1024)
            finally:
                greeting.cancel()
            if blake2b(secret).hexdigest() != self.secret_digest or hello["epoch"] <= self.epoch:
                return
            if self.controller:
                self.controller.close()
            self.epoch, self.controller = hello["epoch"], stream
            self.abandoned.cancel()
            stream.write(encode({"id": 0}))
            while True:
                frame = await read_frame(stream)
                if self.controller is not stream:
                    return
                self.on_request(*frame)
        if self.controller is stream:
            self.controller, self.abandoned = None, loop.Timer(ALONE_SECONDS, leave)

    def on_request(self, request: Message, data: bytes) -> None:
        for done in request.get("done", ()):
            self.replies.pop(done, None)
            self.unheard.pop(done, None)
        if request["id"] not in self.replies:
            self.replies[request["id"]] = b""
            loop.Task(self.answer(request, data))
        elif self.controller:
            self.controller.write(self.replies[request["id"]])

    async def answer(self, request: Message, data: bytes) -> None:
        reply: Message
        try:
            reply, data = await self.perform(request, data) or ({}, b"")
        except Exception as error:
            reply, data = {"error": str(error) if isinstance(error, Refused) else repr(error)}, b""
            reply["full"] = getattr(error, "errno", 0) == errno.ENOSPC
        if request["id"] not in self.replies:  # Its controller has been replaced.
            return
        if self.notices.waiting:
            self.unheard[request["id"]] = self.notices.take()
            reply = {**reply, "notices": self.unheard[request["id"]]}
        frame = self.replies[request["id"]] = encode({**reply, "id": request["id"]}, data)
        if self.controller:
            self.controller.write(frame)

    def perform(self, request: Message, data: bytes) -> Awaitable[Frame | None]:
        """An effect has its call's id as its key. A new controller that asks for the same one gets the same result."""
        operation: Callable[[Message, bytes], Coroutine[loop.Event, None, Frame]] = getattr(self, "do_" + request["op"])
        if not (key := request.get("key")):
            return operation(request, data)
        if not self.last_effect or self.last_effect[0] != key:
            self.last_effect = key, loop.Task(operation(request, data))
        return self.last_effect[1]

    async def do_attach(self, request: Message, _: bytes) -> Frame:
        """Forgets the last controller, and tells again what it may not have heard."""
        self.replies = {request["id"]: b""}
        for number in list(self.channels.open):
            self.channels.close(number)
        missed = [notice for notices in self.unheard.values() for notice in notices] + self.notices.take()
        self.unheard.clear()
        self.canary.aim(request["canary"])
        again = [n for n in missed if n["kind"] in ("exec", "connect") and "question" not in n]
        again += [notice for _, notice in self.task.observer.held.values()]
        for notice in again + [{"kind": "limit", "reason": self.task.stopped}] * bool(self.task.stopped):
            self.notices.add(notice)
        return {"cwd": self.task.cwd}, b""

    async def do_watch(self, *_: object) -> None:
        await self.notices.due

    async def do_deadline(self, request: Message, _: bytes) -> None:
        for timer in self.deadline:
            timer.cancel()
        self.deadline = [
            loop.Timer(request["seconds"], lambda: self.task.stop("TimeLimit")),
            loop.Timer(request["seconds"] + COLLECTION_SECONDS, leave),
        ]

    async def do_exit(self, *_: object) -> None:
        leave()

    async def do_listen(self, *_: object) -> Frame:
        return {"port": self.channels.listen()}, b""

    async def do_confine(self, request: Message, _: bytes) -> Frame:
        with open(f"{HOME}/.gitconfig", "w") as file:
            file.write(GIT_SETTINGS)
        if await self.canary.is_reachable():
            return {"exposed": True}, b""
        self.task = Task(self.notices, request)
        started = await self.task.start()
        started["protections"]["noNetwork"] |= bool(self.canary.address)
        return started, b""

    async def do_run(self, request: Message, _: bytes) -> Frame:
        if "stdio" not in request:
            return await self.task.run(request)
        with self.channels.their_ends.pop(request["stdio"]) as stdio:
            return await self.task.run(request, stdio.fileno())

    async def do_file(self, request: Message, data: bytes) -> Frame:
        try:
            return await self.task.ask(request["request"], data)
        finally:
            self.task.check_limits()

    async def do_peek(self, request: Message, data: bytes) -> Frame:
        if not os.path.realpath(request["path"]).startswith(tuple(f"{folder}/" for folder in (*DISK_FOLDERS, SKILLS))):
            raise Refused("it is not one of the task's files")
        return files.read(request, data)

    async def do_decide(self, request: Message, _: bytes) -> None:
        self.task.observer.decide(request["question"], request["allowed"])

    async def do_end_processes(self, *_: object) -> Frame:
        return {"count": await self.task.end_processes()}, b""

    async def do_put(self, request: Message, data: bytes) -> None:
        self.workspace.put(request["entries"], data, request["input"])

    async def do_clear(self, *_: object) -> None:
        self.workspace.clear(self.task.ruled)

    async def do_export(self, request: Message, _: bytes) -> None:
        if request["changes"] and not request["live"]:  # The work is handed in, though its servers may stay up.
            self.task.observer.connections.settle()
        self.workspace.export(request)

    async def do_next_batch(self, *_: object) -> Frame:
        return self.workspace.next_batch()

    async def do_pair(self, *_: object) -> Frame:
        return {"channel": self.channels.pair()}, b""

    async def do_receive(self, request: Message, _: bytes) -> Frame:
        return {}, await self.channels.receive(request["channel"])

    async def do_send(self, request: Message, data: bytes) -> Frame:
        return {"open": await self.channels.send(request["channel"], data)}, b""

    async def do_close(self, request: Message, _: bytes) -> None:
        self.channels.close(request["channel"])

    async def do_probe(self, request: Message, _: bytes) -> Frame:
        with socket.socket() as probe:
            probe.settimeout(0.1)
            return {"open": not probe.connect_ex(("127.0.0.1", request["port"]))}, b""


def serve(secret_digest: str, descriptor: str = "", canary: str = "", _name: str = "") -> None:
    kernel.hide_memory()
    os.umask(0o022)
    os.chdir(WORKSPACE)
    # The kernel keeps from PID 1 every signal that it has no handler for, and reaps the children that it ignores.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.socket(fileno=int(descriptor)) if descriptor.isdigit() else socket.socket(socket.AF_UNIX)
    if not descriptor.isdigit():
        listener.bind(ADDRESS)
    supervisor = Supervisor(secret_digest, canary)
    accept_on(listener, lambda stream: loop.Task(supervisor.on_connection(stream, HELLO_SECONDS)))
    if descriptor == STDIO:  # A warm sandbox waits long for its hello.
        loop.Task(supervisor.on_connection(StandardStreams(), UNCLAIMED_SECONDS))
    loop.run_forever()
