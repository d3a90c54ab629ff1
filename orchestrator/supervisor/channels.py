"""Byte streams between the task and the controller: connections to the proxy port, and a server's stdio."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import socket

from .notices import Notices

MAX_OPEN = 128


class Channels:
    def __init__(self, notices: Notices) -> None:
        self.notices = notices
        self.open: dict[int, tuple[asyncio.StreamReader, asyncio.StreamWriter]] = {}
        self.numbers = itertools.count(1)
        self.their_ends: dict[int, socket.socket] = {}

    async def listen(self) -> int:
        listener = socket.socket()
        listener.bind(("127.0.0.1", 0))
        self.server = await asyncio.start_server(self.accept, sock=listener, limit=2**18)
        port: int = listener.getsockname()[1]
        return port

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self.open) >= MAX_OPEN:
            return writer.close()
        number = next(self.numbers)
        self.open[number] = reader, writer
        return self.notices.add({"kind": "accept", "channel": number})

    async def pair(self) -> int:
        ours, theirs = socket.socketpair()
        number = next(self.numbers)
        self.open[number] = await asyncio.open_connection(sock=ours)
        self.their_ends[number] = theirs
        return number

    async def receive(self, number: int) -> bytes:
        with contextlib.suppress(OSError, KeyError):
            return await self.open[number][0].read(2**19)
        return b""

    async def send(self, number: int, data: bytes) -> bool:
        with contextlib.suppress(OSError, KeyError):
            writer = self.open[number][1]
            writer.write(data)
            await writer.drain()
            return True
        return False

    def close(self, number: int) -> None:
        if ends := self.open.pop(number, None):
            ends[1].close()
