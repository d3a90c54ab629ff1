"""Starts the MCP servers of a Run."""

import functools
import shlex
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from orchestrator.controller.plan import Plan
from orchestrator.controller.sandboxes import Sandboxes, Setting
from orchestrator.errors import Stop
from orchestrator.gate.gate import Gate
from orchestrator.gate.rules import Policies
from orchestrator.record.events import ToolsPinned
from orchestrator.sandbox.backend import Image
from orchestrator.sandbox.tree import Tree
from orchestrator.spec.catalog import ResolvedPolicy
from orchestrator.spec.policy import PolicySpec
from orchestrator.spec.run import Input, McpTools, SandboxSpec
from orchestrator.tools.bench import Bench
from orchestrator.tools.mcp import McpTool, Server, Transport, over_http, over_stdio

Furnish = Callable[[SandboxSpec, list[str] | None, list[Input], Tree], Awaitable[Image]]


async def server_tools(
    wanted: McpTools, plan: Plan, task: Bench, sandboxes: Sandboxes, furnish: Furnish, stack: AsyncExitStack
) -> list[McpTool]:
    name, spec, gate, recorder = wanted.server, plan.servers[wanted.server], task.gate, task.recorder
    transport: Transport = functools.partial(over_http, spec, plan.secrets.headers(spec))
    image = None
    if spec.command:
        inputs = stack.enter_context(Tree())
        image = await furnish(spec.sandbox, spec.programs, spec.inputs, inputs)
        # The Run's policy is about the task and its calls. Inside the server only the operator's ceiling has a say.
        own = PolicySpec(default="allow", require=["unprivileged", "readOnlyRoot", "noNetwork"], network=spec.network)
        policies = [ResolvedPolicy(f"of the server {name}", own, []), *plan.policies[1:]]
        own_gate = Gate(Policies(policies), gate.task, gate.judge, gate.approvals, recorder)
        env = {variable: plan.secrets.read(reference) for variable, reference in spec.secrets.items()}
        setting = Setting(spec.sandbox, image, policies, own_gate, inputs, spec.setup, env)
        bench = await stack.enter_async_context(sandboxes.open(setting, f"mcp-{name}"))
        await sandboxes.set_up(bench, setting)
        bench.monitor.begin(f"mcp-{name}")
        transport = functools.partial(over_stdio, bench.sandbox, shlex.join(spec.command))
    server = Server(name, transport, spec.timeout, task.shown, recorder)
    stack.push_async_callback(server.close)
    listed = await server.tools(wanted.tools)
    permitted = plan.ceiling.kept("tools", [tool.name for tool in listed])
    tools = [tool for tool in listed if tool.name in permitted]
    for note in plan.ceiling.take_notes():
        recorder.note(note)
    definitions = {tool.name: tool.definition for tool in tools}
    if (pinned := task.past.tool_lists.get(name)) and pinned.definitions != definitions:
        raise Stop("ToolUnavailable", f"the tools of the MCP server {name} are no longer those that were pinned")
    recorder.emit(ToolsPinned(server=name, image_digest=image.digest if image else None, definitions=definitions))
    return tools
