"""Keeps the conversation inside the context window, across any number of windows."""

import json
from collections.abc import Sequence

from orchestrator.agent.account import Account
from orchestrator.agent.routing import Router
from orchestrator.errors import Stop
from orchestrator.llm.chat import ContextFull
from orchestrator.llm.conversation import BYTES_PER_TOKEN, Conversation, Message
from orchestrator.record.events import Condensed, Entry, ModelReplied, Prompted, ToolCall, ToolReturned
from orchestrator.record.recorder import Recorder
from orchestrator.spec.data import Json
from orchestrator.text import excerpt
from orchestrator.tools.recall import RecallArguments

ASSUMED_WINDOW = 128_000
FULL = 0.75  # of the window; the rest is for the reply, and for the error in our estimate
MUST_SHRINK_TO = 0.8  # of that
ASK = """\
Your context is nearly full, and all but the task will now be dropped. Call no tool. Write a note to yourself of at \
most {words} words: what is done, what you have learned (exact names and values), what failed, and what comes next."""
RESUME = "Your earlier steps were dropped to save space; `recall` searches them. Go on from your note:"


class Journal:
    conversation: Conversation

    def __init__(self, router: Router, tools: list[Json], account: Account, recorder: Recorder) -> None:
        self.router, self.tools, self.account, self.recorder = router, tools, account, recorder
        self.window = router.window or ASSUMED_WINDOW
        self.opening: list[Message] = []
        self.steps: list[list[Message]] = []
        """Each is a reply with all its results. Nothing is ever cut inside one."""
        self.note = self.resume = ""
        self.counted = 0

    def begin(self, instructions: str, task: str) -> None:
        self.opening = [self.prompt(Prompted(role="system", text=instructions)), self.prompt(Prompted(text=task))]
        self.conversation = self.assemble([])

    def restore(self, entries: Sequence[Entry]) -> bool:
        """Builds the conversation again from the record. False if it had not begun."""
        for event in (entry.event for entry in entries):
            match event:
                case Prompted() if len(self.opening) < 2:
                    self.opening.append(Message(event.role, event.text))
                case Prompted():
                    self.steps[-1].append(Message(event.role, event.text))
                case ModelReplied(role="agent"):
                    self.steps.append([Message("assistant", event.text, reply=event)])
                case ToolReturned() if self.steps and any(call.id == event.call_id for call in self.open_calls()):
                    self.steps[-1].append(Message("tool", event.output, event.call_id))
                case Condensed():
                    self.resume, self.steps = event.text, self.steps[len(self.steps) - event.kept_steps :]
        if has_begun := len(self.opening) == 2:
            self.conversation = self.assemble(self.steps)
        return has_begun

    def open_calls(self) -> list[ToolCall]:
        first, *results = self.steps[-1]
        return first.reply.calls[len(results) :] if first.reply else []

    def unanswered(self) -> ModelReplied | None:
        """The last reply with those of its calls that have no result yet."""
        reply = self.steps[-1][0].reply if self.steps else None
        return reply.model_copy(update={"calls": calls}) if reply and (calls := self.open_calls()) else None

    def prompt(self, event: Prompted) -> Message:
        self.recorder.emit(event)
        return Message(event.role, self.recorder.secrets.redact(event.text))

    def add(self, message: Message) -> None:
        self.steps[-1].append(message)
        self.conversation.add(message)

    def tell(self, text: str) -> None:
        self.add(self.prompt(Prompted(text=text)))

    def assemble(self, steps: list[list[Message]]) -> Conversation:
        conversation = Conversation(self.tools + [RecallArguments.definition()] * bool(self.resume))
        system, task = self.opening
        # In one message with the task, since some chat templates refuse two from the user in a row.
        for message in (system, Message("user", task.text + self.resume), *(m for step in steps for m in step)):
            conversation.add(message, trust_count=False)
        return conversation

    async def ask(self) -> ModelReplied:
        if self.conversation.tokens > FULL * self.window and self.steps:
            await self.condense()
        while True:
            try:
                reply = await self.router.complete(self.conversation, "agent")
                break
            except ContextFull as error:
                self.window = min(self.window, int(self.conversation.tokens * 0.9))
                await self.condense(str(error))
        self.notice_truncation(reply)
        self.steps.append([])
        self.add(Message("assistant", reply.text, reply=reply))
        return reply

    def notice_truncation(self, reply: ModelReplied) -> None:
        """Some servers drop old messages without a word. It shows when a longer history counts as fewer tokens."""
        counted = 0 if reply.usage.estimated else reply.usage.input_tokens
        if len(self.router.chats) == 1 and not self.router.window and 1000 < counted < 0.9 * self.counted:
            self.window = min(self.window, self.counted)
            self.recorder.note(f"the server seems to cut the history at {self.counted:,} tokens; set contextWindow")
        self.counted = counted

    async def condense(self, refusal: str = "") -> None:
        before, room = self.conversation.tokens, min(self.window // 8, 2000) * BYTES_PER_TOKEN
        goal = min(MUST_SHRINK_TO * FULL * self.window, MUST_SHRINK_TO * before)
        if self.steps and self.assemble([]).tokens - len(self.note) // BYTES_PER_TOKEN < goal:
            self.note = excerpt(await self.write_note(room, fits=not refusal) or self.note, room)
            latest = json.dumps(self.account.latest(room // 4), ensure_ascii=False)
            self.resume = self.recorder.secrets.redact(f"\n\n{RESUME}\n{self.note}\n\nYour latest calls: {latest}")
        kept = next((steps for steps in (self.steps[-1:], []) if self.assemble(steps).tokens < goal), None)
        if kept is None or not self.steps:
            sizes = f"the task, skills and tools leave too little of a window of about {self.window:,} tokens"
            raise Stop("ContextLimit", f"condensing cannot shrink the history: {sizes}. {refusal}".strip())
        self.steps, self.conversation, self.counted = kept, self.assemble(kept), 0
        self.router.forget_caches()
        self.recorder.emit(
            Condensed(text=self.resume, kept_steps=len(kept), before=before, after=self.conversation.tokens)
        )

    async def write_note(self, room: int, fits: bool) -> str:
        """Asked at the end of the history, where the provider's cache makes it cheap; of less, if that is too long."""
        steps = self.steps
        if not fits or self.conversation.tokens > self.window - room // BYTES_PER_TOKEN:
            steps = steps[len(steps) // 2 :]
        while True:
            conversation = self.conversation if steps is self.steps else self.assemble(steps)
            conversation.add(Message("user", ASK.format(words=room // 8)))
            conversation.wants_text = True
            try:
                return (await self.router.complete(conversation, "journal")).text.strip()
            except ContextFull:
                if not steps:
                    return ""
                steps = steps[len(steps) // 2 + 1 :]
