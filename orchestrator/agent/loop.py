"""The agent loop: ask the model, make its calls, and verify what it hands in."""

from collections.abc import Awaitable, Callable

from orchestrator.agent.limits import Budget
from orchestrator.errors import Stop
from orchestrator.llm.chat import Chat, ContextFull, Conversation, ModelError
from orchestrator.record.events import ModelReplied, Prompted, ToolCall
from orchestrator.tools.bench import Bench, parse_arguments
from orchestrator.tools.tool import Arguments, BadCall, Result

Verify = Callable[[str], Awaitable[Stop | None]]
"""Takes a report, and returns what is wrong with the result, if anything."""

MAX_REMINDERS = 3
REMINDER = "Go on by calling a tool. When the task is done, or cannot be done, call finish with your report."
CUT_OFF = "the reply hit the length limit inside this call, so it was not run; do it in smaller pieces"


class Finish(Arguments):
    """Hand in the work. Say what you did, how you know it is right, and what is left undone."""

    tool = "finish"
    report: str


class Agent:
    def __init__(self, chat: Chat, bench: Bench, budget: Budget, verify: Verify, rounds: int) -> None:
        self.chat, self.bench, self.budget, self.verify, self.rounds = chat, bench, budget, verify, rounds
        self.conversation = Conversation([*(tool.definition for tool in bench.offered.values()), Finish.definition()])
        self.done = False

    async def solve(self, instructions: str, task: str) -> None:
        """Returns once a result is accepted. Every other end is a Stop."""
        self.tell(Prompted(role="system", text=instructions))
        self.tell(Prompted(text=task))
        reminders = 0
        while not self.done:
            reply = await self.ask()
            for call in reply.calls:
                is_cut_off = reply.finish_reason == "length" and call is reply.calls[-1]
                result = self.bench.reject(call, CUT_OFF) if is_cut_off else await self.make(call)
                self.conversation.add("tool", result.text, tool_call_id=call.id)
                if self.done:
                    break
            reminders = 0 if reply.calls else reminders + 1
            if reminders > MAX_REMINDERS:
                raise Stop("NotFinished", f"the model called no tool, even after {MAX_REMINDERS} reminders")
            if reminders:
                self.tell(Prompted(text=REMINDER))

    def tell(self, message: Prompted) -> None:
        self.bench.recorder.emit(message)
        self.conversation.add(message.role, self.bench.recorder.secrets.redact(message.text))

    async def ask(self) -> ModelReplied:
        self.budget.before_step()
        try:
            reply = await self.chat.complete(self.conversation)
        except ModelError as error:
            raise Stop("ContextLimit" if isinstance(error, ContextFull) else "ModelUnavailable", str(error)) from None
        self.conversation.add_reply(reply, self.chat.spec.send_reasoning)
        return reply

    async def make(self, call: ToolCall) -> Result:
        if call.name == Finish.tool:
            return await self.finish(call)
        self.budget.before_call()
        result = await self.bench.answer(call)
        self.budget.after_call(result.refused, result.text)
        return result

    async def finish(self, call: ToolCall) -> Result:
        try:
            report = Finish.checked(parse_arguments(call.arguments))["report"]
        except BadCall as error:
            return self.bench.reject(call, str(error))
        if not (problem := await self.verify(report)):
            self.done = True
            return Result("Accepted.")
        if not self.rounds:
            raise problem
        self.rounds -= 1
        feedback = f"Not accepted: {problem.message}\nPut that right, then call finish again."
        return self.bench.returned(call.id, call.name, Result(feedback, failed=True))
