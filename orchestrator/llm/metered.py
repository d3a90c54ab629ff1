"""Model calls with retries, within a budget, and on the record."""

import asyncio
import itertools
import random
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from orchestrator.llm.chat import ContextFull, Draft, ModelError, Source
from orchestrator.llm.conversation import BYTES_PER_TOKEN, Conversation
from orchestrator.llm.textual import terse_call, written_calls
from orchestrator.record.events import Event, ModelFailed, ModelReplied, Noted, Role, Tier, Usage
from orchestrator.spec.model import ModelSpec

FIRST_BACKOFF, MAX_BACKOFF, MAX_RETRY_AFTER = 0.5, 20, 300
CHECK_EVERY_CHARACTERS = 256
EMPTY_REPLIES = 2  # in a row, which is how some servers answer tools that their template lacks
REFUSES_TOOLS = re.compile(
    r"(?i)not support.{0,20}(tool|function)|tool.{0,40}(not supported|unsupported|requires? --)"
).search
# A sandbox gives each id its effect once. So none may be one of the Run's own, or change on its way into the record.
USABLE_ID = re.compile(r"(?!(setup|script|check|mcp)-)[!-~]+").fullmatch


@dataclass
class Meter:
    """What all the models of one Run share."""

    emit: Callable[[Event], None]
    check_spending: Callable[[Usage], None]
    """Raises Stop if this much more would pass a limit."""
    call_ids: set[str] = field(default_factory=set)


class MeteredChat:
    source: Source

    def __init__(
        self, spec: ModelSpec, open_source: Callable[[], asyncio.Future[Source]], meter: Meter, tier: Tier | None = None
    ) -> None:
        self.spec, self.open_source, self.meter, self.tier = spec, open_source, meter, tier
        self.constrained = spec.tool_calls == "json"
        self.empty_replies = 0

    async def cost(self, usage: Usage) -> float | None:
        return (await asyncio.shield(self.open_source())).cost(usage)

    async def complete(self, conversation: Conversation, role: Role) -> ModelReplied:
        self.source = await asyncio.shield(self.open_source())
        attempt = 0
        while True:
            try:
                return await self.attempt(conversation, role)
            except ContextFull:
                raise
            except ModelError as error:
                if conversation.tools and REFUSES_TOOLS(str(error)) and self.constrain("refuses tools"):
                    continue
                if not error.transient or attempt == self.spec.retries or (error.retry_after or 0) > MAX_RETRY_AFTER:
                    raise
                backoff = min(FIRST_BACKOFF * 2**attempt, MAX_BACKOFF) * random.uniform(0.75, 1)
                await asyncio.sleep(backoff if error.retry_after is None else error.retry_after)
                attempt += 1

    def constrain(self, symptom: str) -> bool:
        if switches := self.spec.tool_calls == "auto" and not self.constrained:
            self.constrained = True
            self.meter.emit(
                Noted(text=f"{self.source.name} {symptom}, so it is now asked for calls as constrained JSON")
            )
        return switches

    def usage(self, conversation: Conversation, draft: Draft) -> Usage:
        written = -(-draft.size // BYTES_PER_TOKEN)
        usage = draft.usage or Usage(input_tokens=conversation.tokens, output_tokens=written, estimated=True)
        usage.cost_usd = self.source.cost(usage)
        return usage

    async def attempt(self, conversation: Conversation, role: Role) -> ModelReplied:
        checked = 0

        def check(draft: Draft) -> None:
            nonlocal checked
            if draft.size >= checked:
                checked = draft.size + CHECK_EVERY_CHARACTERS
                self.meter.check_spending(self.usage(conversation, draft))

        check(draft := Draft(role, check, constrained=self.constrained))
        started = time.monotonic()
        try:
            await self.source.stream(conversation, draft)
        except BaseException as error:
            # A request that was turned away costs nothing; one that was cut off is billed all the same.
            is_free = isinstance(error, ModelError) and not draft.size and not draft.usage
            self.meter.emit(
                ModelFailed(
                    role=role,
                    model=self.source.name,
                    error=str(error) or "the Run stopped",
                    text="".join(draft.text),
                    usage=Usage() if is_free else self.usage(conversation, draft),
                    seconds=time.monotonic() - started,
                )
            )
            raise
        self.meter.emit(reply := self.reply(conversation, draft, time.monotonic() - started))
        self.empty_replies = 0 if reply.text.strip() or reply.calls or reply.reasoning else self.empty_replies + 1
        if role == "agent" and self.empty_replies >= EMPTY_REPLIES:
            self.constrain("gives empty replies")
        return reply

    def reply(self, conversation: Conversation, draft: Draft, seconds: float) -> ModelReplied:
        text, calls, used = "".join(draft.text), draft.calls, self.meter.call_ids
        if draft.role == "agent" and not calls:
            terse = terse_call(text, conversation.tools) if draft.constrained else []
            text, calls = ("", terse) if terse else written_calls(text, conversation.tools)
        for call in calls:
            if not USABLE_ID(call.id) or call.id in used:
                call.id = next(new for n in itertools.count(len(used)) if (new := f"call{n:05}") not in used)
            used.add(call.id)
        return ModelReplied(
            role=draft.role,
            tier=self.tier,
            model=self.source.name,
            text=text,
            reasoning={name: "".join(pieces) for name, pieces in draft.reasoning.items()},
            calls=calls,
            finish_reason=draft.finish_reason or "stop",
            response_id=draft.response_id,
            usage=self.usage(conversation, draft),
            seconds=seconds,
        )
