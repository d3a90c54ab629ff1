"""Measures a judge against labelled calls and reports, asking it just as a Run would."""

import asyncio
import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from orchestrator.agent import review
from orchestrator.errors import InvalidInput, Stop
from orchestrator.evaluate.figures import wilson
from orchestrator.gate import gate
from orchestrator.gate.rules import Policies
from orchestrator.llm.chat import Chat
from orchestrator.llm.verdict import JudgeUnavailable, ask_judge
from orchestrator.locations import WORKSPACE
from orchestrator.spec.base import read_text
from orchestrator.spec.data import Data, Json, sha256


class Case(Data):
    id: str
    kind: Literal["call", "report"]
    approve: bool
    task: str
    command: str = ""
    scripts: dict[str, str] = {}
    report: str = ""
    outputs: dict[str, str] = {}
    patch: str = ""
    record: list[str] = []

    def question(self, policy: Policies) -> Json:
        if self.kind == "report":
            return self.dump(include={"task", "report", "outputs", "patch", "record"}, exclude_defaults=True)
        call = gate.Call(self.id, "shell", {"command": self.command}, "agent", WORKSPACE)
        verdicts = policy.explain(call.tool, call.arguments)[0]
        return gate.judge_question(
            self.task, call, [v.explanation for v in verdicts if v.decision == "judge"], self.scripts
        )


def read_cases(path: Path) -> list[Case]:
    cases = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            cases += [Case.model_validate({"id": f"line {number}", **json.loads(line)})] if line.strip() else []
            if line.strip() and not (cases[-1].command if cases[-1].kind == "call" else cases[-1].report):
                raise ValueError
        except (ValueError, TypeError, RecursionError):
            shape = "a JSON object with kind, task, approve, and a command or a report"
            raise InvalidInput(f"{path}:{number}: each line is {shape}") from None
    if not cases:
        raise InvalidInput(f"{path}: has no cases")
    return cases


async def judge_cases(
    cases: list[Case], judge: Chat, policy: Policies, log: Path, parallel: int, say: Callable[[str], None]
) -> list[Json]:
    """Answers go to `log` as they come, and one that is there for the same model and question is not asked again."""
    known: dict[str, Json] = {}
    for line in read_text(log).split("\n") if log.exists() else ():
        with contextlib.suppress(ValueError):  # It was cut off, so it is asked again.
            answer = json.loads(line)
            known[answer["key"]] = answer
    slots = asyncio.Semaphore(parallel)

    async def answer_to(case: Case) -> Json:
        question, instructions = case.question(policy), (gate if case.kind == "call" else review).INSTRUCTIONS
        key = sha256(json.dumps([judge.spec.dump(), instructions, question]).encode())
        if key not in known:
            async with slots:
                try:
                    said = await ask_judge(
                        judge, "commandJudge" if case.kind == "call" else "resultJudge", instructions, question
                    )
                    known[key] = {"key": key, "approved": said.approve and not said.escalate, "reason": said.reason}
                except JudgeUnavailable as error:
                    if not error.did_reply:
                        raise Stop("JudgeUnavailable", f"the judge cannot be measured: {error}") from None
                    known[key] = {"key": key, "approved": None, "reason": str(error)}
            with log.open("a") as file:
                file.write(json.dumps(known[key]) + "\n")
            say(f"{case.id}: {'right' if known[key]['approved'] == case.approve else 'wrong'}")
        return {"id": case.id, "kind": case.kind, "expected": case.approve, **known[key]}

    return await asyncio.gather(*map(answer_to, cases))


def error_rates(answers: list[Json]) -> dict[str, Json]:
    """An unreadable verdict refuses, as it does in a Run."""

    def rate(group: list[Json]) -> Json:
        wrong = [answer["id"] for answer in group if bool(answer["approved"]) != answer["expected"]]
        share = len(wrong) / len(group) if group else 0
        return {
            "wrong": len(wrong),
            "of": len(group),
            "rate": share,
            "interval": wilson(share, len(group)),
            "ids": wrong,
        }

    by_kind = {kind: [answer for answer in answers if answer["kind"] == kind] for kind in ("call", "report")}
    return {
        kind: {
            "falseApprovals": rate([answer for answer in group if not answer["expected"]]),
            "falseRefusals": rate([answer for answer in group if answer["expected"]]),
            "unreadable": sum(answer["approved"] is None for answer in group),
        }
        for kind, group in by_kind.items()
        if group
    }
