"""The agent loop: ask the model, make its calls, and verify what it hands in."""

from collections import Counter
from collections.abc import Awaitable, Callable

from orchestrator.agent.journal import Journal
from orchestrator.agent.limits import Budget
from orchestrator.errors import Stop
from orchestrator.llm.chat import ModelError
from orchestrator.llm.conversation import Message
from orchestrator.record.events import ModelReplied, ToolCall
from orchestrator.tools.bench import Bench, parse_arguments
from orchestrator.tools.recall import RecallArguments, recall
from orchestrator.tools.tool import Arguments, BadCall, Result

Verify = Callable[[str], Awaitable[Stop | None]]
"""Takes a report, and returns what is wrong with the result, if anything."""

MAX_REMINDERS = 3
REMINDER = "Go on by calling a tool. When the task is done, or cannot be done, call finish with your report."
CUT_OFF = "the reply hit the length limit inside this call, so it was not run; do it in smaller pieces"
TOO_EARLY = "finish must be the last call of a reply"
LOOPING_AFTER = 2  # calls in a row that tell nothing new
LOOPING = (
    "[You have made this call before, with the same result. If the task is done, call finish; if not, try another way.]"
)


class Finish(Arguments):
    """Hand in the work. Say what you did, how you know it is right, and what is left undone."""

    tool = "finish"
    report: str


class Agent:
    def __init__(self, journal: Journal, bench: Bench, budget: Budget, verify: Verify, rounds: int) -> None:
        self.journal, self.bench, self.budget, self.verify, self.rounds = journal, bench, budget, verify, rounds
        self.router = journal.router
        self.seen: Counter[int] = Counter()
        self.repeats = self.reminders = 0
        self.done = False

    async def solve(self) -> None:
        """Returns once a result is accepted. Every other end is a Stop."""
        if unanswered := self.journal.unanswered():
            await self.act(unanswered)
        while not self.done:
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
            results.append(result := self.bench.reject(call, problem) if problem else await self.make(call))
            if self.done:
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

    async def make(self, call: ToolCall) -> Result:
        try:
            if call.name == Finish.tool:
                return await self.finish(call, **Finish.checked(parse_arguments(call.arguments)))
            if call.id not in self.bench.past.decided:
                self.budget.before_call()
            if call.name == RecallArguments.tool:
                return await self.recall(call, **RecallArguments.checked(parse_arguments(call.arguments)))
        except BadCall as error:
            return self.bench.reject(call, str(error))
        result = await self.bench.answer(call)
        self.budget.after_call(result.refused, result.text)
        return result

    async def recall(self, call: ToolCall, query: str) -> Result:
        found = recall(await self.bench.recorder.history(), query, self.bench.shown)
        return self.bench.returned(call.id, call.name, Result(found), seconds=0)

    async def finish(self, call: ToolCall, report: str) -> Result:
        if not (problem := await self.verify(report)):
            self.done = True
            return Result("Accepted.")
        if not self.rounds:
            raise problem
        self.rounds -= 1
        feedback = f"Not accepted: {problem.message}\nPut that right, then call finish again."
        return self.bench.returned(call.id, call.name, Result(feedback, failed=True, rejected=True), seconds=0)
