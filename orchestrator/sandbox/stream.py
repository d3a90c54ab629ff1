"""Requests to a supervisor. Each is done once, even if the connection drops on the way."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable
from typing import Any

from orchestrator.errors import Stop
from orchestrator.sandbox.backend import Instance
from orchestrator.spec.base import Json
from orchestrator.supervisor.protocol import Refused, encode, read_frame

Frame = tuple[Json, bytes]
HANDSHAKE_SECONDS = 60


class DiskFull(Refused):
    pass


class Stream:
    writer: asyncio.StreamWriter | None = None
    reading: asyncio.Task[None] | None = None

    def __init__(
        self, instance: Instance, on_notices: Callable[[list[Json]], None], on_loss: Callable[[Stop], None], epoch: int
    ):
        self.instance, self.on_notices, self.on_loss = instance, on_notices, on_loss
        # Each controller of a Run counts from further on, so the supervisor shuts the earlier ones out.
        self.ids, self.epochs = itertools.count(epoch << 32), itertools.count(epoch << 32)
        self.pending: dict[int, tuple[bytes, asyncio.Future[Frame]]] = {}
        self.done: list[int] = []
        self.lost: Stop | None = None

    async def open(self, is_running: bool) -> None:
        if not is_running:
            await self.instance.start()
        try:
            reader = await self.connect()
        except (OSError, EOFError, ValueError):
            reason, what = ("SandboxLost", "is gone") if is_running else ("SandboxUnavailable", "did not start")
            raise Stop(reason, f"the sandbox {what}: {await self.instance.diagnose()}") from None
        self.reading = asyncio.create_task(self.read(reader))

    async def connect(self) -> asyncio.StreamReader:
        async with asyncio.timeout(HANDSHAKE_SECONDS):
            reader, self.writer = await self.instance.connect()
            self.writer.write(encode({"epoch": next(self.epochs)}, self.instance.address.secret.encode()))
            unanswered = [frame for frame, _ in self.pending.values()]
            self.writer.writelines(unanswered)
            await read_frame(reader)
        return reader

    async def ask(self, op: str, data: bytes = b"", /, **fields: Any) -> Frame:
        if self.lost:
            raise self.lost
        number, reply = next(self.ids), asyncio.get_running_loop().create_future()
        frame, self.done = encode({**fields, "op": op, "id": number, "done": self.done}, data), []
        self.pending[number] = frame, reply
        if self.writer:
            self.writer.write(frame)
        message, data = await reply
        if "error" in message:
            raise (DiskFull if message.get("full") else Refused)(str(message["error"]))
        return message, data

    async def read(self, reader: asyncio.StreamReader) -> None:
        try:
            while True:
                try:
                    frame = await read_frame(reader)
                except (OSError, EOFError):
                    self.disconnect()
                    reader = await self.connect()
                else:
                    self.dispatch(frame)
        except (OSError, EOFError):
            self.lose(Stop("SandboxLost", f"the sandbox is gone: {await self.instance.diagnose()}"))
        except (ValueError, LookupError, TypeError) as error:
            self.lose(Stop("SandboxLost", f"the sandbox broke the protocol: {str(error)[:200]}"))
        except Stop as stop:
            self.lose(stop)

    def dispatch(self, frame: Frame) -> None:
        message = frame[0]
        if waiting := self.pending.get(message["id"]):
            if notices := message.pop("notices", None):
                self.on_notices(notices)
            del self.pending[message["id"]]
            self.done.append(message["id"])
            if not waiting[1].done():
                waiting[1].set_result(frame)

    def lose(self, stop: Stop) -> None:
        self.lost = stop
        self.on_loss(stop)
        for _, reply in self.pending.values():
            if not reply.done():
                reply.set_exception(stop)

    def disconnect(self) -> None:
        if self.writer:
            self.writer.transport.abort()
            self.writer = None

    async def close(self) -> None:
        if self.reading:
            self.reading.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await self.reading
        self.disconnect()


class Channel:
    """A byte stream to something in the sandbox. Each piece is acknowledged, so neither end is flooded."""

    def __init__(self, stream: Stream, number: int) -> None:
        self.stream, self.number = stream, number

    async def receive(self) -> bytes:
        return (await self.stream.ask("receive", channel=self.number))[1]

    async def send(self, data: bytes) -> None:
        if not (await self.stream.ask("send", data, channel=self.number))[0]["open"]:
            raise ConnectionResetError("closed inside the sandbox")

    async def close(self) -> None:
        with contextlib.suppress(Stop):
            await self.stream.ask("close", channel=self.number)
