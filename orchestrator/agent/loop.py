"""The agent loop: ask the model, make its calls, and verify what it hands in."""

from collections import Counter

from orchestrator.agent.calls import Calls, Finish
from orchestrator.agent.journal import Journal
from orchestrator.errors import Stop
from orchestrator.llm.chat import ModelError
from orchestrator.llm.conversation import Message
from orchestrator.record.events import ModelReplied, ToolCall
from orchestrator.tools.tool import Result

MAX_REMINDERS = 3
REMINDER = "Go on by calling a tool. When the task is done, or cannot be done, call finish with your report."
CUT_OFF = "the reply hit the length limit inside this call, so it was not run; do it in smaller pieces"
TOO_EARLY = "finish must be the last call of a reply"
LOOPING_AFTER = 2  # calls in a row that tell nothing new
LOOPING = (
    "[You have made this call before, with the same result. If the task is done, call finish; if not, try another way.]"
)


class Agent:
    def __init__(self, journal: Journal, calls: Calls) -> None:
        self.journal, self.router, self.calls, self.budget = journal, journal.router, calls, calls.budget
        self.seen: Counter[int] = Counter()
        self.repeats = self.reminders = 0

    async def solve(self) -> None:
        """Returns once a result is accepted. Every other end is a Stop."""
        if unanswered := self.journal.unanswered():
            await self.act(unanswered)
        while not self.calls.done:
            self.budget.before_step()
            try:
                reply = await self.journal.ask()
            except ModelError as error:
                raise Stop("ModelUnavailable", str(error)) from None
            await self.act(reply) if reply.calls else self.remind()

    def remind(self) -> None:
        self.reminders += 1
        if self.reminders > MAX_REMINDERS:
            raise Stop("NotFinished", f"the model called no tool, even after {MAX_REMINDERS} reminders")
        self.router.escalate("the reply called no tool")
        self.journal.tell(REMINDER)

    async def act(self, reply: ModelReplied) -> None:
        self.reminders, results = 0, []
        for call in reply.calls:
            if call is reply.calls[-1]:
                problem = CUT_OFF if reply.finish_reason == "length" else None
            else:
                problem = TOO_EARLY if call.name == Finish.tool else None
            results.append(result := self.calls.bench.reject(call, problem) if problem else await self.calls.make(call))
            if self.calls.done:
                return
            self.journal.add(Message("tool", result.text + self.watch_for_loops(call, result), call.id))
        if any(result.rejected for result in results):
            self.router.escalate("the result was not accepted", to_the_top=True)
        elif any(result.malformed for result in results):
            self.router.escalate("a call was malformed")
        elif self.repeats >= LOOPING_AFTER:
            self.router.escalate("the agent is going in circles")
        else:
            self.router.note_step(went_well=not any(result.failed for result in results))

    def watch_for_loops(self, call: ToolCall, result: Result) -> str:
        self.seen[outcome := hash((call.name, call.arguments, result.text))] += 1
        self.repeats = self.repeats + 1 if self.seen[outcome] > 1 else 0
        self.budget.after_repeats(self.repeats)
        return f"\n{LOOPING}" * (self.repeats >= LOOPING_AFTER)
