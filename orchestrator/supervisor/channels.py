"""Byte streams between the task and the controller: connections to the proxy port, and a server's stdio."""

from __future__ import annotations

import itertools
import socket

from .notices import Notices
from .streams import READ_AHEAD, Stream, accept_on

MAX_OPEN = 128


class Channels:
    def __init__(self, notices: Notices) -> None:
        self.notices = notices
        self.open: dict[int, Stream] = {}
        self.numbers = itertools.count(1)
        self.their_ends: dict[int, socket.socket] = {}

    def listen(self) -> int:
        listener = socket.socket()
        listener.bind(("127.0.0.1", 0))
        accept_on(listener, self.accept)
        port: int = listener.getsockname()[1]
        return port

    def accept(self, stream: Stream) -> None:
        if len(self.open) >= MAX_OPEN:
            return stream.close()
        number = next(self.numbers)
        self.open[number] = stream
        return self.notices.add({"kind": "accept", "channel": number})

    def pair(self) -> int:
        ours, theirs = socket.socketpair()
        number = next(self.numbers)
        self.open[number] = Stream.of(ours)
        self.their_ends[number] = theirs
        return number

    async def receive(self, number: int) -> bytes:
        return await stream.read(READ_AHEAD) if (stream := self.open.get(number)) else b""

    async def send(self, number: int, data: bytes) -> bool:
        if not (stream := self.open.get(number)):
            return False
        stream.write(data)
        await stream.drained
        return not stream.is_broken

    def close(self, number: int) -> None:
        if stream := self.open.pop(number, None):
            stream.close()
