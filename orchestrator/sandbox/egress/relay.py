"""Carries one allowed request, or one tunnel, between the task and the upstream."""

import asyncio
from collections.abc import Awaitable, Callable

import h11

from orchestrator.sandbox.egress.upstream import CONNECT_SECONDS, Headers, Rejected, Upstream
from orchestrator.sandbox.stream import Channel

HOP_HEADERS = {b"connection", b"proxy-connection", b"proxy-authorization", b"keep-alive", b"te", b"upgrade"}


class Mask:
    """Blots a secret out of a stream, for an upstream that echoes it. The length stays, and with it the framing."""

    def __init__(self, secret: bytes) -> None:
        self.secret, self.held = secret, b""

    def whole(self, data: bytes) -> bytes:
        return data.replace(self.secret, b"*" * len(self.secret)) if self.secret else data

    def piece(self, data: bytes) -> bytes:
        data = self.whole(self.held + data)
        held = next((n for n in range(len(self.secret) - 1, 0, -1) if data.endswith(self.secret[:n])), 0)
        self.held = data[len(data) - held :]
        return data[: len(data) - held]


async def exchange(
    request: h11.Request,
    path: str,
    added: dict[bytes, bytes],
    mask: Mask,
    client: h11.Connection,
    channel: Channel,
    upstream: Upstream,
) -> None:
    """One request, written anew. A second one on the same connection could name another host."""
    if upstream.proxy_headers is not None:
        added, path = added | dict(upstream.proxy_headers), f"http://{added[b'host'].decode()}{path}"
    server = h11.Connection(h11.CLIENT)
    headers = [*added.items(), *without(list(request.headers), {*HOP_HEADERS, *added})]
    await upstream.send(server.send(h11.Request(method=request.method, target=path, headers=headers)))

    async def send_body() -> None:
        while isinstance(event := await next_event(client, channel.receive), h11.Data):
            await upstream.send(server.send(event))
        await upstream.send(server.send(h11.EndOfMessage()))
        while await channel.receive():  # only to notice that the client has left
            pass

    await first_of(send_body(), return_response(server, upstream, client, channel, mask))


async def return_response(
    server: h11.Connection, upstream: Upstream, client: h11.Connection, channel: Channel, mask: Mask
) -> None:
    while True:
        event = await next_event(server, upstream.receive)
        if isinstance(event, h11.InformationalResponse):
            event = h11.InformationalResponse(status_code=event.status_code, headers=[])
        elif isinstance(event, h11.Response):
            if mask.secret and dict(event.headers).get(b"content-encoding", b"identity") != b"identity":
                raise Rejected(502, "the upstream compressed its answer, which could hide the credential")
            headers = [(name, mask.whole(value)) for name, value in without(list(event.headers), HOP_HEADERS)]
            event = h11.Response(status_code=event.status_code, headers=[*headers, (b"connection", b"close")])
        elif isinstance(event, h11.Data):
            if not (data := mask.piece(bytes(event.data))):
                continue
            event = h11.Data(data=data)
        else:
            rest = client.send(h11.Data(data=mask.held)) if mask.held else b""
            return await channel.send(rest + client.send(h11.EndOfMessage()))
        await channel.send(client.send(event) or b"")


async def tunnel(client: h11.Connection, channel: Channel, upstream: Upstream) -> None:
    await next_event(client, channel.receive)
    await channel.send(client.send(h11.Response(status_code=200, headers=[], reason="Connection established")))

    async def outward() -> None:
        await upstream.send(client.trailing_data[0])
        while data := await channel.receive():
            await upstream.send(data)
        upstream.writer.write_eof()
        await asyncio.sleep(CONNECT_SECONDS)  # The answer to a client that has only finished sending may still come.

    async def inward() -> None:
        while data := await upstream.receive():
            await channel.send(data)

    await first_of(outward(), inward())


async def first_of(*works: Awaitable[None]) -> None:
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def next_event(connection: h11.Connection, receive: Callable[[], Awaitable[bytes]]) -> object:
    while (event := connection.next_event()) is h11.NEED_DATA:
        connection.receive_data(await receive())
    return event


def without(headers: Headers, names: set[bytes]) -> Headers:
    """With both framings, two servers can disagree on where a message ends."""
    chunked = any(name == b"transfer-encoding" for name, _ in headers)
    return [
        (name, value) for name, value in headers if name not in names and not (chunked and name == b"content-length")
    ]
