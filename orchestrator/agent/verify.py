"""Decides whether a result stands: first the checks, in code, then the result judge."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from orchestrator.agent.account import Account, excerpt
from orchestrator.agent.checks import file_problem, json_problem
from orchestrator.agent.review import review
from orchestrator.agent.work import Work
from orchestrator.errors import Stop
from orchestrator.llm.chat import Chat
from orchestrator.llm.verdict import JudgeUnavailable
from orchestrator.locations import WORKSPACE
from orchestrator.record.events import CheckRan, Reviewed
from orchestrator.sandbox.inputs import listing
from orchestrator.sandbox.tree import Tree
from orchestrator.spec.run import Check, RunSpec
from orchestrator.tools.bench import Bench
from orchestrator.tools.shell import Shell

OpenCopy = Callable[[Tree], AbstractAsyncContextManager[Bench]]


class Verifier:
    def __init__(
        self, spec: RunSpec, bench: Bench, work: Work, account: Account, open_copy: OpenCopy, judge: Chat | None
    ):
        self.spec, self.bench, self.work, self.account = spec, bench, work, account
        self.open_copy, self.judge = open_copy, judge
        self.recorder = bench.recorder
        self.numbers = itertools.count(1)
        self.report = ""

    async def __call__(self, report: str, reviewed: bool = True) -> Stop | None:
        self.report = report
        failures, remarks = await self.run_checks()
        problem = Stop("CheckFailed", "\n".join(failures)) if failures else await self.review() if reviewed else None
        return problem and Stop(problem.reason, "\n".join([problem.message, *remarks * bool(self.spec.task)]))

    async def run_checks(self) -> tuple[list[str], list[str]]:
        """The failures, and what else the agent should know if it goes on."""
        sandbox, checks, undone = self.bench.sandbox, self.spec.checks, []
        failures: list[str | None] = []
        if in_place := [check for check in checks if check.in_place]:
            undone += await self.work.collect(sandbox, self.recorder)
            failures += [await self.run(check, self.bench) for check in in_place]
        # From here on nothing can change the workspace, so what is checked is what is saved.
        ended = await sandbox.end_processes()
        undone += await self.work.collect(sandbox, self.recorder)
        failures += [await self.run(check) for check in checks if check.path]
        async with contextlib.AsyncExitStack() as stack:
            if commands := [check for check in checks if check.command and not check.in_place]:
                copy = await stack.enter_async_context(self.open_copy(stack.enter_context(await sandbox.snapshot())))
                failures += [await self.run(check, copy) for check in commands]
                await copy.sandbox.end_processes()
        failures += [await self.run(check) for check in checks if check.refusals]
        remarks = [f"Your changes to protected paths were undone: {listing(undone)}."] * bool(undone)
        return list(filter(None, failures)), remarks + ["Your background processes were ended."] * bool(ended)

    async def run(self, check: Check, bench: Bench | None = None) -> str | None:
        started, problem = time.monotonic(), None
        if check.command and bench:
            shell = Shell(bench.sandbox, self.spec.limits.command_time, self.recorder.secrets, WORKSPACE)
            result = await bench.use(
                shell, {"command": check.command}, f"check-{next(self.numbers)}", "check", WORKSPACE
            )
            problem = excerpt(result.text.strip(), 4000) if result.failed else None
        elif check.file:
            problem = file_problem(self.work, check.file)
        elif check.json_:
            problem = await asyncio.to_thread(json_problem, self.work, check.json_)
        elif check.refusals and (count := self.recorder.status.refusals) > check.refusals.max:
            problem = f"refused calls, execs and connections: {count}"
        self.recorder.emit(
            CheckRan(check=check.title, passed=not problem, detail=problem or "", seconds=time.monotonic() - started)
        )
        return problem and f"the check `{check.title:.200}` failed: {problem}"

    async def review(self) -> Stop | None:
        if not self.judge:
            return None
        started, passed = time.monotonic(), [check.title for check in self.spec.checks]
        try:
            answer = await review(
                self.judge, self.spec.goal, self.report, self.work, self.account, passed, self.recorder.secrets
            )
        except JudgeUnavailable as error:
            raise Stop(
                "JudgeUnavailable", f"the result is unverified, because the judge gave no verdict: {error}"
            ) from None
        approved = answer.approve and not answer.escalate
        self.recorder.emit(Reviewed(approved=approved, reason=answer.reason, seconds=time.monotonic() - started))
        return None if approved else Stop("ReviewRejected", f"the reviewer says: {answer.reason:.4000}")
