"""An agent from outside, which makes a Run's calls in place of a model."""

import asyncio
import itertools

from orchestrator.agent.calls import Calls
from orchestrator.record.events import ToolCall
from orchestrator.spec.data import Json
from orchestrator.tools.tool import Result


class Guest:
    def __init__(self) -> None:
        self.tools: asyncio.Future[list[Json]] = asyncio.Future()
        self.waiting: asyncio.Queue[tuple[ToolCall, asyncio.Future[Result]]] = asyncio.Queue()
        self.numbers = itertools.count(1)

    def ask(self, name: str, arguments: str) -> asyncio.Future[Result]:
        """A call that ends the Run gets no result."""
        call = ToolCall(id=f"guest-{next(self.numbers)}", name=name, arguments=arguments)
        self.waiting.put_nowait((call, reply := asyncio.Future[Result]()))
        return reply

    async def solve(self, calls: Calls) -> None:
        self.tools.set_result(calls.definitions)
        while not calls.done:
            call, reply = await self.waiting.get()
            if reply.cancelled():
                continue
            result = await calls.make(call)
            if not calls.done and not reply.cancelled():
                reply.set_result(result)
