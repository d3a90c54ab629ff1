"""A conversation, and its wording for endpoints with and without tool calls."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.record.events import ModelReplied, ToolCall
from orchestrator.spec.data import Json

BYTES_PER_TOKEN = 4
# Without tool calls, these two are written as their bare argument. Small models lose their way in the longer form.
TERSE = {"shell": "command", "finish": "report"}
TERSE_USES = {"shell": '{"command": "..."} runs a bash command', "finish": '{"report": "..."} finishes'}
NAMED_CALLS = '{"name": TOOL, "arguments": {...}} calls one of these:'


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")


def estimate(text: str) -> int:
    return len(text.encode(errors="replace")) // BYTES_PER_TOKEN + 4


class Style(NamedTuple):
    native_calls: bool
    with_reasoning: bool


@dataclass(frozen=True)
class Message:
    role: str
    text: str
    call_id: str = ""
    reply: ModelReplied | None = None

    @property
    def tokens(self) -> int:
        extras = [*self.reply.reasoning.values(), *(c.arguments for c in self.reply.calls)] if self.reply else []
        return sum(map(estimate, (self.text, *extras))) + 10 * bool(self.call_id or extras)


class Conversation:
    """Each message is encoded once, so a step costs the same late in a Run as early."""

    def __init__(self, tools: Sequence[Json] = (), reply_schema: Json | None = None) -> None:
        self.tools, self.reply_schema = list(tools), reply_schema
        self.wants_text = False
        """The next reply is to be prose, though the tools stay in the request for the cache's sake."""
        self.messages: list[Message] = []
        self.tokens = estimate(json.dumps(self.tools)) if tools else 0
        """The provider's last count, and an estimate for what came since."""
        self.encoded: dict[Style, list[bytes]] = {}
        self.encoded_tools = compact([{"type": "function", "function": tool} for tool in tools])

    def add(self, message: Message, trust_count: bool = True) -> None:
        if trust_count and message.reply and not message.reply.usage.estimated:
            self.tokens = message.reply.usage.input_tokens
        self.messages.append(message)
        self.tokens += message.tokens

    def fields(self, style: Style) -> bytes:
        """Its part of a request's body."""
        encoded = self.encoded.setdefault(style, [])
        encoded += (compact(self.worded(message, style)) for message in self.messages[len(encoded) :])
        schema = self.reply_schema
        if self.tools and not style.native_calls and not self.wants_text:
            schema = {"anyOf": [call_schema(tool) for tool in self.tools]}
        parts = [b'"tools":' + self.encoded_tools] * bool(self.tools and style.native_calls)
        if schema:
            parts.append(
                b'"response_format":'
                + compact({"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}})
            )
        return b",".join([*parts, b'"messages":[%s]' % b",".join(encoded)])

    def worded(self, message: Message, style: Style) -> Json:
        calls = message.reply.calls if message.reply else []
        fields: Json = dict(message.reply.reasoning) if message.reply and style.with_reasoning else {}
        role, text = message.role, message.text
        if style.native_calls:
            fields |= {"tool_call_id": message.call_id} if message.call_id else {}
            fields |= {"tool_calls": list(map(native, calls))} if calls else {}
        elif calls:
            text = "\n".join(map(written, calls))
        elif role == "tool":
            role, text = "user", f"Result:\n{text}"
        elif role == "system" and self.tools:
            text = "\n".join([text, *json_mode(self.tools)])
        return {"role": role, "content": text or (None if calls else "(empty)"), **fields}


def usable_arguments(call: ToolCall) -> str:
    """Some servers refuse a history whose arguments are not a JSON object."""
    try:
        return call.arguments if isinstance(json.loads(call.arguments), dict) else "{}"
    except (ValueError, RecursionError):
        return "{}"


def native(call: ToolCall) -> Json:
    function = {"name": call.name or "unnamed", "arguments": usable_arguments(call)}
    return {**(call.extra or {}), "id": call.id, "type": "function", "function": function}


def written(call: ToolCall) -> str:
    arguments = usable_arguments(call)
    return arguments if call.name in TERSE else f'{{"name": {json.dumps(call.name)}, "arguments": {arguments}}}'


def json_mode(tools: Sequence[Json]) -> list[str]:
    uses = [use for name, use in TERSE_USES.items() if any(tool["name"] == name for tool in tools)]
    others = [signature(tool) for tool in tools if tool["name"] not in TERSE]
    opening = "Where no command will do, " * (TERSE_USES["shell"] in uses)
    return [f"Reply with JSON: {', and '.join(uses)}.", *[opening + NAMED_CALLS] * bool(others), *others]


def signature(tool: Json) -> str:
    schema = tool["parameters"]
    names = (name + "?" * (name not in schema.get("required", ())) for name in schema["properties"])
    return f"- {tool['name']}({', '.join(names)}): {tool['description']}"


def call_schema(tool: Json) -> Json:
    # A schema's references would point nowhere once it is nested here.
    arguments = (
        {"type": "object"}
        if "$ref" in json.dumps(tool["parameters"])
        else {"additionalProperties": False, **tool["parameters"]}
    )
    if tool["name"] in TERSE:
        return arguments
    properties = {"name": {"type": "string", "enum": [tool["name"]]}, "arguments": arguments}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
