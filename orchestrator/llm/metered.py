"""Model calls with retries, within a budget, and on the record."""

import asyncio
import random
import time
from collections.abc import Callable
from typing import Protocol

from orchestrator.llm.chat import BYTES_PER_TOKEN, Conversation, Draft, ModelError, Source
from orchestrator.record.events import ModelFailed, ModelReplied, Role, Usage
from orchestrator.record.recorder import Recorder
from orchestrator.spec.model import ModelSpec

FIRST_BACKOFF, MAX_BACKOFF, MAX_RETRY_AFTER = 0.5, 20, 300
CHECK_EVERY_CHARACTERS = 256


class Meter(Protocol):
    def check_spending(self, further: Usage) -> None:
        """Raises Stop if this much more would pass a limit."""


class MeteredChat:
    source: Source

    def __init__(
        self,
        spec: ModelSpec,
        open_source: Callable[[], asyncio.Future[Source]],
        role: Role,
        meter: Meter,
        recorder: Recorder,
    ) -> None:
        self.spec, self.open_source, self.role, self.meter, self.recorder = spec, open_source, role, meter, recorder
        self.call_ids: set[str] = set()

    async def complete(self, conversation: Conversation) -> ModelReplied:
        self.source = await asyncio.shield(self.open_source())
        attempt = 0
        while True:
            try:
                return await self.attempt(conversation)
            except ModelError as error:
                if not error.transient or attempt == self.spec.retries or (error.retry_after or 0) > MAX_RETRY_AFTER:
                    raise
                backoff = min(FIRST_BACKOFF * 2**attempt, MAX_BACKOFF) * random.uniform(0.75, 1)
                await asyncio.sleep(backoff if error.retry_after is None else error.retry_after)
                attempt += 1

    def usage(self, conversation: Conversation, draft: Draft) -> Usage:
        written = -(-draft.size // BYTES_PER_TOKEN)
        usage = draft.usage or Usage(input_tokens=conversation.tokens, output_tokens=written, estimated=True)
        usage.cost_usd = self.source.cost(usage)
        return usage

    async def attempt(self, conversation: Conversation) -> ModelReplied:
        checked = 0

        def check(draft: Draft) -> None:
            nonlocal checked
            if draft.size >= checked:
                checked = draft.size + CHECK_EVERY_CHARACTERS
                self.meter.check_spending(self.usage(conversation, draft))

        check(draft := Draft(self.role, check))
        started = time.monotonic()
        try:
            await self.source.stream(conversation, draft)
        except BaseException as error:
            # A request that was turned away costs nothing; one that was cut off is billed all the same.
            is_free = isinstance(error, ModelError) and not draft.size and not draft.usage
            self.recorder.emit(
                ModelFailed(
                    role=self.role,
                    model=self.source.name,
                    error=str(error) or "the Run stopped",
                    text="".join(draft.text),
                    usage=Usage() if is_free else self.usage(conversation, draft),
                    seconds=time.monotonic() - started,
                )
            )
            raise
        for call in draft.calls:
            if not call.id or call.id in self.call_ids:
                call.id = f"call{len(self.call_ids):05}"
            self.call_ids.add(call.id)
        reply = ModelReplied(
            role=self.role,
            model=self.source.name,
            text="".join(draft.text),
            reasoning={name: "".join(pieces) for name, pieces in draft.reasoning.items()},
            calls=draft.calls,
            finish_reason=draft.finish_reason or "stop",
            response_id=draft.response_id,
            usage=self.usage(conversation, draft),
            seconds=time.monotonic() - started,
        )
        self.recorder.emit(reply)
        return reply
