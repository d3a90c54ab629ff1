"""The only way to a tool: through the gate, and onto the record."""

import contextlib
import json
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from orchestrator.errors import Stop
from orchestrator.gate.gate import Call, Origin
from orchestrator.record.events import UNKNOWN_TOOL, ToolCall, ToolReturned
from orchestrator.record.past import Past
from orchestrator.sandbox.sandbox import Sandbox
from orchestrator.spec.data import Json
from orchestrator.supervisor.output import SHOWN_WHOLE
from orchestrator.tools.monitor import Monitor, read_script
from orchestrator.tools.tool import BadCall, Forbidden, Result, Tool

MAX_ARGUMENT_DEPTH = 32
UNKNOWN_OUTCOME = "Error: the controller was replaced during this call. It may or may not have taken effect."


def parse_arguments(text: str) -> Json:
    """Never repaired: a cut-off call would become a different, valid one."""
    try:
        arguments = json.loads(text.strip() or "{}", strict=False, parse_constant=str)
        encoded = json.dumps(arguments, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise BadCall(f"the arguments are not valid JSON ({error!s:.200}); nothing was run") from None
    if not isinstance(arguments, dict):
        raise BadCall("the arguments must be a JSON object")
    if encoded.count(b"[") + encoded.count(b"{") > MAX_ARGUMENT_DEPTH and depth(arguments) > MAX_ARGUMENT_DEPTH:
        raise BadCall(f"the arguments are nested more than {MAX_ARGUMENT_DEPTH} levels deep")
    return arguments


def depth(value: object) -> int:
    levels, layer = 0, [value]
    while layer := [v for v in layer if isinstance(v, dict | list)]:
        levels, layer = levels + 1, [item for v in layer for item in (v.values() if isinstance(v, dict) else v)]
    return levels


class Bench:
    """A sandbox with its gate, and the tools that the model is offered there."""

    def __init__(self, sandbox: Sandbox, monitor: Monitor) -> None:
        self.sandbox, self.monitor = sandbox, monitor
        self.gate, self.recorder = monitor.gate, monitor.recorder
        self.past = Past()
        """A call that is in it is not made again."""
        self.interrupted: tuple[Tool, Json] | None = None
        self.shown = SHOWN_WHOLE
        """How much of one result the model gets, in bytes."""
        self.offered: dict[str, Tool] = {}

    def offer(self, tools: Iterable[Tool]) -> None:
        self.offered |= {tool.definition["name"]: tool for tool in tools}

    async def answer(self, request: ToolCall) -> Result:
        """A call from the model."""
        if not (tool := self.offered.get(request.name)):
            call = Call(request.id, request.name, {"arguments": request.arguments}, "agent", self.sandbox.cwd)
            reason = f"this Run has no tool {request.name!r:.80}; it has {', '.join([*self.offered, 'finish'])}"
            return replace(self.refusal(call, self.gate.refuse(call, UNKNOWN_TOOL, reason).reason), malformed=True)
        try:
            arguments = parse_arguments(request.arguments)
        except BadCall as error:
            return self.reject(request, str(error))
        return await self.use(tool, arguments, request.id, "agent")

    async def use(self, tool: Tool, arguments: Json, call_id: str, origin: Origin, cwd: str | None = None) -> Result:
        if done := self.recorded(call_id):
            return done
        if (decided := self.past.decided.get(call_id)) and decided.allowed:
            return (
                await self.make(tool, decided.arguments, call_id)
                if "/" not in tool.name
                else self.returned(call_id, tool.name, Result(UNKNOWN_OUTCOME, failed=True), 0)
            )
        call = Call(call_id, tool.name, arguments, origin, cwd or self.sandbox.cwd)
        try:
            call = replace(call, arguments=await tool.prepare(arguments))
        except BadCall as error:
            return self.returned(call_id, tool.name, Result(f"Error: {error}", failed=True, malformed=True))
        except Forbidden as error:
            return self.refusal(call, self.gate.refuse(call, error.setting, str(error)).reason)
        outcome = await self.gate.admit(call, partial(read_script, self.sandbox, self.recorder))
        if not outcome.allowed:
            return self.refusal(call, outcome.reason, outcome.by)
        return await self.make(tool, call.arguments, call_id)

    def recorded(self, call_id: str) -> Result | None:
        if not (event := self.past.returned.get(call_id)):
            return None
        return Result(
            event.output, event.failed, event.exit_code, refused=call_id in self.past.decided and not event.ran
        )

    async def make(self, tool: Tool, arguments: Json, call_id: str) -> Result:
        self.monitor.begin(call_id)
        self.sandbox.key, started = call_id, time.monotonic()
        self.interrupted = tool, arguments
        result = await tool.run(arguments)
        self.sandbox.key = self.interrupted = None
        if notes := self.monitor.take_notes():
            result = replace(result, text="\n".join([result.text.removesuffix("\n"), *(f"[{note}]" for note in notes)]))
        return self.returned(call_id, tool.name, result, time.monotonic() - started)

    async def salvage(self) -> None:
        """Records what a command had printed when the Run was stopped. Its key fetches that, and runs nothing."""
        if self.interrupted and self.sandbox.key and self.interrupted[0].name == "shell":
            with contextlib.suppress(Stop):
                await self.make(*self.interrupted, self.sandbox.key)

    def reject(self, request: ToolCall, reason: str) -> Result:
        return self.returned(request.id, request.name, Result(f"Error: {reason}", failed=True, malformed=True))

    def refusal(self, call: Call, reason: str, by: str = "policy") -> Result:
        text = f"Refused{' by the judge' * (by == 'judge')}: {reason}"
        return self.returned(call.id, call.tool, Result(text, failed=True, refused=True))

    def returned(self, call_id: str, tool: str, result: Result, seconds: float | None = None) -> Result:
        result = replace(result, text=self.recorder.secrets.redact(result.text))
        self.recorder.emit(
            ToolReturned(
                call_id=call_id,
                tool=tool,
                output=result.text,
                failed=result.failed,
                ran=seconds is not None,
                exit_code=result.exit_code,
                seconds=seconds or 0,
            )
        )
        return result
