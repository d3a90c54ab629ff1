"""A Run's own tools, for an agent from outside. The first call begins a Run, and `finish` or a limit ends it."""

import asyncio
import json
from pathlib import Path
from typing import Any

from orchestrator.agent.calls import Finish
from orchestrator.agent.guest import Guest
from orchestrator.agent.instructions import skill_text
from orchestrator.controller.controller import Controller
from orchestrator.controller.plan import Planner
from orchestrator.desk.timeline import headline, totals
from orchestrator.record.status import Status
from orchestrator.server.mcp.runs import Allowance, Read, Submit
from orchestrator.spec.data import Json
from orchestrator.spec.load import Sourced
from orchestrator.spec.run import Run
from orchestrator.tools.files import EditArguments, ReadArguments, WriteArguments
from orchestrator.tools.shell import ShellArguments
from orchestrator.tools.tool import Result

BUILTIN = (ShellArguments, ReadArguments, WriteArguments, EditArguments)
BRIEFING = """\
These tools act in a Linux sandbox, in {workdir}, on a copy of the user's files. A policy may refuse a call: then find \
a way that it permits, and never work around it. When the work is done, call finish: it is checked, and the user gets \
it as a patch. The task: {task}"""


async def either(*futures: asyncio.Future[Any]) -> None:
    await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)


class SandboxTools:
    guest: Guest
    running: asyncio.Task[Status] | None = None

    def __init__(
        self, template: Sourced[Run], allowance: Allowance, planner: Planner, controller: Controller, out: Path
    ) -> None:
        self.template, self.allowance, self.planner, self.controller, self.out = (
            template,
            allowance,
            planner,
            controller,
            out,
        )
        plan = planner.plan(template, guest=Guest())
        self.spec = plan.spec
        opening = BRIEFING.format(workdir=self.spec.sandbox.workdir, task=self.spec.task)
        self.briefing = "\n".join([opening, *map(skill_text, plan.skills)])

    def begin(self) -> asyncio.Task[Status]:
        if not self.running:
            self.guest = Guest()
            plan = self.planner.plan(self.template, guest=self.guest)
            self.allowance.take()
            self.running = self.controller.submit(plan, self.out)
        return self.running

    async def definitions(self) -> list[Json]:
        """Only other MCP servers' tools need a Run to be known, so a client that never calls costs no sandbox."""
        if self.spec.tools.mcp:
            await either(self.begin(), self.guest.tools)
            if self.guest.tools.done():
                return self.guest.tools.result()
        return [*(kind.definition() for kind in BUILTIN if kind.tool in self.spec.tools.builtin), Finish.definition()]

    def takes(self, name: str) -> bool:
        """Even a tool that the Run lacks, so that the attempt is on the record."""
        return name not in (Submit.tool, Read.tool)

    async def call(self, name: str, arguments: Json) -> Result:
        running, reply = self.begin(), self.guest.ask(name, json.dumps(arguments))
        try:
            await either(running, reply)
            if reply.done():
                return reply.result()
        finally:
            reply.cancel()
        self.running = None if self.running is running else self.running
        status = running.result()
        lines = [f"{headline(f'Run {status.id}', status)}: {status.message}", totals(status)]
        lines += [f"Its work is saved in {status.results}."] * bool(status.results)
        text = "\n".join([*lines, "The next call begins a new Run, on a fresh copy of the user's files."])
        return Result(text, failed=bool(status.exit_code))
