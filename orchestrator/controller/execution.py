"""One Run, from its pins to its signed end."""

import asyncio
import contextlib
import functools
import traceback
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

from orchestrator.agent.account import Account
from orchestrator.agent.calls import Calls
from orchestrator.agent.instructions import instructions, task_text
from orchestrator.agent.journal import ASSUMED_WINDOW, Journal
from orchestrator.agent.limits import Budget, Clock
from orchestrator.agent.loop import Agent
from orchestrator.agent.routing import Router
from orchestrator.agent.script import run_lines
from orchestrator.agent.verify import Verifier
from orchestrator.agent.work import Work
from orchestrator.controller.confinement import own_paths, protected, withholding
from orchestrator.controller.handle import Handle
from orchestrator.controller.keeper import Keeper
from orchestrator.controller.models import Models
from orchestrator.controller.plan import Plan
from orchestrator.controller.results import claim_folder
from orchestrator.controller.sandboxes import Sandboxes, Setting
from orchestrator.controller.skills import lacking
from orchestrator.errors import HandedOver, Phase, Stop
from orchestrator.gate.approvals import Approvals
from orchestrator.gate.gate import Gate
from orchestrator.llm.conversation import BYTES_PER_TOKEN
from orchestrator.llm.metered import Meter, MeteredChat
from orchestrator.locations import version
from orchestrator.record.audit import Signer
from orchestrator.record.events import Entry, Resumed, RunEnded, RunPinned, Tier, ToolReturned
from orchestrator.record.past import Past
from orchestrator.record.recorder import Recorder
from orchestrator.record.status import Status
from orchestrator.record.uploads import Uploads
from orchestrator.sandbox.backend import Backend, Image
from orchestrator.sandbox.inputs import InputReader
from orchestrator.sandbox.tree import Tree
from orchestrator.spec.run import Input, SandboxSpec
from orchestrator.text import listing
from orchestrator.tools.bench import Bench
from orchestrator.tools.documents import Documents
from orchestrator.tools.files import EditFile, ReadFile, WriteFile
from orchestrator.tools.shell import Shell
from orchestrator.tools.tool import Tool

TIER_OF_JOB: dict[str, Tier] = {"light": "light", "agent": "default", "max": "max"}


class Host(Protocol):
    """What the Runs of a process share."""

    models: Models
    signer: Signer
    slots: asyncio.Semaphore
    keeps_results_in_store: bool

    async def backend(self, name: str | None) -> Backend: ...


