"""The Kubernetes API as plain JSON. The official client finds the cluster and signs in; its typed layer is too slow."""

import asyncio
import contextlib
import copy
import json
import logging
import socket
import time
from collections.abc import Callable
from typing import Any, Self

import aiohttp

from orchestrator.errors import InvalidInput, Stop
from orchestrator.sandbox.backend import Streams
from orchestrator.spec.data import Json

PATIENCE_SECONDS = 60
HEARTBEAT_SECONDS = 20  # Proxies drop a quiet exec.
WATCH_SECONDS, CATCH_UP_SECONDS = 240, 5
BROKEN = (aiohttp.ClientError, OSError)
log = logging.getLogger(__name__)


class ApiError(Stop):
    def __init__(self, status: int, message: str) -> None:
        super().__init__("SandboxUnavailable", f"Kubernetes: {message}")
        self.status = status


def describe(error: Exception) -> str:
    """Never its repr: aiohttp's holds the request's headers, and with them our token."""
    return f"{type(error).__name__}: {error}"


class Api:
    token: str | None = None

    def __init__(self, configuration: Any, tls: Any) -> None:
        self.configuration = configuration
        connector = aiohttp.TCPConnector(ssl=tls, limit=0)  # Each sandbox holds a connection.
        self.session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(sock_connect=10))
        self.pumps: set[asyncio.Task[None]] = set()

    @classmethod
    async def open(cls, kubeconfig: str | None = None) -> Self:
        """The pod's own identity, or the file that is named. Never the user's current context."""
        from kubernetes.aio import config
        from kubernetes.aio.client import Configuration
        from kubernetes.aio.client.rest import RESTClientObject

        configuration = Configuration()
        try:
            if kubeconfig:
                await config.load_kube_config(kubeconfig, client_configuration=configuration, persist_config=False)
            else:
                config.load_incluster_config(configuration)
        except config.ConfigException as error:
            raise InvalidInput(
                f"no cluster to serve: {error} Run this from the Helm chart, or give --kubeconfig"
            ) from None
        return cls(configuration, RESTClientObject(configuration).ssl_context)

    def acting_as(self, token: str) -> Self:
        (other := copy.copy(self)).token = token
        return other

    async def headers(self) -> dict[str, str]:
        if self.token is not None:
            if self.configuration.cert_file:  # It would outrank the token, and give the caller our own rights.
                raise InvalidInput("a controller that signs in with a client certificate cannot act for callers")
            return {"Authorization": f"Bearer {self.token}"}
        return {entry["key"]: entry["value"] for entry in (await self.configuration.auth_settings()).values()}

    async def text(self, method: str, path: str, body: Json | None = None, **query: str) -> str:
        """Waits out a busy or restarting API server."""
        give_up = time.monotonic() + PATIENCE_SECONDS
        patch = "application/apply-patch+yaml" if "fieldManager" in query else "application/merge-patch+json"
        kind, data = patch if method == "PATCH" else "application/json", body and json.dumps(body, ensure_ascii=False)
        while True:
            options: Json = {
                "params": query,
                "data": data and data.encode(errors="replace"),
                "timeout": aiohttp.ClientTimeout(20),
            }
            try:
                headers = {**await self.headers(), "Content-Type": kind}
                async with self.session.request(
                    method, self.configuration.host + path, headers=headers, **options
                ) as reply:
                    text = await reply.text(errors="replace")
                if reply.ok:
                    return text
                problem = ApiError(reply.status, json.loads(text).get("message", "") if text.startswith("{") else text)
            except BROKEN as error:
                problem = ApiError(503, f"the API server does not answer: {describe(error)}")
            if (problem.status < 500 and problem.status != 429) or time.monotonic() > give_up:
                raise problem
            await asyncio.sleep(0.5)

    async def call(self, method: str, path: str, body: Json | None = None, **query: str) -> Json:
        return dict(json.loads(await self.text(method, path, body, **query)))

    async def attempt(self, method: str, path: str, body: Json | None = None, **query: str) -> Json | None:
        """None if the object is absent, is there already, or was changed by someone else."""
        try:
            return await self.call(method, path, body, **query)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
        return None

    async def exec(self, pod_path: str, container: str, command: list[str]) -> Streams:
        query = [
            ("container", container),
            ("stdin", "true"),
            ("stdout", "true"),
            *(("command", word) for word in command),
        ]
        remote = await self.session.ws_connect(
            f"{self.configuration.host}{pod_path}/exec",
            params=query,
            headers=await self.headers(),
            protocols=["v4.channel.k8s.io"],
            heartbeat=HEARTBEAT_SECONDS,
        )
        ours, theirs = socket.socketpair()
        self.pumps.add(pump := asyncio.create_task(carry(remote, *await asyncio.open_connection(sock=theirs))))
        pump.add_done_callback(self.pumps.discard)
        return await asyncio.open_connection(sock=ours, limit=2**20)


