"""Calls that wait for a person."""

import asyncio
import itertools
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from datetime import UTC, datetime, timedelta

from orchestrator.record.events import ApprovalAnswered, ApprovalRequested
from orchestrator.record.recorder import Recorder
from orchestrator.spec.units import format_duration
from orchestrator.text import spelled_out

Pause = Callable[[float], AbstractAsyncContextManager[None]]
MAX_UNANSWERED = 3  # in a row. Waiting costs a Run no time, so without this an unattended one could wait for days.


class Approvals:
    def __init__(self, recorder: Recorder, timeout: float, pause: Pause, asked_before: int = 0) -> None:
        self.recorder, self.timeout, self.pause = recorder, timeout, pause
        self.numbers = itertools.count(asked_before + 1)
        self.waiting: dict[int, asyncio.Future[ApprovalAnswered]] = {}
        self.standing: dict[frozenset[str], ApprovalAnswered] = {}
        self.unanswered = 0
        self.one_at_a_time = asyncio.Lock()

    async def ask(
        self, call_id: str, action: str, reason: str, topics: frozenset[str], holds_up: bool
    ) -> ApprovalAnswered:
        """`topics` are the rules that ask. An answer for the rest of the Run holds wherever just those ask again."""
        action = spelled_out(action)
        async with self.one_at_a_time:
            if standing := self.standing.get(topics):
                return standing
            if self.unanswered >= MAX_UNANSWERED:
                return ApprovalAnswered(approval=0, approved=False, by="nobody", comment="nobody is answering")
            number, expires = next(self.numbers), datetime.now(UTC) + timedelta(seconds=self.timeout)
            self.waiting[number] = future = asyncio.get_running_loop().create_future()
            answer = ApprovalAnswered(approval=number, approved=False, by="nobody", comment="the Run ended first")
            self.recorder.emit(
                ApprovalRequested(approval=number, call_id=call_id, action=action, reason=reason, expires=expires)
            )
            try:
                await self.recorder.commit(status=True)
                async with self.pause(self.timeout) if holds_up else nullcontext():
                    answer = await asyncio.wait_for(future, self.timeout)
                self.unanswered = 0
            except TimeoutError:
                self.unanswered += 1
                answer.comment = f"no answer came within {format_duration(self.timeout)}"
            finally:
                del self.waiting[number]
                self.recorder.emit(answer)
            if answer.scope == "run":
                self.standing[topics] = answer
            return answer

    def answer(self, answer: ApprovalAnswered) -> None:
        if (future := self.waiting.get(answer.approval)) and not future.done():
            future.set_result(answer)