class Execution:
    bench: Bench | None = None
    """Set from when the task's sandbox may exist; `is_confined` from when it has been set up."""
    is_confined = False
    verifier: Verifier | None = None
    keeper: Keeper | None = None
    sandboxes: Sandboxes

    def __init__(self, plan: Plan, handle: Handle, recorder: Recorder, host: Host, past: Past) -> None:
        self.plan, self.spec, self.handle, self.recorder, self.host, self.past = (
            plan,
            plan.spec,
            handle,
            recorder,
            host,
            past,
        )
        self.uploads = Uploads(recorder.store.database, plan.run.metadata.namespace or "")
        self.account = Account()
        for entry in past.entries:
            self.account(entry)
        recorder.listeners += [self.account, self.on_event]
        self.work = Work(self.spec, protected(plan.policies))
        self.stopped: asyncio.Future[Stop] = asyncio.get_running_loop().create_future()
        self.budget = Budget(self.spec.limits, recorder.status.usage, self.stop)
        self.clock = Clock(self.spec.limits.time, self.stop, lambda seconds: self.sandboxes.move_deadlines(seconds))
        self.clock.left -= past.seconds
        timeout = min(policy.spec.approval_timeout for policy in plan.policies)
        self.approvals = Approvals(recorder, timeout, self.clock.paused, past.approvals)

    def on_event(self, entry: Entry) -> None:
        if isinstance(entry.event, ToolReturned):  # If a person is still being asked, the task is not waiting for it.
            self.clock.go_on()

    def stop(self, stop: Stop) -> None:
        """From anywhere, at any time. The first cause is the one that counts."""
        if not self.stopped.done():
            self.stopped.set_result(stop)

    async def run(self) -> Status:
        """Raises if the Run could not be ended on the record. Its sandbox then stays for another controller."""
        async with AsyncExitStack() as stack:
            stack.callback(self.work.close)
            stack.callback(self.recorder.close)
            try:
                if self.past.entries:
                    self.recorder.emit(
                        Resumed(metadata=self.plan.run.metadata.dump(), status=self.recorder.status.dump())
                    )
                if self.recorder.damage:
                    self.stop(Stop("ControllerLost", self.recorder.damage))
                if self.handle.ending:
                    self.stop(Stop(*self.handle.ending))
                # A Run that is taken over only to be stopped must still get to its sandbox, for the work in it.
                preparing = self.prepare(stack)
                if self.handle.sandbox:
                    await self.reattach(preparing)
                await self.conclude(
                    await self.until_stopped(self.perform(stack, None if self.handle.sandbox else preparing))
                )
            except BaseException:
                if self.bench:
                    await self.bench.sandbox.detach()
                raise
            finally:
                self.clock.stop()
            if self.bench:
                await self.bench.sandbox.aclose()
            elif self.handle.sandbox:  # It was there from before, and the Run ended on the way to it.
                with contextlib.suppress(Stop):
                    await (await self.host.backend(self.handle.backend)).sweep([self.recorder.status.id])
        return self.recorder.status

    async def reattach(self, preparing: Coroutine[Any, Any, None]) -> None:
        try:
            await preparing
        except Stop as stop:
            self.stop(stop)

    async def conclude(self, ending: Stop) -> None:
        self.clock.stop()
        if isinstance(ending, HandedOver):
            with contextlib.suppress(Stop):
                self.recorder.flush(status=True)
            raise ending
        if self.keeper and self.bench and self.is_confined and ending.reason != "Completed":
            if ending.phase in (Phase.Error, Phase.Cancelled):
                # Collecting kills the task. The next controller would not meet this cause again, and would go on.
                self.handle.ending = ending.reason, self.plan.secrets.scrub(ending.message)
                await self.store_handle()
            # An accepted result is saved exactly as it was verified; any other is fetched now.
            await self.keeper.collect(self.bench, restore=self.is_graded(ending))
        ending, solved = await self.grade(ending)
        report = self.plan.secrets.scrub(self.report(ending))
        if self.keeper and (errors := await self.keeper.finish(report)):
            ending = Stop("ResultsNotSaved", f"{errors[0]} (before that: {ending.reason}, {ending.message})")
        event = RunEnded(phase=ending.phase, reason=ending.reason, message=ending.message, report=report, solved=solved)
        await self.recorder.end(event, self.host.signer.seal)

    async def until_stopped(self, work: Coroutine[Any, Any, None]) -> Stop:
        def on_done(task: asyncio.Task[None]) -> None:
            error = None if task.cancelled() else task.exception()
            if error and not isinstance(error, Stop):
                self.recorder.note("".join(traceback.format_exception(error)))
                error = Stop("InternalError", f"{error!r:.300}; the details are in `orchestrator show`")
            self.stop(error if isinstance(error, Stop) else Stop("Completed", self.verified_by()))

        if self.stopped.done() and self.handle.sandbox:
            work.close()
            return self.stopped.result()
        (working := asyncio.create_task(work)).add_done_callback(on_done)
        ending = await self.stopped
        working.cancel()
        await asyncio.wait([working])
        return ending

    async def prepare(self, stack: AsyncExitStack) -> None:
        """Up to a confined sandbox with the inputs in it."""
        plan, spec, recorder, handle, past = self.plan, self.spec, self.recorder, self.handle, self.past
        if not (handle.sandbox and self.host.slots.locked()):  # A sandbox that is there already would not wait.
            await stack.enter_async_context(self.host.slots)
        in_store = self.host.keeps_results_in_store
        folder = Path(
            stack.enter_context(TemporaryDirectory())
            if in_store
            else handle.results or claim_folder(Path(handle.out), plan.run.name, recorder.status.id)
        )
        self.keeper = Keeper(folder, spec, self.work, recorder, in_store, past.saved)
        self.chats = self.open_chats()
        backend = await self.host.backend(handle.backend)
        if past.entries:
            await backend.sweep([recorder.status.id], spare=handle.sandbox)
        self.sandboxes = Sandboxes(backend, recorder.status.id, self.budget, self.clock, self.stop)
        image = await self.pin(backend)
        if agent := self.chats.get("agent"):  # It loads while the sandbox starts. The judges may never be needed.
            agent.open_source()
        gate = Gate(plan.rules, spec.goal, self.chats.get("commandJudge"), self.approvals, recorder)
        self.setting = setting = Setting(spec.sandbox, image, plan.policies, gate, self.work.inputs, spec.setup)
        setting.skills = {
            f"{skill.name}/{path}": file for skill in plan.skills for path, file in skill.contents.items()
        }
        setting.counts_refusals = any(check.refusals for check in spec.checks)
        self.bench = bench = self.sandboxes.bench(setting, "task", handle.sandbox)
        bench.past = past
        if handle.sandbox:
            bench.monitor.egress.token = handle.proxy_token or ""
            setting.allowance.left -= past.bytes_carried
            await bench.sandbox.attach()
            await self.sandboxes.keep_to_deadline(bench.sandbox)
        else:
            handle.results, handle.backend = str(folder), backend.name
            await self.store_handle()
            recorder.emit(await self.sandboxes.start(bench, setting))
            handle.sandbox, handle.proxy_token = bench.sandbox.instance.address, bench.monitor.egress.token
            await self.store_handle()
        self.is_confined = True

    async def store_handle(self) -> None:
        await self.recorder.commit(status=True, handle=self.host.signer.encrypt(self.handle.packed()))

    async def pin(self, backend: Backend) -> Image:
        spec, earlier = self.spec, self.past.pins
        image = await self.furnish(spec.sandbox, spec.tools.programs, spec.inputs, self.work.inputs, self.handle.image)
        for index, tree in self.work.check_inputs.items():
            reader = InputReader(tree, lambda _: False, spec.sandbox.disk, fetch_upload=self.uploads.fetched)
            await asyncio.to_thread(reader.read, spec.checks[index].inputs)
        for note in (note for skill in self.plan.skills for note in lacking(skill, spec.tools, image.programs)):
            self.recorder.note(note)
        pins = await self.pins(backend, image)
        if not earlier:
            self.recorder.emit(pins)
        elif earlier.inputs_digest != pins.inputs_digest:
            raise Stop("ControllerLost", "the Run cannot go on, because its inputs have changed since it was pinned")
        self.handle.image = image
        return image

    async def perform(self, stack: AsyncExitStack, preparing: Coroutine[Any, Any, None] | None) -> None:
        if preparing:
            await preparing
        assert self.bench
        assert self.keeper
        spec, recorder, bench, setting, chats = self.spec, self.recorder, self.bench, self.setting, self.chats
        backend, image = self.sandboxes.backend, setting.image
        self.clock.start()
        bench.sandbox.spawn(self.keeper.keep_saving(bench.sandbox, self.account))
        await self.sandboxes.set_up(bench, setting)
        documents = Documents(backend, recorder.status.id, spec.sandbox.runtime_class_name, recorder.note)
        open_copy = functools.partial(self.sandboxes.open_copy, setting)
        self.verifier = Verifier(spec, bench, self.work, self.account, open_copy, documents, chats.get("resultJudge"))
        self.verifier.commands_run = self.past.settled_checks
        if spec.script:
            failure = await run_lines(spec.script, "script", Shell(bench, spec.limits.command_time), bench, self.budget)
            problem = await self.verifier(self.account.transcript(), reviewed=not failure)
            if cause := failure or problem:
                raise cause
        else:
            await self.solve(self.verifier, image, stack)

    async def solve(self, verify: Verifier, image: Image, stack: AsyncExitStack) -> None:
        plan, spec, bench = self.plan, self.spec, verify.bench
        files = [kind(bench, self.work.protected, verify.documents) for kind in (ReadFile, WriteFile, EditFile)]
        builtin: list[Tool] = [Shell(bench, spec.limits.command_time), *files]
        bench.offer(tool for tool in builtin if tool.name in spec.tools.builtin)
        for wanted in spec.tools.mcp:
            from orchestrator.controller.servers import server_tools  # The MCP SDK is slow to load.

            bench.offer(await server_tools(wanted, plan, bench, self.sandboxes, self.furnish, stack))
        calls = Calls(bench, self.budget, verify, spec.review.rounds - self.past.rejections)
        if plan.guest:
            return await plan.guest.solve(calls)
        if "agent" not in self.chats:
            raise Stop("Cancelled", "the agent that made its calls over MCP is gone")
        router = Router({chat.tier: chat for chat in self.chats.values() if chat.tier}, self.recorder)
        bench.shown = max(min(bench.shown, (router.window or ASSUMED_WINDOW) * BYTES_PER_TOKEN // 8), 1024)
        journal = Journal(router, calls.definitions, self.account, self.recorder)
        briefing = instructions(
            spec, image.programs, plan.policies[0].spec.network, protected(plan.policies), plan.skills
        )
        if not journal.restore(self.past.entries):
            journal.begin(briefing, task_text(spec.goal, self.work.inputs))
        return await Agent(journal, calls).solve()

    def open_chats(self) -> dict[str, MeteredChat]:
        meter, chats = Meter(self.recorder.emit, self.budget.check_spending, self.past.call_ids), {}
        for job, entry in self.plan.models.items():
            open_source = self.host.models.opener(entry.manifest.spec, self.plan.secrets, self.past.replies)
            chats[job] = MeteredChat(entry.manifest.spec, open_source, meter, TIER_OF_JOB.get(job))
        return chats

    async def furnish(
        self,
        sandbox: SandboxSpec,
        programs: list[str] | None,
        inputs: list[Input],
        tree: Tree,
        pinned: Image | None = None,
    ) -> Image:
        """Gets an image ready, and reads the inputs into `tree`."""
        backend, ceiling = self.sandboxes.backend, self.plan.ceiling
        image = pinned or await backend.prepare(sandbox, programs, self.recorder.note)
        if (kept := ceiling.programs(image.programs)) != image.programs:  # The image's own list is capped too.
            image = await backend.prepare(sandbox, kept, self.recorder.note)
        is_ours = own_paths(self.recorder.store.folder, Path(self.handle.out), self.plan.kept_out)
        reader = InputReader(tree, withholding(self.plan.files), sandbox.disk, is_ours, self.uploads.fetched)
        for note in [*ceiling.take_notes(), *await asyncio.to_thread(reader.read, inputs)]:
            self.recorder.note(note)
        if tree is self.work.inputs:
            self.work.withheld = reader.withheld
        return image

    async def pins(self, backend: Backend, image: Image) -> RunPinned:
        plan, tools = self.plan, self.spec.tools
        return RunPinned(
            backend=backend.name,
            image=image.name,
            image_digest=image.digest,
            models=plan.model_pins(),
            policies=[policy.pin for policy in plan.policies],
            skills={skill.reference: skill.digest for skill in plan.skills},
            tools=[*tools.builtin, *(f"{wanted.server}/{name}" for wanted in tools.mcp for name in wanted.tools)],
            programs=image.programs,
            limits=self.spec.limits.dump() | self.spec.sandbox.dump(include={"cpu", "memory", "disk", "pids"}),
            inputs_digest=await asyncio.to_thread(self.work.inputs.digest),
            replay=any(entry.manifest.spec.replay for entry in plan.models.values()),
            version=version(),
        )

    def verified_by(self) -> str:
        count = len(self.spec.checks)
        grounds = [f"{count} check{'s' * (count > 1)}"] * bool(count) + ["the result judge"] * self.spec.reviewed
        return f"verified by {' and '.join(grounds)}" if grounds else "finished, with no check or review"

    def is_graded(self, ending: Stop) -> bool:
        """As in benchmarks, work that ran out of budget is graded too."""
        can_run = self.verifier and self.verifier.hidden and not self.verifier.bench.sandbox.stopped
        return bool(can_run) and ending.phase in (Phase.Succeeded, Phase.Failed, Phase.Stopped)

    async def grade(self, ending: Stop) -> tuple[Stop, bool]:
        """The end after the hidden checks, and whether the task counts as solved."""
        if not self.verifier or not self.is_graded(ending):
            return ending, ending.reason == "Completed"

        async def run_hidden(verifier: Verifier) -> None:
            self.clock.left = (
                sum(check.timeout or self.spec.limits.command_time for check in verifier.hidden.values())
                + self.spec.limits.time
            )
            await self.sandboxes.move_deadlines(self.clock.left)
            await verifier.grade()

        self.stopped = asyncio.get_running_loop().create_future()
        if isinstance(graded := await self.until_stopped(run_hidden(self.verifier)), HandedOver):
            raise graded
        return (
            graded if ending.reason == "Completed" or graded.phase is Phase.Cancelled else ending,
            graded.reason == "Completed",
        )

    def report(self, ending: Stop) -> str:
        handed_in = self.verifier.report if self.verifier and self.spec.task else ""
        parts = ["(Replay: the model's replies were played back from a recording.)"] * self.recorder.status.replay
        if ending.reason != "Completed":
            parts.append(f"{ending.phase} ({ending.reason}): {ending.message}")
        if undone := sorted(self.work.undone):
            parts.append(f"(Changes to protected paths were undone: {listing(undone)}.)")
        if self.spec.script:
            parts.append(self.account.transcript())
        elif ending.reason == "Completed":
            parts.append(handed_in)
        else:
            parts += [f"The agent's report, which was not accepted:\n\n{handed_in}"] * bool(handed_in) + [
                self.account.so_far()
            ]
        return "\n\n".join(filter(None, parts))
