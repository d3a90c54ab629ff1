"""PID 1 of the sandbox. It prints nothing, has no signal handlers, and answers the controller."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import os
import signal
import socket
from _blake2 import blake2b
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from . import files, kernel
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
from .stdio import StandardOutput, standard_streams
from .task import Task
from .workspace import Workspace

if TYPE_CHECKING:
    from .protocol import Frame, Message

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


class Supervisor:
    task: Task

    def __init__(self, secret_digest: str, canary: str) -> None:
        self.secret_digest = secret_digest
        self.loop = asyncio.get_running_loop()
        self.notices = Notices()
        self.workspace, self.channels = Workspace(), Channels(self.notices)
        self.epoch = 0
        self.writer: asyncio.StreamWriter | None = None
        self.replies: dict[int, bytes | asyncio.Task[None]] = {}
        self.unheard: dict[int, list[Message]] = {}  # the notices in replies that are not acknowledged yet
        self.last_effect: tuple[str, asyncio.Future[Frame]] | None = None
        self.canary = Canary(canary, self.on_breach)
        self.abandoned = self.loop.call_later(UNCLAIMED_SECONDS, os._exit, 0)
        self.deadline: list[asyncio.TimerHandle] = []

    def on_breach(self) -> None:
        if hasattr(self, "task"):
            self.task.stop("ProtectionMissing")

    async def on_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        patience = None if isinstance(writer, StandardOutput) else 10  # A warm sandbox waits long for its hello.
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, ValueError, asyncio.TimeoutError):
            hello, secret = await asyncio.wait_for(read_frame(reader, limit=1024), patience)
            if blake2b(secret).hexdigest() != self.secret_digest or hello["epoch"] <= self.epoch:
                return
            if self.writer:
                self.writer.close()
            self.epoch, self.writer = hello["epoch"], writer
            self.abandoned.cancel()
            writer.write(encode({"id": 0}))
            while True:
                frame = await read_frame(reader)
                if self.writer is not writer:
                    return
                self.on_request(*frame)
        if self.writer is writer:
            self.writer, self.abandoned = None, self.loop.call_later(ALONE_SECONDS, os._exit, 0)

    def on_request(self, request: Message, data: bytes) -> None:
        for done in request.get("done", ()):
            self.replies.pop(done, None)
            self.unheard.pop(done, None)
        known = self.replies.get(request["id"])
        if known is None:
            self.replies[request["id"]] = self.loop.create_task(self.answer(request, data))
        elif isinstance(known, bytes) and self.writer:
            self.writer.write(known)

    async def answer(self, request: Message, data: bytes) -> None:
        reply: Message
        try:
            reply, data = await self.perform(request, data) or ({}, b"")
        except Exception as error:
            reply, data = {"error": str(error) if isinstance(error, Refused) else repr(error)}, b""
            reply["full"] = getattr(error, "errno", 0) == errno.ENOSPC
        if self.notices.waiting:
            self.unheard[request["id"]] = self.notices.take()
            reply = {**reply, "notices": self.unheard[request["id"]]}
        frame = self.replies[request["id"]] = encode({**reply, "id": request["id"]}, data)
        if self.writer:
            self.writer.write(frame)

    def perform(self, request: Message, data: bytes) -> Awaitable[Frame | None]:
        """An effect has its call's id as its key. A new controller that asks for the same one gets the same result."""
        operation: Callable[[Message, bytes], Awaitable[Frame]] = getattr(self, "do_" + request["op"])
        if not (key := request.get("key")):
            return operation(request, data)
        if not self.last_effect or self.last_effect[0] != key:
            self.last_effect = key, asyncio.ensure_future(operation(request, data))
        return asyncio.shield(self.last_effect[1])

    async def do_attach(self, request: Message, _: bytes) -> Frame:
        """Forgets the last controller, and tells again what it may not have heard."""
        for number in [number for number in self.replies if number != request["id"]]:
            if isinstance(pending := self.replies.pop(number), asyncio.Task):
                pending.cancel()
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
        await self.notices.due.wait()

    async def do_deadline(self, request: Message, _: bytes) -> None:
        for timer in self.deadline:
            timer.cancel()
        self.deadline = [
            self.loop.call_later(request["seconds"], lambda: self.task.stop("TimeLimit")),
            self.loop.call_later(request["seconds"] + COLLECTION_SECONDS, os._exit, 0),
        ]

    async def do_exit(self, *_: object) -> None:
        os._exit(0)

    async def do_listen(self, *_: object) -> Frame:
        return {"port": await self.channels.listen()}, b""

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
        return {"channel": await self.channels.pair()}, b""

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


async def listen(secret_digest: str, canary: str, listener: socket.socket, on_stdio: bool) -> None:
    asyncio.get_running_loop().set_exception_handler(lambda *_: None)
    supervisor = Supervisor(secret_digest, canary)
    server = await asyncio.start_server(supervisor.on_connection, sock=listener, limit=2**20)
    if on_stdio:
        await asyncio.gather(supervisor.on_connection(*await standard_streams()), return_exceptions=True)
    await server.serve_forever()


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
    asyncio.run(listen(secret_digest, canary, listener, descriptor == STDIO))
