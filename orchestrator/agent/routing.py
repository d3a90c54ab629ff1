"""Picks the model for each step: the light one while all goes smoothly, a stronger one when it does not."""

import time
from typing import Protocol

from orchestrator.llm.chat import Chat, ContextFull, ModelError
from orchestrator.llm.conversation import Conversation
from orchestrator.record.events import ModelReplied, Role, Routed, Tier, Usage
from orchestrator.record.recorder import Recorder

TIERS: tuple[Tier, ...] = ("light", "default", "max")
SMOOTH_STEPS = 2  # in a row, before the work counts as routine
HELD_STEPS = 4  # for which a stronger model stays once it is called in
HORIZON = 4  # steps over which a switch must pay for the prompt cache that it loses
STEP_TOKENS, REPLY_TOKENS = 500, 200
REST_SECONDS = 120  # for an endpoint that has failed


class PricedChat(Chat, Protocol):
    async def cost(self, usage: Usage) -> float | None: ...


class Router:
    def __init__(self, chats: dict[Tier, PricedChat], recorder: Recorder) -> None:
        self.chats, self.recorder = chats, recorder
        self.tier: Tier = "default"
        self.last: Tier = "default"
        self.reason = "the first step sets the course"
        self.smooth = self.held = 0
        self.cached: dict[Tier, int] = {}  # how much of the conversation each has seen
        self.resting: dict[Tier, float] = {}

    @property
    def window(self) -> int | None:
        return min((chat.spec.context_window for chat in self.chats.values() if chat.spec.context_window), default=None)

    def escalate(self, reason: str, to_the_top: bool = False) -> None:
        stronger = [tier for tier in TIERS[TIERS.index(self.last) + 1 :] if tier in self.chats] or [self.last]
        self.tier, self.reason, self.held, self.smooth = stronger[-1 if to_the_top else 0], reason, HELD_STEPS, 0

    def note_step(self, went_well: bool) -> None:
        self.smooth = self.smooth + 1 if went_well else 0
        self.held = max(self.held - 1, 0)
        if not self.held:
            self.tier, self.reason = "default", "the work is not routine yet" if went_well else "the last step failed"

    def forget_caches(self) -> None:
        self.cached.clear()

    async def choose(self, tokens: int) -> tuple[Tier, str]:
        if self.held or self.smooth < SMOOTH_STEPS or "light" not in self.chats:
            return self.tier, self.reason
        light, usual = await self.outlook("light", tokens), await self.outlook("default", tokens)
        if light is not None and usual is not None and light > usual:
            return "default", f"routine, but without its prompt cache light would cost ${light:.4f}, not ${usual:.4f}"
        return "light", f"routine: the last {self.smooth} steps went well"

    async def outlook(self, tier: Tier, tokens: int) -> float | None:
        """What the next few steps would cost there."""
        sizes = [tokens + step * STEP_TOKENS for step in range(HORIZON)]
        cached = min(self.cached.get(tier, 0), tokens) + sum(sizes[:-1])
        usage = Usage(input_tokens=sum(sizes), cached_tokens=cached, output_tokens=HORIZON * REPLY_TOKENS)
        return await self.chats[tier].cost(usage)

    async def complete(self, conversation: Conversation, role: Role) -> ModelReplied:
        if len(self.chats) == 1:
            return await self.chats["default"].complete(conversation, role)
        wanted, reason = (
            await self.choose(conversation.tokens) if role == "agent" else (self.last, "it has the history cached")
        )
        preferred: list[Tier] = [wanted, "default", "max", "light"]
        order = [tier for tier in dict.fromkeys(preferred) if tier in self.chats]
        order.sort(key=lambda tier: self.resting.get(tier, 0) > time.monotonic())
        for tier in order:
            why = reason if tier == wanted else f"{wanted} is unavailable"
            self.recorder.emit(Routed(tier=tier, reason=why, fallback=tier != wanted))
            try:
                reply = await self.chats[tier].complete(conversation, role)
            except ModelError as error:
                if isinstance(error, ContextFull) or tier == order[-1]:
                    raise
                self.resting[tier] = time.monotonic() + REST_SECONDS
            else:
                self.last, self.cached[tier] = tier, conversation.tokens
                return reply
        raise AssertionError("the last tier either answers or raises")
