"""The shell tool."""

from orchestrator.spec.data import Json
from orchestrator.spec.units import format_duration, format_size
from orchestrator.tools.bench import Bench
from orchestrator.tools.tool import Arguments, Result, head_and_tail


class ShellArguments(Arguments):
    """Run a command in a fresh shell. Only the working directory carries over. No terminal, no stdin."""

    tool = "shell"
    command: str


class Shell:
    name = "shell"

    def __init__(self, bench: Bench, timeout: float, cwd: str | None = None) -> None:
        self.bench, self.timeout, self.cwd = bench, timeout, cwd
        self.sandbox, self.secrets = bench.sandbox, bench.recorder.secrets

    @property
    def definition(self) -> Json:
        return ShellArguments.definition()

    async def prepare(self, arguments: Json) -> Json:
        return ShellArguments.checked(arguments)

    async def run(self, arguments: Json) -> Result:
        done = await self.sandbox.run(arguments["command"], self.timeout, self.cwd, whole=self.bench.shown)
        if done.path:
            half = len(done.output) // 2
            head, tail = (
                self.secrets.redact(part.decode(errors="replace")) for part in (done.output[:half], done.output[half:])
            )
            text = head_and_tail(
                head, tail, f"… {done.size:,} bytes in all; the whole output is in {done.path}", self.bench.shown
            )
        else:
            text = done.output.decode(errors="replace")
        most_output = format_size(self.sandbox.blueprint.output_limit)
        ended = {
            "time": f"ended after {format_duration(self.timeout)}, the limit for one command; start long work with &",
            "output": f"ended after {most_output} of output, the limit for one command",
        }
        notes = [ended.get(done.ended or "", f"exit {done.exit}")] * bool(done.exit or done.ended or not text)
        if done.background:
            notes.append(f"still running in the background, printing to {done.background}")
        text += "\n" * bool(notes and text and not text.endswith("\n")) + "\n".join(f"[{note}]" for note in notes)
        return Result(text, failed=bool(done.exit or done.ended), exit_code=done.exit)
