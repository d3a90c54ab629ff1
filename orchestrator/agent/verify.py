"""Decides whether a result stands: first the checks, in code, then the result judge."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from orchestrator.agent.account import Account
from orchestrator.agent.checks import file_problem, json_problem, read_reward
from orchestrator.agent.citations import citations_problem
from orchestrator.agent.review import review
from orchestrator.agent.work import Work
from orchestrator.errors import Stop
from orchestrator.llm.chat import Chat
from orchestrator.llm.verdict import JudgeUnavailable
from orchestrator.record.events import CheckRan, Reviewed
from orchestrator.sandbox.tree import Tree
from orchestrator.spec.run import Check, RunSpec
from orchestrator.text import excerpt, listing
from orchestrator.tools.bench import Bench
from orchestrator.tools.documents import Documents
from orchestrator.tools.shell import Shell

OpenCopy = Callable[[Tree], AbstractAsyncContextManager[Bench]]


@dataclass
class Verifier:
    spec: RunSpec
    bench: Bench
    work: Work
    account: Account
    open_copy: OpenCopy
    documents: Documents
    judge: Chat | None
    report: str = ""
    commands_run: int = 0

    def __post_init__(self) -> None:
        self.recorder = self.bench.recorder
        self.visible = {index: check for index, check in enumerate(self.spec.checks) if not check.hidden}
        self.hidden = {index: check for index, check in enumerate(self.spec.checks) if check.hidden}

    async def __call__(self, report: str, reviewed: bool = True) -> Stop | None:
        self.report, sandbox = report, self.bench.sandbox
        has_in_place = any(check.in_place for check in self.visible.values())
        undone = await self.work.collect(sandbox, self.recorder) if has_in_place else []
        failures = await self.run_in_place(self.visible)
        # From here on nothing can change the workspace, so what is checked is what is saved.
        # Only a hidden check that may need the task's servers keeps them up, and only where nothing else is checked.
        keeps_servers = not self.visible and any(check.in_place for check in self.hidden.values())
        ended = 0 if keeps_servers else await sandbox.end_processes()
        undone += await self.work.collect(sandbox, self.recorder)
        failures += await self.run_apart(self.visible)
        problem = Stop("CheckFailed", "\n".join(failures)) if failures else await self.review() if reviewed else None
        remarks = [f"Your changes to protected paths were undone: {listing(undone)}."] * bool(undone)
        remarks += ["Your background processes were ended."] * bool(ended)
        return problem and Stop(problem.reason, "\n".join([problem.message, *remarks * bool(self.spec.task)]))

    async def grade(self) -> None:
        """Runs the hidden checks, once the work has been collected for the last time. Raises if one fails."""
        if failures := await self.run_apart(self.hidden) + await self.run_in_place(self.hidden):
            raise Stop("CheckFailed", "\n".join(failures))

    async def run_in_place(self, checks: dict[int, Check]) -> list[str]:
        return [
            failure
            for index, check in checks.items()
            if check.in_place and (failure := await self.run(index, self.bench))
        ]

    async def run_apart(self, checks: dict[int, Check]) -> list[str]:
        failures = [await self.run(index, self.bench) for index, check in checks.items() if check.path]
        if commands := [index for index, check in checks.items() if check.command and not check.in_place]:
            with await self.bench.sandbox.snapshot() as workspace:
                async with self.open_copy(workspace) as copy:
                    failures += [await self.run(index, copy) for index in commands]
                    await copy.sandbox.end_processes()
        failures += [await self.run(index, self.bench) for index, check in checks.items() if check.refusals]
        return list(filter(None, failures))

    async def run(self, index: int, bench: Bench) -> str | None:
        check, started, problem, reward = self.spec.checks[index], time.monotonic(), None, None
        if check.command:
            await bench.sandbox.put(self.work.check_inputs.get(index, Tree()))
            problem, reward = await self.run_command(check, bench)
        elif check.file:
            problem = file_problem(self.work, check.file)
        elif check.json_:
            problem = await asyncio.to_thread(json_problem, self.work, check.json_)
        elif check.citations:
            problem = await citations_problem(self.work, check.citations, self.documents)
        elif check.refusals and (count := self.recorder.status.refusals) > check.refusals.max:
            problem = f"refused calls, execs and connections: {count}"
        seconds = time.monotonic() - started
        self.recorder.emit(
            CheckRan(
                check=check.title,
                passed=not problem,
                hidden=check.hidden,
                reward=reward,
                detail=problem or "",
                seconds=seconds,
            )
        )
        return problem and f"the check `{check.title:.200}` failed: {problem}"

    async def run_command(self, check: Check, bench: Bench) -> tuple[str | None, float | None]:
        self.commands_run += 1
        shell = Shell(bench, check.timeout or self.spec.limits.command_time, self.spec.sandbox.workdir)
        result = await bench.use(shell, {"command": check.command}, f"check-{self.commands_run}", "check", shell.cwd)
        output = excerpt(result.text.strip(), bench.shown // 3)
        if result.failed or not check.reward:
            return output if result.failed else None, None
        if (reward := await read_reward(bench.sandbox, check.reward)) is None:
            return f"{output}\nit left no readable reward in {check.reward}", None
        return None if reward >= 1 else f"{output}\nthe reward is {reward:g}", reward

    async def review(self) -> Stop | None:
        if not self.judge:
            return None
        started, passed = time.monotonic(), [check.title for check in self.visible.values()]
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
