"""Makes an agent's calls within its budget, up to the one that hands in the work."""

from collections.abc import Awaitable, Callable

from orchestrator.agent.limits import Budget
from orchestrator.errors import Stop
from orchestrator.record.events import ToolCall
from orchestrator.spec.data import Json
from orchestrator.tools.bench import Bench, parse_arguments
from orchestrator.tools.recall import RecallArguments, recall
from orchestrator.tools.tool import Arguments, BadCall, Result

Verify = Callable[[str], Awaitable[Stop | None]]
"""Takes a report, and returns what is wrong with the result, if anything."""


class Finish(Arguments):
    """Hand in the work. Say what you did, how you know it is right, and what is left undone."""

    tool = "finish"
    report: str


class Calls:
    done = False

    def __init__(self, bench: Bench, budget: Budget, verify: Verify, rounds: int) -> None:
        self.bench, self.budget, self.verify, self.rounds = bench, budget, verify, rounds

    @property
    def definitions(self) -> list[Json]:
        return [*(tool.definition for tool in self.bench.offered.values()), Finish.definition()]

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
