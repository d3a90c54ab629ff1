"""Requests to a supervisor. Each is done once, even if the connection drops on the way."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from orchestrator.errors import Stop
from orchestrator.sandbox.backend import Instance
from orchestrator.spec.data import Json
from orchestrator.supervisor.protocol import Refused, encode, read_frame

Frame = tuple[Json, bytes]
HANDSHAKE_SECONDS, HANDSHAKES = 60, 5
EXIT_SECONDS = 1


class DiskFull(Refused):
    pass


@contextlib.contextmanager
def distrust() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, OverflowError, Refused) as error:
        raise Stop("SandboxLost", f"the sandbox gave an unusable answer: {error!s:.200}") from None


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
        except OSError:
            reason, what = ("SandboxLost", "is gone") if is_running else ("SandboxUnavailable", "did not start")
            raise Stop(reason, f"the sandbox {what}: {await self.instance.diagnose()}") from None
        self.reading = asyncio.create_task(self.read(reader))

    async def connect(self) -> asyncio.StreamReader:
        """A new connection can drop as any other, or bring the runtime's complaint in place of a greeting."""
        async with asyncio.timeout(HANDSHAKE_SECONDS):
            for _ in range(HANDSHAKES):
                reader, self.writer = await self.instance.connect()
                self.reader = reader
                hello = encode({"epoch": next(self.epochs)}, self.instance.address.secret.encode())
                self.writer.writelines([hello, *(frame for frame, _ in self.pending.values())])
                with contextlib.suppress(OSError, EOFError, ValueError):
                    await read_frame(reader)
                    return reader
                self.disconnect()
        raise ConnectionError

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

    async def tell(self, op: str, data: bytes = b"", /, **fields: Any) -> Frame:
        """For what a sound supervisor never refuses."""
        with distrust():
            return await self.ask(op, data, **fields)

    async def number(self, name: str, op: str, data: bytes = b"", /, **fields: Any) -> int:
        """Likewise, for a reply that is one number or flag."""
        with distrust():
            return int((await self.ask(op, data, **fields))[0][name])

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

    async def close(self, for_good: bool = False) -> None:
        is_sound, self.lost = not self.lost, self.lost or Stop("SandboxLost", "the sandbox has been closed")
        try:
            if self.reading:
                self.reading.cancel()
                with contextlib.suppress(asyncio.CancelledError):
                    await self.reading
                if for_good and is_sound:
                    await self.dismiss()
        finally:
            self.disconnect()

    async def dismiss(self) -> None:
        """A runtime starts one more program to kill a container, which one that exits by itself spares it."""
        with contextlib.suppress(OSError):
            async with asyncio.timeout(EXIT_SECONDS):
                if self.writer:
                    self.writer.write(encode({"op": "exit", "id": next(self.ids)}))
                    while await self.reader.read(2**16):
                        pass


class Channel:
    """A byte stream to something in the sandbox. Each piece is acknowledged, so neither end is flooded."""

    def __init__(self, stream: Stream, number: int) -> None:
        self.stream, self.number = stream, number

    async def receive(self) -> bytes:
        return (await self.stream.tell("receive", channel=self.number))[1]

    async def send(self, data: bytes) -> None:
        if not await self.stream.number("open", "send", data, channel=self.number):
            raise ConnectionResetError("closed inside the sandbox")

    async def close(self) -> None:
        with contextlib.suppress(Stop):
            await self.stream.tell("close", channel=self.number)
