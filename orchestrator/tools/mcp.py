"""Tools of MCP servers. A server is as untrusted as the task: its tool list is pinned, and its results are bounded."""

import asyncio
import contextlib
import hashlib
import json
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

import anyio
import httpx2
import jsonschema
import mcp
from mcp import types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from orchestrator.errors import InvalidInput, Stop
from orchestrator.record.recorder import Recorder
from orchestrator.sandbox.sandbox import Sandbox
from orchestrator.spec.base import suggestion
from orchestrator.spec.connection import tls_context
from orchestrator.spec.data import Json
from orchestrator.spec.mcp import McpServerSpec
from orchestrator.supervisor.output import SHOWN_WHOLE
from orchestrator.tools.tool import BadCall, Result

Transport = Callable[[], AbstractAsyncContextManager[Any]]
MAX_MESSAGE = 8 * 2**20
MAX_DEFINITION = 32 * 1024
MAX_PAGES = 50
FOREVER = 10**9
LOST = (mcp.ConnectionClosedError, mcp.RequestTimeoutError, mcp.SessionNotFoundError)

# Else Python prints the SDK's warnings, with a server's own text in them, to the terminal.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class ServerGone(Exception):
    pass


@contextlib.asynccontextmanager
async def over_http(spec: McpServerSpec, headers: dict[str, str]) -> AsyncIterator[Any]:
    async def bound(response: httpx2.Response) -> None:
        response.stream = Bounded(response.stream)  # type: ignore[arg-type]

    options: Json = {"verify": tls_context(spec.tls), "proxy": spec.proxy, "timeout": httpx2.Timeout(None, connect=10)}
    plain = {**headers, "Accept-Encoding": "identity"}
    async with (
        httpx2.AsyncClient(headers=plain, event_hooks={"response": [bound]}, **options) as http,
        streamable_http_client(spec.url or "", http_client=http) as streams,
    ):
        yield streams


class Bounded(httpx2.AsyncByteStream):
    def __init__(self, inner: httpx2.AsyncByteStream) -> None:
        self.inner = inner

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for piece in self.inner:
            if (size := size + len(piece)) > MAX_MESSAGE:
                raise httpx2.ReadError(f"it sent more than {MAX_MESSAGE >> 20} MiB at once")
            yield piece

    async def aclose(self) -> None:
        await self.inner.aclose()


