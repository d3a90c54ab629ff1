"""Byte streams on the supervisor's loop."""

from __future__ import annotations

import contextlib
import os
import select
import socket
from collections.abc import Callable

from . import loop
from .protocol import END

READ_AHEAD = 2**19


class Stream:
    """Owns two descriptors: one to read and one to write."""

    def __init__(self, source: int, target: int) -> None:
        self.source, self.target = source, target
        self.received, self.unsent = bytearray(), bytearray()
        self.has_ended = self.is_broken = self.is_closed = False
        self.arrived, self.drained = loop.Event(), loop.Event()
        self.drained.set()
        os.set_blocking(source, False)
        os.set_blocking(target, False)
        loop.watch(source, self.receive)

    @staticmethod
    def of(connection: socket.socket) -> Stream:
        return Stream(os.dup(connection.fileno()), connection.detach())

    def receive(self) -> None:
        try:
            data = os.read(self.source, READ_AHEAD)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self.received += data
        self.has_ended = not data
        if self.has_ended or len(self.received) >= READ_AHEAD:
            loop.forget(self.source)
        self.arrived.set()

    async def read(self, most: int, least: int = 1) -> bytes:
        """Fewer only at the end."""
        while len(self.received) < least and not self.has_ended:
            loop.watch(self.source, self.receive)
            self.arrived.clear()
            await self.arrived
        data = bytes(self.received[:most])
        del self.received[:most]
        return data

    async def readexactly(self, size: int) -> bytes:
        if len(data := await self.read(size, size)) < size:
            raise EOFError
        return data

    def write(self, data: bytes) -> None:
        """Returns at once. `drained` is set when all has been sent, or never can be."""
        if not self.is_closed:
            self.unsent += data
            self.send()

    def send(self) -> None:
        try:
            del self.unsent[: os.write(self.target, self.unsent) if self.unsent else 0]
        except BlockingIOError:
            pass
        except OSError:
            self.is_broken = True
            self.unsent.clear()
        if self.unsent:
            self.drained.clear()
            return loop.watch(self.target, self.send, select.POLLOUT)
        loop.forget(self.target)
        self.drained.set()
        return os.close(self.target) if self.is_closed else None

    def close(self) -> None:
        """What has been written is still sent."""
        if not self.is_closed:
            self.is_closed = self.has_ended = True
            loop.forget(self.source)
            os.close(self.source)
            self.arrived.set()
            self.send()


class StandardStreams(Stream):
    """The supervisor's own as a connection, which spares a container the exec of a relay."""

    def __init__(self) -> None:
        """They move to other descriptors, so that neither the worker nor a stray print can get at them."""
        super().__init__(os.dup(0), os.dup(1))
        with open(os.devnull, "r+b") as nowhere:
            for descriptor in (0, 1):
                os.dup2(nowhere.fileno(), descriptor)

    def close(self) -> None:
        self.write(END)  # Docker keeps its side open for as long as the container runs.
        super().close()


def accept_on(listener: socket.socket, take: Callable[[Stream], object]) -> None:
    def accept() -> None:
        try:
            connection, _ = listener.accept()
        except BlockingIOError:
            return
        except OSError:  # Out of descriptors, for which trying again at once would only spin.
            loop.forget(listener.fileno())
            loop.Timer(0.1, lambda: loop.watch(listener.fileno(), accept))
            return
        with connection:
            with contextlib.suppress(OSError):  # A Unix socket has no such delay.
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            take(Stream.of(connection))

    listener.setblocking(False)
    listener.listen(128)
    loop.watch(listener.fileno(), accept)
