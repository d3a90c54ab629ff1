"""The proxy through which all allowed traffic leaves. It is in the controller; clients come over the stream."""

import asyncio
import contextlib
import ipaddress
import re
import secrets
import socket
from collections.abc import Callable
from urllib.parse import urlsplit

import h11

from orchestrator.record.events import ConnectionClosed
from orchestrator.record.recorder import Recorder
from orchestrator.sandbox.egress.destinations import Destinations, origin
from orchestrator.sandbox.egress.relay import Mask, exchange, next_event, tunnel
from orchestrator.sandbox.egress.upstream import (
    CONNECT_SECONDS,
    Allowance,
    Rejected,
    authority,
    dial,
)
from orchestrator.sandbox.stream import Channel
from orchestrator.spec.connection import basic, company_proxy
from orchestrator.spec.policy import Credential
from orchestrator.spec.units import format_size

HOST_NAME = re.compile(r"[-\w.:]{1,253}", re.ASCII).fullmatch
Report = Callable[[str, int, bool, str, str | None, str | None], None]
"""Host, port, whether it is allowed, why not, the address, and the request."""


class Egress:
    def __init__(self, destinations: Destinations, allowance: Allowance, recorder: Recorder, report: Report) -> None:
        self.destinations, self.allowance, self.recorder, self.report = destinations, allowance, recorder, report
        self.token = secrets.token_hex(12)  # Services share the loopback, but not this.
        self.addresses: dict[str, list[str]] = {}
        self.serving: set[asyncio.Task[object]] = set()

    def environment(self, port: int) -> dict[str, str]:
        url = f"http://task:{self.token}@127.0.0.1:{port}"
        env = {"http_proxy": url, "https_proxy": url, "no_proxy": ",".join(self.destinations.own_loopback_names())}
        env |= {name.upper(): value for name, value in env.items()}
        urls = {c.url_env: c.plain_url for c in self.destinations.credentials if c.url_env}
        return {**env, **urls, "GIT_HTTP_PROXY_AUTHMETHOD": "basic", "NODE_USE_ENV_PROXY": "1"}

    async def end_setup(self) -> None:
        """Connections that setup opened close with its hosts."""
        self.destinations.in_setup = False
        for task in self.serving:
            task.cancel()
        await asyncio.gather(*self.serving, return_exceptions=True)

    async def serve(self, channel: Channel) -> None:
        client = h11.Connection(h11.SERVER)
        self.serving.add(task := asyncio.current_task())  # type: ignore[arg-type]
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                request = await next_event(client, channel.receive)
            if isinstance(request, h11.Request):
                await self.forward(request, client, channel)
        except (Rejected, h11.ProtocolError, OSError, ValueError) as error:
            status = error.status if isinstance(error, Rejected) else 502 if isinstance(error, OSError) else 400
            if client.our_state in (h11.IDLE, h11.SEND_RESPONSE):
                with contextlib.suppress(OSError):
                    await channel.send(rejection(status, self.recorder.secrets.redact(str(error))))
        finally:
            self.serving.discard(task)
            await channel.close()

    async def forward(self, request: h11.Request, client: h11.Connection, channel: Channel) -> None:
        is_tunnel, target = request.method == b"CONNECT", request.target.decode("ascii")
        url = urlsplit(f"https://{target}" if is_tunnel else target)
        host, port = origin(url.geturl())
        if not HOST_NAME(host := host.removesuffix(".")) or url.scheme != ("https" if is_tunnel else "http"):
            raise Rejected(400, "this is a proxy; it takes CONNECT, or a request for an http:// URL")
        path = (url.path or "/") + f"?{url.query}" * bool(url.query)
        credential = None if is_tunnel else self.destinations.credential_for(host, port, path)
        if credential:
            port = origin(credential.upstream)[1]
        summary = None if is_tunnel else f"{request.method.decode():.20} {url.path}"
        try:
            self.check(request, host, port, credential)
            addresses = await self.resolve(host, port)
        except Rejected as refusal:
            self.report(host, port, refusal.status == 502, str(refusal), None, summary)
            raise
        self.report(host, port, True, "", addresses[0] if addresses else None, summary)
        await self.recorder.commit()
        closed = ConnectionClosed(host=host, port=port, sent=0, received=0)
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                upstream = await dial(self.allowance, host, port, addresses, is_tunnel, credential)
            try:
                if is_tunnel:
                    await tunnel(client, channel, upstream)
                else:
                    added, secret = self.headers(host, port, credential)
                    await exchange(request, path, added, Mask(secret.encode()), client, channel, upstream)
            finally:
                upstream.writer.transport.abort()
                closed.sent, closed.received = upstream.sent, upstream.received
        except (Rejected, OSError, h11.ProtocolError) as error:
            closed.error = str(error) or type(error).__name__
            if isinstance(error, Rejected) and error.status == 403:
                self.report(host, port, False, str(error), None, summary)
            raise
        finally:
            self.recorder.emit(closed)

    def check(self, request: h11.Request, host: str, port: int, credential: Credential | None) -> None:
        offered = dict(request.headers).get(b"proxy-authorization", b"")
        if not secrets.compare_digest(offered, basic("task", self.token)):
            raise Rejected(407, "the proxy's token is missing; it is in HTTP_PROXY")
        if not self.destinations.allows_host(host, port, with_credential=credential is not None):
            raise Rejected(403, "the policy's network.allow does not list it")
        if credential and request.method == b"TRACE":
            raise Rejected(403, "TRACE would echo the credential")
        if self.allowance.left <= 0:
            raise Rejected(403, f"the Run has used up network.maxBytes ({format_size(self.destinations.max_bytes)})")

    async def resolve(self, host: str, port: int) -> list[str]:
        """Once for each name, so that the address which is checked is the one that is dialled."""
        if host not in self.addresses:
            try:
                found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
            except (OSError, UnicodeError) as error:
                # Often only the proxy can resolve outside names. It resolves inside ones too, so `*` will not do.
                if company_proxy(host, port, "https") and self.destinations.is_named(host):
                    return []
                raise Rejected(502, f"cannot resolve {host}: {error}") from None
            self.addresses.setdefault(host, list(dict.fromkeys(str(entry[4][0]) for entry in found)))
        for address in self.addresses[host]:
            if not self.destinations.allows_address(host, port, ipaddress.ip_address(address)):
                raise Rejected(
                    403, f"it leads to {address}, which is not public and not in the policy's network.addresses"
                )
        return self.addresses[host]

    def headers(self, host: str, port: int, credential: Credential | None) -> tuple[dict[bytes, bytes], str]:
        """Those that replace the task's own, and the secret among them."""
        added = {b"host": authority(host, port).encode(), b"connection": b"close"}
        if not credential:
            return added, ""
        secret, name = self.recorder.secrets.read_header(credential.secret), credential.header.lower()
        prefix = "Bearer " * (name == "authorization") if credential.prefix is None else credential.prefix
        return added | {name.encode(): (prefix + secret).encode(), b"accept-encoding": b"identity"}, secret


def rejection(status: int, reason: str) -> bytes:
    body = f"orchestrator: {reason}\n".encode(errors="replace")
    challenge = b'Proxy-Authenticate: Basic realm="sandbox"\r\n' * (status == 407)
    return b"HTTP/1.1 %d Refused\r\n%sConnection: close\r\nContent-Length: %d\r\n\r\n%s" % (
        status,
        challenge,
        len(body),
        body,
    )
