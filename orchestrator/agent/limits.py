"""Every budget of a Run, in one place."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from orchestrator.errors import Stop
from orchestrator.record.events import Usage
from orchestrator.record.status import Totals
from orchestrator.spec.run import Limits
from orchestrator.spec.units import format_duration


class Budget:
    def __init__(self, limits: Limits, spent: Totals, on_stop: Callable[[Stop], None]) -> None:
        self.limits, self.spent, self.on_stop = limits, spent, on_stop
        self.calls, self.refusals_in_a_row, self.execs = spent.tool_calls, 0, 0

    def check_spending(self, further: Usage) -> None:
        limits, spent = self.limits, self.spent
        if spent.tokens + further.tokens > limits.tokens:
            raise Stop(
                "TokenLimit", f"used {spent.tokens:,} tokens, and going on would pass {limits.tokens:,} (limits.tokens)"
            )
        if (cost := spent.cost_usd or 0) + (further.cost_usd or 0) > limits.cost_usd:
            raise Stop("CostLimit", f"spent ${cost:.4f}, and going on would pass ${limits.cost_usd:g} (limits.costUSD)")

    def before_step(self) -> None:
        if self.spent.steps >= self.limits.steps:
            raise Stop("StepLimit", f"took {self.limits.steps} steps without finishing (limits.steps)")

    def before_call(self) -> None:
        if self.calls >= self.limits.tool_calls:
            raise Stop(
                "ToolCallLimit", f"made {self.limits.tool_calls} tool calls without finishing (limits.toolCalls)"
            )
        self.calls += 1

    def after_call(self, refused: bool, text: str) -> None:
        self.refusals_in_a_row = self.refusals_in_a_row + 1 if refused else 0
        if self.refusals_in_a_row >= self.limits.refusals:
            raise Stop(
                "RefusalLimit", f"{self.limits.refusals} calls in a row were refused (limits.refusals). {text:.500}"
            )

    def after_repeats(self, count: int) -> None:
        if count >= self.limits.repeats:
            raise Stop("RepeatLimit", f"{count} calls in a row only repeated earlier ones (limits.repeats)")

    def count_execs(self, count: int) -> None:
        self.execs += count
        if self.execs > self.limits.execs:
            self.on_stop(Stop("ProcessLimit", f"more than {self.limits.execs:,} execs and connections (limits.execs)"))


class Clock:
    """A Run's time. It stands still while a person is being asked."""

    timer: asyncio.TimerHandle | None = None
    is_paused = False

    def __init__(
        self, limit: float, on_stop: Callable[[Stop], None], move_deadline: Callable[[float], Awaitable[None]]
    ):
        self.limit, self.on_stop, self.move_deadline = limit, on_stop, move_deadline
        self.left = limit
        self.since = 0.0

    def start(self) -> None:
        stop = Stop("TimeLimit", f"ran for {format_duration(self.limit)} without finishing (limits.time)")
        self.since, self.timer = time.monotonic(), asyncio.get_running_loop().call_later(self.left, self.on_stop, stop)

    def stop(self) -> None:
        self.is_paused = False
        if self.timer:
            self.timer.cancel()
            self.left, self.timer = self.remaining, None

    @property
    def remaining(self) -> float:
        return self.left - (time.monotonic() - self.since if self.timer else 0)

    @contextlib.asynccontextmanager
    async def paused(self, at_most: float) -> AsyncIterator[None]:
        was_going = bool(self.timer)
        self.stop()
        self.is_paused = was_going
        try:
            await self.move_deadline(self.left + at_most)
            yield
        finally:
            self.go_on()

    def go_on(self) -> None:
        if self.is_paused:
            self.is_paused = False
            self.start()