async def carry(
    remote: aiohttp.ClientWebSocketResponse, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """The first byte of each message is its channel: 0 for input, 1 for output."""

    async def outward() -> None:
        with contextlib.suppress(*BROKEN):
            while data := await reader.read(2**16):
                await remote.send_bytes(b"\0" + data)
        await remote.close()

    sending = asyncio.create_task(outward())
    with contextlib.suppress(*BROKEN), contextlib.closing(writer):
        async for message in remote:
            if message.type is aiohttp.WSMsgType.BINARY and message.data[:1] == b"\1":
                writer.write(message.data[1:])
                await writer.drain()
    await sending


def key_of(item: Json) -> str:
    return f"{item['metadata'].get('namespace', '')}/{item['metadata']['name']}"


class Mirror:
    """A collection's objects by NAMESPACE/NAME, kept current by list and watch."""

    def __init__(
        self, api: Api, path: str, on_change: Callable[[Json], None] = lambda _: None, selector: str = ""
    ) -> None:
        self.api, self.path, self.on_change, self.query = api, path, on_change, {"labelSelector": selector}
        self.items: dict[str, Json] = {}

    async def start(self) -> asyncio.Task[None]:
        return asyncio.create_task(self.follow(await self.relist()))

    async def catch_up(self, item: Json) -> None:
        """Waits until an object that was just written is here, or until it has had time to come and go."""
        wanted, give_up = item["metadata"], time.monotonic() + CATCH_UP_SECONDS
        while time.monotonic() < give_up:
            seen = self.items.get(key_of(item), {}).get("metadata", {})
            if seen.get("uid") == wanted["uid"] and seen["generation"] >= wanted["generation"]:
                return
            await asyncio.sleep(0.005)

    async def relist(self) -> str:
        found, more = dict[str, Json](), ""
        while True:
            page = await self.api.call("GET", self.path, None, **self.query, **{"limit": "500", "continue": more})
            found |= {key_of(item): item for item in page["items"]}
            if not (more := page["metadata"].get("continue")):
                break
        changed, self.items = self.items | found, found
        for item in changed.values():
            self.on_change(item)
        return str(page["metadata"]["resourceVersion"])

    async def follow(self, version: str) -> None:
        while True:
            try:
                version = await self.watch(version) or await self.relist()
            except (*BROKEN, ApiError, ValueError) as error:
                log.warning("watching %s again after: %s", self.path, describe(error))
                version = ""
                await asyncio.sleep(1)

    async def watch(self, version: str) -> str:
        """Returns where to go on, or nothing if the list must be read anew."""
        if not version:
            return ""
        query = {
            **self.query,
            "watch": "1",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        options: Json = {
            "timeout": aiohttp.ClientTimeout(WATCH_SECONDS + 20),
            "read_bufsize": 2**22,
            "raise_for_status": True,
        }
        async with self.api.session.get(
            self.api.configuration.host + self.path, params=query, headers=await self.api.headers(), **options
        ) as reply:
            async for event in (json.loads(line) async for line in reply.content):
                if event["type"] == "ERROR":
                    return ""
                item, version = event["object"], event["object"]["metadata"]["resourceVersion"]
                if event["type"] == "DELETED":
                    self.items.pop(key_of(item), None)
                elif event["type"] != "BOOKMARK":
                    self.items[key_of(item)] = item
                if event["type"] != "BOOKMARK":
                    self.on_change(item)
        return version
