"""Opens the sandboxes of one Run: the task's, the copies for checks, and those of its MCP servers."""

import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

from orchestrator.agent.limits import Budget, Clock
from orchestrator.agent.script import run_lines
from orchestrator.controller.confinement import confinement, require_protections
from orchestrator.errors import Stop
from orchestrator.gate.gate import Gate
from orchestrator.record.events import SandboxStarted
from orchestrator.sandbox.backend import Address, Backend, Blueprint, Files, Image
from orchestrator.sandbox.egress.destinations import Destinations
from orchestrator.sandbox.egress.upstream import Allowance
from orchestrator.sandbox.sandbox import Sandbox
from orchestrator.sandbox.tree import Tree
from orchestrator.spec.catalog import ResolvedPolicy
from orchestrator.spec.run import SandboxSpec
from orchestrator.tools.bench import Bench
from orchestrator.tools.monitor import Monitor
from orchestrator.tools.shell import Shell

DEADLINE_MARGIN = 10  # The controller's own clock should be the one that stops a Run.


@dataclass
class Setting:
    """All that goes into a sandbox."""

    spec: SandboxSpec
    image: Image
    policies: list[ResolvedPolicy]
    gate: Gate
    inputs: Tree
    setup: list[str]
    env: dict[str, str] = field(default_factory=dict)
    skills: Files = field(default_factory=dict)
    counts_refusals: bool = False

    def __post_init__(self) -> None:
        self.networks = [policy.spec.network for policy in self.policies]
        self.allowance = Allowance(Destinations(self.networks).max_bytes)


class Sandboxes:
    def __init__(self, backend: Backend, run_id: str, budget: Budget, clock: Clock, on_stop: Callable[[Stop], None]):
        self.backend, self.run_id, self.budget, self.clock, self.on_stop = backend, run_id, budget, clock, on_stop
        self.live: set[Sandbox] = set()

    async def move_deadlines(self, seconds: float) -> None:
        for sandbox in list(self.live):
            await sandbox.set_deadline(seconds + DEADLINE_MARGIN)

    def bench(self, setting: Setting, purpose: str, address: Address | None = None) -> Bench:
        monitor = Monitor(
            purpose,
            setting.gate,
            Destinations(setting.networks),
            setting.allowance,
            self.budget.count_execs,
            self.on_stop,
        )
        blueprint = Blueprint(
            self.run_id, setting.spec, setting.image, self.budget.limits.command_output, setting.skills
        )
        return Bench(Sandbox(self.backend, blueprint, monitor, monitor.recorder.epoch, address), monitor)

    async def start(self, bench: Bench, setting: Setting, files: Tree | None = None) -> SandboxStarted:
        """Leaves it confined, with the setting's inputs or with `files` in their place."""
        sandbox, monitor = bench.sandbox, bench.monitor
        await sandbox.start()
        await sandbox.put(setting.inputs if files is None else files, is_input=True)
        env = monitor.egress.environment(sandbox.proxy_port) | setting.env
        started = await sandbox.confine(
            confinement(setting.policies, setting.gate.policies.watched), env, monitor.purpose
        )
        try:
            require_protections(setting.policies, setting.spec, started.protections, setting.counts_refusals)
        except Stop:
            monitor.recorder.emit(started)
            raise
        await self.keep_to_deadline(sandbox)
        return started

    async def keep_to_deadline(self, sandbox: Sandbox) -> None:
        await sandbox.set_deadline(self.clock.remaining + DEADLINE_MARGIN)
        self.live.add(sandbox)

    @contextlib.asynccontextmanager
    async def open(self, setting: Setting, purpose: str, files: Tree | None = None) -> AsyncIterator[Bench]:
        bench = self.bench(setting, purpose)
        try:
            bench.recorder.emit(await self.start(bench, setting, files))
            yield bench
        finally:
            self.live.discard(bench.sandbox)
            await bench.sandbox.aclose()

    async def set_up(self, bench: Bench, setting: Setting) -> None:
        if not setting.setup:
            return
        bench.monitor.egress.destinations.in_setup = True
        shell = Shell(bench, self.budget.limits.command_time, setting.spec.workdir)
        failure = await run_lines(setting.setup, "setup", shell, bench, self.budget)
        await bench.monitor.egress.end_setup()
        if failure:
            raise failure

    @contextlib.asynccontextmanager
    async def open_copy(self, setting: Setting, workspace: Tree) -> AsyncIterator[Bench]:
        """Setup runs again, on the inputs, so that nothing the task wrote ever meets setup's open hosts."""
        async with self.open(setting, "check", None if setting.setup else workspace) as bench:
            if setting.setup:
                await self.set_up(bench, setting)
                await bench.sandbox.clear()
                await bench.sandbox.put(workspace)
            yield bench
