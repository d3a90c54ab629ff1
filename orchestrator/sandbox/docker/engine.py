"""The Docker Engine's API, for asyncio."""

import asyncio
import contextlib
import functools
import select
import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

import docker
import requests
from docker.errors import APIError, DockerException, NotFound
from docker.utils import version_lt

from orchestrator.errors import Stop
from orchestrator.sandbox.backend import Streams
from orchestrator.spec.data import Json

T = TypeVar("T")
OLDEST_API = "1.41"
LABEL = "dev.orchestrator"
HARDENED = {"CapDrop": ["ALL"], "SecurityOpt": ["no-new-privileges"], "NetworkMode": "none"}
THREADS = ThreadPoolExecutor(32, "docker")


class Engine:
    def __init__(self, api: docker.APIClient) -> None:
        self.api = api

    @classmethod
    async def open(cls) -> Self:
        def connect() -> docker.APIClient:
            api = docker.from_env(timeout=5, max_pool_size=32).api
            api.timeout = 120
            # Or each request to a local socket would read all the variables, twice, for a proxy.
            api.trust_env = not api.base_url.startswith("http+docker:")
            return api

        try:
            api = await asyncio.get_running_loop().run_in_executor(THREADS, connect)
        except (DockerException, OSError, ImportError) as error:
            raise Stop("SandboxUnavailable", unreachable(error)) from None
        if version_lt(api.api_version, OLDEST_API):
            raise Stop("SandboxUnavailable", f"Docker speaks API {api.api_version}; {OLDEST_API} (20.10) is needed")
        return cls(api)

    async def call(self, function: Callable[..., T], *arguments: Any, **options: Any) -> T:
        bound = functools.partial(function, *arguments, **options)
        try:
            return await asyncio.get_running_loop().run_in_executor(THREADS, bound)
        except APIError as error:
            raise Stop("SandboxUnavailable", f"Docker: {error.explanation or error}") from None
        except (DockerException, requests.RequestException) as error:
            raise Stop("SandboxUnavailable", unreachable(error)) from None

    async def see_through(self, function: Callable[..., T], *arguments: Any) -> T:
        """For a short call that must get to clean up after itself, even if its caller is cancelled."""
        calling = asyncio.ensure_future(self.call(function, *arguments))
        try:
            return await asyncio.shield(calling)
        finally:
            await asyncio.gather(asyncio.shield(calling), return_exceptions=True)

    def create(self, name: str, config: Json) -> None:
        # Not create_container, which copies the client's proxy settings, with their passwords, into the container.
        self.api.create_container_from_config({"Healthcheck": {"Test": ["NONE"]}, **config}, name)

    def remove(self, name: str) -> None:
        with contextlib.suppress(NotFound):
            try:
                self.api.remove_container(name, v=True, force=True)
            except APIError as error:
                if error.status_code != 409:  # The daemon is removing it already.
                    raise
                self.api.wait(name, condition="removed", timeout=60)

    def find_image(self, name: str) -> Json | None:
        try:
            return dict(self.api.inspect_image(name))
        except NotFound:
            return None

    async def exec(self, container: str, command: list[str], errors: bytearray) -> Streams:
        def start() -> Any:
            return self.api.exec_start(self.api.exec_create(container, command, stdin=True), socket=True)

        return await self.streams(await self.call(start), errors)

    async def attach(self, container: str, errors: bytearray) -> Streams:
        wanted = dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1)
        return await self.streams(await self.call(self.api.attach_socket, container, wanted), errors)

    async def streams(self, attached: Any, errors: bytearray) -> Streams:
        raw = getattr(attached, "_sock", attached)
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(2**20)
        plain = raw.dup() if type(raw) is socket.socket else bridged(raw)
        transport, protocol = await loop.create_connection(lambda: Frames(reader, errors, attached), sock=plain)
        return reader, asyncio.StreamWriter(transport, protocol, reader, loop)


class Frames(asyncio.StreamReaderProtocol):
    """Takes apart Docker's frames: a stream's number, three zeros, a length, and that many bytes."""

    def __init__(self, reader: asyncio.StreamReader, errors: bytearray, attached: Any) -> None:
        super().__init__(reader)
        self.errors, self.attached = errors, attached
        self.header, self.left = b"", 0

    def data_received(self, data: bytes) -> None:
        at = 0
        while at < len(data):
            if len(self.header) < 8:
                self.header += (piece := data[at : at + 8 - len(self.header)])
                self.left = int.from_bytes(self.header[4:], "big")
            else:
                self.left -= len(piece := data[at : at + self.left])
                if self.header[0] == 1:
                    super().data_received(piece)
                elif len(self.errors) < 2000:
                    self.errors += piece[:2000]
            at += len(piece)
            if len(self.header) == 8 and not self.left:
                self.header = b""

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        getattr(self.attached, "_response", self.attached).close()


def bridged(remote: Any) -> socket.socket:
    """TLS and SSH connections cannot be handed to asyncio, so a thread copies between them and a socket that can."""
    ours, theirs = socket.socketpair()

    def copy() -> None:
        with theirs, contextlib.suppress(OSError, ValueError):
            while True:
                buffered = getattr(remote, "pending", lambda: 0)()
                for source in [remote] if buffered else select.select([remote, theirs], [], [])[0]:
                    if not (data := source.recv(2**16)):
                        return
                    (theirs if source is remote else remote).sendall(data)

    threading.Thread(target=copy, daemon=True).start()
    return ours


def unreachable(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    detail = getattr(error, "strerror", None) or error
    return f"the Docker daemon does not answer ({detail}); start it, or check DOCKER_HOST and your access to it"
