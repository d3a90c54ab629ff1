"""Conversations, and what answers them."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from orchestrator.record.events import ModelReplied, Role, ToolCall, Usage
from orchestrator.spec.base import Json
from orchestrator.spec.model import ModelSpec

BYTES_PER_TOKEN = 4


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")


class Conversation:
    """Each message is encoded once, so a step costs the same late in a Run as early."""

    def __init__(self, tools: Sequence[Json] = ()) -> None:
        self.tools = compact([{"type": "function", "function": tool} for tool in tools]) if tools else b""
        self.messages: list[bytes] = []
        self.tokens = len(self.tools) // BYTES_PER_TOKEN
        """The provider's last count, and an estimate for what came since."""

    def add(self, role: str, content: str | None, **fields: object) -> None:
        self.messages.append(message := compact({"role": role, "content": content, **fields}))
        self.tokens += len(message) // BYTES_PER_TOKEN + 1

    def add_reply(self, reply: ModelReplied, with_reasoning: bool) -> None:
        if not reply.usage.estimated:
            self.tokens = reply.usage.input_tokens
        fields: Json = dict(reply.reasoning) if with_reasoning else {}
        if reply.calls:
            fields["tool_calls"] = [
                {**(call.extra or {}), "id": call.id, "type": "function", "function": function(call)}
                for call in reply.calls
            ]
        self.add("assistant", reply.text or (None if reply.calls else "(empty)"), **fields)


def function(call: ToolCall) -> Json:
    """Some servers refuse a history whose arguments are not a JSON object."""
    try:
        is_object = isinstance(json.loads(call.arguments), dict)
    except (ValueError, RecursionError):
        is_object = False
    return {"name": call.name or "unnamed", "arguments": call.arguments if is_object else "{}"}


class ModelError(Exception):
    def __init__(self, message: str, transient: bool = False, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.transient, self.retry_after = transient, retry_after


class ContextFull(ModelError):
    pass


@dataclass
class Draft:
    """A reply as it streams in, so that one which is cut off can still be paid for."""

    role: Role
    on_growth: Callable[["Draft"], None]
    text: list[str] = field(default_factory=list)
    reasoning: dict[str, list[str]] = field(default_factory=dict)
    calls: list[ToolCall] = field(default_factory=list)
    finish_reason: str | None = None
    response_id: str = ""
    usage: Usage | None = None
    size: int = 0


class Source(Protocol):
    """A live endpoint, or a replay."""

    name: str

    async def stream(self, conversation: Conversation, draft: Draft) -> None:
        """One attempt. Raises ModelError."""

    def cost(self, usage: Usage) -> float | None: ...

    async def close(self) -> None: ...


class Chat(Protocol):
    """A model in one role, within a Run's limits and on its record."""

    @property
    def spec(self) -> ModelSpec: ...

    async def complete(self, conversation: Conversation) -> ModelReplied:
        """Raises ModelError when retries do not help, and Stop at a limit."""
