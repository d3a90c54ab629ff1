"""Connections from the controller to the outside, direct or through a company proxy."""

import asyncio
import contextlib
import re
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

import h11

from orchestrator.sandbox.egress.destinations import origin
from orchestrator.spec.connection import basic, company_proxy, tls_context
from orchestrator.spec.policy import Credential

CONNECT_SECONDS = 30
PIECE = 2**19
Headers = list[tuple[bytes, bytes]]


class Rejected(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass
class Allowance:
    """Shared by all the sandboxes that serve one Run under one policy."""

    left: int


@dataclass
class Upstream:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    allowance: Allowance
    proxy_headers: Headers | None = None
    """Set if a company proxy is to forward the request."""
    sent: int = 0
    received: int = 0

    def spend(self, size: int) -> None:
        if size > self.allowance.left:
            self.allowance.left = 0
            raise Rejected(403, "the Run has used up network.maxBytes")
        self.allowance.left -= size

    async def send(self, data: bytes) -> None:
        self.spend(len(data))
        self.sent += len(data)
        self.writer.write(data)
        await self.writer.drain()

    async def receive(self) -> bytes:
        self.spend(len(data := await self.reader.read(PIECE)))
        self.received += len(data)
        return data


async def dial(
    allowance: Allowance, host: str, port: int, addresses: list[str], is_tunnel: bool, credential: Credential | None
) -> Upstream:
    uses_tls = credential is not None and credential.upstream.startswith("https:")
    if proxy := company_proxy(host, port, "https" if is_tunnel or uses_tls else "http"):
        upstream = await dial_proxy(
            allowance, proxy, authority(host, port, always_port=True) if is_tunnel or uses_tls else None
        )
    else:
        problem = OSError(f"cannot resolve {host}")
        for address in addresses:
            try:
                upstream = Upstream(*await asyncio.open_connection(address, port, limit=PIECE), allowance)
                break
            except OSError as error:
                problem = error
        else:
            raise problem
    if credential and uses_tls:
        await upstream.writer.start_tls(tls_context(credential.tls), server_hostname=host)
    return upstream


async def dial_proxy(allowance: Allowance, proxy: str, tunnel_to: str | None) -> Upstream:
    url = urlsplit(proxy)
    streams = await asyncio.open_connection(*origin(proxy), ssl=url.scheme == "https" or None, limit=PIECE)
    login = basic(unquote(url.username or ""), unquote(url.password or ""))
    headers = [(b"proxy-authorization", login)] if url.username else []
    if not tunnel_to:
        return Upstream(*streams, allowance, headers)
    request = h11.Request(method="CONNECT", target=tunnel_to, headers=[(b"host", tunnel_to.encode()), *headers])
    streams[1].write(h11.Connection(h11.CLIENT).send(request))
    with contextlib.suppress(EOFError, asyncio.LimitOverrunError):
        if re.match(rb"HTTP/1\.[01] 2", await streams[0].readuntil(b"\r\n\r\n")):
            return Upstream(*streams, allowance)
    streams[1].close()
    raise Rejected(502, "the company proxy refused the tunnel")


def authority(host: str, port: int, always_port: bool = False) -> str:
    return (f"[{host}]" if ":" in host else host) + f":{port}" * (always_port or port not in (80, 443))
