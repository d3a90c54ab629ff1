"""The mcp command."""

import asyncio
import functools
import secrets
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from orchestrator.cli.common import BackendOption, CeilingFile, Namespace, Positive, ServerUrl, wait_for, warn
from orchestrator.cli.run import task_run
from orchestrator.controller.controller import LocalController
from orchestrator.controller.plan import Planner
from orchestrator.desk.launch import remote_launcher
from orchestrator.desk.local import LocalDesk
from orchestrator.errors import InvalidInput, Stop
from orchestrator.locations import home, whoami
from orchestrator.record.otlp_settings import exporting
from orchestrator.record.store import Store
from orchestrator.server.app import listen, serving, until_signal
from orchestrator.server.machine import Keyholder, kept_token
from orchestrator.server.mcp.endpoint import Endpoint
from orchestrator.server.mcp.runs import Allowance, RunTools
from orchestrator.server.mcp.sandbox import SandboxTools
from orchestrator.spec.catalog import Catalog
from orchestrator.spec.load import Sourced
from orchestrator.spec.run import Run

GENERAL_TASK = "Help the user with ordinary work on the files in /workspace."


def mcp(
    *files: Annotated[Path, Parameter(allow_leading_hyphen=False)],
    task: str | None = None,
    input: list[Path] | None = None,
    policy: str | None = None,
    model: str | None = None,
    port: int | None = None,
    max_runs: Positive = 20,
    backend: BackendOption = "auto",
    out: Path = Path("results"),
    ceiling: CeilingFile = None,
    server: ServerUrl = None,
    namespace: Namespace = None,
) -> None:
    """Offer a gated sandbox, and tools to submit Runs, to another agent over MCP.

    Parameters
    ----------
    files: Manifests with at most one Run. Its policy, tools, inputs, limits and checks hold for all the work.
    task: What the agent is there for, as the judges are told.
    input: A file or folder for the workspace.
    policy: The Policy's name.
    model: The model's name at the default endpoint, for the judges and for submitted Runs.
    port: Speak streamable HTTP on this loopback port, with a token, in place of stdio. 0 takes a free one.
    max_runs: How many Runs the agent may begin, in the sandbox or by submitting them.
    out: Where each Run's folder of results goes.
    server: Submit Runs to this server. No sandbox is offered then.
    """
    catalog = Catalog.of_files(files, model)
    options = {"policy": policy, "review": None if task else {"judge": False}}
    runs = catalog.own(Run) or [task_run(task or GENERAL_TASK, input or [], options, "mcp")]
    if len(runs) > 1 or runs[0].manifest.spec.script or (catalog.own(Run) and (task or input or policy)):
        raise InvalidInput("give one Run that has a task, or --task, --input and --policy in its place")
    if any(check.hidden for check in runs[0].manifest.spec.checks):
        raise InvalidInput("an agent over MCP reads each Run's result and can try again, so no check can be hidden")
    template, allowance = runs[0], Allowance(max_runs)
    # The judge reads a submitted Run's result even where there was no task to hold the sandbox's against.
    for_submitted = (
        template if catalog.own(Run) or task else task_run(GENERAL_TASK, input or [], {"policy": policy}, "mcp")
    )
    if server:
        connect = functools.partial(remote_launcher, server, catalog, ceiling, namespace, out, warn)

        async def submit(run: Sourced[Run]) -> str:
            return (await asyncio.to_thread(connect().submit, [run]))[0].status.id  # Inputs are read anew each time.

        return wait_for(speak(Endpoint([RunTools(for_submitted, allowance, submit, connect().desk)]), port))

    async def serve_here(controller: LocalController) -> None:
        async def submit(run: Sourced[Run]) -> str:
            controller.submit(planner.plan(run), out, run_id := secrets.token_hex(6))
            return run_id

        planner = Planner(catalog, Catalog.of_operator(ceiling))
        sandbox = SandboxTools(template, allowance, planner, controller, out)
        submitted = RunTools(for_submitted, allowance, submit, LocalDesk(Store(home()), whoami()))
        async with controller:
            await speak(Endpoint([sandbox, submitted], sandbox.briefing), port)
            await controller.wind_down(Stop("Cancelled", "the MCP server was stopped, or its client left"))

    with exporting(warn) as exporters:
        return wait_for(serve_here(LocalController(Store(home()), backend, 8, exporters)))


async def speak(endpoint: Endpoint, port: int | None) -> None:
    if port is None:
        ends = [asyncio.create_task(endpoint.over_stdio()), asyncio.create_task(until_signal())]
        return (await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED))[0].pop().result()
    # Not the token of `serve`, with which the agent could choose its own policy and approve its own calls.
    listener, token = listen("127.0.0.1", port), kept_token(home() / "mcp-token", "ORCHESTRATOR_MCP_TOKEN")
    async with serving(endpoint.over_http(Keyholder(token, whoami())), listener):
        warn(f"URL:    http://127.0.0.1:{listener.getsockname()[1]}/mcp\nHeader: Authorization: Bearer {token}")
        return await until_signal()
