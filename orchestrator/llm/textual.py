"""Tool calls that a model wrote as text. Like any other call, they still pass the gate."""

import contextlib
import json
import re
from collections.abc import Sequence

from orchestrator.llm.conversation import TERSE
from orchestrator.record.events import ToolCall
from orchestrator.spec.data import Json

MAX_TRIES = 20
BETWEEN_CALLS = re.compile(r"(?:\s|</?tool_call>|```(?:json)?|[\[\],])*+")
JSON_START = re.compile(r'\{\s*"(?:name|tool|arguments)"')
XML_CALL = re.compile(r"<function=([-\w]+)>((?:\s*<parameter=[-\w]+>.*?</parameter>)*+)\s*</function>", re.DOTALL)
XML_ARGUMENT = re.compile(r"<parameter=([-\w]+)>\n?(.*?)\n?</parameter>", re.DOTALL)


def terse_call(text: str, tools: Sequence[Json]) -> list[ToolCall]:
    """A whole reply of one argument, from a model that was asked for JSON."""
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        keys = list(dict(**json.loads(text, strict=False)))
        return [
            ToolCall(name=tool["name"], arguments=text.strip()) for tool in tools if [TERSE.get(tool["name"])] == keys
        ]
    return []


def written_calls(text: str, tools: Sequence[Json]) -> tuple[str, list[ToolCall]]:
    """The prose and the calls. Only whole calls that end the reply count: one that is quoted or cut off does not."""
    names = {tool["name"] for tool in tools}
    thought = text.rfind("</think>") + 1
    if "<think>" in text[thought:]:
        return text, []
    starts = re.compile(f"{JSON_START.pattern}|<function=").finditer(text, thought)
    for start, _ in zip(starts, range(MAX_TRIES), strict=False):
        calls, at = [], start.start()
        while found := call_at(text, at):
            calls.append(found[0])
            at = found[1] + len((BETWEEN_CALLS.match(text, found[1]) or [""])[0])
        if calls and at == len(text) and all(call.name in names for call in calls):
            return re.sub(r"(<tool_call>|```(json)?|\[)\Z", "", text[: start.start()].rstrip()).rstrip(), calls
        if not calls:  # What follows a broken call may be that call's own content.
            break
    return text, []


def call_at(text: str, at: int) -> tuple[ToolCall, int] | None:
    if match := XML_CALL.match(text, at):
        return ToolCall(name=match[1], arguments=json.dumps(dict(XML_ARGUMENT.findall(match[2])))), match.end()
    try:
        fields, end = json.JSONDecoder(strict=False).raw_decode(text, at)
        arguments = fields["arguments" if "arguments" in fields else "parameters"]
        encoded = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        return ToolCall(name=fields.get("name") or fields["tool"], arguments=encoded), end
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
