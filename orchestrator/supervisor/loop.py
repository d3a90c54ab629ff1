"""The supervisor's event loop. Each sandbox would pay for asyncio anew: a sixth of its CPU time in a short Run.

Nothing can be cancelled, so an operation that has begun always runs to its end.
"""

from __future__ import annotations

import contextlib
import select
import time
from collections import deque

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine, Generator
    from typing import Any, NoReturn

    Callback = Callable[[], object]

LONGEST_WAIT = 3600  # seconds, of which poll takes only so many

ready: deque[Callback] = deque()
timers: dict[Timer, float] = {}
watched: dict[int, Callback] = {}
poller = select.poll()


class Event:
    def __init__(self) -> None:
        self.is_set = False
        self.waiting: list[Callback] = []

    def set(self) -> None:
        self.is_set = True
        ready.extend(self.waiting)
        self.waiting.clear()

    def clear(self) -> None:
        self.is_set = False

    def __await__(self) -> Generator[Event, None, Any]:
        if not self.is_set:
            yield self


class Task(Event):
    """Runs a coroutine. Awaiting it gives its result, or raises its error."""

    result: Any = None
    error: Exception | None = None

    def __init__(self, work: Coroutine[Event, None, object]) -> None:
        super().__init__()
        self.work = work
        ready.append(self.step)

    def step(self) -> None:
        try:
            return self.work.send(None).waiting.append(self.step)
        except StopIteration as end:
            self.result = end.value
        except Exception as error:
            self.error = error
        return self.set()

    def __await__(self) -> Generator[Event, None, Any]:
        yield from super().__await__()
        if self.error:
            raise self.error
        return self.result


class Timer:
    def __init__(self, seconds: float, callback: Callback) -> None:
        self.callback, timers[self] = callback, time.monotonic() + seconds

    def cancel(self) -> None:
        timers.pop(self, None)

    def fire(self) -> None:
        if timers.pop(self, None):
            self.callback()


def sleep(seconds: float) -> Event:
    Timer(seconds, (passed := Event()).set)
    return passed


def watch(descriptor: int, callback: Callback, state: int = select.POLLIN) -> None:
    """Calls back for as long as the descriptor is in that state, or broken. Forget it before it is closed."""
    watched[descriptor] = callback
    poller.register(descriptor, state)


def forget(descriptor: int) -> None:
    if watched.pop(descriptor, None):
        poller.unregister(descriptor)


def call(callback: Callback) -> None:
    with contextlib.suppress(Exception):  # The supervisor's end would take the task's work with it.
        callback()


def turn() -> None:
    soonest = min(timers.values(), default=float("inf"))
    for descriptor, _ in poller.poll(0 if ready else 1000 * min(max(soonest - time.monotonic(), 0), LONGEST_WAIT)):
        if descriptor in watched:
            call(watched[descriptor])
    if soonest <= (now := time.monotonic()):
        ready.extend([timer.fire for timer, due in timers.items() if due <= now])
    while ready:
        call(ready.popleft())


def run_forever() -> NoReturn:
    while True:
        turn()
