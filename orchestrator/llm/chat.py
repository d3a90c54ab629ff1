"""What answers a conversation."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from orchestrator.llm.conversation import Conversation
from orchestrator.record.events import ModelReplied, Role, ToolCall, Usage
from orchestrator.spec.model import ModelSpec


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
    constrained: bool = False


class Source(Protocol):
    """A live endpoint, or a replay."""

    name: str

    async def stream(self, conversation: Conversation, draft: Draft) -> None:
        """One attempt. Raises ModelError."""

    def cost(self, usage: Usage) -> float | None: ...

    async def close(self) -> None: ...


class Chat(Protocol):
    """A model within a Run's limits and on its record."""

    @property
    def spec(self) -> ModelSpec: ...

    async def complete(self, conversation: Conversation, role: Role) -> ModelReplied:
        """Raises ModelError when retries do not help, and Stop at a limit."""
