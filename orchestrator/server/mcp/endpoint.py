"""Speaks MCP for some sets of tools."""

from collections.abc import Sequence
from typing import Any, Protocol

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from starlette.types import ASGIApp

from orchestrator.errors import Stop
from orchestrator.locations import version
from orchestrator.server.guard import Guard
from orchestrator.server.machine import Keyholder
from orchestrator.spec.data import Json
from orchestrator.tools.tool import BadCall, Result

PATH, MAX_REQUEST_BYTES = "/mcp", 4 * 2**20


class Toolset(Protocol):
    async def definitions(self) -> list[Json]: ...

    def takes(self, name: str) -> bool: ...

    async def call(self, name: str, arguments: Json) -> Result: ...


class Endpoint:
    def __init__(self, toolsets: Sequence[Toolset], instructions: str | None = None) -> None:
        self.toolsets = toolsets
        self.server: Server[Any] = Server(
            "orchestrator",
            version=version(),
            instructions=instructions,
            on_list_tools=self.list_tools,
            on_call_tool=self.call_tool,
        )

    async def list_tools(self, *_: object) -> types.ListToolsResult:
        tools = [
            types.Tool(name=tool["name"], description=tool["description"], input_schema=tool["parameters"])
            for toolset in self.toolsets
            for tool in await toolset.definitions()
        ]
        return types.ListToolsResult(tools=tools)

    async def call_tool(self, _: object, request: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            if not (toolset := next((toolset for toolset in self.toolsets if toolset.takes(request.name)), None)):
                raise BadCall(f"there is no tool {request.name!r:.80}")
            result = await toolset.call(request.name, request.arguments or {})
        except (BadCall, Stop) as problem:
            result = Result(f"Error: {problem}", failed=True)
        text = result.text.encode(errors="replace").decode()
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=result.failed)

    async def over_stdio(self) -> None:
        async with stdio_server() as (reading, writing):
            await self.server.run(reading, writing, self.server.create_initialization_options())

    def over_http(self, keyholder: Keyholder) -> ASGIApp:
        app = self.server.streamable_http_app(streamable_http_path=PATH, json_response=True, stateless_http=True)
        return Guard(app, keyholder.identify, {PATH: MAX_REQUEST_BYTES})
