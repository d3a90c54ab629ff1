"""Tools that hand a whole task to a Run, and read its result. All but the task is fixed by the operator's template."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable

from pydantic import Field

from orchestrator.desk.desk import Desk
from orchestrator.desk.timeline import headline, totals
from orchestrator.record.bundle import saved_digests
from orchestrator.record.status import StoredRun
from orchestrator.spec.data import Json
from orchestrator.spec.load import Sourced, checked
from orchestrator.spec.run import Run, RunSpec
from orchestrator.text import excerpt, listing
from orchestrator.tools.tool import Arguments, BadCall, Result

SHOWN_REPORT, SHOWN_FILE = 12_000, 48_000
WAIT_SECONDS, POLL_SECONDS = 45, 0.1  # Clients commonly give a call up after a minute.


class Allowance:
    """Each Run has its own limits, so without this an agent could pass them all by beginning another."""

    def __init__(self, runs: int) -> None:
        self.runs, self.left = runs, runs

    def take(self) -> None:
        if not self.left:
            raise BadCall(f"all {self.runs} Runs that this server may begin are used up (--max-runs)")
        self.left -= 1


class Submit(Arguments):
    """Hand a task to another agent, which works in a sandbox of its own. Returns the Run's id, for read_run."""

    tool = "submit_run"
    task: str
    files: dict[str, str] = Field({}, description="Further files for its workspace: the text of each path.")
    outputs: list[str] = Field([], description="Paths or globs that it is to produce.")
    checks: list[str] = Field([], description="Commands that must pass for the result to be accepted.")

    @classmethod
    def definition(cls) -> Json:
        """With the types of its lists' items, without which some providers refuse a tool."""
        return {**super().definition(), "parameters": cls.model_json_schema()}


class Read(Arguments):
    """Wait a while for a submitted Run to end, and read its report, or one of its result files."""

    tool = "read_run"
    id: str
    file: str = Field("", description="Such as changes.patch or outputs/NAME.")
    offset: int = Field(0, ge=0, description="In the file, in bytes.")


def summary(run: StoredRun) -> str:
    status = run.status
    parts = [f"{headline(f'Run {status.id}', status)}: {status.message}".rstrip(": "), totals(status)]
    return "\n".join([*parts, *[f"\n{excerpt(status.report, SHOWN_REPORT)}"] * bool(status.report)])


class RunTools:
    def __init__(
        self, template: Sourced[Run], allowance: Allowance, submit: Callable[[Sourced[Run]], Awaitable[str]], desk: Desk
    ) -> None:
        self.template, self.allowance, self.submit, self.desk = template, allowance, submit, desk
        self.own: set[str] = set()

    async def definitions(self) -> list[Json]:
        return [Submit.definition(), Read.definition()]

    def takes(self, name: str) -> bool:
        return name in (Submit.tool, Read.tool)

    async def call(self, name: str, arguments: Json) -> Result:
        return await (
            self.start(**Submit.checked(arguments)) if name == Submit.tool else self.read(**Read.checked(arguments))
        )

    async def start(self, task: str, files: dict[str, str], outputs: list[str], checks: list[str]) -> Result:
        run, inputs = self.template.manifest, [{"content": text, "to": path} for path, text in files.items()]
        asked = {"task": task, "inputs": inputs, "outputs": outputs, "checks": [{"command": line} for line in checks]}
        own = checked(RunSpec, asked, "the arguments")
        added = {name: [*getattr(run.spec, name), *getattr(own, name)] for name in ("inputs", "outputs", "checks")}
        self.allowance.take()
        run_id = await self.submit(
            Sourced(run.changed(spec=run.spec.changed(task=task, **added)), self.template.source)
        )
        self.own.add(run_id)
        return Result(run_id)

    async def read(self, id: str, file: str, offset: int) -> Result:
        if id not in self.own:  # The record holds other people's Runs too.
            raise BadCall("read_run takes an id that submit_run has returned")
        give_up = time.monotonic() + WAIT_SECONDS
        while not (run := await asyncio.to_thread(self.desk.find, id)).status.phase.finished:
            if time.monotonic() > give_up:
                return Result(f"{summary(run)}\nIt has not ended yet; call read_run again.")
            await asyncio.sleep(POLL_SECONDS)
        return await asyncio.to_thread(self.outcome, run, file, offset)

    def outcome(self, run: StoredRun, file: str, offset: int) -> Result:
        names = list(saved_digests(self.desk.lines(run.status.id)))
        if not file:
            return Result(f"{summary(run)}\n\nFiles: {listing(names, 100)}", failed=bool(run.status.exit_code))
        if file not in names:
            raise BadCall(f"there is no such result; there are: {listing(names, 100)}")
        with self.desk.result(run.status.id, file) as content:
            content.seek(min(offset, size := content.seek(0, os.SEEK_END)))
            more = f"\n[go on at offset {offset + SHOWN_FILE}]" * (offset + SHOWN_FILE < size)
            return Result(content.read(SHOWN_FILE).decode(errors="replace") + more)
