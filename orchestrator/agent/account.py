"""A short account of the work, drawn from the record and not from the model's word."""

import re
from dataclasses import dataclass

from orchestrator.record import events
from orchestrator.text import excerpt

KEPT_OUTPUT = 4000
REPORTED_STEPS = 60


@dataclass
class Step:
    action: str
    outcome: str = "interrupted"
    output: str = ""


class Account:
    def __init__(self) -> None:
        self.steps: dict[str, Step] = {}
        self.last_words = ""

    def __call__(self, entry: events.Entry) -> None:
        match event := entry.event:
            case events.CallDecided(origin="agent" | "script"):
                self.steps[event.call_id] = Step(excerpt(event.summary, 1000))
            case events.ToolReturned() if step := self.steps.get(event.call_id):
                failed = f"exit {event.exit_code}" if event.exit_code else "failed"
                step.outcome = "refused" if not event.ran else failed if event.failed else "ok"
                step.output = excerpt(event.output, KEPT_OUTPUT)
            case events.ModelReplied(role="agent") | events.ModelFailed(role="agent") if event.text.strip():
                self.last_words = event.text.strip()

    def evidence(self, room: int) -> list[str]:
        """For the result judge. The latest steps, which is where results are checked, get the most room."""
        lines: list[str] = []
        for index, step in enumerate(reversed(self.steps.values())):
            share = max(room // min(len(self.steps) - index, 6), 160)
            if room < 0:
                lines.append(f"[{len(self.steps) - index} earlier steps left out]")
                break
            lines.append(
                f"{excerpt(step.action, share // 2)} => {step.outcome}\n{excerpt(step.output, share // 2)}".strip()
            )
            room -= len(lines[-1])
        return lines[::-1]

    def latest(self, room: int) -> list[str]:
        return [f"{step.action:.{room // 5}} => {step.outcome}" for step in list(self.steps.values())[-5:]]

    def transcript(self) -> str:
        """A script's report."""
        return "\n\n".join(fenced(f"$ {step.action}\n{step.output}".rstrip()) for step in self.steps.values())

    def so_far(self) -> str:
        """An agent's report, when it did not get to write one."""
        steps = list(self.steps.values())
        lines = [f"[{len(steps) - REPORTED_STEPS} earlier calls]"] * (len(steps) > REPORTED_STEPS)
        lines += [f"{step.outcome:<11} {step.action.partition(chr(10))[0]:.200}" for step in steps[-REPORTED_STEPS:]]
        parts = [f"The agent last said:\n\n{excerpt(self.last_words, 8000)}"] * bool(self.last_words)
        return "\n\n".join(
            [*parts, f"Calls so far:\n\n{fenced(chr(10).join(lines))}" if lines else "No call was made."]
        )


def fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"