@contextlib.asynccontextmanager
async def over_stdio(sandbox: Sandbox, command: str) -> AsyncIterator[Any]:
    to_client, from_server = anyio.create_memory_object_stream[SessionMessage | Exception](16)
    to_server, from_client = anyio.create_memory_object_stream[SessionMessage](16)
    channel = await sandbox.open_stdio()

    async def read() -> None:
        buffer = bytearray()
        while data := await channel.receive():
            buffer += data
            if b"\n" in data:
                *lines, buffer = buffer.split(b"\n")
                for line in lines:
                    with contextlib.suppress(ValueError):  # Servers do print banners there.
                        await to_client.send(
                            SessionMessage(types.jsonrpc_message_adapter.validate_json(line, by_name=False))
                        )
            if len(buffer) > MAX_MESSAGE:
                raise ServerGone(f"it sent more than {MAX_MESSAGE >> 20} MiB at once")

    async def write() -> None:
        async for outgoing in from_client:
            with contextlib.suppress(ConnectionError):  # `serve` is about to say why.
                await channel.send(outgoing.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    async def serve() -> None:
        done = await asyncio.shield(running)
        raise ServerGone(f"it exited with {done.exit}: {done.output.decode(errors='replace').strip()}")

    running = asyncio.create_task(sandbox.run(f"exec {command}", FOREVER, stdio=channel.number))
    try:
        async with anyio.create_task_group() as group:
            for work in (read, write, serve):
                group.start_soon(work)
            yield from_server, to_server
            group.cancel_scope.cancel()
    finally:
        with anyio.CancelScope(shield=True), contextlib.suppress(Stop):
            await channel.close()
            await sandbox.end_processes()
            await asyncio.gather(running, return_exceptions=True)


def describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = next((inner for inner in error.exceptions if isinstance(inner, ServerGone)), error.exceptions[0])
    return str(error) or ("it did not answer in time" if isinstance(error, TimeoutError) else type(error).__name__)


class Server:
    """One connection, held by a task of its own and opened again after a failure."""

    holder: asyncio.Task[None] | None = None

    def __init__(self, name: str, transport: Transport, timeout: float, shown: int, recorder: Recorder) -> None:
        self.name, self.transport, self.timeout, self.recorder = name, transport, timeout, recorder
        self.room = shown * 2 if shown == SHOWN_WHOLE else shown  # The rest cannot be fetched, so give more if it fits.
        self.set_aside: dict[str, str] = {}

    async def hold(self, ready: asyncio.Future[mcp.Client]) -> None:
        async with mcp.Client(self.transport(), middleware=[self.sift]) as client:
            ready.set_result(client)
            await asyncio.Future()

    async def sift(self, message: Any, call_next: Callable[[Any], Awaitable[Json]]) -> Json:
        """The SDK would refuse a whole list for one bad tool."""
        result = await call_next(message)
        if message.method != "tools/list":
            return result
        usable = []
        for tool in result["tools"]:
            if problem := problem_with(tool):
                self.set_aside[str(tool.get("name"))] = problem
            else:
                usable.append({**tool, "outputSchema": None})
        return {**result, "tools": usable}

    async def request(self, send: Callable[[mcp.Client], Any]) -> Any:
        if not self.holder or self.holder.done():
            await self.close()
            self.ready: asyncio.Future[mcp.Client] = asyncio.get_running_loop().create_future()
            self.holder = asyncio.create_task(self.hold(self.ready))

        async def when_ready() -> Any:
            return await send(await asyncio.shield(self.ready))

        asking = asyncio.create_task(when_ready())
        try:
            await asyncio.wait([asking, self.holder], timeout=self.timeout, return_when=asyncio.FIRST_COMPLETED)
            if asking.done() and not asking.exception():
                return asking.result()
            error = asking.exception() if asking.done() else TimeoutError()
            if isinstance(error, mcp.MCPError) and not isinstance(error, LOST):
                raise BadCall(self.recorder.secrets.redact(error.message)[:2000])
            cause = await self.close() or error
            raise ServerGone(self.recorder.secrets.redact(describe(cause or TimeoutError()))[-1000:])
        finally:
            asking.cancel()

    async def close(self) -> BaseException | None:
        """Returns what ended the connection, if something had."""
        if not (holder := self.holder):
            return None
        self.holder = None
        holder.cancel()
        await asyncio.wait([holder])
        return None if holder.cancelled() else holder.exception()

    async def tools(self, wanted: list[str]) -> list["McpTool"]:
        listed: dict[str, types.Tool] = {}
        cursor = None
        try:
            for _ in range(MAX_PAGES):
                page = await self.request(lambda client, cursor=cursor: client.list_tools(cursor=cursor))  # type: ignore[misc]
                listed |= {tool.name: tool for tool in page.tools}
                if not (cursor := page.next_cursor):
                    break
        except (ServerGone, BadCall) as error:
            raise Stop("ToolUnavailable", f"the MCP server {self.name} did not start: {error}") from None
        usable = []
        for name in [*listed, *self.set_aside] if "*" in wanted else dict.fromkeys(wanted):
            if name in listed:
                usable.append(McpTool(self, listed[name]))
            elif name in self.set_aside:
                self.recorder.note(f"set aside the tool {self.name}/{name:.80}: {self.set_aside[name]:.200}")
            else:
                raise InvalidInput(f"the MCP server {self.name} has no tool {name!r}; {suggestion(name, listed)}")
        return usable


def problem_with(tool: Json) -> str | None:
    try:
        schema = types.Tool.model_validate(tool, by_name=False).input_schema
        if len(json.dumps([tool.get("description"), schema])) > MAX_DEFINITION:
            return f"its definition is larger than {MAX_DEFINITION >> 10} KiB"
        jsonschema.validators.validator_for(schema).check_schema(schema)
    except (ValueError, TypeError, RecursionError, jsonschema.SchemaError) as error:
        return f"its definition is not valid: {getattr(error, 'message', error)}"
    return None if schema.get("type") == "object" else "its input schema is not for an object"


def alias(server: str, tool: str) -> str:
    """Providers take at most 64 letters, digits, _ and -, and refuse the whole request for one bad name."""
    name = f"{server}__{tool}"
    if re.fullmatch(r"[-\w]{1,64}", name, re.ASCII):
        return name
    return (
        re.sub(r"[^-\w]", "_", name, flags=re.ASCII)[:55] + "_" + hashlib.sha256(ascii(name).encode()).hexdigest()[:8]
    )


class McpTool:
    def __init__(self, server: Server, tool: types.Tool) -> None:
        self.server, self.tool, self.name = server, tool, f"{server.name}/{tool.name}"
        schema = {"properties": {}, **tool.input_schema}
        self.definition: Json = server.recorder.secrets.scrub(
            {"name": alias(server.name, tool.name), "description": tool.description or "", "parameters": schema}
        )

    async def prepare(self, arguments: Json) -> Json:
        """The rest of the schema is the server's to check: its patterns and references must not run here."""
        schema = self.definition["parameters"]
        if missing := [name for name in schema.get("required", ()) if name not in arguments]:
            raise BadCall(f"`{missing[0]}` is missing. It takes: {', '.join(schema['properties'])}")
        # A rule about an argument must also hold when the server would fill it in.
        defaults = {
            name: about.get("default") for name, about in schema["properties"].items() if isinstance(about, dict)
        }
        return {name: value for name, value in defaults.items() if value is not None} | arguments

    async def run(self, arguments: Json) -> Result:
        params = types.CallToolRequestParams(name=self.tool.name, arguments=arguments)
        only_reads = bool(self.tool.annotations and self.tool.annotations.read_only_hint)
        for is_last in (not only_reads, True):
            try:
                # Not call_tool, which fetches the tool list anew and runs the server's output schema.
                reply = await self.server.request(
                    lambda client: client.session.send_request(
                        types.CallToolRequest(params=params), types.CallToolResult
                    )
                )
                return Result(self.bounded(reply), failed=bool(reply.is_error))
            except BadCall as error:
                return Result(f"Error: {error}", failed=True)
            except ServerGone as error:
                problem = f"Error: the server failed ({error})."
                if is_last:
                    break
        return Result(
            problem + " The call may or may not have taken effect; it was not repeated." * (not only_reads), True
        )

    def bounded(self, reply: types.CallToolResult) -> str:
        texts = [getattr(getattr(part, "resource", part), "text", f"[{part.type} left out]") for part in reply.content]
        text = self.server.recorder.secrets.scrub("\n".join(texts) or json.dumps(reply.structured_content))
        gap = f"\n[cut here; the result has {len(text):,} characters. Ask for less at a time]"
        return str(text[: self.server.room] + gap * (len(text) > self.server.room))
